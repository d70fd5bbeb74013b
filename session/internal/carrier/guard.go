package carrier

import (
	"sync"
	"time"

	"go.uber.org/zap"
)

// Guard is a carrier's lock. It is the only way to the carrier's machine, so
// that a panic there costs no more than that session.
type Guard struct {
	// Changed is for those who wait for the next turn.
	Changed sync.Cond

	config  Config
	onCrash func()
	mu      sync.Mutex
	crashed bool
}

// NewGuard takes a function that wakes the waiters of the carrier's other conditions.
func NewGuard(config Config, onCrash func()) *Guard {
	g := &Guard{config: config, onCrash: onCrash}
	g.Changed.L = &g.mu
	return g
}

// Await runs attempt under the lock until it reports true, and waits for a
// change in between. It returns false after a crash.
func (g *Guard) Await(changed *sync.Cond, attempt func(now time.Time) bool) (ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			g.crash(cause)
		}
	}()
	for !g.crashed {
		if attempt(time.Now()) {
			return true
		}
		changed.Wait()
	}
	return false
}

// Locked is Await for what cannot block.
func (g *Guard) Locked(do func(now time.Time)) (ok bool) {
	return g.Await(nil, func(now time.Time) bool {
		do(now)
		return true
	})
}

// Update also has the next turn act on the change.
func (g *Guard) Update(change func(now time.Time)) {
	g.Locked(change)
	g.config.Link.Wake()
}

func (g *Guard) crash(cause any) {
	g.config.Log.Error("a session panicked", zap.Any("cause", cause), zap.Stack("stack"))
	g.crashed = true
	g.onCrash()
	g.Changed.Broadcast()
	g.config.Link.Wake()
}
