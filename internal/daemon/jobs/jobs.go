// Package jobs runs named commands whose process, output and status live on the
// node. Each step is a plain command that is safe to repeat.
package jobs

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/node"
	"github.com/ssmd/ssmd/internal/nodeid"
	"github.com/ssmd/ssmd/internal/retry"
	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/session"
)

const (
	keep = 7 * 24 * time.Hour
	// reconnectTimeout is how long a caller waits for a node that it has lost. It covers a reboot.
	reconnectTimeout     = 5 * time.Minute
	firstPause, maxPause = 50 * time.Millisecond, 2 * time.Second
	// steadyTime is how long a quiet job must have been followed for that to count as progress.
	steadyTime = 10 * time.Second
	nonceSize  = 26
)

// Node is one user's jobs on one node. Its errors are *fault.Error, unless the caller's own writers fail.
type Node struct {
	Pool    session.Starter
	Request session.Request
	User    string
}

var nameShape = lazy.Regexp(`^[A-Za-z0-9_-][A-Za-z0-9._-]*$`)

// ValidateName checks that a job's name can be a file's.
func ValidateName(name string) error {
	if len(name) > 128 || !nameShape().MatchString(name) {
		return fault.Invalidf("%.60q is not a job's name, which has up to 128 letters, digits and ._-, and no dot at its start", name)
	}
	return nil
}

// step is one run of a program on the node.
type step struct {
	program node.Text
	name    string
	nonce   string
	args    []string
}

func newStep(program node.Text, name string) *step {
	return &step{program: program, name: name, nonce: strings.ToLower(rand.Text()[:nonceSize])}
}

func (s *step) set(name string, value any) {
	s.args = append(s.args, fmt.Sprint("x_", name, "=", value))
}

func (s *step) command(target, user string) phases.Command {
	env := []string{
		"x_node=" + folderOf(target),
		"x_name=" + s.name,
		"x_nonce=" + s.nonce,
		fmt.Sprint("x_keep=", int(keep.Seconds())),
	}
	env = append(env, "x_random="+nodeid.RandomJobPattern)
	return phases.Command{Line: s.program(), Env: append(env, s.args...), User: user, EndAtExit: true}
}

// folderOf keeps nodes apart that share a home, or were made from one image. With no target, arrive.sh adds it.
func folderOf(target string) string {
	if target == "" || nodeid.IsID(target) || ValidateName(target) == nil {
		return target
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(target)))
}

func (n Node) start(ctx context.Context, s *step, withStdin bool) (session.Running, error) {
	request := n.Request
	request.NoStdin = !withStdin
	request.OnSession = func(info session.Info) error {
		if info.OS == phases.Windows {
			return fault.Unsupported.New("jobs do not run on Windows").WithHint("leave out --job")
		}
		return n.Request.OnSession(info)
	}
	return n.Pool.Run(ctx, request, s.command(request.Target, n.User))
}

// persist repeats an attempt for as long as a node that has been reached may come
// back. The attempt calls onContact once the node has answered. Only progress restarts the wait.
func (n Node) persist(ctx context.Context, reached bool, attempt func(onContact func(progressed bool)) error) error {
	backoff := retry.Backoff{First: firstPause, Max: maxPause, Timeout: max(reconnectTimeout, n.Request.Wait)}
	onContact := func(progressed bool) {
		reached = true
		if progressed {
			backoff.Reset()
		}
	}
	for {
		err := attempt(onContact)
		e, ours := errors.AsType[*fault.Error](err)
		if !ours {
			return err
		}
		reached = reached || e.MayHaveStarted
		mayComeBack := reached && e.Reason.Passing() && e.Reason != fault.ShuttingDown && !errors.Is(e, fault.ErrForced)
		switch {
		case !mayComeBack || ctx.Err() != nil:
			return explain(e, reached)
		case backoff.Wait(ctx):
		case ctx.Err() != nil:
			return explain(fault.From(context.Cause(ctx)), true)
		default:
			return explain(e, true)
		}
	}
}

// explain leaves the verdicts on a job as they are, and corrects what other errors say of a second try.
func explain(e *fault.Error, reached bool) *fault.Error {
	if strings.HasPrefix(string(e.Reason), "JOB_") {
		return e
	}
	e = new(*e)
	e.MayHaveStarted = reached
	if e.Hint == fault.HintRerun {
		e.Hint = "the job is not affected, so it is safe to try again"
	}
	return e
}

// scriptError explains a script that has ended without its whole answer.
func scriptError(name string, status int64, stderr string) *fault.Error {
	complaint := node.Summary(stderr)
	switch {
	case status == node.StatusNoSuchJob:
		return notFound(name)
	case status == node.StatusJobRunning:
		return fault.JobRunning.Errorf("the job %s is running", name).WithHint("wait for it, or kill it first")
	case status > 128 || complaint == "":
		return &fault.Error{
			Reason:         fault.RunnerDied,
			Cause:          "the script that looks after jobs was killed",
			MayHaveStarted: true,
			Hint:           fault.HintRerun,
		}
	}
	return fault.JobError.New("the node cannot keep jobs: " + complaint)
}

func notFound(name string) *fault.Error {
	return fault.JobNotFound.New("there is no job " + name).
		WithHint("each user has jobs of their own, and Run Command's are root's; see `ssmd job list`, with --user")
}
