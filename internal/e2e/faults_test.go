package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/conformance"
	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	"github.com/ssmd/ssmd/protocol"
	"github.com/ssmd/ssmd/session"
)

func TestTimeoutOnADeadConnection(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		cmd := b.Shell("printf partial; sleep 600")
		cmd.Timeout = 3 * time.Second
		stdout, wait := background(t, cmd)
		testbed.AwaitText(t, stdout, "partial")
		fired(t, "silenced", b.Silence(""))
		_, err := wait() // or NODE_SILENT, if the timeout waited for the node
		contains(t, failure(t, err, "TIMEOUT").Hint, "not confirmed")
		fired(t, "frames swallowed", b.Counts().Swallowed)
	})
}

func TestConnectTimeoutShowsTheStateAndTheSessionIsKept(t *testing.T) {
	t.Parallel()
	dir := testbed.Dir(t)
	b := testbed.New(t, testbed.On(sandbox.Node{Profile: "echo mount$((1+1)); until [ -e " + dir + "/go ]; do sleep 0.1; done"}))
	cmd := b.Shell("true")
	cmd.Route.ConnectTimeout = 5 * time.Second
	e := failure(t, cmd.Run(), "CONNECT_TIMEOUT")
	contains(t, e.Error()+e.LastOutput+e.Hint, "node: ", "PRE probe", "mount2", "shell profile")
	touch(t, dir+"/go")
	b.Expect("echo ok", "ok\n")
	equal(t, "starts", b.Succeeded("StartSession"), 1)
}

func TestLostSessionIsNotRetried(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		file := filepath.Join(testbed.Dir(t), "f")
		wait := running(t, b, "echo x >>"+file+"; sleep 30")
		eventually(t, "the line is written", func() bool { return read(file) != "" })
		fired(t, "terminated", b.Terminate(""))
		_, err := wait()
		contains(t, failure(t, err, "SESSION_LOST").Error(), "may have run", "EXEC", "administrator")
		b.Expect("cat "+file, "x\n")
		eventually(t, "the command ends", func() bool { return !runs(b.Sandbox, "sleep 30") })
	})
}

func TestSlowLossRecoveryIsNotDeath(t *testing.T) {
	o := testbed.Options{}
	o.Pool.SilenceLimit = 4 * time.Second
	onBothRunners(t, o, func(t *testing.T, b *testbed.Bed) {
		// What the agent sends while the client is away comes again at ten frames a second.
		dir, data := testbed.Dir(t), conformance.Noise(1, 150_000)
		write(t, dir+"/data", string(data))
		wait := running(t, b, "cd "+dir+"; until [ -e go ]; do sleep 0.05; done; cat data")
		lift := b.Refuse(sandbox.Refusal{Action: "ResumeSession", Code: sandbox.InternalError})
		fired(t, "disconnected", b.Disconnect("", false))
		touch(t, dir+"/go")
		eventually(t, "60 frames are lost", func() bool { return b.Counts().Swallowed >= 60 })
		lift()
		output, err := wait()
		must(t, err)
		equal(t, "stdout", output, string(data))
	})
}

func TestManyCommandsOverALossyChannel(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.SetFaults(sandbox.Faults{Drop: 0.005, Duplicate: 0.02, Reorder: 0.02})
		runMany(t, b, 2000)
		counts := b.Counts()
		fired(t, "dropped, repeated and reordered", min(counts.Dropped, counts.Duplicated, counts.Reordered))
	})
}

func runMany(t *testing.T, b *testbed.Bed, n int) {
	t.Helper()
	var commands errgroup.Group
	commands.SetLimit(16)
	for i := range n {
		commands.Go(func() error {
			if output, err := b.Shell(fmt.Sprint("echo ", i)).Output(); err != nil || string(output) != fmt.Sprintln(i) {
				return fmt.Errorf("command %d: %q, %w", i, output, err)
			}
			return nil
		})
	}
	must(t, commands.Wait())
}

