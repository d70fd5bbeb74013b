package runner

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/session/internal/carrier"
	"github.com/ssmd/ssmd/session/internal/link"
)

// The methods here implement link.Peer.

// Observe follows the link through its part of PRE, and through resumes.
func (c *Carrier) Observe(now time.Time, status link.Status) {
	c.guard.Locked(func(time.Time) {
		m, before := c.machine, c.link
		c.link = status
		m.Advance(now, carrier.StateOf[status.Stage])
		if status.AwaitingQuota != before.AwaitingQuota {
			m.Excuse(now, status.AwaitingQuota)
		}
		if before.Connected && !status.Connected && m.State() == phases.Closing {
			m.Fail(now, phases.ErrClosed)
		}
		c.catchUp.observe(now, status)
	})
}

// Receive takes the terminal's output.
func (c *Carrier) Receive(now time.Time, data []byte) {
	c.guard.Locked(func(time.Time) {
		c.machine.Heard(now)
		c.machine.Output(now, data)
	})
}

// Woke starts every wait afresh.
func (c *Carrier) Woke(now time.Time) { c.guard.Locked(func(time.Time) { c.machine.Woke(now) }) }

// Fail ends the session and its processes.
func (c *Carrier) Fail(now time.Time, err error) {
	c.guard.Locked(func(time.Time) { c.machine.Fail(now, err) })
}

// Turn steps the machine, types its input, and tells the pool and the callers what has changed.
func (c *Carrier) Turn(now time.Time, wire link.Wire) link.Plan {
	var plan link.Plan
	var finished []*Process
	var healthChanged bool
	ok := c.guard.Locked(func(time.Time) {
		plan.Next = c.step(now, wire)
		finished = c.takeProgress()
		health := c.currentHealth()
		healthChanged = health != c.reported
		c.reported = health
		plan.Busy = c.machine.Load() > 0 || c.machine.State() < phases.Ready
		plan.Ended = health.Ended
	})
	if !ok {
		c.config.OnHealth()
		return link.Plan{Ended: true}
	}
	if healthChanged { // first, so that a session is never leased again after its verdict
		c.config.OnHealth()
	}
	for _, p := range finished {
		p.finish()
	}
	return plan
}

func (c *Carrier) step(now time.Time, wire link.Wire) (next time.Time) {
	m := c.machine
	if wire != nil {
		needsProof := wire.Confirm(m.Delivered())
		if needsProof || c.catchUp.pending(m.Delivered()) {
			m.Ping()
		}
	}
	c.enforceTimeouts(now)
	next = m.Step(now)
	for wire != nil && wire.HasRoom() {
		input := m.Input(now)
		if len(input) == 0 {
			break
		}
		wire.Write(input)
		c.catchUp.typed += int64(len(input))
	}
	return next
}

// takeProgress wakes those who wait for it, and returns the processes that are done.
func (c *Carrier) takeProgress() (finished []*Process) {
	for _, change := range c.machine.TakeTransitions() {
		c.record(change)
	}
	for _, op := range c.machine.TakeChanged() {
		i := slices.IndexFunc(c.processes, func(p *Process) bool { return p.op == op })
		if i < 0 {
			continue
		}
		p := c.processes[i]
		p.changed.Broadcast()
		if op.State() == phases.Done && !p.finishing {
			p.finishing = true
			finished = append(finished, p)
		}
	}
	c.guard.Changed.Broadcast()
	return finished
}

func (c *Carrier) record(change phases.Transition) {
	from := change.From
	if from < phases.Ready {
		c.steps = append(c.steps, fault.Step{State: from.String(), Spent: change.Spent})
	}
	if c.config.OnState != nil && from.Phase() != "" {
		c.config.OnState(from.Phase(), from.String(), change.Spent)
	}
	if entry := c.config.Log.Check(zap.DebugLevel, "state"); entry != nil {
		entry.Write(zap.String("session", c.link.SessionID), zap.Int("op", change.Op),
			zap.Stringer("from", from), zap.Stringer("to", change.To), zap.Duration("spent", change.Spent))
	}
}
