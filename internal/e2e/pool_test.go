package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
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

func TestQueueIsFairAndBounded(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{Pool: session.Config{MaxPerNode: 1, MaxQueue: 5}})
	b.Route.Runner = sh
	file := testbed.Dir(t) + "/order"
	line, open := gate(t)
	wait := running(t, b, line)

	impatient := b.Shell("true")
	impatient.Route.ConnectTimeout = 300 * time.Millisecond
	failure(t, impatient.Run(), "BUSY")
	var commands errgroup.Group
	for i := range 5 {
		commands.Go(b.Shell(fmt.Sprintf("printf %d >>%s", i, file)).Run)
		eventually(t, "queued", func() bool { return b.Pool.Stats().Queued == i+1 })
	}
	contains(t, failure(t, b.Shell("true").Run(), "QUEUE_FULL").Cause, "5 requests")
	open()
	_, err := wait()
	must(t, err, commands.Wait())
	equal(t, "the order", read(file), "01234")
}

func TestWaiterTakesAFreedSessionBeforeASlowNewOne(t *testing.T) {
	t.Parallel()
	dir := testbed.Dir(t)
	b := testbed.New(t, testbed.On(sandbox.Node{Profile: "mkdir " + dir + "/first || sleep 600"}))
	b.Route.Runner = sh
	line, open := gate(t)
	wait := running(t, b, line)
	var waiter errgroup.Group
	waiter.Go(b.Shell("true").Run)
	eventually(t, "a second session starts", func() bool { return b.Succeeded("StartSession") == 2 })
	open()
	_, err := wait()
	must(t, err, waiter.Wait())
}

func TestSlowNodeDelaysNoOther(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.On(sandbox.Node{}, sandbox.Node{ID: "slow", Profile: "sleep 600"}))
	ctx, cancel := context.WithCancel(t.Context())
	slow := b.Client.Shell(ctx, b.Route, "true")
	slow.Route.Target = "slow"
	var waiter errgroup.Group
	waiter.Go(slow.Run)
	eventually(t, "the slow session starts", func() bool { return b.Sessions("slow") == 1 })
	b.Expect("echo ok", "ok\n")
	cancel()
	failure(t, waiter.Wait(), "CANCELLED")
}

func TestOverallCapEvictsTheLongestIdle(t *testing.T) {
	t.Parallel()
	o := testbed.On(sandbox.Node{ID: "n0"}, sandbox.Node{ID: "n1"}, sandbox.Node{ID: "n2"})
	o.Pool.MaxSessions = 2
	b := testbed.New(t, o)
	for _, b.Route.Target = range []string{"n0", "n1", "n0", "n2"} {
		b.Expect("true", "")
	}
	eventually(t, "n1's session is closed", func() bool { return b.Sessions("n1") == 0 })
	equal(t, "sessions", b.Sessions(""), 2)

	line, open := gate(t)
	for _, b.Route.Target = range []string{"n0", "n2"} {
		running(t, b, line)
	}
	b.Route.Target = "n1"
	var waiter errgroup.Group
	waiter.Go(b.Shell("true").Run)
	eventually(t, "it waits for room", func() bool { return b.Pool.Stats().Queued == 1 })
	equal(t, "starts", b.Succeeded("StartSession"), 3)
	open()
	must(t, waiter.Wait())
}

func TestPoolExpiry(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{Pool: session.Config{IdleTimeout: time.Second}})
	b.Expect("sleep 2; echo ok", "ok\n")
	eventually(t, "the idle session is terminated", func() bool { return b.Succeeded("TerminateSession") == 1 })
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
	equal(t, "calls", fmt.Sprint(made), "map[a GenerateDataKey:1 a OpenDataChannel:2 a ResumeSession:1 a StartSession:1 a TerminateSession:1 "+
		"b GenerateDataKey:1 b OpenDataChannel:2 b ResumeSession:1 b StartSession:1 b TerminateSession:1]")
}

func TestBusyIdentityMakesWayForAnother(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{Pool: session.Config{MaxPerNode: 1}})
	b.Expect("true", "")
	var done atomic.Bool
	var hogs errgroup.Group
	for range 4 {
		hogs.Go(func() (err error) {
			for !done.Load() && err == nil {
				err = b.Shell("sleep 0.2").Run()
			}
			return err
		})
	}
	eventually(t, "the session is in use", func() bool { return b.Pool.Stats().Hits > 8 })
	cmd := b.Shell("true")
	cmd.Route.Profile = "b"
	err := cmd.Run()
	done.Store(true)
	must(t, err, hogs.Wait())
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

func TestRequestsThatGiveUpSpendNoQuota(t *testing.T) {
	t.Parallel()
	o := testbed.Options{Quotas: true, Simulated: true, Pool: session.Config{QuotaShare: 0.005}}
	o.Sandbox.Nodes, o.Leftovers = []sandbox.Node{{}, {ID: "late"}}, true
	b := testbed.New(t, o)
	b.Expect("true", "")
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	cmd := b.Client.Shell(ctx, b.Route, "true")
	cmd.Route.Target = "late"
	failure(t, cmd.Run(), "TIMEOUT")
	eventually(t, "the start is dropped", func() bool { return len(b.Pool.Sessions()) == 1 })
	equal(t, "starts", len(b.Calls("StartSession")), 1)
}
