package e2e

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
)

func onLanes(t *testing.T, o testbed.Options, lanes int) *testbed.Bed {
	t.Parallel()
	testbed.Need(t, "python3")
	b := testbed.New(t, o)
	b.Route.Lanes = lanes
	return b
}

func TestConformanceOnLanes(t *testing.T) { runConformance(t, onLanes(t, testbed.Options{}, 2), false) }

func TestLanesOnTheOldestPython(t *testing.T) {
	python := testbed.NeedSetting(t, "SSMD_TEST_PYTHON36")
	b := onLanes(t, testbed.On(sandbox.Node{Path: filepath.Dir(python) + ":/usr/bin:/bin", Profile: "export MINE=1 LANG=C"}), 2)
	const line = `env | grep -v '^SHLVL=\|^_=' | sort; pwd; grep SigIgn /proc/self/status`
	b.Expect("ls /proc/self/fd", "0\n1\n2\n3\n")
	onThem := ending(b.Shell(line))
	b.Route.Lanes = 0
	equal(t, "what a command meets", onThem, ending(b.Shell(line)))
}

func TestLanesCarryACommandAndAConnectionThroughEveryLoss(t *testing.T) {
	b := onLanes(t, testbed.On(sandbox.Node{KMS: true}), 3)
	conn, err := b.Client.Dialer(b.Route).Dial(t.Context(), serveTCP(t, echo))
	must(t, err)
	defer conn.Close()
	input, runs := noise(1, 6<<20), testbed.Dir(t)+"/runs"
	cmd := b.Shell("echo ran >>" + runs + "; cat")
	cmd.Stdin = strings.NewReader(input)
	stdout, wait := background(t, cmd)
	var got strings.Builder
	for name, fault := range map[string]func() int{
		"a cut":         func() int { return b.Disconnect("", false) },
		"a termination": func() int { return b.Terminate("") },
		"a restart": func() int {
			sessions, err := b.RestartAgent(testbed.Node, time.Second)
			must(t, err)
			return sessions
		},
	} {
		must(t, second(io.CopyN(&got, stdout, 1<<20)))
		fired(t, name, fault())
		must(t, echoes(conn, name))
	}
	rest, err := wait()
	must(t, err)
	equal(t, "the stream is exact", got.String()+rest == input, true)
	equal(t, "the runs", read(runs), "ran\n")
}

func TestHubEndsItsCommandsOnceNoLaneComes(t *testing.T) {
	o := testbed.Options{}
	o.Pool.LanePatience = 5 * time.Second
	b := onLanes(t, o, 1)
	wait := running(t, b, "sleep 600")
	b.SetOnline(testbed.Node, false)
	fired(t, "terminated", b.Terminate(""))
	equal(t, "the command outlives its session", killAll(b.Sandbox, testbed.Node, "sleep 600", 0) > 0, true)
	contains(t, failure(t, second(wait()), "SESSION_LOST").Cause, "no lane could be opened for 5s", "not connected")
	testbed.AwaitNoProcesses(t, b.Sandbox, testbed.Node)
}

func TestHubThatWasNeverUsedEndsSoon(t *testing.T) {
	o := testbed.Options{}
	o.Sandbox.RoundTrip = 2 * time.Second // the hub is up for that long before the daemon can type into it
	b := onLanes(t, o, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- b.Client.Shell(ctx, b.Route, "sleep 600").Run() }()
	eventually(t, "the hub's shell waits", func() bool { return killAll(b.Sandbox, testbed.Node, "echo; read -r line", 0) > 0 })
	b.SetOnline(testbed.Node, false)
	fired(t, "terminated", b.Terminate(""))
	cancel()
	equal(t, "the command fails", <-ended != nil, true)
	testbed.AwaitNoProcesses(t, b.Sandbox, testbed.Node)
}

func TestHubAdmitsOnlyItsUserWithTheSecret(t *testing.T) {
	b := onLanes(t, testbed.On(sandbox.Node{Isolated: true}), 1)
	name := strings.TrimPrefix(sessionOf(t, b), "lanes-")
	b.Route.Lanes = 0
	knock := `python3 -c 'import os,socket,struct; s=socket.socket(socket.AF_UNIX); s.connect("\0ssmd-` + name + `")
if os.environ["USER"] == "ssm-user":
 a,b=os.pipe(); c,d=os.pipe(); os.write(b,b"x"*26); s.sendmsg([b"."],[(socket.SOL_SOCKET,socket.SCM_RIGHTS,struct.pack("2i",a,d))])
print(s.recv(1))'`
	for _, user := range []string{"", "app"} {
		cmd := b.Shell(knock)
		cmd.User, cmd.Timeout = user, 20*time.Second
		equal(t, "the hub hangs up", ending(cmd), "b''\n||<nil>")
	}
}

func sessionOf(t *testing.T, b *testbed.Bed) string {
	t.Helper()
	cmd := b.Shell("true")
	must(t, cmd.Run())
	return cmd.Session().GetId()
}

func TestLanesFromTheCommandLine(t *testing.T) {
	testbed.Need(t, "python3")
	testbed.Need(t, "rsync")
	log, err := os.Create(testbed.Dir(t) + "/log")
	must(t, err)
	defer log.Close()
	o := testbed.On(sandbox.Node{}, sandbox.Node{ID: "sh", Without: []string{"python"}}, sandbox.Node{Container: container("web", 1, "app")})
	o.Sandbox.SessionLog = log
	m := newTeam(t, o)
	there := testbed.Dir(t) + "/big"
	m.Write("big/file", noise(1, 1<<20))
	m.Expect("rsync -a -e 'ssmd ssh --parallel 3' big/ node:"+there+"; diff -r big "+there, "")
	contains(t, m.Run(`printf 'GET / HTTP/1.0\r\n\r\n' | ssmd forward --parallel 3 node -W `+webServer(t, "page")), "page")
	m.Expect("ssmd exec --parallel 8 ecs:my_shop/web cat "+there+"/file | cmp - big/file", "")
	equal(t, "sessions to a container", m.Succeeded("ExecuteCommand") <= 2, true)
	m.Refused("ssmd exec --parallel 2 sh true", "Python")
	m.Refused("ssmd exec --parallel 17 node true", "from 1 to 16")
	m.Refused("ssmd forward --parallel 2 --via port node -W localhost:1", "no lanes")

	cmd := m.Command("ssmd", "exec", "--parallel", "3", "node", "echo up; sleep 600")
	stdout, err := cmd.StdoutPipe()
	must(t, err, cmd.Start())
	testbed.AwaitText(t, stdout, "up\n")
	m.Run("ssmd close --force")
	equal(t, "after a forced close", cmd.Wait().Error(), "exit status 255")
	testbed.AwaitNoProcesses(t, m.Sandbox, testbed.Node)

	d := m.serve("daemon", `audit: {session_log: true}
callers:
  - {name: old, token_sha256: `+hashed("old")+`, allow: [{methods: ["*"], nodes: ["*"]}]}
  - {name: new, token_sha256: `+hashed("new")+`, allow: [{methods: ["*"], nodes: ["*"], features: [lanes]}]}
`)
	m.Refused("SSMD_TOKEN=old ssmd exec --addr "+d.addr+" --parallel 1 node true", `feature "lanes"`)
	m.Run("SSMD_TOKEN=new ssmd exec --addr " + d.addr + " --parallel 1 node ': in the log'")
	contains(t, read(d.auditFile), `"sessions":["sandbox-`, `"lanes-`)
	eventually(t, "AWS's log has the command in clear", func() bool { return strings.Contains(read(log.Name()), "Exec: : in the log") })
}
