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

func (f *sentFrame) stale() bool { return f.sends >= sendsUntilStale }

// presumedReceived frames leave the window but are still resent. Agents before
// 3.2.1041 never acknowledge a frame twice, so one lost ack would hold its place
// for ever. A later frame's ack tells that from an agent that hears nothing.
func (f *sentFrame) presumedReceived() bool { return f.stale() && f.overtaken > 0 }

// sendWindow tracks unacknowledged frames and says when each is due again.
type sendWindow struct {
	frames       []*sentFrame // in sequence order
	srtt, rttvar time.Duration
	// probed is set once a full window has been exceeded by one frame, until the next sign of life.
	probed    bool
	backedOff bool

	unansweredSince time.Time
}

const largestPayload = maxPayload + 28 // with the cipher's nonce and tag

// full leaves room for a probe.
func (w *sendWindow) full() bool {
	unacked := 0
	for _, f := range w.frames {
		if !f.presumedReceived() {
			unacked += len(f.wire) - headerSize
		}
	}
	return unacked+2*largestPayload > maxUnacked
}

// hasRoom lets one frame past a window of stale ones, whose acks may all have been lost.
func (w *sendWindow) hasRoom() bool {
	return !w.full() || !w.probed && w.frames[len(w.frames)-1].stale()
}

func (w *sendWindow) add(now time.Time, f *sentFrame) {
	if w.unansweredSince.IsZero() {
		w.unansweredSince = now
	}
	w.probed = w.probed || w.full()
	w.frames = append(w.frames, f)
}

// sawLife ends the back-off.
func (w *sendWindow) sawLife(now time.Time) {
	w.probed = false
	if !w.backedOff {
		return
	}
	w.backedOff = false
	for _, f := range w.frames {
		if f.due.After(now.Add(maxResendTimeout)) {
			f.due = now
		}
	}
}

func (w *sendWindow) markSent(now time.Time, f *sentFrame) {
	timeout := firstResendTimeout
	if w.srtt > 0 {
		timeout = max(w.srtt+max(4*w.rttvar, minResendMargin), minResendTimeout)
	}
	limit := maxResendTimeout
	if f.sends > sendsUntilBackOff && f.overtaken == 0 {
		limit = min(limit<<min(f.sends-sendsUntilBackOff, 4), maxBackOff)
		w.backedOff = true
	}
	f.sentAt = now
	f.due = now.Add(min(timeout<<min(f.sends, 8), limit))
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
		f.overtaken++
		if f.overtaken == overtakenLimit && f.sends == 1 {
			f.due = now
		}
	}
	w.frames = slices.Delete(w.frames, i, i+1)
	w.unansweredSince = time.Time{}
	if i < len(w.frames) { // earlier ones may have lost only their acks
		w.unansweredSince = now
	}
	w.sawLife(now)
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
	if len(w.frames) == 0 {
		w.unansweredSince = time.Time{}
	}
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
