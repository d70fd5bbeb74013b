package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"go.uber.org/zap"

	"github.com/ssmd/ssmd/protocol"
)

// ticket admits one websocket to a session.
type ticket struct{ url, token string }

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// startSession is not cut short when the session is closed: that could leave a
// session whose id nobody knows.
func (s *session) startSession() (id string, t ticket, err error) {
	request := s.request
	for failures := 0; ; failures++ {
		if err := s.awaitQuota(s.ctx, s.pool.quotasOf(request.Identity).start, s.gap); err != nil {
			return "", ticket{}, err
		}
		ctx, cancel := context.WithTimeout(s.pool.ctx, callTimeout)
		out, err := request.Identity.ssm().StartSession(ctx, &ssm.StartSessionInput{
			Target: &request.Target, DocumentName: optional(request.Document), Reason: optional(request.Reason),
		})
		cancel()
		if err == nil {
			return aws.ToString(out.SessionId), ticket{aws.ToString(out.StreamUrl), aws.ToString(out.TokenValue)}, nil
		}
		e := s.pool.explainCall(request.Identity, "ssm:StartSession", request.Target, err)
		if e.Reason == TargetNotConnected { // usually for being in another account
			if arn, err := request.Identity.CallerARN(s.ctx); err == nil {
				e.Cause += " (" + arn + ")"
			}
		}
		retries := maxAttempts - 1
		if e.Reason == Throttled {
			retries = maxThrottledRetries
		}
		s.noteSetback(e)
		if !e.transient() || failures >= retries || sleep(s.ctx, backoff(failures+1)) != nil {
			return "", ticket{}, e
		}
	}
}

// resume keeps trying to get a new websocket until the session is known to be gone.
func (s *session) resume() (*link, error) {
	id, spent := s.request.Identity, time.Duration(0)
	if s.shortLinks > maxShortLinks {
		return nil, &Error{Reason: SessionLost, Cause: "each new websocket is closed at once", Hint: "check that any proxy passes websockets"}
	}
	if s.shortLinks > 2 {
		_ = sleep(s.ctx, min(backoff(s.shortLinks-3), 2*time.Second)) // the wait for quota sees its error too
	}
	for failures := 0; ; failures++ {
		if err := s.awaitQuota(s.ctx, s.pool.quotasOf(id).resume); err != nil {
			return nil, err
		}
		began := time.Now()
		link, e := s.resumeOnce()
		if e == nil {
			return link, nil
		}
		s.log.Debug("resuming failed", zap.Error(e))
		if !e.transient() && e.Reason != NoCredentials || spent > resumeTimeout || sleep(s.ctx, min(backoff(failures), 2*time.Second)) != nil {
			if e.Reason != SessionLost {
				e.Reason, e.Cause = SessionLost, "the connection dropped and could not be resumed: "+e.Cause
			}
			return nil, e
		}
		spent += min(time.Since(began), callTimeout) // any more was a pause of ours
	}
}

func (s *session) resumeOnce() (*link, *Error) {
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	out, err := s.request.Identity.ssm().ResumeSession(ctx, &ssm.ResumeSessionInput{SessionId: &s.id})
	switch {
	case err != nil:
		return nil, s.pool.explainCall(s.request.Identity, "ssm:ResumeSession", "session "+s.id, err)
	case aws.ToString(out.TokenValue) == "":
		return nil, &Error{Reason: SessionLost, Cause: "the session timed out while its connection was down", Hint: hintRerun}
	}
	return s.dial(ticket{aws.ToString(out.StreamUrl), *out.TokenValue})
}

// fetchKey answers the agent's request for a data key.
func (s *session) fetchKey(request *protocol.KeyRequest) {
	ctx, cancel := context.WithTimeout(s.ctx, keyTimeout)
	defer cancel()
	out, err := s.request.Identity.kms().GenerateDataKey(ctx, &kms.GenerateDataKeyInput{
		KeyId: &request.KeyID, NumberOfBytes: aws.Int32(protocol.DataKeySize), EncryptionContext: request.Context,
	})
	s.update(func(now time.Time) {
		if err == nil {
			err = s.channel.SetKey(out.Plaintext, out.CiphertextBlob)
			clear(out.Plaintext)
		}
		if err != nil {
			e := s.request.Identity.Explain("kms:GenerateDataKey", fmt.Sprintf("the KMS key %q", request.KeyID), err)
			if e.Reason != AccessDenied {
				e.Reason, e.Cause = KMSFailed, fmt.Sprintf("the session must be encrypted with the KMS key %q, but %s", request.KeyID, e.Cause)
			}
			s.machine.Fail(now, e)
		}
	})
}

// terminate ends a session at AWS. One that cannot be ended stays in the
// journal, unless that is for a denial, which the next daemon would get too.
func (p *Pool) terminate(id *Identity, sessionID string, gap *quota) error {
	for failures := 0; ; failures++ {
		if err := errors.Join(p.quotasOf(id).terminate.wait(p.ctx), gap.wait(p.ctx)); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(p.ctx, callTimeout)
		_, err := id.ssm().TerminateSession(ctx, &ssm.TerminateSessionInput{SessionId: &sessionID})
		cancel()
		var e *Error
		if err != nil {
			e = p.explainCall(id, "ssm:TerminateSession", "session "+sessionID, err)
		}
		if e == nil || e.Reason == SessionLost {
			p.config.Journal.Remove(sessionID)
			return nil
		}
		if e.Reason == AccessDenied {
			p.config.Journal.Remove(sessionID)
			if !id.toldOfDenial.Swap(true) {
				p.config.Log.Warn("this identity's sessions are left to the service's idle timeout", zap.Error(e), zap.String("hint", e.Hint))
			}
			return e
		}
		if !e.transient() && e.Reason != NoCredentials || failures >= maxTerminateRetries || sleep(p.ctx, backoff(failures+1)) != nil {
			p.config.Log.Warn("a session could not be terminated", zap.String("session", sessionID), zap.Error(e))
			return e
		}
	}
}

func (p *Pool) explainCall(id *Identity, action, resource string, err error) *Error {
	e := id.Explain(action, resource, err)
	if e.Reason == Throttled {
		p.totals.throttled.Add(1)
	}
	return e
}

// TerminateOrphan ends a session that an earlier daemon left in the journal.
func (p *Pool) TerminateOrphan(id *Identity, target, sessionID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	n := p.node(id, target)
	n.ending++
	p.tasks.Go(func() {
		_ = p.terminate(id, sessionID, n.gap) // it logs its failure
		p.ended(n)
	})
}
