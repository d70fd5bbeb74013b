package session

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"go.uber.org/zap"

	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/protocol"
)

// session is one SSM session from StartSession to TerminateSession.
type session struct {
	pool     *Pool
	request  Request
	gap      *quota // of its node
	onChange func() // tells the pool of a new standing; called without the lock
	created  time.Time

	ctx    context.Context // ends when the session has no more use for the network
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	wakeup chan struct{}
	done   chan struct{} // closed after TerminateSession

	mu        sync.Mutex
	changed   sync.Cond // for callers that wait until the session can be trusted
	log       *zap.Logger
	id        string
	machine   *phases.Machine
	channel   *protocol.Channel
	link      *link // nil while connecting or resuming
	processes map[*phases.Op]*Process
	steps     []Step
	used      bool

	awaitingQuota bool
	excused       time.Duration // spent waiting for quota, or paused
	nextBeat      time.Time     // zero while idle
	dropped       error         // what ended the last websocket, until there is another
	terminateErr  error         // valid once done is closed
	setback       *Error        // the latest failure that is being retried
	shortLinks    int           // in a row; touched only by the websocket's reader
	sawMalformed  bool
}

func newSession(p *Pool, request Request, gap *quota) *session {
	var nonce [4]byte
	rand.Read(nonce[:])
	s := &session{
		pool: p, request: request, gap: gap, created: time.Now(),
		wakeup: make(chan struct{}, 1), done: make(chan struct{}),
		log:       p.config.Log.With(zap.String("target", request.Target)),
		processes: map[*phases.Op]*Process{}, awaitingQuota: true,
	}
	s.changed.L = &s.mu
	s.ctx, s.cancel = context.WithCancel(p.ctx)
	s.machine = phases.NewMachine(s.created, phases.Config{
		Nonce: hex.EncodeToString(nonce[:]), Runner: request.Runner,
		ShellTimeout: p.config.ShellTimeout, SilenceLimit: p.config.SilenceLimit,
	})
	return s
}

func (s *session) run() {
	defer close(s.done)
	if err := s.open(); err != nil {
		s.update(func(now time.Time) { s.machine.Fail(now, err) })
	}
	s.drive()
	s.cancel()
	s.update(func(time.Time) {
		if s.link != nil {
			s.link.close()
		}
	})
	s.tasks.Wait()
	if s.id != "" {
		s.terminateErr = s.pool.terminate(s.request.Identity, s.id, s.gap)
	}
}

func (s *session) open() error {
	id, ticket, err := s.startSession()
	if err != nil {
		return err
	}
	s.pool.config.Journal.Add(id, s.request.Target, s.request.Identity)
	s.pool.totals.started.Add(1)
	s.update(func(now time.Time) {
		s.id, s.log, s.setback = id, s.log.With(zap.String("session", id)), nil
		s.channel = protocol.NewChannel(protocol.Config{SessionID: id, TargetID: s.request.Target})
		s.machine.Advance(now, phases.Dial)
	})
	link, failure := s.dial(ticket)
	if failure != nil {
		return failure
	}
	s.update(func(now time.Time) {
		s.machine.Advance(now, phases.Open)
		s.attach(now, link)
	})
	return nil
}

// update changes the session under its lock and has the loop act on that.
func (s *session) update(change func(now time.Time)) {
	s.mu.Lock()
	change(time.Now())
	s.mu.Unlock()
	s.wake()
}

func (s *session) wake() {
	select {
	case s.wakeup <- struct{}{}:
	default:
	}
}

// awaitQuota waits in each quota in turn. The time counts against no deadline.
func (s *session) awaitQuota(ctx context.Context, quotas ...*quota) (err error) {
	began := time.Now()
	s.update(func(now time.Time) {
		s.awaitingQuota = true
		s.machine.Excuse(now, true)
	})
	for _, q := range quotas {
		err = errors.Join(err, q.wait(ctx))
	}
	s.update(func(now time.Time) {
		s.awaitingQuota, s.excused = false, s.excused+now.Sub(began)
		s.machine.Excuse(now, false)
	})
	return err
}

func (s *session) noteSetback(e *Error) { s.update(func(time.Time) { s.setback = e }) }

// close ends the session and whatever runs on it. It does not wait.
func (s *session) close() {
	s.update(func(now time.Time) {
		if s.machine.Close(now); s.machine.State() == phases.Closed {
			s.cancel()
		}
	})
}

// standing is what the pool needs to know of a session.
type standing struct {
	capacity     int // zero until it is ready
	unfit, ended bool
}

func (s *session) standingLocked() standing {
	return standing{
		capacity: s.machine.Node().Operations,
		unfit:    !s.machine.Reusable(),
		ended:    s.machine.Err() != nil || s.machine.State() == phases.Closed,
	}
}

func (s *session) standing() (standing, *Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.machine.Err(); err != nil {
		return s.standingLocked(), s.describe(err, s.machine.State())
	}
	return s.standingLocked(), nil
}

// describe adds where it happened to a failure of the session or of an operation.
func (s *session) describe(err error, state phases.State) *Error {
	e := AsError(err)
	e.Target, e.Phase, e.State = s.request.Target, state.Phase(), state.String()
	e.MayHaveStarted = state > phases.Queued
	if state < phases.Ready {
		e.LastOutput, e.Steps = s.machine.LastOutput(), s.steps
		if e.Hint == hintRerun {
			e.Hint = hintAgent
		}
	}
	if closed, ok := errors.AsType[*websocket.CloseError](s.dropped); ok && (e.Reason == SessionLost || e.Reason == NodeSilent) {
		e.Cause += fmt.Sprintf("; the websocket had closed with code %d, %q", closed.Code, closed.Text)
	}
	if e.Reason == RunnerDied {
		e.LastOutput = s.machine.LastOutput()
	}
	return e
}
