package session

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/protocol"
)

const (
	hintProfile = "check the shell profile in the Session Manager preferences or in the session document; it must end in a shell"
	hintRerun   = "check the node before running the command again"
	hintAgent   = "check that the node is up, and its agent's log in /var/log/amazon/ssm"
)

var failures = map[phases.FailureKind]struct {
	reason Reason
	hint   string
}{
	phases.AgentSilent:    {AgentSilent, hintAgent},
	phases.ShellStuck:     {ShellNotReady, hintProfile},
	phases.PasswordPrompt: {PasswordPrompt, hintProfile},
	phases.NoRunner:       {NoRunner, "the node needs Python 3.6 or later, or base64, dd, mkfifo, mktemp, setsid and a writable folder; on Windows, a PowerShell that allows Add-Type"},
	phases.RunnerDied:     {RunnerDied, "look for a full disk or the out-of-memory killer on the node"},
	phases.PeerSilent:     {NodeSilent, hintAgent},
	phases.Corrupt:        {CorruptOutput, hintRerun},
	phases.DenseUnsafe:    {CorruptOutput, "try again"},
	phases.SpawnFailed:    {SpawnFailed, "check the node's limits on processes, memory and open files"},
	phases.CancelUnsure:   {Cancelled, "the command may still be running on the node"},
}

// AsError returns a new Error for whatever ended a session, an operation or a context.
func AsError(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return new(*known)
	}
	e := &Error{Reason: SessionLost, Cause: err.Error(), Hint: hintRerun, wrapped: err}
	failure, isFailure := errors.AsType[*phases.Failure](err)
	switch {
	case isFailure:
		e.Reason, e.Hint = failures[failure.Kind].reason, failures[failure.Kind].hint
	case errors.Is(err, phases.ErrTooLarge):
		e.Reason, e.Hint = CommandTooLarge, "send a long script through stdin instead"
	case errors.Is(err, phases.ErrNoTerminal):
		e.Reason, e.Hint = Unsupported, "a terminal, whether for -t or for sudo, needs Python 3.6 or later on the node"
	case errors.Is(err, phases.ErrNotOnWindows):
		e.Reason, e.Hint = Unsupported, "leave out -t and --user"
	case errors.Is(err, protocol.ErrNotAShell):
		e.Reason, e.Hint = InvalidDocument, "name a document of type Standard_Stream, or none"
	case errors.Is(err, context.DeadlineExceeded):
		e.Reason, e.Cause, e.Hint = Timeout, "the caller's deadline passed", ""
	case errors.Is(err, context.Canceled), errors.Is(err, phases.ErrCancelled):
		e.Reason, e.Cause, e.Hint = Cancelled, "the request was cancelled", ""
	}
	return e
}

// Explain turns the failure of an AWS call, such as "ssm:StartSession" on a
// node, into an Error.
func (id *Identity) Explain(action, resource string, err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok { // from the credentials
		return new(*known)
	}
	who, region := id.config.Label, id.config.AWS.Region
	answer, answered := errors.AsType[smithy.APIError](err)
	if isBareDenial(err) {
		return &Error{
			Reason: AccessDenied, Cause: fmt.Sprintf("%s is denied %s on %s with a 403 that has no AWS error code", who, action, resource),
			Hint: "look at the rules of any proxy, and at the policy of the VPC endpoint", wrapped: err,
		}
	}
	if !answered {
		return unreachable(AWSUnreachable, action, err)
	}
	message := phases.Printable(answer.ErrorMessage())
	e := &Error{Reason: AWSError, Cause: fmt.Sprintf("%s failed with %s: %s", action, answer.ErrorCode(), message), Hint: "try again", wrapped: err}
	switch strings.TrimSuffix(answer.ErrorCode(), "Exception") {
	case "TargetNotConnected", "InvalidTarget", "InvalidInstanceId":
		e.Reason = TargetNotConnected
		e.Cause = fmt.Sprintf("the node is not connected to Session Manager in %s, as seen by %s", region, who)
		e.Hint = "check the id, the region and the account; --wait waits for a node that is starting"
	case "AccessDenied":
		e.Reason = AccessDenied
		e.Cause = fmt.Sprintf("%s is denied %s on %s; AWS says: %s", who, action, resource, message)
		e.Hint = "allow " + action + " in the identity's IAM policy"
		if action == "ssm:ResumeSession" || action == "ssm:TerminateSession" {
			e.Hint += ", by the session's tag as deploy/iam/caller.json does"
		}
	case "UnrecognizedClient", "InvalidClientTokenId", "InvalidSignature", "SignatureDoesNotMatch", "ExpiredToken", "IncompleteSignature":
		e.Reason = CredentialsRejected
		e.Cause = fmt.Sprintf("AWS rejects the credentials of %s: %s", who, message)
		e.Hint = "renew the credentials, and check this machine's clock"
	case "InvalidDocument":
		e.Reason, e.Hint = InvalidDocument, "check the document's name and region; name none for the default shell"
	case "Validation":
		e.Reason, e.Hint = InvalidArgument, ""
	case "Throttling", "TooManyRequests", "RequestLimitExceeded":
		e.Reason, e.Hint = Throttled, "something else is using up the account's quota; try again, or ask AWS to raise it"
	case "DoesNotExist":
		e.Reason, e.Cause, e.Hint = SessionLost, "the session ended while its connection was down", hintRerun
	}
	return e
}

// isBareDenial reports a 403 from something on the way to AWS.
func isBareDenial(err error) bool {
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.HTTPStatusCode() == http.StatusForbidden {
		answer, answered := errors.AsType[smithy.APIError](err)
		return !answered || slices.Contains([]string{"", "UnknownError", "Forbidden"}, answer.ErrorCode())
	}
	// A proxy's answer to CONNECT reaches us only as its status text.
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error() == http.StatusText(http.StatusForbidden)
}

func unreachable(reason Reason, what string, err error) *Error {
	e := &Error{Reason: reason, Hint: "check the network, the region, and HTTPS_PROXY if there is a proxy", wrapped: err}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		e.Hint = "if a proxy inspects TLS, name its certificate in AWS_CA_BUNDLE"
	}
	e.Cause = fmt.Sprintf("%s did not get through: %v", what, err)
	return e
}

// transient reports whether the same call may succeed in a moment.
func (e *Error) transient() bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](e)
	return !untrusted && (e.Reason == Throttled || e.Reason == AWSUnreachable || e.Reason == AWSError || e.Reason == WebsocketFailed)
}

func failedWith(err error, kind phases.FailureKind) bool {
	failure, ok := errors.AsType[*phases.Failure](err)
	return ok && failure.Kind == kind
}