func TestLostAcksFromAnOldAgentBlockNothing(t *testing.T) {
	onBothRunners(t, testbed.On(sandbox.Node{Version: sandbox.OldAgent, KMS: true}), func(t *testing.T, b *testbed.Bed) {
		b.Expect("true", "")
		b.SetFaults(sandbox.Faults{Drop: 0.08}) // more lost acks than the window has frames
		cmd := b.Shell("wc -c")
		cmd.Stdin = strings.NewReader(string(conformance.Noise(1, 1_000_000)))
		output, err := cmd.Output()
		must(t, err)
		equal(t, "bytes", strings.TrimSpace(string(output)), "1000000")
		fired(t, "dropped", b.Counts().Dropped/128)

		b.SetFaults(sandbox.Faults{})
		eventually(t, "the resends stop", func() bool {
			before := b.Counts().BytesIn
			time.Sleep(1500 * time.Millisecond)
			return b.Counts().BytesIn == before
		})
	})
}

func TestIdleExpiryAtTheService(t *testing.T) {
	onBothRunners(t, testbed.Options{Sandbox: sandbox.Config{IdleTimeout: 5 * time.Second}}, func(t *testing.T, b *testbed.Bed) {
		b.Expect("sleep 20; echo done", "done\n")
		eventually(t, "the pooled session expires", func() bool { return b.Counts().Expired > 0 })
		b.Expect("echo next", "next\n")
		equal(t, "starts", b.Succeeded("StartSession"), 2)
	})
}

func TestResumeAfterTheHourlyClose(t *testing.T) {
	onBothRunners(t, testbed.On(sandbox.Node{KMS: true}), func(t *testing.T, b *testbed.Bed) {
		stdout, wait := background(t, b.Shell(`for i in $(seq 1000); do echo $i; case $i in *0) sleep 0.03;; esac; done`))
		start := testbed.AwaitText(t, stdout, "\n100\n")
		b.Refuse(sandbox.Refusal{Action: "ResumeSession", Code: sandbox.InternalError, Times: 2})
		b.Refuse(sandbox.Refusal{Action: "ResumeSession", Code: sandbox.Throttled, Times: 1})
		b.Refuse(sandbox.Refusal{Action: "OpenDataChannel", Code: sandbox.InternalError, Times: 1})
		fired(t, "closed", b.Disconnect("", true))
		rest, err := wait()
		must(t, err)
		equal(t, "stdout", start+rest, conformance.Count(1000))
		b.Expect("true", "")
		equal(t, "resume calls", len(b.Calls("ResumeSession")), 5)
		equal(t, "starts and keys", b.Succeeded("StartSession")+b.Succeeded("GenerateDataKey"), 2)
	})
}

func TestResumeDuringAnUpload(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		file, data := testbed.Dir(t)+"/f", string(conformance.Noise(1, 1_500_000))
		cmd := b.Shell("cat >" + file)
		cmd.Stdin = strings.NewReader(data)
		_, wait := background(t, cmd)
		eventually(t, "the upload is under way", func() bool { return b.Counts().BytesIn > 200_000 })
		fired(t, "disconnected", b.Disconnect("", false))
		_, err := wait()
		must(t, err)
		equal(t, "the file", read(file), data)
		fired(t, "resumed", b.Succeeded("ResumeSession"))
	})
}

func TestResumeOfASocketThatDiedWithoutAWord(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		wait := running(t, b, "sleep 2; echo done")
		fired(t, "killed", b.KillSockets(""))
		output, err := wait()
		must(t, err)
		equal(t, "stdout", output, "done\n")
		equal(t, "resumes", b.Succeeded("ResumeSession"), 1)
	})
}

func TestResumeDenied(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{})
	wait := running(t, b, "sleep 600")
	b.Refuse(sandbox.Refusal{Action: "ResumeSession", Code: sandbox.AccessDenied})
	fired(t, "closed", b.Disconnect("", true))
	_, err := wait()
	contains(t, failure(t, err, "SESSION_LOST").Error(), "ssm:ResumeSession", `code 1000, "Bye"`, "may have run")
}

