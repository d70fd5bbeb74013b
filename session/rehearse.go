package session

import (
	"context"
	"time"
)

// Rehearse takes the session of a Fresh request through the rest of a session's
// life once Wait has returned: it cuts the websocket, resumes it, and terminates
// the session. The request must have set Rehearsal. Its errors are *Error.
func (p *Process) Rehearse(ctx context.Context) (resuming, terminating error) {
	s := p.s
	resuming = s.cutAndResume(ctx)
	p.rehearsed()
	select {
	case <-s.done:
		return resuming, s.terminateErr
	case <-ctx.Done():
		return resuming, AsError(ctx.Err())
	}
}

func (s *session) cutAndResume(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.wake)()
	s.mu.Lock()
	defer s.mu.Unlock()
	cut := s.link
	if cut != nil {
		cut.close()
	}
	for s.link == nil || s.link == cut {
		if ctx.Err() != nil {
			s.machine.Fail(time.Now(), ctx.Err())
			s.wake()
		}
		if err := s.machine.Err(); err != nil {
			return s.describe(err, s.machine.State())
		}
		s.changed.Wait()
	}
	return nil
}
