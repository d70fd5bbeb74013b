package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
)

// TestScripts runs testdata/*.txtar, each against the nodes of `ssmd sandbox`.
func TestScripts(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "python3")
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: func(env *testscript.Env) error {
		o := testbed.On(sandbox.DemoNodes()[:4]...)
		o.Simulated = true
		env.Vars = append(env.Vars, testbed.NewUser(env.T().(testing.TB), o).Variables()...)
		return nil
	}})
}

type statusJSON struct {
	Daemons  []struct{ PID int }
	Sessions []struct {
		Target, Identity, Phase, Runner string
		Encrypted                       bool
		Load                            int
	}
}

func status(t *testing.T, u *testbed.User) (s statusJSON) {
	t.Helper()
	must(t, json.Unmarshal([]byte(u.Run("ssmd status --json")), &s))
	return s
}

// spawn starts ssmd, and returns once its command has printed "running".
func spawn(t *testing.T, u *testbed.User, args ...string) (process *os.Process, wait func() (stdout string, status int)) {
	t.Helper()
	return spawnOn(t, u, 1, args...)
}

// spawnOn is spawn for a command that runs on so many nodes at once.
func spawnOn(t *testing.T, u *testbed.User, nodes int, args ...string) (process *os.Process, wait func() (stdout string, status int)) {
	t.Helper()
	cmd := u.Command("ssmd", args...)
	stdout, err := cmd.StdoutPipe()
	must(t, err, cmd.Start())
	for range nodes {
		testbed.AwaitText(t, stdout, "running\n")
	}
	return cmd.Process, func() (string, int) {
		rest, _ := io.ReadAll(stdout)
		_ = cmd.Wait()
		return string(rest), cmd.ProcessState.ExitCode()
	}
}

func TestTwentyClientsGetOneDaemon(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Expect(`for i in $(seq 20); do ssmd exec node echo ok & done | uniq -c | tr -d ' '`, "20ok\n")
	equal(t, "daemons", len(status(t, u).Daemons), 1)
	u.Expect(`grep -c listening "$SSMD_STATE_DIR/daemon.log"; ls -l "$SSMD_RUNTIME_DIR"/*.sock | cut -c1-10`, "1\nsrw-------\n")
}

func TestKilledDaemonLeavesNoObstacleAndItsSessionsAreTerminated(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	_, wait := spawn(t, u, "exec", "node", "echo running; sleep 600")
	must(t, syscall.Kill(status(t, u).Daemons[0].PID, syscall.SIGKILL))
	_, code := wait()
	equal(t, "status", code, 255)
	equal(t, "sessions after the kill", u.Sessions(""), 1)
	journal := u.Run(`ls "$SSMD_RUNTIME_DIR"/*.sock; cat "$SSMD_STATE_DIR"/journal/*/*.json`)
	contains(t, journal, `"version":1`, `"target":"node"`)
	if strings.Contains(journal, u.Keys().Secret) || strings.Contains(journal, u.Keys().ID) {
		t.Errorf("the journal holds a key: %s", journal)
	}

	other := u.NewUser("other")
	u.Expect(fmt.Sprintf("AWS_ACCESS_KEY_ID=%s AWS_SECRET_ACCESS_KEY=%s ssmd exec node true", other.ID, other.Secret), "")
	equal(t, "terminate calls by another identity", len(u.Calls("TerminateSession")), 0)
	u.Expect("ssmd exec node echo ok", "ok\n")
	eventually(t, "the orphan is terminated", func() bool { return u.Succeeded("TerminateSession") == 1 })
	u.Expect(`ssmd stop; ls -A "$SSMD_STATE_DIR/journal"; ls -A "$SSMD_RUNTIME_DIR"`, "")
}

func TestSessionThatCannotBeTerminatedGoesToTheNextDaemon(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Expect("ssmd exec node true", "")
	lift := u.Refuse(sandbox.Refusal{Action: "TerminateSession", Code: sandbox.InternalError})
	u.Expect("ssmd stop", "")
	fired(t, "refused", len(u.Calls("TerminateSession")))
	lift()
	u.Run("ssmd doctor")
	eventually(t, "terminated", func() bool { return u.Succeeded("TerminateSession") == 1 })
}

func TestSIGTERMDrains(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	line, open := gate(t)
	_, wait := spawn(t, u, "exec", "node", "echo running; "+line+"; echo done")
	first := status(t, u).Daemons[0].PID
	must(t, syscall.Kill(first, syscall.SIGTERM))
	eventually(t, "it stops listening", func() bool { return u.Try("ssmd status --json").Stdout == `{"daemons":[],"sessions":[]}`+"\n" })
	u.Expect("ssmd exec node echo successor", "successor\n")
	open()
	stdout, code := wait()
	equal(t, "the running command", fmt.Sprint(stdout, code), "done\n0")
	eventually(t, "its session is terminated", func() bool { return u.Succeeded("TerminateSession") == 1 })
}

