package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ssmd/ssmd/phases"
)

// Start sends a command to a node, on a pooled session or a new one. It
// retries only while no byte of the command has left, so after an error, which
// is an *Error, the command has not run. Ending ctx cancels the command.
func (p *Pool) Start(ctx context.Context, request Request, command Command) (*Process, error) {
	process, err := p.start(ctx, &request, command)
	if err != nil {
		e := AsError(err)
		if ValidateTarget(request.Target) == nil {
			e.Target = request.Target
		}
		return nil, e
	}
	return process, nil
}

func (p *Pool) start(ctx context.Context, request *Request, command Command) (*Process, error) {
	if err := cmp.Or(request.Validate(), ValidateCommand(command)); err != nil {
		return nil, err
	}
	request.ConnectTimeout = cmp.Or(request.ConnectTimeout, defaultConnectTimeout)
	waitUntil := time.Now().Add(request.Wait)
	for replaced := 0; ; {
		process, err := p.attempt(ctx, request, command)
		if err == nil {
			return process, nil
		}
		e := AsError(err)
		absent := e.Reason == TargetNotConnected || e.Reason == AgentSilent
		switch left := time.Until(waitUntil); {
		case ctx.Err() != nil:
			return nil, e
		case absent && left > 0:
			if err := sleep(ctx, min(waitInterval, left)); err != nil {
				return nil, err
			}
		case e.State == phases.Queued.String() && e.Reason != Unsupported && replaced < maxReplacements:
			replaced++
		case (e.Reason == SessionLost || e.Reason == WebsocketFailed) && replaced < maxReplacements:
			replaced += maxReplacements / 2 // a failure in PRE is more likely to repeat
		default:
			return nil, e
		}
	}
}

func (p *Pool) attempt(ctx context.Context, request *Request, command Command) (*Process, error) {
	// A session outlives its credentials, and must not lend them on.
	fetching, cancel := context.WithTimeout(ctx, request.ConnectTimeout)
	defer cancel()
	if _, err := request.Identity.config.AWS.Credentials.Retrieve(fetching); err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, request.Identity.Explain("fetching credentials", "", err)
	}
	l, err := p.acquire(ctx, request)
	if err != nil {
		return nil, err
	}
	if request.OnSession != nil {
		if err := request.OnSession(l.entry.session.info()); err != nil {
			p.release(l)
			return nil, err
		}
	}
	release := func() { p.release(l) }
	onFinish := release
	if request.Rehearsal {
		onFinish = func() {}
	}
	process, err := l.entry.session.begin(ctx, request, command, l.dense, onFinish)
	if err != nil {
		p.sessionChanged(l.entry) // now, or the next attempt could get the same dead session
		release()
		return nil, err
	}
	process.rehearsed = release
	return process, nil
}

// waiter is a request in a node's queue.
type waiter struct {
	request *Request
	key     poolKey
	since   time.Time
	served  chan struct{}
	lease   *lease
	err     *Error
}

// lease is one operation's place on a session.
type lease struct {
	entry       *entry
	since       time.Time
	bulk, dense bool
}

func (p *Pool) acquire(ctx context.Context, request *Request) (*lease, error) {
	w := &waiter{request: request, key: request.poolKey(), since: time.Now(), served: make(chan struct{})}
	n, err := p.enqueue(w)
	if err != nil {
		return nil, err
	}
	for patience := request.ConnectTimeout; ; {
		select {
		case <-w.served:
			if w.err != nil {
				return nil, w.err
			}
			return w.lease, nil
		case <-ctx.Done():
			patience = p.giveUp(n, w, context.Cause(ctx))
		case <-time.After(patience):
			patience = p.giveUp(n, w, nil)
		}
	}
}

func (p *Pool) enqueue(w *waiter) (*node, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errShuttingDown()
	}
	n := p.node(w.request.Identity, w.request.Target)
	n.waiters = append(n.waiters, w)
	p.queued++
	if p.queued > p.config.MaxQueue && n.vacancy(w, nil) == nil {
		p.failWaiters(n, w.is, &Error{
			Reason: QueueFull, Cause: fmt.Sprintf("%d requests are waiting for a session already", p.config.MaxQueue),
			Hint: "send fewer requests at once",
		})
	}
	p.update(n)
	if w.lease != nil {
		p.totals.hits.Add(1)
	} else {
		p.totals.misses.Add(1)
	}
	return n, nil
}

func (w *waiter) is(other *waiter) bool { return w == other }

// giveUp fails a waiter with cause, or for lack of time if cause is nil. If the
// time went on API quota, it returns how much longer to wait instead.
func (p *Pool) giveUp(n *node, w *waiter, cause error) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := w.request.ConnectTimeout
	var e *Error
	i := slices.IndexFunc(n.entries, func(e *entry) bool { return e.key == w.key && e.opening() })
	switch {
	case i >= 0:
		var left time.Duration
		if e, left = n.entries[i].session.overdue(w.since, limit, cause); e == nil {
			return left
		}
	case cause != nil:
		e = AsError(cause)
	default:
		e = &Error{
			Reason: Busy, Cause: fmt.Sprintf("no session came free within %v, and the pool may open no more", limit),
			Hint: "`ssmd status` shows what is running; raise --connect-timeout or the daemon's caps",
		}
	}
	p.failWaiters(n, w.is, e)
	p.update(n)
	return limit
}

// overdue explains why a session that is still opening is too late for a
// waiter, or returns how much time the waiter has left.
func (s *session) overdue(since time.Time, limit time.Duration, cause error) (*Error, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notePause(time.Now())
	state := s.machine.State()
	switch left := time.Until(since.Add(limit + s.excused)); {
	case cause != nil:
	case s.awaitingQuota:
		return nil, min(limit, time.Second)
	case left > 0:
		return nil, left
	case s.setback != nil:
		cause = s.setback
	default:
		e := &Error{Reason: ConnectTimeout, Cause: fmt.Sprintf("no session was ready within %v", limit), Hint: "raise --connect-timeout"}
		if state >= phases.AwaitOutput {
			e.Hint += ", or " + hintProfile
		} else if state >= phases.Open {
			e.Hint += ", or " + hintAgent
		}
		cause = e
	}
	return s.describe(cause, min(state, phases.LoadRunner)), 0
}

// release may be called more than once.
func (p *Pool) release(l *lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := l.entry
	e.leases = slices.DeleteFunc(e.leases, func(other *lease) bool { return other == l })
	e.lastUsed = time.Now()
	p.update(e.node)
}
