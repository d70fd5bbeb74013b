package protocol

import (
	"slices"
	"time"
)

// sentFrame is a frame that the agent has not acknowledged.
type sentFrame struct {
	wire      []byte
	sequence  int64
	offset    int64 // of its first byte in the input stream
	sends     int
	overtaken int
	sentAt    time.Time
	due       time.Time
}

// stale frames leave the window but are still resent. Agents before 3.2.1041
// never acknowledge a frame twice, so one lost ack would hold its place for ever.
func (f *sentFrame) stale() bool { return f.sends >= sendsUntilStale }

// sendWindow tracks unacknowledged frames and says when each is due again.
type sendWindow struct {
	frames       []*sentFrame // in sequence order
	srtt, rttvar time.Duration
}

func (w *sendWindow) hasRoom() bool {
	unacked := 0
	for _, f := range w.frames {
		if !f.stale() {
			unacked += len(f.wire) - headerSize
		}
	}
	const largest = maxPayload + 28 // with the cipher's nonce and tag
	return unacked+largest <= maxUnacked
}

func (w *sendWindow) markSent(now time.Time, f *sentFrame) {
	timeout := firstResendTimeout
	if w.srtt > 0 {
		timeout = max(w.srtt+max(4*w.rttvar, minResendMargin), minResendTimeout)
	}
	f.sentAt, f.due = now, now.Add(min(timeout<<min(f.sends, 4), maxResendTimeout))
	f.sends++
}

func (w *sendWindow) ack(now time.Time, sequence int64) {
	i := slices.IndexFunc(w.frames, func(f *sentFrame) bool { return f.sequence == sequence })
	if i < 0 {
		return
	}
	if f := w.frames[i]; f.sends == 1 { // the ack of a resent frame could be for either copy
		w.observe(now.Sub(f.sentAt))
	}
	for _, f := range w.frames[:i] {
		if f.overtaken++; f.overtaken == overtakenLimit && f.sends == 1 {
			f.due = now
		}
	}
	w.frames = slices.Delete(w.frames, i, i+1)
}

// observe updates the round-trip estimate as RFC 6298 does.
func (w *sendWindow) observe(rtt time.Duration) {
	if w.srtt == 0 {
		w.srtt, w.rttvar = rtt, rtt/2
		return
	}
	w.rttvar += ((w.srtt - rtt).Abs() - w.rttvar) / 4
	w.srtt += (rtt - w.srtt) / 8
}

// confirm forgets the frames that start before offset.
func (w *sendWindow) confirm(offset int64) {
	w.frames = slices.DeleteFunc(w.frames, func(f *sentFrame) bool { return f.offset < offset })
}

// overdue returns the oldest frame that should be sent now.
func (w *sendWindow) overdue(now time.Time) *sentFrame {
	for _, f := range w.frames {
		if !f.due.After(now) {
			return f
		}
	}
	return nil
}

func (w *sendWindow) nextDue() (due time.Time, ok bool) {
	for _, f := range w.frames {
		if !ok || f.due.Before(due) {
			due, ok = f.due, true
		}
	}
	return due, ok
}

// pacer spaces frames by paceInterval and allows a short burst.
type pacer struct {
	drained time.Time // when all frames so far would have left at the steady pace
}

func (p *pacer) nextSlot() time.Time { return p.drained.Add(-(paceBurst - 1) * paceInterval) }

func (p *pacer) take(now time.Time) {
	if p.drained.Before(now) {
		p.drained = now
	}
	p.drained = p.drained.Add(paceInterval)
}
