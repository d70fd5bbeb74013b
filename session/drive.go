package session

import (
	"errors"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	"go.uber.org/zap"

	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/protocol"
)

// turn is the work that one pass of the loop leaves to do outside the lock.
type turn struct {
	link     *link
	messages [][]byte
	finished []*Process
	standing standing
	busy     bool
	next     time.Time
}

// drive is the session's loop. It returns once the session has failed or closed.
func (s *session) drive() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var reported standing
	for {
		t := s.step(time.Now())
		// First, so that a session is never leased again after its verdict.
		if t.standing != reported {
			reported = t.standing
			s.onChange()
		}
		for _, p := range t.finished {
			p.finish()
		}
		if t.link != nil {
			for _, message := range t.messages {
				if t.link.write(websocket.BinaryMessage, message) != nil {
					t.link.close() // its reader then resumes
					break
				}
			}
			t.next = earliest(t.next, t.link.watch(time.Now(), t.busy))
		}
		if t.standing.ended {
			return
		}
		if timer.Stop(); !t.next.IsZero() {
			timer.Reset(time.Until(t.next))
		}
		select {
		case <-s.wakeup:
		case <-timer.C:
		case <-s.ctx.Done():
			s.update(func(now time.Time) { s.machine.Fail(now, errShuttingDown()) })
		}
	}
}

func (s *session) step(now time.Time) turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notePause(now)
	m := s.machine
	if s.link != nil {
		m.Advance(now, stages[s.channel.Stage()])
		if s.channel.Confirm(m.Delivered()); s.channel.NeedsConfirm() {
			m.Ping()
		}
	}
	t := turn{link: s.link, next: m.Step(now)}
	for more := s.link != nil; more; {
		more = s.takeInput(now)
		t.messages = append(t.messages, s.channel.Outgoing(now)...)
		more = more && s.channel.Buffered() < inputAhead
	}
	if s.link != nil {
		if due, ok := s.channel.Deadline(); ok {
			t.next = earliest(t.next, due)
		}
		s.pool.totals.resent.Add(s.channel.TakeResends())
	}

	for _, change := range m.TakeTransitions() {
		s.record(change)
	}
	for _, op := range m.TakeChanged() {
		p := s.processes[op]
		if p == nil {
			continue
		}
		if op.State() == phases.Done {
			delete(s.processes, op)
			t.finished = append(t.finished, p)
		}
		p.changed.Broadcast()
	}
	s.changed.Broadcast()
	t.standing, t.busy = s.standingLocked(), m.Load() > 0 || m.State() < phases.Ready
	s.nextBeat = time.Time{}
	if t.busy || !t.next.IsZero() {
		s.nextBeat = now.Add(beat)
		t.next = earliest(t.next, s.nextBeat)
	}
	return t
}

// takeInput moves input from the machine to the channel, and reports whether more may be waiting.
func (s *session) takeInput(now time.Time) bool {
	for s.channel.Buffered() < inputAhead {
		input := s.machine.Input(now)
		if len(input) == 0 {
			return false
		}
		s.channel.Write(input)
	}
	return true
}

var stages = [...]phases.State{
	protocol.AwaitingAgent: phases.Open, protocol.AwaitingKey: phases.Key, protocol.AwaitingChallenge: phases.Challenge,
	protocol.AwaitingComplete: phases.Handshake, protocol.Established: phases.AwaitOutput,
}

func (s *session) record(change phases.Transition) {
	if change.From < phases.Ready {
		s.steps = append(s.steps, Step{State: change.From.String(), Spent: change.Spent})
	}
	if observe := s.pool.config.OnState; observe != nil && change.From.Phase() != "" {
		observe(change.From.Phase(), change.From.String(), change.Spent)
	}
	if entry := s.log.Check(zap.DebugLevel, "state"); entry != nil {
		entry.Write(zap.Int("op", change.Op), zap.Stringer("from", change.From), zap.Stringer("to", change.To), zap.Duration("spent", change.Spent))
	}
}

// attach makes link the session's websocket.
func (s *session) attach(now time.Time, link *link) {
	if s.ctx.Err() != nil {
		link.close()
		return
	}
	s.link, s.dropped = link, nil
	s.channel.Reconnected(now)
	s.tasks.Go(func() { s.read(link) })
}

// read receives until the websocket fails, and then gets the session a new one.
func (s *session) read(link *link) {
	var err error
	for err == nil {
		var message []byte
		if _, message, err = link.conn.ReadMessage(); err == nil {
			link.hear()
			s.update(func(now time.Time) { s.receive(now, message) })
		}
	}
	link.close()
	over := false
	s.update(func(now time.Time) {
		s.link, s.dropped = nil, err
		if s.machine.State() == phases.Closing || errors.Is(err, websocket.ErrReadLimit) {
			s.machine.Fail(now, &Error{Reason: CorruptOutput, Cause: "a message from the node is over the limit of 128 KiB", Hint: hintRerun})
		}
		over = s.standingLocked().ended
	})
	if over {
		return
	}
	s.log.Debug("the websocket dropped; resuming", zap.Error(err))
	if s.shortLinks++; time.Since(link.opened) > shortLink {
		s.shortLinks = 0
	}
	link, err = s.resume()
	s.update(func(now time.Time) {
		if err != nil {
			s.machine.Fail(now, err)
			return
		}
		s.pool.totals.resumed.Add(1)
		s.attach(now, link)
	})
}

func (s *session) receive(now time.Time, message []byte) {
	got, err := s.channel.Receive(now, message)
	if got.Fresh {
		s.machine.Heard(now)
	}
	s.machine.Advance(now, stages[s.channel.Stage()])
	s.machine.Output(now, got.Output)
	switch {
	case errors.Is(err, protocol.ErrMalformed):
		if !s.sawMalformed {
			s.sawMalformed = true
			s.log.Warn("dropping malformed frames", zap.Error(err))
		}
	case errors.Is(err, protocol.ErrNotAShell):
		s.machine.Fail(now, err)
	case err != nil:
		s.machine.Fail(now, &Error{Reason: CorruptOutput, Cause: err.Error(), Hint: hintRerun})
	case got.Closed:
		cause := "the session was ended"
		if said := strings.Join(strings.Fields(phases.Printable(strings.ReplaceAll(got.CloseReason, "----------ERROR-------", ""))), " "); said != "" {
			cause += ": " + strings.TrimSuffix(said, ".")
		}
		s.machine.Fail(now, errors.New(cause))
	case got.KeyRequest != nil:
		s.tasks.Go(func() { s.fetchKey(got.KeyRequest) })
	}
}

// earliest takes the zero time to mean never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
