package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	"github.com/ssmd/ssmd/session"
)

// gate returns a line that runs until open is called.
func gate(t *testing.T) (line string, open func()) {
	t.Helper()
	file := testbed.Dir(t) + "/open"
	return "until [ -e " + file + " ]; do sleep 0.05; done", func() { touch(t, file) }
}

func TestSessionsPerNode(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		var commands errgroup.Group
		for range 12 {
			commands.Go(b.Shell("sleep 1").Run)
		}
		must(t, commands.Wait())
		want := 1
		if b.Route.Runner == sh {
			want = 3
		}
		equal(t, "starts", b.Succeeded("StartSession"), want)
		equal(t, "most at once", b.Counts().PeakSessions, want)
	})
}

func TestRetiringLetsCommandsFinish(t *testing.T) {
	t.Parallel()
	for name, maxAge := range map[string]time.Duration{"by age": 2 * time.Second, "by close": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testbed.New(t, testbed.Options{Pool: session.Config{MaxAge: maxAge}})
			line, open := gate(t)
			wait := running(t, b, line+"; echo done")
			if maxAge == 0 {
				closed, err := b.Client.CloseSessions(t.Context(), b.Route, false)
				must(t, err)
				equal(t, "closed", closed, 1)
			}
			eventually(t, "retiring", func() bool { return b.Pool.Sessions()[0].Retiring })
			b.Expect("true", "")
			equal(t, "starts", b.Succeeded("StartSession"), 2)
			old := b.Pool.Sessions()[0].ID
			open()
			output, err := wait()
			must(t, err)
			equal(t, "stdout", output, "done\n")
			eventually(t, "the old session is terminated", func() bool { return strings.Contains(fmt.Sprint(b.Calls("TerminateSession")), old) })
		})
	}
}

func TestIdentitiesNeverShareASession(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.On(sandbox.Node{KMS: true}))
	for _, b.Route.Profile = range []string{"a", "b", "a", "b"} {
		b.Expect("true", "")
	}
	fired(t, "closed", b.Disconnect("", true))
	eventually(t, "resumed", func() bool { return b.Pool.Stats().Resumed == 2 })
	_, err := b.Client.CloseSessions(t.Context(), b.Route, false)
	must(t, err)
	eventually(t, "terminated", func() bool { return b.Succeeded("TerminateSession") == 2 })
	made := map[string]int{}
	for _, call := range b.Calls("") {
		if call.Principal != "ssm-agent" {
			made[call.Principal+" "+call.Action+call.Error]++
		}
	}
	equal(t, "calls", fmt.Sprint(made), "map[a DescribeInstanceInformation:1 a GenerateDataKey:1 a OpenDataChannel:2 a ResumeSession:1 a StartSession:1 a TerminateSession:1 "+
		"b DescribeInstanceInformation:1 b GenerateDataKey:1 b OpenDataChannel:2 b ResumeSession:1 b StartSession:1 b TerminateSession:1]")
}

func TestHundredNodesInsideTheQuota(t *testing.T) {
	t.Parallel()
	o := testbed.Options{Quotas: true, Simulated: true}
	for i := range 100 {
		o.Sandbox.Nodes = append(o.Sandbox.Nodes, sandbox.Node{ID: fmt.Sprint("n", i)})
	}
	b := testbed.New(t, o)
	dir := testbed.Dir(t)
	var commands sync.WaitGroup
	for _, node := range o.Sandbox.Nodes {
		cmd := b.Shell("echo x >>" + dir + "/" + node.ID)
		cmd.Route.Target, cmd.Route.Runner, cmd.Route.ConnectTimeout = node.ID, sh, 20*time.Second // less than the quota takes
		commands.Go(func() {
			if err := cmd.Run(); err != nil || read(dir+"/"+node.ID) != "x\n" {
				t.Errorf("%s: %v", node.ID, err)
			}
		})
	}
	commands.Wait()
	equal(t, "starts", b.Succeeded("StartSession"), 100)
	if throttled := len(b.Calls("StartSession")) - 100; throttled > 20 {
		t.Errorf("%d calls were throttled", throttled)
	}
}
