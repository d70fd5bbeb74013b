package link

import "time"

// linger gives a command that has been told to exit the time to end its session.
func (s *session) linger() {
	if s.status.Connected && !s.closed.Load() {
		s.peer = &lingerer{until: time.Now().Add(lingerTimeout)}
		s.loop()
	}
}

// lingerer is the Peer that follows the real one. It only waits.
type lingerer struct {
	until time.Time
	ended bool
}

func (l *lingerer) Observe(_ time.Time, status Status) { l.ended = l.ended || !status.Connected }
func (l *lingerer) Receive(time.Time, []byte)          {}
func (l *lingerer) Woke(time.Time)                     {}
func (l *lingerer) Fail(time.Time, error)              { l.ended = true }

func (l *lingerer) Turn(now time.Time, _ Wire) Plan {
	return Plan{Next: l.until, Ended: l.ended || !now.Before(l.until)}
}
