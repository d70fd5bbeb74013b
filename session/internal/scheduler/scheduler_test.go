package scheduler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// rig plays the pool's part, on a clock of its own.
type rig struct {
	*Scheduler
	now     time.Time
	opening []*Session
	leases  []*Lease
	refused int
}

func newRig(maxSessions int) *rig {
	now := time.Unix(1700000000, 0)
	config := Config{MaxPerNode: 3, MaxSessions: maxSessions, MaxQueue: 100000, IdleTimeout: time.Minute, MaxAge: time.Hour}
	return &rig{Scheduler: New(now, config), now: now}
}

func (r *rig) act() {
	actions := r.TakeActions()
	r.opening = append(r.opening, actions.Open...)
	for _, w := range actions.Answered {
		if w.Lease != nil {
			r.leases = append(r.leases, w.Lease)
		} else {
			r.refused++
		}
	}
}

func (r *rig) wait(d time.Duration) {
	end := r.now.Add(d)
	for next := r.Next(); !next.IsZero() && !next.After(end); next = r.Next() {
		r.now = next
		r.Tick(next)
	}
	r.now = end
	r.act()
}

func (r *rig) enqueue(w *Waiter) {
	r.Enqueue(r.now, w)
	r.act()
}

func (r *rig) finishOpening(health Health) {
	session := r.opening[0]
	r.opening = r.opening[1:]
	r.Report(r.now, session, health)
	r.act()
}

// drain serves every waiter, or stops when nothing can happen any more.
func (r *rig) drain(health Health) {
	for r.queued+len(r.leases) > 0 {
		switch {
		case len(r.opening) > 0:
			r.finishOpening(health)
		case len(r.leases) > 0:
			r.Release(r.now, r.leases[0])
			r.leases = r.leases[1:]
			r.wait(time.Millisecond)
		case r.Next().IsZero():
			return
		default:
			r.wait(r.Next().Sub(r.now))
		}
	}
}

func TestStartsOverlapOnlyWhereTheyMay(t *testing.T) {
	for serial, want := range map[bool]int{false: 2, true: 1} {
		r := newRig(10)
		for range 3 {
			r.enqueue(&Waiter{Bulk: true})
		}
		if len(r.opening) != 1 {
			t.Fatalf("%d starts on an unknown node", len(r.opening))
		}
		r.finishOpening(Health{Capacity: 8, SerialStarts: serial})
		if len(r.opening) != want {
			t.Errorf("serial is %v, and %d starts overlap", serial, len(r.opening))
		}
	}
}

func TestAbandonedSessionIsKeptOnlyOnceItsStartIsUnderWay(t *testing.T) {
	for _, underWay := range []bool{false, true} {
		r, w := newRig(10), &Waiter{}
		r.enqueue(w)
		r.Starting(r.now, r.opening[0], underWay)
		r.Refuse(r.now, w, errors.New("gave up"))
		if wanted := r.Starting(r.now, r.opening[0], true); wanted != underWay {
			t.Errorf("under way: %v, wanted: %v", underWay, wanted)
		}
	}
}

func TestCallersTakeTurnsAtSerialStarts(t *testing.T) {
	r := newRig(10)
	for i := range 20 {
		r.enqueue(&Waiter{Key: Key{Caller: "greedy", Reason: fmt.Sprint(i)}})
	}
	other := &Waiter{Key: Key{Caller: "other"}}
	r.enqueue(other)
	for range 3 {
		r.finishOpening(Health{Capacity: 8, SerialStarts: true})
		r.Release(r.now, r.leases[len(r.leases)-1])
		r.act()
	}
	if other.Lease == nil {
		t.Error("the other caller has had no turn")
	}
}

func TestEveryWaiterIsAnsweredAndEveryTableEmpties(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := newRig(1 + random.IntN(8))
		healthy := Health{Capacity: 1 + random.IntN(4), SerialStarts: seed%2 == 0}
		for range 200 {
			r.enqueue(&Waiter{
				Node: NodeKey{Target: fmt.Sprint(random.IntN(4))}, Bulk: random.IntN(4) == 0,
				Key: Key{Caller: fmt.Sprint(random.IntN(2)), Reason: fmt.Sprint(random.IntN(4))},
			})
			if len(r.opening) > 0 && random.IntN(3) == 0 {
				failed := Health{Ended: true, Err: errors.New("failed"), LocksOut: random.IntN(9) == 0}
				r.finishOpening([]Health{healthy, healthy, healthy, failed}[random.IntN(4)])
			}
			r.wait(time.Duration(random.IntN(200)) * time.Millisecond)
			if r.sessions > r.config.MaxSessions {
				t.Fatalf("seed %d: %d sessions", seed, r.sessions)
			}
		}
		r.drain(healthy)
		for len(r.opening) > 0 {
			r.finishOpening(healthy)
		}
		r.wait(rememberQuirks + time.Hour)
		if left := fmt.Sprint(r.queued, r.sessions, len(r.nodes), len(r.deadlines), r.idle.Len(), r.starved.Len()); left != "0 0 0 0 0 0" {
			t.Fatalf("seed %d left %s", seed, left)
		}
	}
}

// BenchmarkQueue reports the cost of a call among so many, which share a key or do not.
func BenchmarkQueue(b *testing.B) {
	for _, shared := range []bool{true, false} {
		for _, waiters := range []int{8, 800, 8000} {
			b.Run(fmt.Sprintf("shared=%v/waiters=%d", shared, waiters), func(b *testing.B) {
				for b.Loop() {
					r := newRig(2000)
					for i := range waiters {
						w := &Waiter{}
						if !shared {
							w.Key.Private = uint64(1 + i)
						}
						r.enqueue(w)
					}
					r.drain(Health{Capacity: 1})
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*waiters), "ns/call")
			})
		}
	}
}
