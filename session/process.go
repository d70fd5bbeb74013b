package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/ssmd/ssmd/phases"
)

// Process is a command that has been sent to a node. Its methods may be called
// from any goroutine, and Wait must be called once.
type Process struct {
	s       *session
	op      *phases.Op
	info    Info
	release func()
	grace   time.Duration
	// rehearsed gives up the session that a Rehearsal has kept.
	rehearsed func()

	// Under the session's lock.
	changed   sync.Cond
	stops     []func() bool
	cancelled *Error
	gaveUp    bool // the node has not confirmed the cancel in time
	finished  bool
}

// Exit is how a command ended by itself.
type Exit struct {
	// Status is the exit status, or 128 plus the number of the signal.
	Status int64
	// Signal is the number of the signal that ended it, if the runner can tell.
	Signal int
}

var errUnfit = errors.New("the session stopped answering")

// begin sends a command. If it fails, no byte of it has left.
func (s *session) begin(ctx context.Context, request *Request, command Command, dense bool, release func()) (*Process, error) {
	defer context.AfterFunc(ctx, s.wake)()
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.machine
	for !m.Trusted(time.Now()) && m.Reusable() && ctx.Err() == nil {
		s.checkLocked()
		s.changed.Wait()
	}
	if dense {
		m.TryDense(time.Now())
	}
	var op *phases.Op
	err := errors.Join(context.Cause(ctx), m.Err())
	if err == nil && !m.Reusable() {
		err = errUnfit
	}
	if err == nil {
		op, err = m.Start(time.Now(), command)
	}
	if err != nil {
		return nil, s.describe(err, phases.Queued)
	}

	p := &Process{s: s, op: op, release: release, grace: command.Grace, info: s.infoLocked()}
	p.changed.L = &s.mu
	s.processes[op], s.used = p, true
	if request.NoStdin {
		op.CloseStdin()
	}
	if request.Bulk {
		op.MarkBulk()
	}
	p.stops = append(p.stops, context.AfterFunc(ctx, func() { p.cancel(context.Cause(ctx)) }))
	if s.link == nil {
		s.checkLocked()
	}
	s.wake()
	for op.State() == phases.Queued {
		if !m.Reusable() {
			op.Cancel(time.Now())
			s.wake()
			return nil, s.describe(errUnfit, phases.Queued)
		}
		s.changed.Wait()
	}
	if outcome := op.Outcome(); outcome.Err != nil && outcome.State == phases.Queued {
		return nil, p.failure()
	}
	if request.Timeout > 0 && !p.finished {
		p.stops = append(p.stops, time.AfterFunc(request.Timeout, func() {
			p.cancel(&Error{Reason: Timeout, Cause: fmt.Sprintf("the command was cancelled at its timeout of %v", request.Timeout)})
		}).Stop)
	}
	return p, nil
}

// check pings the session unless it has been heard lately.
func (s *session) check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.machine.Trusted(time.Now()) {
		s.checkLocked()
	}
}

func (s *session) checkLocked() {
	if s.machine.Check(time.Now()) {
		s.wake()
	}
}

// finish runs on the session's loop once the operation is done.
func (p *Process) finish() {
	p.release()
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	for _, stop := range p.stops {
		stop()
	}
	p.finished = true
	p.changed.Broadcast()
}

func (p *Process) cancel(cause error) {
	p.s.update(func(now time.Time) {
		if p.cancelled != nil || p.op.State() == phases.Done {
			return
		}
		p.cancelled = p.s.describe(cause, p.op.State())
		p.op.Cancel(now)
		p.stops = append(p.stops, time.AfterFunc(p.grace+cancelGrace, func() {
			p.s.update(func(time.Time) {
				p.gaveUp = true
				p.changed.Broadcast()
			})
		}).Stop)
	})
}

func (p *Process) failure() *Error {
	if p.cancelled == nil {
		return p.s.describe(p.op.Outcome().Err, p.op.Outcome().State)
	}
	if !errors.Is(p.op.Outcome().Err, phases.ErrCancelled) {
		p.cancelled.Hint = "the node has not confirmed that the command has ended"
	}
	return p.cancelled
}

// Session describes the session as it was when the command was sent.
func (p *Process) Session() Info { return p.info }

// Write sends stdin, and blocks while the command is not reading. It returns
// io.ErrClosedPipe once the command takes no more.
func (p *Process) Write(data []byte) (written int, err error) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	for {
		n, open := p.op.WriteStdin(time.Now(), data[written:])
		if !open {
			return written, io.ErrClosedPipe
		}
		if n > 0 {
			p.s.wake()
		}
		if written += n; written == len(data) {
			return written, nil
		}
		p.changed.Wait()
	}
}

// CloseStdin ends the input after what has been written.
func (p *Process) CloseStdin() { p.s.update(func(time.Time) { p.op.CloseStdin() }) }

// Signal sends a signal, named without "SIG", to the command's process group.
func (p *Process) Signal(name string) (err error) {
	p.s.update(func(time.Time) { err = p.op.Signal(name) })
	if err != nil {
		return Invalid(err.Error())
	}
	return nil
}

// Resize changes the size of the command's terminal, if it has one.
func (p *Process) Resize(size Size) { p.s.update(func(time.Time) { p.op.Resize(size) }) }

// Wait copies the command's output as it comes, and returns how it ended. A
// slow writer slows the command; one that fails cancels it, and its error is
// returned. Any other error is an *Error.
func (p *Process) Wait(stdout, stderr io.Writer) (Exit, error) {
	writers := [...]io.Writer{phases.Stdout: stdout, phases.Stderr: stderr}
	buffer := outputBuffers.Get().(*[64 << 10]byte)
	defer outputBuffers.Put(buffer)
	for stream := phases.Stdout; ; stream = 1 - stream {
		var n int
		if stream, n = p.read(stream, buffer[:]); n == 0 {
			break
		}
		if _, err := writers[stream].Write(buffer[:n]); err != nil {
			p.cancel(context.Canceled)
			go p.discardOutput() // or the command could not use its grace
			return Exit{}, err
		}
	}
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if outcome := p.op.Outcome(); p.finished && outcome.Err == nil {
		return Exit{Status: outcome.Status, Signal: outcome.Signal}, nil
	}
	return Exit{}, p.failure()
}

func (p *Process) discardOutput() { _, _ = p.Wait(io.Discard, io.Discard) }

var outputBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// read waits for output of either stream, preferring first. It returns nothing at the end.
func (p *Process) read(first phases.Stream, buffer []byte) (phases.Stream, int) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	for {
		for _, stream := range [...]phases.Stream{first, 1 - first} {
			if n, _ := p.op.Read(stream, buffer); n > 0 {
				p.s.wake() // for the credit
				return stream, n
			}
		}
		if p.finished || p.gaveUp {
			return first, 0
		}
		p.changed.Wait()
	}
}
