package testbed

import (
	"runtime"
	"testing"
)

var heavyTurns = make(chan struct{}, runtime.GOMAXPROCS(0)+1)

// Heavy makes a test that keeps the processors busy wait for its turn. More of
// them at once finish no sooner, and starve each other into their deadlines.
// Call it after t.Parallel, and not in both a test and its subtests.
func Heavy(t testing.TB) {
	heavyTurns <- struct{}{}
	t.Cleanup(func() { <-heavyTurns })
}
