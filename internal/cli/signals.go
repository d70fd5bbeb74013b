package cli

import (
	"context"
	"errors"
	"os"
	"os/exec"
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

// catchInterruption is interruptible for a command that must clean up. stop gives the signals back.
func catchInterruption() (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	caught := notify(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		cancel(interruption((<-caught).(syscall.Signal)))
		signal.Stop(caught) // one more then kills, whatever is stuck
	}()
	return ctx, func() { signal.Stop(caught) }
}

// runChild passes signals on, but for a SIGINT that the terminal gives the child too.
func runChild(child *exec.Cmd, caught <-chan os.Signal) error {
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := child.Start(); err != nil {
		return err
	}
	go func() {
		for each := range caught {
			if each != syscall.SIGINT || !inForeground() {
				_ = child.Process.Signal(each)
			}
		}
	}()
	exit, failed := errors.AsType[*exec.ExitError](child.Wait())
	if !failed {
		return nil
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return exitStatus(128 + int(status.Signal()))
	}
	return exitStatus(exit.ExitCode())
}
