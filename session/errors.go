package session

import (
	"fmt"
	"strings"
)

// Reason classifies an Error. The values are stable, and docs/troubleshooting.md explains each.
type Reason string

// The reasons.
const (
	InvalidArgument Reason = "INVALID_ARGUMENT"
	CommandTooLarge Reason = "COMMAND_TOO_LARGE"

	NoCredentials       Reason = "NO_CREDENTIALS"
	NoRegion            Reason = "NO_REGION"
	CredentialsRejected Reason = "CREDENTIALS_REJECTED"
	AccessDenied        Reason = "ACCESS_DENIED"
	TargetNotConnected  Reason = "TARGET_NOT_CONNECTED"
	InvalidDocument     Reason = "INVALID_DOCUMENT"
	Throttled           Reason = "THROTTLED"
	AWSUnreachable      Reason = "AWS_UNREACHABLE"
	AWSError            Reason = "AWS_ERROR"
	WebsocketFailed     Reason = "WEBSOCKET_FAILED"
	KMSFailed           Reason = "KMS_FAILED"

	AgentSilent    Reason = "AGENT_SILENT"
	ShellNotReady  Reason = "SHELL_NOT_READY"
	PasswordPrompt Reason = "PASSWORD_PROMPT"
	NoRunner       Reason = "NO_RUNNER"
	Unsupported    Reason = "UNSUPPORTED"
	ConnectTimeout Reason = "CONNECT_TIMEOUT"
	Busy           Reason = "BUSY"
	QueueFull      Reason = "QUEUE_FULL"
	ShuttingDown   Reason = "SHUTTING_DOWN"

	SessionLost   Reason = "SESSION_LOST"
	NodeSilent    Reason = "NODE_SILENT"
	RunnerDied    Reason = "RUNNER_DIED"
	CorruptOutput Reason = "CORRUPT_OUTPUT"
	SpawnFailed   Reason = "SPAWN_FAILED"
	Timeout       Reason = "TIMEOUT"
	Cancelled     Reason = "CANCELLED"
)

// Error is any failure of ssmd or of the path to a node. A command that exits
// with a status is not one.
type Error struct {
	Reason Reason
	Target string
	// Phase and State say where it happened; empty if before any session.
	Phase, State string
	// MayHaveStarted is false only if no byte of the command left the daemon.
	MayHaveStarted bool
	Cause          string
	// Hint says what to try.
	Hint string
	// LastOutput is the end of what the node's terminal showed, fit to print.
	LastOutput string
	// Steps are the PRE states that were passed before the failure.
	Steps []Step

	wrapped error
}

// Invalid returns the Error for a request that makes no sense.
func Invalid(cause string) *Error { return &Error{Reason: InvalidArgument, Cause: cause} }

func (e *Error) Error() string {
	var text strings.Builder
	if e.Target != "" {
		text.WriteString(e.Target + ": ")
	}
	text.WriteString(e.Cause)
	if e.MayHaveStarted && e.Reason != Timeout && e.Reason != Cancelled {
		text.WriteString("; the command may have run")
	}
	if where := strings.TrimSpace(e.Phase + " " + e.State); where != "" {
		fmt.Fprintf(&text, " (%s in %s)", e.Reason, where)
	} else {
		fmt.Fprintf(&text, " (%s)", e.Reason)
	}
	return text.String()
}

func (e *Error) Unwrap() error { return e.wrapped }
