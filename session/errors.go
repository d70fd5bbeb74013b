package session

import (
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session/internal/carrier/runner"
)

type (
	// Error is any failure of ssmd or of the path to a node. A command that exits
	// with a status is not one. Its fields are Reason, Target, Phase, State, Cause,
	// Hint, LastOutput, Steps and MayHaveStarted, which is false only if no byte
	// of the command left the daemon.
	Error = fault.Error
	// Reason classifies an Error. The values are stable, and docs/troubleshooting.md explains each.
	Reason = fault.Reason
	// Step is a PRE state that a session has passed.
	Step = fault.Step
)

// The reasons.
const (
	InvalidArgument = fault.InvalidArgument
	CommandTooLarge = fault.CommandTooLarge

	NoCredentials       = fault.NoCredentials
	NoRegion            = fault.NoRegion
	CredentialsRejected = fault.CredentialsRejected
	AccessDenied        = fault.AccessDenied
	TargetNotConnected  = fault.TargetNotConnected
	InvalidDocument     = fault.InvalidDocument
	Throttled           = fault.Throttled
	AWSUnreachable      = fault.AWSUnreachable
	AWSError            = fault.AWSError
	WebsocketFailed     = fault.WebsocketFailed
	KMSFailed           = fault.KMSFailed

	AgentSilent    = fault.AgentSilent
	ShellNotReady  = fault.ShellNotReady
	PasswordPrompt = fault.PasswordPrompt
	NoRunner       = fault.NoRunner
	Unsupported    = fault.Unsupported
	ConnectTimeout = fault.ConnectTimeout
	Busy           = fault.Busy
	QueueFull      = fault.QueueFull
	ShuttingDown   = fault.ShuttingDown

	SessionLost   = fault.SessionLost
	NodeSilent    = fault.NodeSilent
	RunnerDied    = fault.RunnerDied
	CorruptOutput = fault.CorruptOutput
	SpawnFailed   = fault.SpawnFailed
	Timeout       = fault.Timeout
	Cancelled     = fault.Cancelled
)

// Invalid returns the Error for a request that makes no sense.
func Invalid(cause string) *Error { return fault.Invalid(cause) }

// AsError returns a new Error for whatever ended a session, an operation or a context.
func AsError(err error) *Error { return runner.Classify(err) }
