package scheduler

import (
	"maps"
	"slices"
	"time"
)

// pass is one look at one node. It visits sessions, callers and the heads of queues, and never a whole queue.
type pass struct {
	*Scheduler
	node      *node
	now, next time.Time
}

func (s *Scheduler) visit(now time.Time, n *node) {
	p := pass{Scheduler: s, node: n, now: now}
	p.expire()
	p.freePlaces()
	p.serve()
	reserved := n.reserved
	p.openSessions()
	if n.reserved != reserved { // a session may be usable again
		p.serve()
	}
	p.closeUnwanted()
	p.forgetIfEmpty()
	s.deadlines.set(n, p.next)
}

// dueOrWake reports whether t has come, and otherwise asks for another pass then.
func (p *pass) dueOrWake(t time.Time) bool {
	if !t.After(p.now) {
		return true
	}
	if p.next.IsZero() || t.Before(p.next) {
		p.next = t
	}
	return false
}

func (p *pass) expire() {
	for _, session := range p.node.sessions {
		if !session.opening() && !session.retiring && p.dueOrWake(session.expires) {
			p.retire(session)
		}
	}
	maps.DeleteFunc(p.node.failures, func(_ shell, failure *RememberedFailure) bool { return p.dueOrWake(failure.Until) })
}

// rememberedFailure returns nil for a key that has a session to wait for, or wants one of its own.
func (p *pass) rememberedFailure(key Key) *RememberedFailure {
	if key.Private != 0 || p.node.has(key) {
		return nil
	}
	return p.node.failures[key.shell()]
}

func (p *pass) serve() {
	for _, session := range p.node.sessions {
		for served := true; served; {
			served = p.serveOne(session.key)
		}
	}
}

func (p *pass) serveOne(key Key) bool {
	q := p.node.queues[key]
	if q == nil {
		return false
	}
	for _, w := range q.heads() {
		if session := p.bestSession(w); session != nil {
			p.lease(session, w)
			return true
		}
	}
	return false
}

// bestSession returns one that can take w now: one without a transfer if there
// is one, and then the oldest, so that spare ones can expire.
func (p *pass) bestSession(w *Waiter) (best *Session) {
	for _, session := range p.node.sessions {
		hasRoom := session.key == w.Key && !session.retiring && session.hasRoomFor(w)
		isReserved := session == p.node.reserved.session && w.arrival > p.node.reserved.arrival
		switch {
		case !hasRoom || isReserved:
		case session.latestTransfer() == nil:
			return session
		case best == nil && (!w.Bulk || p.mayShare(session, w)):
			best = session
		}
	}
	return best
}

// mayShare lets a transfer join others that show no sign of ending. It leaves room for a command.
func (p *pass) mayShare(session *Session, w *Waiter) bool {
	leavesRoom := session.operations()+1 < session.capacity.operations
	return leavesRoom && p.heldByTransfer(session) && p.dueOrWake(w.since.Add(waitBehindTransfers))
}

func (p *pass) heldByTransfer(session *Session) bool {
	transfer := session.latestTransfer()
	return transfer != nil && p.dueOrWake(transfer.since.Add(shortOperation))
}

func (p *pass) lease(session *Session, w *Waiter) {
	w.Lease = p.grant(p.now, session, w)
	p.answer(w)
	if p.now.Sub(session.lastUsed) >= shortOperation {
		p.checkSiblings(session)
	}
}

// checkSiblings pings idle sessions together, so that a dead node's are all found at once.
func (p *pass) checkSiblings(session *Session) {
	for _, other := range p.node.sessions {
		if other.key == session.key && other.unused() {
			p.actions.Check = append(p.actions.Check, other)
		}
	}
}

func (p *pass) closeUnwanted() {
	for _, session := range slices.Backward(p.node.sessions) { // discard shifts only what has been visited
		if p.unwanted(session) {
			p.discard(session)
		}
	}
}

func (p *pass) unwanted(session *Session) bool {
	if session.opening() {
		worthFinishing := session.paidFor && (session.key.Private == 0 || p.node.key.Class == Containers)
		return p.node.queues[session.key] == nil && !worthFinishing
	}
	isSpent := session.retiring || session.key.Private != 0
	idleTimeout := p.config.IdleTimeout
	if p.node.key.Billed {
		idleTimeout *= billedIdleFactor
	}
	if p.node.key.Class == Bundles {
		idleTimeout = min(idleTimeout, bundleIdleTimeout)
	}
	return session.unused() && (isSpent || p.dueOrWake(session.lastUsed.Add(idleTimeout)))
}

func (p *pass) forgetIfEmpty() {
	n := p.node
	if len(n.sessions)+len(n.closing)+len(n.queues) > 0 {
		return
	}
	clear(n.capacity) // it stands for proof that the node works
	if n.starving != nil {
		p.starved.Remove(n.starving)
		n.starving = nil
	}
	if len(n.failures) == 0 && p.dueOrWake(n.quirksUntil) {
		delete(p.nodes, n.key)
		p.next = time.Time{}
	}
}
