package link

import (
	"sync"
	"time"
)

// A busy link's loop runs at least once a beat. If it is far later than that,
// the daemon was stopped, suspended or starved, and nobody else is to blame.
const beat, pauseFrom = time.Second, 2 * time.Second

// excuses adds up the time that was lost on this side.
type excuses struct {
	mu           sync.Mutex
	lost         time.Duration
	waitingSince time.Time // for quota; zero otherwise
	beatDue      time.Time // zero while idle
	untoldPause  bool
}

func (e *excuses) beginWait(now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waitingSince = now
}

func (e *excuses) endWait(now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lost += now.Sub(e.waitingSince)
	e.waitingSince = time.Time{}
}

func (e *excuses) total(now time.Time) (lost time.Duration, ongoing bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.notePause(now)
	return e.lost, !e.waitingSince.IsZero()
}

// nextBeat returns when the loop must run again; zero if it is not busy.
func (e *excuses) nextBeat(now time.Time, busy bool) time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beatDue = time.Time{}
	if busy {
		e.beatDue = now.Add(beat)
	}
	return e.beatDue
}

// takePause reports whether there has been one since the last call.
func (e *excuses) takePause(now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.notePause(now)
	paused := e.untoldPause
	e.untoldPause = false
	return paused
}

func (e *excuses) notePause(now time.Time) {
	if e.beatDue.IsZero() {
		return
	}
	late := now.Sub(e.beatDue)
	lateByWallClock := now.Round(0).Sub(e.beatDue.Round(0)) // the monotonic clock stops while a laptop sleeps
	if max(late, lateByWallClock) >= pauseFrom {
		e.lost += max(late, 0)
		e.beatDue = now
		e.untoldPause = true
	}
}
