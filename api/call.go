package api

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/peer"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/daemon/audit"
	"github.com/ssmd/ssmd/session"
)

// call is one RPC, from authentication to its last audit line.
type call struct {
	config *Config
	caller *access.Caller
	began  time.Time
	// judgedAs is the method that the policy must allow.
	judgedAs string

	bytesIn, bytesOut atomic.Int64

	mu      sync.Mutex // guards the entry while sessions are added to it
	entry   audit.Entry
	started bool
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func newCall(ctx context.Context, config *Config, method string) *call {
	c := &call{config: config, began: time.Now(), judgedAs: method, entry: audit.Entry{Operation: strings.ToLower(rand.Text()[:16]), Method: method}}
	if client, ok := peer.FromContext(ctx); ok && client.Addr.Network() != "unix" {
		c.entry.Peer = client.Addr.String()
	}
	return c
}

func (c *call) authenticate(ctx context.Context) (err error) {
	if c.caller, err = c.config.Callers.Identify(ctx); err != nil {
		return &session.Error{Reason: reasonUnauthenticated, Cause: err.Error(), Hint: "see SSMD_TLS_CERT, SSMD_TLS_KEY and SSMD_TOKEN_FILE in docs/daemon.md"}
	}
	c.entry.Caller = c.caller.Name
	return nil
}

// check asks the policy, for this call's method.
func (c *call) check(request access.Request) error {
	request.Method = c.judgedAs
	if err := c.caller.Check(request); err != nil {
		return &session.Error{Reason: reasonPolicyDenied, Cause: err.Error(), Hint: "ask whoever runs the daemon"}
	}
	return nil
}

// onSession writes the start line before anything is sent. What cannot be recorded is not done.
func (c *call) onSession(info session.Info) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.entry.Sessions, info.ID) {
		c.entry.Sessions = append(c.entry.Sessions, info.ID)
	}
	return c.start()
}

func (c *call) start() error {
	if c.started {
		return nil
	}
	if err := c.config.Audit.Write("start", c.entry); err != nil {
		return &session.Error{Reason: reasonAuditFailed, Cause: "the audit log cannot be written: " + err.Error(), Hint: "check the daemon's disk"}
	}
	c.started = true
	return nil
}

// finish records the result, and returns it as a status.
func (c *call) finish(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	event, result := "end", "OK"
	var failure *session.Error
	if err != nil {
		failure = classify(err)
		if failure.Target == "" && session.ValidateTarget(c.entry.Target) == nil {
			failure.Target = c.entry.Target
		}
		result = string(failure.Reason)
		if failure.Reason == reasonUnauthenticated || failure.Reason == reasonPolicyDenied || failure.Reason == reasonCallerLimit {
			event = "denied"
		}
	}
	if event == "end" {
		_ = c.start() // its failure shows with the next line's
	}
	entry := c.entry
	entry.Result, entry.Seconds = result, time.Since(c.began).Seconds()
	entry.BytesIn, entry.BytesOut = c.bytesIn.Load(), c.bytesOut.Load()
	if failure != nil {
		entry.MayHaveStarted = failure.MayHaveStarted
		if failure.Reason != session.InvalidArgument { // whose cause may quote a variable's value
			entry.Detail = failure.Cause
		}
	}
	if err := c.config.Audit.Write(event, entry); err != nil {
		c.config.Log.Error("the audit log cannot be written", zap.Error(err))
	}
	if c.config.OnResult != nil {
		c.config.OnResult(entry.Method, result, time.Since(c.began))
	}
	if failure == nil {
		return nil
	}
	return toStatus(failure)
}
