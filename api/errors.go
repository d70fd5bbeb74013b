package api

import (
	"context"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ssmd/ssmd/internal/daemon/targets"
	"github.com/ssmd/ssmd/internal/daemon/transfer"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/session"
)

const (
	reasonUnauthenticated session.Reason = "UNAUTHENTICATED"
	reasonPolicyDenied    session.Reason = "POLICY_DENIED"
	reasonCallerLimit     session.Reason = "CALLER_LIMIT"
	reasonAuditFailed     session.Reason = "AUDIT_FAILED"
	reasonInternal        session.Reason = "INTERNAL"
)

// A reason that is not here is Unavailable.
var reasonCodes = map[session.Reason]codes.Code{
	session.InvalidArgument: codes.InvalidArgument, session.CommandTooLarge: codes.InvalidArgument,
	session.InvalidDocument: codes.InvalidArgument, targets.ReasonAmbiguous: codes.InvalidArgument,
	targets.ReasonNoMatch: codes.NotFound, transfer.ReasonFileNotFound: codes.NotFound,
	transfer.ReasonFileError: codes.FailedPrecondition, transfer.ReasonS3: codes.FailedPrecondition,
	transfer.ReasonFileChanged: codes.Aborted, transfer.ReasonChecksum: codes.DataLoss,

	session.NoCredentials: codes.FailedPrecondition, session.NoRegion: codes.FailedPrecondition,
	session.CredentialsRejected: codes.FailedPrecondition, session.KMSFailed: codes.FailedPrecondition,
	session.ShellNotReady: codes.FailedPrecondition, session.PasswordPrompt: codes.FailedPrecondition,
	session.NoRunner: codes.FailedPrecondition, session.Unsupported: codes.FailedPrecondition,

	session.AccessDenied: codes.PermissionDenied, reasonPolicyDenied: codes.PermissionDenied,
	reasonUnauthenticated: codes.Unauthenticated,

	session.Throttled: codes.ResourceExhausted, session.Busy: codes.ResourceExhausted,
	session.QueueFull: codes.ResourceExhausted, reasonCallerLimit: codes.ResourceExhausted,

	session.Timeout: codes.DeadlineExceeded, session.Cancelled: codes.Canceled,
	session.CorruptOutput: codes.DataLoss, reasonInternal: codes.Internal,
}

// classify takes whatever a handler returns, gRPC's own errors included.
func classify(err error) *session.Error {
	transport, ok := status.FromError(err)
	if !ok {
		return session.AsError(err)
	}
	e := &session.Error{Reason: reasonInternal, Cause: transport.Message()}
	switch transport.Code() { //nolint:exhaustive // a stream yields no others
	case codes.Canceled, codes.Unavailable:
		e = session.AsError(context.Canceled)
	case codes.DeadlineExceeded:
		e = session.AsError(context.DeadlineExceeded)
	case codes.ResourceExhausted:
		e.Reason = session.InvalidArgument
	}
	e.MayHaveStarted = true
	return e
}

func toFailure(e *session.Error) *ssmdv1.Failure {
	return &ssmdv1.Failure{
		Reason: string(e.Reason), Target: e.Target, Phase: e.Phase, State: e.State, MayHaveStarted: e.MayHaveStarted,
		Cause: validText(e.Cause), Hint: validText(e.Hint), LastOutput: validText(e.LastOutput),
	}
}

func toStatus(e *session.Error) error {
	code, known := reasonCodes[e.Reason]
	switch {
	case known:
	case e.MayHaveStarted: // proxies and clients retry Unavailable
		code = codes.Aborted
	default:
		code = codes.Unavailable
	}
	details := []protoadapt.MessageV1{toFailure(e), &errdetails.ErrorInfo{
		Reason: string(e.Reason), Domain: "ssmd",
		Metadata: map[string]string{"target": e.Target, "phase": e.Phase, "state": e.State, "may_have_started": strconv.FormatBool(e.MayHaveStarted)},
	}}
	if code == codes.ResourceExhausted {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second)})
	}
	plain := status.New(code, validText(e.Error()))
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}

func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