func TestDrainHasADeadline(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Env = append(u.Env, "SSMD_CONFIG="+u.Write("ssmd.yaml", "drain_timeout: 1s\n"))
	_, wait := spawn(t, u, "exec", "node", "echo running; sleep 600")
	u.Expect("ssmd stop", "")
	_, code := wait()
	equal(t, "status", code, 255)
	equal(t, "sessions", u.Sessions(""), 0)
}

func TestSignalsToTheCLI(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	for _, runner := range []string{"auto", "sh"} {
		process, wait := spawn(t, u, "exec", "--runner", runner, "node", `trap 'echo caught; exit 7' INT; echo running; while :; do sleep 0.1; done`)
		must(t, process.Signal(os.Interrupt))
		stdout, code := wait()
		equal(t, "after Ctrl-C", fmt.Sprint(stdout, code), "caught\n7")

		for signal, want := range map[syscall.Signal]int{syscall.SIGTERM: 143, syscall.SIGKILL: -1} {
			process, wait = spawn(t, u, "exec", "--runner", runner, "node", "echo running; sleep 656")
			eventually(t, "it sleeps", func() bool { return runs(u.Sandbox, "sleep 656") })
			must(t, process.Signal(signal))
			_, code = wait()
			equal(t, "status", code, want)
			eventually(t, "the command goes with its client", func() bool { return !runs(u.Sandbox, "sleep 656") })
		}
	}
}

func TestLoopLeavesNothingEvenIfTheClientIsKilled(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Expect("for i in $(seq 50); do ssmd exec node true; done", "")
	process, wait := spawn(t, u, "exec", "node", "echo running; sleep 600")
	must(t, process.Kill())
	wait()
	u.Expect("ssmd stop", "")
	equal(t, "starts and terminations", fmt.Sprint(u.Succeeded("StartSession"), u.Succeeded("TerminateSession")), "1 1")
}

func TestStatusShowsWhatRuns(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.On(sandbox.Node{KMS: true}))
	process, wait := spawn(t, u, "exec", "--runner", "sh", "node", "echo running; sleep 600")
	defer wait()
	defer func() { must(t, process.Kill()) }()
	contains(t, fmt.Sprintf("%+v", status(t, u).Sessions), "Target:node Identity:access key AKIA", "Phase:EXEC Runner:sh Encrypted:true Load:1")
	contains(t, u.Run("ssmd status"), "NODE", "EXEC streaming", "1/1")
}

func TestDoctorNamesTheFirstFailureAndSkipsWhatItMayNotCheck(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.On(sandbox.Node{KMS: true}))
	verdicts := func() string { return u.Run(`ssmd doctor node 2>err | awk 'NR > 1 { printf "%s:%s ", $1, $2 }'`) }
	u.Refuse(sandbox.Refusal{Action: "DescribeInstanceInformation", Code: sandbox.AccessDenied})
	const start = "credentials:ok identity:ok region:ok agent:skipped start-session:ok websocket:ok first-frame:ok "
	equal(t, "verdicts", verdicts(), start+"kms:ok shell:ok runner:ok command:ok resume:ok terminate:ok ")
	u.Refuse(sandbox.Refusal{Action: "GenerateDataKey", Code: sandbox.AccessDenied})
	equal(t, "verdicts", verdicts(), start+"kms:failed ")
	contains(t, read(u.Home+"/err"), "hint: allow kms:GenerateDataKey")
	equal(t, "status", u.Try("ssmd doctor node").Status, 255)
	eventually(t, "its sessions are closed", func() bool { return u.Sessions("") == 0 })
}

func TestSandboxCommandIsSelfContained(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Env = append(u.Env, "TMPDIR="+testbed.Dir(t), "AWS_PROFILE=production", "SSMD_ADDR=unix:///nowhere")
	got := u.Try(`ssmd sandbox --report report.json -- sh -c 'echo "[$AWS_PROFILE$SSMD_ADDR]"; ssmd exec demo-old "nohup sleep 657 >/dev/null 2>&1 & echo \$! >$PWD/pid; exit 9"'`)
	equal(t, "the result", got, testbed.Result{Stdout: "[]\n", Status: 9})
	u.Expect(`ls -A "$TMPDIR"`, "")
	contains(t, read(u.Home+"/report.json"), `"StartSession":1`, `"TerminateSession":1`, `"open_sessions":0`)
	equal(t, "what was detached", read(filepath.Join("/proc", strings.TrimSpace(read(u.Home+"/pid")), "cmdline")), "")
	equal(t, "calls to the outer sandbox", len(u.Calls("")) > 0 && testbed.RealAgent == "", false)

	u.Refused("ssmd sandbox --quick -- env AWS_SECRET_ACCESS_KEY=guess ssmd exec demo true", "CREDENTIALS_REJECTED")
	u.Expect(`mkfifo up; ssmd sandbox --quick >exports 2>up & read -r line <up; (. ./exports; ssmd exec demo echo ok); kill $!; wait $!; ls -A "$TMPDIR"`, "ok\n")
}
