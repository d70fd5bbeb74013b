package session

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ssmd/ssmd/phases"
)

// Everything here is under the pool's lock.

type nodeKey struct {
	place
	target string
}

// node is the pool's sessions to one target, and the queue for them.
type node struct {
	key     nodeKey
	entries []*entry
	waiters []*waiter
	ending  int // sessions whose goroutines have not returned
	gap     *quota
	timer   *time.Timer

	capacity  map[Runner]int // of the latest session, by the runner asked for
	serial    bool           // starts must not overlap
	noDense   bool
	holdUntil time.Time
	failures  map[shellKey]rememberedFailure
}

// shellKey decides which profile a session gets, and as whom.
type shellKey struct{ identity, document string }

func (k poolKey) shell() shellKey { return shellKey{k.identity, k.document} }

type rememberedFailure struct {
	err     *Error
	session Info
	until   time.Time
}

func (f rememberedFailure) tell(caller string, now time.Time) *Error {
	e := *f.err
	if caller != f.session.Caller {
		e.LastOutput = ""
	}
	e.Hint += fmt.Sprintf(". No session is tried for %v, lest probes lock an account; `ssmd close %s` lifts that",
		f.until.Sub(now).Round(time.Second), f.session.Target)
	return &e
}

// entry is a session in the pool.
type entry struct {
	node     *node
	key      poolKey
	session  *session
	capacity int      // zero while it is opening
	leases   []*lease // the oldest first
	retiring bool
	lastUsed time.Time
	expires  time.Time
}

func (e *entry) opening() bool { return e.capacity == 0 }
func (e *entry) idle() bool    { return !e.opening() && len(e.leases) == 0 }
func (e *entry) bulk() bool {
	return slices.ContainsFunc(e.leases, func(l *lease) bool { return l.bulk })
}

func (p *Pool) node(id *Identity, target string) *node {
	key := nodeKey{id.place(), target}
	if p.nodes[key] == nil {
		p.nodes[key] = &node{key: key, gap: newQuota(1, nodeCallGap), capacity: map[Runner]int{}, failures: map[shellKey]rememberedFailure{}}
	}
	return p.nodes[key]
}

// has reports whether a session with this key is open or opening.
func (n *node) has(key poolKey) bool {
	return slices.ContainsFunc(n.entries, func(e *entry) bool { return e.key == key && !e.retiring })
}

// vacancy returns the best session that can take w now: one without a transfer
// if there is one, and then the oldest, so that spare ones can expire.
func (n *node) vacancy(w *waiter, reserved *entry) (best *entry) {
	for _, e := range n.entries {
		switch {
		case e.key != w.key || e.retiring || e == reserved || len(e.leases) >= e.capacity:
		case !e.bulk():
			return e
		case best == nil && !w.request.Bulk:
			best = e
		}
	}
	return best
}

func (p *Pool) open(n *node, w *waiter) {
	request := *w.request
	request.OnSession = nil // the session outlives the request
	e := &entry{node: n, key: w.key, session: newSession(p, request, n.gap)}
	e.session.onChange = func() { p.sessionChanged(e) }
	n.entries = append(n.entries, e)
	n.ending++
	p.sessions++
	p.tasks.Go(func() {
		e.session.run()
		p.ended(n)
	})
}

func (p *Pool) ended(n *node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n.ending--
	p.update(n)
}

// discard takes a session out of the pool and closes it.
func (p *Pool) discard(e *entry) {
	if i := slices.Index(e.node.entries, e); i >= 0 {
		e.node.entries = slices.Delete(e.node.entries, i, i+1)
		p.sessions--
		e.session.close()
	}
}

func (p *Pool) sessionChanged(e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := e.node
	if !slices.Contains(n.entries, e) {
		return
	}
	now, err := e.session.standing()
	if e.opening() && now.capacity > 0 {
		e.capacity, e.lastUsed, n.capacity[e.key.runner] = now.capacity, time.Now(), now.capacity
		e.expires = e.lastUsed.Add(p.config.MaxAge - rand.N(p.config.MaxAge/10+1))
		n.serial = e.session.info().OS == phases.Windows
	}
	e.retiring = e.retiring || now.unfit
	if now.ended {
		p.discard(e)
	}
	if err != nil && e.opening() {
		p.openingFailed(e, err)
	}
	n.noDense = n.noDense || err != nil && failedWith(err, phases.DenseUnsafe)
	p.update(n)
}

// openingFailed tells the waiters, unless another session may yet serve them.
func (p *Pool) openingFailed(e *entry, err *Error) {
	n := e.node
	if err.Reason == PasswordPrompt || err.Reason == ShellNotReady {
		n.failures[e.key.shell()] = rememberedFailure{err, e.session.info(), time.Now().Add(rememberFailure)}
	}
	if n.has(e.key) {
		n.holdUntil = time.Now().Add(holdAfterFailure)
		return
	}
	delete(n.capacity, e.key.runner)
	n.holdUntil = time.Time{}
	p.failWaiters(n, func(w *waiter) bool { return w.key == e.key }, err)
}

func (p *Pool) failWaiters(n *node, chosen func(*waiter) bool, err *Error) {
	n.waiters = slices.DeleteFunc(n.waiters, func(w *waiter) bool {
		if !chosen(w) {
			return false
		}
		w.err = err
		p.queued--
		close(w.served)
		return true
	})
}