func TestDeadPooledSessionIsReplacedUnseen(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		file := testbed.Dir(t) + "/f"
		b.Expect("true", "")
		fired(t, "terminated", b.Terminate(""))
		eventually(t, "the pool hears of it", func() bool { return len(b.Pool.Sessions()) == 0 })
		b.Expect("echo x >>"+file, "")

		fired(t, "silenced", b.Silence(""))
		time.Sleep(5500 * time.Millisecond)
		b.Expect("echo y >>"+file+"; cat "+file, "x\ny\n")
		fired(t, "the ping was swallowed", b.Counts().Swallowed)
		equal(t, "starts", b.Succeeded("StartSession"), 3)
	})
}

func TestWaitForANodeThatIsNotConnected(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{})
	b.SetOnline(testbed.Node, false)
	e := failure(t, b.Shell("true").Run(), "TARGET_NOT_CONNECTED")
	contains(t, e.Error()+e.Hint, "node: ", sandbox.Region, "test user", "user/sandbox", "--wait")
	equal(t, "calls without --wait", len(b.Calls("StartSession")), 1)

	file := testbed.Dir(t) + "/f"
	defer time.AfterFunc(3*time.Second, func() { b.SetOnline(testbed.Node, true) }).Stop()
	b.Route.Wait = 2 * time.Minute
	b.Expect("echo x >>"+file+"; cat "+file, "x\n")
	fired(t, "refused", len(b.Calls("StartSession"))-2)
}

func TestThrottlingAndServerErrorsAreRetried(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{})
	b.Refuse(sandbox.Refusal{Action: "StartSession", Code: sandbox.InternalError, Times: 1})
	b.Refuse(sandbox.Refusal{Action: "StartSession", Code: sandbox.Throttled, Times: 3})
	b.Refuse(sandbox.Refusal{Action: "TerminateSession", Code: sandbox.Throttled, Times: 2})
	b.Expect("echo ok", "ok\n")
	equal(t, "start calls", len(b.Calls("StartSession")), 5)
	_, err := b.Client.CloseSessions(t.Context(), b.Route, false)
	must(t, err)
	eventually(t, "terminated", func() bool { return b.Sessions("") == 0 && len(b.Calls("TerminateSession")) == 3 })

	b.Refuse(sandbox.Refusal{Action: "StartSession", Code: sandbox.Throttled})
	b.Route.ConnectTimeout = 2 * time.Second
	failure(t, b.Shell("true").Run(), "THROTTLED")
}

func TestDenialsNameTheAction(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.On(sandbox.Node{KMS: true}))
	for action, parts := range map[string][]string{
		"StartSession":    {"ssm:StartSession", "PRE start-session"},
		"OpenDataChannel": {"ssmmessages:OpenDataChannel", "PRE dial"},
		"GenerateDataKey": {"kms:GenerateDataKey", sandbox.KeyID, "PRE kms-key"},
	} {
		lift := b.Refuse(sandbox.Refusal{Action: action, Code: sandbox.AccessDenied})
		contains(t, failure(t, b.Shell("true").Run(), "ACCESS_DENIED").Error(), parts...)
		lift()
	}
}

func TestMalformedFramesHarmNoOtherSession(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.On(sandbox.Node{}, sandbox.Node{ID: "other"}))
	other := b.Route
	other.Target = "other"
	must(t, b.Client.Shell(t.Context(), other, "true").Run())

	wait := running(t, b, "sleep 1; echo done")
	wrongDigest := protocol.Frame{Type: protocol.TypeOutput, Created: time.Now(), Sequence: 3, PayloadType: protocol.PayloadData, Payload: []byte("x")}.Encode()
	wrongDigest[len(wrongDigest)-1]++
	for _, message := range [][]byte{{}, {1, 2, 3}, conformance.Noise(1, 500), wrongDigest, wrongDigest[:100]} {
		fired(t, "injected", b.Inject(testbed.Node, message))
	}
	output, err := wait()
	must(t, err)
	equal(t, "stdout", output, "done\n")

	wait = running(t, b, "sleep 600")
	fired(t, "injected", b.Inject(testbed.Node, make([]byte, protocol.MaxMessageSize+1)))
	_, err = wait()
	contains(t, failure(t, err, "CORRUPT_OUTPUT").Cause, "limit of 128 KiB")
	must(t, b.Client.Shell(t.Context(), other, "true").Run())
	equal(t, "starts", b.Succeeded("StartSession"), 2)
}

