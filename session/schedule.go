package session

import (
	"maps"
	"slices"
	"time"
)

// update is the one place where the pool decides: after any change to a node it
// expires sessions, serves waiters in order, and opens sessions for the rest.
func (p *Pool) update(n *node) {
	p.schedule(n)
	for len(p.starved) > 0 && (p.sessions < p.config.MaxSessions || p.longestIdle() != nil) {
		n, p.starved = p.starved[0], p.starved[1:]
		p.schedule(n)
	}
}

// pass is one look at one node.
type pass struct {
	*Pool
	node      *node
	now, next time.Time
	// What waiters further up the queue count on.
	promised, promisedBulk map[*entry]int
	reserved               *entry // takes no more leases, so that it can make way
	blocked                bool   // by the cap on all sessions
}

func (p *Pool) schedule(n *node) {
	s := pass{Pool: p, node: n, now: time.Now()}
	for _, e := range n.entries {
		e.retiring = e.retiring || !e.opening() && s.due(e.expires)
	}
	maps.DeleteFunc(n.failures, func(_ shellKey, f rememberedFailure) bool { return p.closed || s.due(f.until) })
	n.waiters = slices.DeleteFunc(n.waiters, s.serve)
	for _, e := range slices.Backward(n.entries) { // discard shifts only what has been visited
		if e.idle() && (e.retiring || s.due(e.lastUsed.Add(p.config.IdleTimeout))) || e.opening() && s.unwanted(e) {
			p.discard(e)
		}
	}

	if n.timer != nil {
		n.timer.Stop()
	}
	if len(n.entries)+len(n.waiters)+len(n.failures)+n.ending == 0 && p.nodes[n.key] == n {
		delete(p.nodes, n.key)
	} else if !s.next.IsZero() {
		n.timer = time.AfterFunc(s.next.Sub(s.now), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.update(n)
		})
	}
}

// due reports whether t has come, and otherwise asks for another pass then.
func (s *pass) due(t time.Time) bool {
	if t.After(s.now) {
		s.next = earliest(s.next, t)
	}
	return !t.After(s.now)
}

// unwanted reports a session that nobody waits for and that has cost nothing
// yet. One that is further on joins the pool, unless it was for one request.
func (s *pass) unwanted(e *entry) bool {
	return !slices.ContainsFunc(s.node.waiters, func(w *waiter) bool { return w.key == e.key }) &&
		(e.key.fresh != nil || e.session.notStarted())
}

// serve gives w a lease or an error and reports true, or sees to it that a session will come.
func (s *pass) serve(w *waiter) bool {
	n := s.node
	if e := n.vacancy(w, s.reserved); e != nil {
		w.lease = &lease{entry: e, since: s.now, bulk: w.request.Bulk, dense: (w.request.Bulk || w.request.Dense) && !n.noDense}
		e.leases = append(e.leases, w.lease)
		e.retiring = w.request.Fresh
		s.queued--
		close(w.served)
		s.checkSiblings(e)
		return true
	}
	if failure, ok := n.failures[w.key.shell()]; ok && !w.request.Fresh {
		if n.has(w.key) {
			return false
		}
		w.err = failure.tell(w.key.caller, s.now)
		s.queued--
		close(w.served)
		return true
	}
	if s.countsOnOpening(w) || !s.due(n.holdUntil) {
		return false
	}
	if n.has(w.key) && !w.request.Bulk && !s.due(w.since.Add(waitBeforeOpening)) {
		return false
	}
	if s.makeRoom(w) {
		s.open(n, w)
		s.countsOnOpening(w)
	}
	return false
}

// checkSiblings pings idle sessions together, so that a dead node's are all found at once.
func (s *pass) checkSiblings(e *entry) {
	if s.now.Sub(e.lastUsed) < shortOperation {
		return
	}
	for _, other := range s.node.entries {
		if other != e && other.key == e.key && other.idle() {
			other.session.check()
		}
	}
}

// countsOnOpening reports whether w should wait for a session that is opening.
// Until one has shown that the node works, what it can take and whether its
// starts may overlap, all wait for it.
func (s *pass) countsOnOpening(w *waiter) bool {
	if s.promised == nil {
		s.promised, s.promisedBulk = map[*entry]int{}, map[*entry]int{}
	}
	capacity, proven := s.node.capacity[w.key.runner]
	for _, e := range s.node.entries {
		switch {
		case !e.opening():
		case e.key == w.key && !proven:
			return true
		case (s.node.serial || len(s.node.capacity) == 0) && !s.due(e.session.created.Add(startOverlap)):
			return true
		case e.key == w.key && s.promised[e] < capacity && (!w.request.Bulk || s.promisedBulk[e] == 0):
			s.promised[e]++
			if w.request.Bulk {
				s.promisedBulk[e]++
			}
			return true
		}
	}
	return false
}

// makeRoom reports whether a session may be opened for w, closing an idle one if need be.
func (s *pass) makeRoom(w *waiter) bool {
	n := s.node
	count, callerHasOne := 0, false
	var spare *entry // another key's session that will be free soonest
	for _, e := range n.entries {
		if e.retiring {
			continue
		}
		count++
		callerHasOne = callerHasOne || e.key.caller == w.key.caller
		if e.key != w.key && !e.opening() && (spare == nil || e.busySince(s.now).After(spare.busySince(s.now))) {
			spare = e
		}
	}
	full := count >= max(s.config.MaxPerNode, w.request.MaxSessions)
	if full && spare != nil && spare.idle() {
		s.discard(spare)
		return s.makeRoom(w)
	}
	if full && callerHasOne { // one caller cannot keep another off a node
		// Others' short commands must not keep a request from ever getting a session.
		if spare != nil && s.reserved == nil && !n.has(w.key) && !s.due(spare.busySince(s.now).Add(shortOperation)) {
			s.reserved = spare
		}
		return false
	}
	if s.sessions < s.config.MaxSessions {
		return true
	}
	if !s.blocked {
		if e := s.longestIdle(); e != nil {
			s.discard(e)
			return true
		}
		if s.blocked = true; !slices.Contains(s.starved, n) {
			s.starved = append(s.starved, n)
		}
	}
	return false
}

func (e *entry) busySince(now time.Time) time.Time {
	if len(e.leases) == 0 {
		return now.Add(now.Sub(e.lastUsed)) // the longer idle, the sooner it should go
	}
	return e.leases[0].since
}

func (p *Pool) longestIdle() (found *entry) {
	for _, n := range p.nodes {
		for _, e := range n.entries {
			if e.idle() && (found == nil || e.lastUsed.Before(found.lastUsed)) {
				found = e
			}
		}
	}
	return found
}

func (s *session) notStarted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id == "" && (s.awaitingQuota || s.setback != nil)
}
