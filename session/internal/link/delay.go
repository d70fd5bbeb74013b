package link

import (
	"sync"
	"time"
)

// A busy link's loop runs at least once a beat. If it is far later than that,
// the daemon was stopped, suspended or starved, and nobody else is to blame.
const beat, pauseFrom = time.Second, 2 * time.Second

// ownDelay adds up the time that was lost on this side.
type ownDelay struct {
	mu           sync.Mutex
	lost         time.Duration
	waitingSince time.Time // for quota; zero otherwise
	beatDue      time.Time // zero while idle
	untoldPause  bool
}

func (d *ownDelay) beginWait(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waitingSince = now
}

func (d *ownDelay) endWait(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lost += now.Sub(d.waitingSince)
	d.waitingSince = time.Time{}
}

func (d *ownDelay) total(now time.Time) (lost time.Duration, ongoing bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.notePause(now)
	return d.lost, !d.waitingSince.IsZero()
}

// nextBeat returns when the loop must run again; zero if it is not busy.
func (d *ownDelay) nextBeat(now time.Time, busy bool) time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.beatDue = time.Time{}
	if busy {
		d.beatDue = now.Add(beat)
	}
	return d.beatDue
}

// takePause reports whether there has been one since the last call.
func (d *ownDelay) takePause(now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.notePause(now)
	paused := d.untoldPause
	d.untoldPause = false
	return paused
}

func (d *ownDelay) notePause(now time.Time) {
	if d.beatDue.IsZero() {
		return
	}
	late := now.Sub(d.beatDue)
	lateByWallClock := now.Round(0).Sub(d.beatDue.Round(0)) // the monotonic clock stops while a laptop sleeps
	if max(late, lateByWallClock) >= pauseFrom {
		d.lost += max(late, 0)
		d.beatDue = now
		d.untoldPause = true
	}
}