func TestSlowReaderSlowsOnlyItsOwnCommand(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		file := testbed.Dir(t) + "/progress"
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stdout, wait := background(t, b.Client.Shell(ctx, b.Route, "while head -c 100000 /dev/zero; do echo >>"+file+"; done"))
		stalled := func() bool {
			before := read(file)
			time.Sleep(2 * time.Second)
			return before != "" && before == read(file)
		}
		eventually(t, "the command stalls", stalled)
		if written := len(read(file)) * 100_000; written > 4<<20 {
			t.Errorf("%d bytes were written for a reader that took none", written)
		}
		b.Expect("echo other", "other\n")
		before := read(file)
		_, err := io.CopyN(io.Discard, stdout, int64(len(before)+2)*100_000)
		must(t, err)
		cancel()
		_, err = wait()
		failure(t, err, "CANCELLED")
	})
}

func TestOldAgentAnswersEveryColdStart(t *testing.T) {
	t.Parallel()
	var nodes []sandbox.Node
	for i := range 5 {
		nodes = append(nodes, sandbox.Node{ID: fmt.Sprint("old-", i), KMS: true, Version: sandbox.OldAgent})
	}
	// So late a terminal that even the probe after two silent seconds is lost.
	nodes[0].TerminalDelay = 2200 * time.Millisecond
	o := testbed.On(nodes...)
	o.Slow = true
	b := testbed.New(t, o)
	var starts sync.WaitGroup
	for _, node := range nodes {
		starts.Go(func() {
			route := b.Route
			route.Target = node.ID
			for range 10 {
				if output, err := b.Client.Shell(t.Context(), route, "echo ok").Output(); err != nil || string(output) != "ok\n" {
					t.Errorf("%s: %q, %v", node.ID, output, err)
				}
				if _, err := b.Client.CloseSessions(t.Context(), route, false); err != nil {
					t.Error(err)
				}
			}
		})
	}
	starts.Wait()
	equal(t, "cold starts", b.Succeeded("StartSession"), 50)
	fired(t, "input acknowledged and dropped", b.Counts().Discarded)
}

// lateTimer is a context whose deadline passes before it is done, as on a busy machine.
type lateTimer struct {
	context.Context
	deadline time.Time
}

func (c lateTimer) Deadline() (time.Time, bool) { return c.deadline, true }

func TestDeadlineThatTheDaemonSeesFirstIsATimeout(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{})
	b.Expect("true", "")
	for range 5 {
		err := b.Client.Shell(lateTimer{t.Context(), time.Now().Add(200 * time.Millisecond)}, b.Route, "sleep 600").Run()
		equal(t, "it is the context's error", errors.Is(failure(t, err, "TIMEOUT"), context.DeadlineExceeded), true)
	}
}

func TestPutWhoseRetryCannotStartMayStillHaveHappened(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{Simulated: true})
	b.Expect("true", "")
	b.Refuse(sandbox.Refusal{Action: "StartSession", Code: sandbox.AccessDenied})
	done, path := make(chan error), testbed.Dir(t)+"/f"
	fired(t, "silenced", b.Silence(""))
	go func() {
		_, err := b.Client.PutReader(t.Context(), b.Route, strings.NewReader("data"), path, client.TransferOptions{})
		done <- err
	}()
	eventually(t, "it is sent", func() bool { return b.Pool.Sessions()[0].State == "sent" })
	b.Pool.Retire(t.Context(), "", func(session.Info) bool { return true }, true)
	equal(t, "may have started", failure(t, <-done, "ACCESS_DENIED").MayHaveStarted, true)
}
