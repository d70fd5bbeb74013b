package cli

import (
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/fault"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// jsonResult prints one line of JSON, once.
type jsonResult func(io.Writer) error

func asJSON(value any) jsonResult {
	return func(w io.Writer) error { return printJSON(w, value) }
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// execResult is what --json and --result-fd print. It has a status or an error, never both.
type execResult struct {
	Target  string        `json:"target"`
	Status  *int64        `json:"status,omitempty"`
	Signal  int           `json:"signal,omitempty"`
	Error   *client.Error `json:"error,omitempty"`
	Session string        `json:"session,omitempty"`
	Seconds float64       `json:"seconds"`
}

func newExecResult(target string, session *ssmdv1.Session, began time.Time, err error) execResult {
	result := execResult{Target: target, Session: session.GetId(), Seconds: secondsSince(began)}
	exit, exited := errors.AsType[*client.ExitError](err)
	switch {
	case exited:
		result.Status, result.Signal = &exit.Status, exit.Signal
	case err == nil:
		result.Status = new(int64(0))
	default:
		result.Error = asFailure(err)
	}
	return result
}

func secondsSince(began time.Time) float64 {
	return time.Since(began).Round(time.Millisecond).Seconds()
}

func asFailure(err error) *client.Error {
	failure, ok := errors.AsType[*client.Error](err)
	if err != nil && !ok {
		failure = &client.Error{Reason: string(fault.InvalidArgument), Cause: err.Error()}
	}
	return failure
}
