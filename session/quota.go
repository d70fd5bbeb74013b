package session

import (
	"context"
	"math/rand/v2"
	"time"
)

// quota lets callers through in order, at most so many in any window. AWS does
// not say what burst it allows, so there is none beyond that.
type quota struct {
	turn   chan struct{}
	window time.Duration
	passed []time.Time // a ring of the latest passes
	oldest int
}

func newQuota(calls int, window time.Duration) *quota {
	return &quota{turn: make(chan struct{}, 1), window: window, passed: make([]time.Time, calls)}
}

func perSecond(rate float64) *quota {
	calls := max(1, int(rate))
	return newQuota(calls, time.Duration(float64(quotaWindow)*float64(calls)/rate))
}

func (q *quota) wait(ctx context.Context) error {
	select {
	case q.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-q.turn }()
	if err := sleep(ctx, time.Until(q.passed[q.oldest].Add(q.window))); err != nil {
		return err
	}
	q.passed[q.oldest] = time.Now()
	q.oldest = (q.oldest + 1) % len(q.passed)
	return nil
}

// quotas are those of one account in one place.
type quotas struct{ start, resume, terminate *quota }

type quotaKey struct {
	place
	account string
}

func (p *Pool) quotasOf(id *Identity) *quotas {
	key := quotaKey{id.place(), id.config.Account}
	q, ok := p.quotas.Load(key)
	if !ok {
		share := p.config.QuotaShare
		q, _ = p.quotas.LoadOrStore(key, &quotas{
			perSecond(startsPerSecond * share), perSecond(resumesPerSecond * share), perSecond(terminatesPerSecond * share),
		})
	}
	return q.(*quotas)
}

// backoff returns the pause after a number of failures, with jitter.
func backoff(failures int) time.Duration {
	limit := min(100*time.Millisecond<<min(failures, 10), maxBackoff)
	return limit/2 + rand.N(limit/2)
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
