package link

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/protocol"
	"github.com/ssmd/ssmd/session/internal/connector"
)

// resume keeps trying to get a new socket until the session is known to be gone.
// shortLives is how many sockets in a row have been closed at once.
func (s *session) resume(channel *protocol.Channel, shortLives int) (*socket, error) {
	const freeLives = 3
	if shortLives > maxShortLives {
		return nil, &fault.Error{
			Reason: fault.SessionLost, Cause: "each new websocket is closed at once", Hint: "check that any proxy passes websockets",
		}
	}
	if shortLives >= freeLives {
		sleep(s.ctx, min(backoff(shortLives-freeLives), maxResumeBackoff))
	}
	var spent time.Duration
	for failures := 0; ; failures++ {
		err := s.awaitQuota(func() error { return s.service.resumes.Wait(s.ctx, s.spec.Connector.Scope(), s.busy.Load) })
		if err != nil {
			return nil, err
		}
		began := time.Now()
		socket, failure := s.resumeOnce(channel)
		if failure == nil {
			s.service.Resumed.Add(1)
			return socket, nil
		}
		s.service.log.Debug("resuming failed", zap.String("session", s.id), zap.Error(failure))
		if !mayRecover(failure) || spent > resumeTimeout {
			return nil, notResumed(failure)
		}
		s.report(func(status *Status) { status.Retrying = failure })
		sleep(s.ctx, min(backoff(failures), maxResumeBackoff))
		spent += min(time.Since(began), callTimeout) // any more was a pause of ours
	}
}

func (s *session) resumeOnce(channel *protocol.Channel) (*socket, *fault.Error) {
	var ticket connector.Ticket
	failure := s.service.call(s.ctx, func(ctx context.Context) (err error) {
		ticket, err = s.spec.Connector.Resume(ctx, s.id)
		return err
	})
	if failure != nil {
		return nil, failure
	}
	return s.dial(ticket, channel)
}

func notResumed(e *fault.Error) *fault.Error {
	if e.Reason != fault.SessionLost {
		e.Reason = fault.SessionLost
		e.Cause = "the connection dropped and could not be resumed: " + e.Cause
	}
	return e
}
