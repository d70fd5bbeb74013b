package link

import (
	"sync/atomic"
	"time"

	"github.com/ssmd/ssmd/session/internal/connector"
)

// socket is a connector's, with what it takes to notice that it is dead.
type socket struct {
	connector.Socket
	opened   time.Time
	heard    atomic.Int64 // since opened
	pingedAt time.Time
}

func (s *socket) hear() { s.heard.Store(int64(time.Since(s.opened))) }

// abandon follows a failed write, and leaves resuming to the reader. After a hang-up
// that fails by itself, once it has read what may be the session's last frames.
func (s *socket) abandon(cause error) {
	if !connector.HungUp(cause) {
		s.Close()
	}
}

// watch pings a quiet socket and closes one that does not answer. It returns
// when to call it again.
func (s *socket) watch(now time.Time, busy bool) time.Time {
	heard := s.opened.Add(time.Duration(s.heard.Load()))
	quiet := idlePingInterval
	if busy {
		quiet = busyPingInterval
	}
	unanswered := s.pingedAt.After(heard)
	switch {
	case unanswered && now.Sub(s.pingedAt) >= pongTimeout:
		s.Close()
		return time.Time{}
	case unanswered:
	case now.Sub(heard) < quiet:
		return heard.Add(quiet)
	default:
		s.pingedAt = now
		if err := s.Ping(); err != nil {
			s.abandon(err)
		}
	}
	return s.pingedAt.Add(pongTimeout)
}
