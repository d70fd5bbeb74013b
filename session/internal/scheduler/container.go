package scheduler

import (
	"slices"
	"time"
)

// makeRoomInContainer counts every session that the agent may still be serving.
// It closes another key's idle one if need be, and w then waits for its end.
func (p *pass) makeRoomInContainer(w *Waiter) bool {
	n := p.node
	if len(n.sessions)+len(n.closing) < MaxPerContainer {
		return true
	}
	placeComesFree := slices.ContainsFunc(n.closing, func(session *Session) bool { return session.heldUntil.IsZero() })
	spare := p.soonestFree(n.sessions, w.Key)
	switch {
	case placeComesFree || spare == nil || n.has(w.Key):
	case spare.unused():
		p.discard(spare)
	default:
		p.reserve(spare, w)
	}
	return false
}

// Ended is told once all has been done to end a session. If that has failed, a
// container's session keeps its place until the service must have timed it out.
func (s *Scheduler) Ended(now time.Time, session *Session, failed bool) {
	if !slices.Contains(session.node.closing, session) {
		return
	}
	session.heldUntil = now
	if failed {
		session.heldUntil = now.Add(containerIdleTimeout)
	}
	s.update(now, session.node)
}

func (p *pass) freePlaces() {
	p.node.closing = slices.DeleteFunc(p.node.closing, func(session *Session) bool {
		return !session.heldUntil.IsZero() && p.dueOrWake(session.heldUntil)
	})
}
