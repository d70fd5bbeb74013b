package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
)

// What real processes do when they are short of room or of readers.

func TestAuditStreamThatNobodyReads(t *testing.T) {
	t.Parallel()
	for _, closed := range []bool{false, true} {
		u := testbed.NewUser(t, testbed.Options{})
		reader, writer, err := os.Pipe()
		must(t, err)
		defer reader.Close()
		daemon := u.Command("sh", "-c", `exec ssmd serve --listen "unix://$PWD/sock"`)
		daemon.Stdout, daemon.Stderr = writer, writer
		must(t, daemon.Start(), writer.Close())
		testbed.AwaitText(t, reader, "listening")
		if closed {
			must(t, reader.Close())
		}
		got := u.Try(`for i in $(seq 99); do ssmd exec -n --addr "unix://$PWD/sock" node "true $(seq 1000 | tr '\n' ' ')"; done`)
		contains(t, fmt.Sprint(got.Status, got.Stderr), "255ssmd: ", "AUDIT_FAILED")
		must(t, daemon.Process.Signal(syscall.SIGTERM), daemon.Wait())
	}
}

func TestCallerHearsOfAJournalThatCannotBeWritten(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	u.Env = append(u.Env, "SSMD_CONFIG="+u.Write("ssmd.yaml", "state_dir: state"))
	u.Run("ssmd targets")
	folders, err := filepath.Glob(u.Home + "/state/journal/*")
	must(t, err)
	fired(t, "the journal's folder is taken away", len(folders))
	must(t, os.Remove(folders[0]))
	for _, script := range []string{"ssmd exec node true", "ssmd put node ssmd.yaml " + testbed.Dir(t)} {
		got := u.Try(script)
		contains(t, fmt.Sprint(got.Status, got.Stderr), "0ssmd: ", "could not be recorded")
	}
}

func twentyNodes() testbed.Options {
	var nodes []sandbox.Node
	for i := range 20 {
		nodes = append(nodes, sandbox.Node{ID: fmt.Sprint("node", i), Tags: map[string]string{"Env": "fleet"}})
	}
	o := testbed.On(nodes...)
	o.Simulated = true
	return o
}

func TestFleetSlowsDownToTheCallersLimit(t *testing.T) {
	m := newTeam(t, twentyNodes())
	testbed.Heavy(t)
	d := m.serve("daemon", fmt.Sprintf(`pool: {quota_share: 100}
callers: [{name: c, token_sha256: %s, max_operations: 4, allow: [{methods: [Exec, Put, ListTargets], nodes: "*"}]}]`, hashed("c")))
	m.Env = append(m.Env, "SSMD_ADDR="+d.addr, "SSMD_TOKEN=c")
	m.Run("for i in $(seq 20); do ssmd exec -n --tag Env=fleet --concurrency 4 true; done")
	equal(t, "refusals at the limit", strings.Count(read(d.auditFile), "CALLER_LIMIT"), 0)
	m.Expect("echo in | ssmd exec --tag Env=fleet 'sleep 0.2; cat' | sort -u | wc -l", "20\n")
	contains(t, m.Run("ssmd put --tag Env=fleet daemon.yaml "+testbed.Dir(t)+" 2>&1"), "20 of 20 nodes done")
	fired(t, "refusals above it", strings.Count(read(d.auditFile), "CALLER_LIMIT"))

	line, open := gate(t)
	_, waitForHolders := spawn(t, m.User, "exec", "-n", "--targets", m.Write("four", "node0\nnode1\nnode2\nnode3"), "echo running; "+line)
	eventually(t, "every slot is taken", func() bool { return strings.Count(read(d.auditFile), "until [") == 4 })
	m.Refused("ssmd exec -n --connect-timeout 1 --tag Env=fleet true", "CALLER_LIMIT")
	refusals := strings.Count(read(d.auditFile), "CALLER_LIMIT")
	var stdout strings.Builder
	patient := m.Command("ssmd", "exec", "-n", "--tag", "Env=fleet", "echo ran")
	patient.Stdout = &stdout
	must(t, patient.Start())
	eventually(t, "the listing is refused", func() bool { return strings.Count(read(d.auditFile), "CALLER_LIMIT") > refusals })
	open()
	waitForHolders()
	must(t, patient.Wait())
	equal(t, "nodes that ran", strings.Count(stdout.String(), "ran"), 20)
}

func TestSlowStdinHidesNoBadDestination(t *testing.T) {
	t.Parallel()
	u, dir := testbed.NewUser(t, testbed.Options{}), testbed.Dir(t)
	u.Refused("mkfifo never; ssmd put node - /no/such/f <>never", "FILE_NOT_FOUND")
	u.Expect("(sleep 1; echo late) | ssmd put node - "+dir+"/f; ls -A "+dir+"; cat "+dir+"/f", "f\nlate\n")
}

func TestSlowStdinMayEqualAFileThatCannotBeWritten(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.On(sandbox.Node{Isolated: true, Setup: "echo same >/etc/kept\n"}))
	u.Expect("(sleep 1; echo same) | ssmd put node - /etc/kept", "")
	u.Refused("(sleep 1; echo other) | ssmd put node - /etc/kept", "permission denied")
}

func TestPutToAFullDiskTellsTheCauseAlone(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.On(sandbox.Node{Isolated: true, Setup: "mount -t tmpfs -o size=256k,mode=777 none /mnt\n"}))
	for _, size := range []int{1 << 20, 3 << 20} {
		u.Write("f", noise(1, size))
		u.Refused("ssmd put node f /mnt/f", `"/mnt/f": No space left on device (FILE_ERROR)`)
	}
}

func TestEndlessInputIsRefused(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	testbed.Heavy(t)
	for _, script := range []string{"ssmd exec --targets /dev/zero true", "ssmd serve --config /dev/zero", "yes i-1 | ssmd exec --targets - true"} {
		u.Refused(script, "over the limit of 128 MiB")
	}
}
