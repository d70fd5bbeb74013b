package session

import "time"

// A busy session's loop runs at least once a beat. If it is far later than
// that, the daemon was stopped, suspended or starved, and nobody else is to blame.
const beat, pauseFrom = time.Second, 2 * time.Second

// notePause must precede any verdict that rests on time. It is called under the lock.
func (s *session) notePause(now time.Time) {
	if s.nextBeat.IsZero() {
		return
	}
	// The wall clock too, as the monotonic one stops while a laptop sleeps.
	if late := max(now.Sub(s.nextBeat), now.Round(0).Sub(s.nextBeat.Round(0))); late >= pauseFrom {
		s.machine.Woke(now)
		s.excused += now.Sub(s.nextBeat)
		s.nextBeat = now
		if s.link != nil {
			s.link.hear()
		}
	}
}
