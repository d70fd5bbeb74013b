package runner

import (
	"errors"
	"fmt"
	"time"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/protocol"
	"github.com/ssmd/ssmd/session/internal/connector"
)

const (
	hintProfile = "check the shell profile in the Session Manager preferences or in the session document; it must end in a shell"
	hintAgent   = "check that the node is up, and its agent's log in /var/log/amazon/ssm"
	hintRunner  = "the node needs Python 3.6 or later, or base64, dd, mkfifo, mktemp, setsid and a writable folder; " +
		"on Windows, a PowerShell that allows Add-Type"
)

var failures = map[phases.FailureKind]struct {
	reason fault.Reason
	hint   string
}{
	phases.AgentSilent:    {fault.AgentSilent, hintAgent},
	phases.ShellStuck:     {fault.ShellNotReady, hintProfile},
	phases.PasswordPrompt: {fault.PasswordPrompt, hintProfile},
	phases.NoRunner:       {fault.NoRunner, hintRunner},
	phases.RunnerDied:     {fault.RunnerDied, "look for a full disk or the out-of-memory killer on the node; processes of the command may be left there"},
	phases.PeerSilent:     {fault.NodeSilent, hintAgent},
	phases.Corrupt:        {fault.CorruptOutput, fault.HintRerun},
	phases.DenseUnsafe:    {fault.CorruptOutput, "try again"},
	phases.SpawnFailed:    {fault.SpawnFailed, "check the node's limits on processes, memory and open files"},
	phases.CancelUnsure:   {fault.Cancelled, "the command may still be running on the node"},
}

// Classify is fault.From, and knows the errors of the machines too.
func Classify(err error) *fault.Error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return new(*known)
	}
	if failure, ok := errors.AsType[*phases.Failure](err); ok {
		return fault.Wrap(err, failures[failure.Kind].reason, failures[failure.Kind].hint)
	}
	switch {
	case errors.Is(err, phases.ErrClosed):
		return fault.Wrap(err, fault.SessionLost, fault.HintRerun)
	case errors.Is(err, phases.ErrCancelled):
		return fault.Wrap(err, fault.Cancelled, "")
	case errors.Is(err, phases.ErrTooLarge):
		return fault.Wrap(err, fault.CommandTooLarge, "send a long script through stdin instead")
	case errors.Is(err, phases.ErrNoTerminal):
		return fault.Wrap(err, fault.Unsupported, "a terminal, whether for -t or for sudo, needs Python 3.6 or later on the node")
	case errors.Is(err, phases.ErrNotOnWindows):
		return fault.Wrap(err, fault.Unsupported, "leave out -t and --user")
	case errors.Is(err, protocol.ErrNotAShell):
		return fault.Wrap(err, fault.InvalidDocument, "name a document of type Standard_Stream, or none")
	}
	return fault.From(err)
}

func failedWith(err error, kind phases.FailureKind) bool {
	failure, ok := errors.AsType[*phases.Failure](err)
	return ok && failure.Kind == kind
}

// describe adds where it happened to a failure of the session or of an operation.
func (c *Carrier) describe(err error, state phases.State) *fault.Error {
	e := Classify(err)
	e.Target = c.config.Target
	e.Phase, e.State = state.Phase(), state.String()
	e.MayHaveStarted = state > phases.Queued
	inPre := state < phases.Ready
	if inPre {
		e.Steps = c.steps
	}
	if inPre && e.Hint == fault.HintRerun {
		e.Hint = hintAgent
	}
	if inPre || e.Reason == fault.RunnerDied {
		e.LastOutput = c.machine.LastOutput()
	}
	closed, saidWhy := errors.AsType[*connector.CloseError](c.link.Dropped)
	if saidWhy && e.Reason.In(fault.SessionLost, fault.NodeSilent) {
		e.Cause += "; " + closed.Error()
	}
	return e
}

// Explain implements carrier.Carrier.
func (c *Carrier) Explain(cause error, limit time.Duration) *fault.Error {
	e := fault.Panicked()
	c.locked(func(time.Time) {
		state := min(c.machine.State(), phases.LoadRunner)
		switch {
		case cause != nil:
		case c.link.Retrying != nil && state == phases.Start:
			cause = c.link.Retrying
		default:
			cause = connectTimeout(state, limit)
		}
		e = c.describe(cause, state)
	})
	return e
}

func connectTimeout(state phases.State, limit time.Duration) *fault.Error {
	e := &fault.Error{Reason: fault.ConnectTimeout, Cause: fmt.Sprintf("no session was ready within %v", limit), Hint: "raise --connect-timeout"}
	switch {
	case state >= phases.AwaitOutput:
		e.Hint += ", or " + hintProfile
	case state >= phases.Open:
		e.Hint += ", or " + hintAgent
	}
	return e
}
