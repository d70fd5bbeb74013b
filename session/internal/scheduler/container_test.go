package scheduler

import (
	"testing"
	"time"
)

func (r *rig) expectOpening(t *testing.T, when string, want int) {
	t.Helper()
	if len(r.opening) != want {
		t.Fatalf("%s: %d sessions are opening, want %d", when, len(r.opening), want)
	}
}

func TestContainerCountsEverySessionThatItsAgentMayServe(t *testing.T) {
	r := newRig(100)
	for _, caller := range []string{"a", "b", "c"} {
		r.enqueue(&Waiter{Node: NodeKey{Target: "ecs:x", Class: Containers}, Key: Key{Caller: caller}, MaxSessions: 16})
	}
	r.wait(10 * time.Minute)
	r.expectOpening(t, "while the first is silent", 1)
	r.finishOpening(Health{Capacity: 1})
	r.finishOpening(Health{Capacity: 1})
	r.expectOpening(t, "with two in use", 0)

	r.Release(r.now, r.leases[0])
	r.wait(time.Minute)
	r.expectOpening(t, "while one is closing", 0)
	r.Ended(r.now, r.leases[0].Session, true)
	r.wait(containerIdleTimeout - time.Second)
	r.expectOpening(t, "while one that could not be ended may last", 0)
	r.wait(time.Second)
	r.expectOpening(t, "once the service has ended it", 1)
}

func TestBilledNodeGetsASessionOnlyToPassALongOperation(t *testing.T) {
	r := newRig(100)
	for range 3 {
		r.enqueue(&Waiter{Node: NodeKey{Target: "mi-1", Billed: true}})
	}
	r.finishOpening(Health{Capacity: 1})
	r.wait(shortOperation - time.Second)
	r.Release(r.now, r.leases[0])
	r.wait(shortOperation - time.Second)
	r.expectOpening(t, "while operations end", 0)
	r.wait(time.Second)
	r.expectOpening(t, "behind one that does not", 1)

	r.leases = r.leases[1:]
	r.drain(Health{Capacity: 1})
	r.wait(billedIdleFactor*time.Minute - time.Second)
	kept, _ := r.Size()
	r.wait(time.Second)
	if left, _ := r.Size(); kept != 2 || left != 0 {
		t.Errorf("%d sessions were kept idle, and then %d", kept, left)
	}
}
