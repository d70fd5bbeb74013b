package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// interruption is the cause of a context that a signal ended.
type interruption syscall.Signal

func (i interruption) Error() string { return syscall.Signal(i).String() }

// notify leaves alone what the caller ignores, as under nohup.
func notify(signals ...os.Signal) chan os.Signal {
	caught := make(chan os.Signal, 2)
	for _, each := range signals {
		if !signal.Ignored(each) {
			signal.Notify(caught, each)
		}
	}
	return caught
}

// interruptible returns a context that SIGINT, SIGTERM and SIGHUP end. The first
// SIGINT is offered to forward, if that is set, and ends nothing if it is taken.
func interruptible(forward func() bool) context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() { // off the way of the request; until then a signal kills, which cancels too
		caught := notify(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
		defer signal.Stop(caught) // one more then kills, whatever is stuck
		each := <-caught
		if each == syscall.SIGINT && forward != nil && forward() {
			each = <-caught
		}
		cancel(interruption(each.(syscall.Signal)))
	}()
	return ctx
}
