package phases

import (
	"cmp"
	"errors"
	"time"
)

// Config sets up a Machine.
type Config struct {
	// Nonce tags the session's frames: random lower-case hexadecimal digits.
	Nonce  string
	Runner Runner
	// ShellTimeout bounds the wait for a shell that answers; 45 s if zero.
	ShellTimeout time.Duration
	// SilenceLimit is how long a busy session may go unheard; 25 s if zero.
	SilenceLimit time.Duration
	// AgentTimeout bounds the wait for the agent's first word; 30 s if zero.
	AgentTimeout time.Duration
	// Lanes widens the windows, for a link as fast as that many sessions.
	Lanes int
}

// Windows is the OS of a Node that runs PowerShell.
const Windows = "Windows"

// Node is what PRE learns.
type Node struct {
	Runner Runner
	OS     string
	UID    int
	User   string
	// Operations is how many the runner takes at once.
	Operations int
	// Terminal reports whether commands can be given a terminal.
	Terminal bool

	deflate, dense, chunks bool
}

// Machine is the state of one session. It is not safe for concurrent use, and
// that includes its operations.
type Machine struct {
	config Config
	state  State
	since  time.Time
	err    error

	parser  parser
	screen  screen
	dialect dialect
	pre     preState
	node    Node
	budget  budget
	live    liveness
	dense   denseState
	chunks  chunkIndex

	ops    []*Op // unfinished, the longest unserved first
	lastOp int
	unfit  bool

	socketsLoaded bool
	requireTTY    []string // users as whom sudo has refused to run without a terminal

	control      []byte // frames that need no credit and go before all data
	typed        int64
	wireReceived int64
	wireLimit    int64
	goodbyeKeyAt time.Time

	transitions []Transition
	changed     []*Op
}

// ErrClosed ends operations that were running when their session was closed.
var ErrClosed = errors.New("the session was closed")

// NewMachine returns a machine in state Start.
func NewMachine(now time.Time, config Config) *Machine {
	config.ShellTimeout = cmp.Or(config.ShellTimeout, defaultShellTimeout)
	config.SilenceLimit = cmp.Or(config.SilenceLimit, defaultSilenceLimit)
	config.AgentTimeout = cmp.Or(config.AgentTimeout, agentTimeout)
	return &Machine{config: config, since: now, dialect: posix{}, parser: newParser(config.Nonce)}
}

// State returns the session's state. After a failure it stays as it was.
func (m *Machine) State() State { return m.state }

// Activity returns the state of the oldest operation, or else the session's.
func (m *Machine) Activity() State {
	state, oldest := m.state, m.lastOp+1
	for _, op := range m.ops {
		if op.id < oldest {
			state, oldest = op.state, op.id
		}
	}
	return state
}

// Node is valid once the machine has been Ready.
func (m *Machine) Node() Node { return m.node }

// Err returns what ended the session, if it failed.
func (m *Machine) Err() error { return m.err }

// Load returns the number of unfinished operations.
func (m *Machine) Load() int { return len(m.ops) }

// Reusable is POST's verdict: whether the session may take more operations.
func (m *Machine) Reusable() bool { return m.err == nil && m.state <= Ready && !m.unfit }

// LastOutput returns the terminal's last lines other than frames, fit to print.
func (m *Machine) LastOutput() string { return m.screen.lastLines(m.config.Nonce) }

// TakeTransitions returns the state changes since the last call.
func (m *Machine) TakeTransitions() []Transition {
	taken := m.transitions
	m.transitions = nil
	return taken
}

// TakeChanged returns the operations that have made progress since the last call.
func (m *Machine) TakeChanged() []*Op {
	taken := m.changed
	m.changed = nil
	for _, op := range taken {
		op.changed = false
	}
	return taken
}

func (m *Machine) enter(now time.Time, state State) {
	m.transitions = append(m.transitions, Transition{From: m.state, To: state, Spent: now.Sub(m.since)})
	m.state, m.since = state, now
}

// Fail ends the session and its operations with err, unless it has ended already.
func (m *Machine) Fail(now time.Time, err error) {
	switch {
	case m.err != nil || m.state == Closed:
	case m.state == Closing:
		m.enter(now, Closed)
	default:
		if m.pre.redrawn {
			err = errRedrawn
		}
		m.err, m.control = err, nil
		m.failOps(now, err)
		if m.state == Ready { // it may still be listening, and old agents would leave it running
			m.control = appendFrame(nil, cmdQuit, 0)
		}
		if m.state == LoadRunner && m.dialect == (posix{}) && len(m.pre.refusals) > 0 { // the loader is listening
			m.control = []byte(m.config.Nonce + " exit\n")
		}
	}
}

func (m *Machine) failOps(now time.Time, err error) {
	for len(m.ops) > 0 {
		m.ops[0].finish(now, err)
	}
}

// Output takes the terminal's next bytes.
func (m *Machine) Output(now time.Time, output []byte) {
	if m.err != nil || m.pre.redrawn || len(output) == 0 {
		return
	}
	if m.state < Ready {
		m.sawOutput(now)
	}
	output = m.dialect.decode(now, output, &m.screen)
	err := m.parser.feed(output, func(msg message) error { return m.onMessage(now, msg) }, m.screen.add)
	if m.answerIsRedrawn(err) {
		m.leaveMultiplexer(now)
	} else if err != nil {
		if _, classified := errors.AsType[*Failure](err); !classified {
			err = failure(Corrupt, "the node's output is damaged: %v", err)
		}
		m.Fail(now, err)
	}
}

func (m *Machine) onMessage(now time.Time, msg message) error {
	switch {
	case m.state < Ready:
		return m.onPreMessage(now, msg)
	case m.state > Ready:
		if msg.kind == msgEnded && string(msg.text) == "0" && m.dialect.hasOuterShells() {
			m.goodbyeKeyAt = now
		}
		return nil
	}
	switch msg.kind {
	case msgPong:
		m.live.onPong(msg.op)
		return nil
	case msgNote:
		return nil
	case msgEcho:
		return m.onEcho(msg)
	case msgEnded:
		return failure(RunnerDied, "the runner on the node ended with status %.8q", msg.text)
	case msgFault:
		return failure(RunnerDied, "the runner on the node failed: %.200q", msg.text)
	default:
		return m.onOpMessage(now, msg)
	}
}

// Step advances every state that waits on time or on the caller, and returns
// when it should be called again at the latest; zero means no need.
func (m *Machine) Step(now time.Time) time.Time {
	alarm := alarm{now: now}
	switch {
	case m.err != nil || m.state == Closed:
	case m.state < Ready:
		m.stepPre(&alarm)
	case m.state == Ready:
		for i := len(m.ops) - 1; i >= 0; i-- { // an operation that ends removes itself
			m.ops[i].step(&alarm)
		}
		m.control = m.dialect.step(&alarm, m.control)
		m.stepDense(&alarm)
		m.stepLiveness(&alarm)
	default:
		m.stepClosing(&alarm)
	}
	return alarm.next
}

// Input returns the next bytes to type, or nothing. Call it only when they can
// leave soon: control frames overtake data that has not been taken, and an
// operation that has been taken may have run.
func (m *Machine) Input(now time.Time) []byte {
	input := m.takeInput(now)
	m.dialect.encode(input)
	return input
}

func (m *Machine) takeInput(now time.Time) []byte {
	input := m.control
	m.control = nil
	if m.err != nil {
		return input
	}
	for _, op := range m.ops {
		input = op.appendSteering(input)
	}
	input = m.live.appendPing(now, input, m.typed)
	for i, op := range m.ops {
		if m.dense == denseTesting {
			break
		}
		before := len(input)
		input = op.appendData(now, input)
		if len(input) > before {
			copy(m.ops[i:], m.ops[i+1:])
			m.ops[len(m.ops)-1] = op
			break
		}
	}
	m.typed += int64(len(input))
	return input
}

// Close ends the session's shell from within, and with it any operation.
func (m *Machine) Close(now time.Time) {
	switch {
	case m.err != nil || m.state > Ready:
	case m.state < Ready: // not knowing what reads the terminal, type nothing
		m.control = nil
		m.enter(now, Closed)
	default:
		m.failOps(now, ErrClosed)
		m.control = appendFrame(m.control, cmdQuit, 0)
		m.enter(now, Closing)
	}
}

// stepClosing waits for the runner's end, then presses the end-of-file key for
// each shell that a profile left outside the loader. Old agents leave those running.
func (m *Machine) stepClosing(alarm *alarm) {
	if alarm.dueOrSet(m.since.Add(goodbyeTimeout)) {
		m.enter(alarm.now, Closed)
	} else if !m.goodbyeKeyAt.IsZero() && alarm.every(&m.goodbyeKeyAt, goodbyeKeyInterval) {
		m.control = append(m.control, endOfBody)
	}
}

// alarm collects the earliest deadline that a step is still waiting for.
type alarm struct {
	now, next time.Time
}

// dueOrSet reports whether t has come, and otherwise asks to be woken for it.
func (a *alarm) dueOrSet(t time.Time) bool {
	if !t.After(a.now) {
		return true
	}
	a.set(t)
	return false
}

func (a *alarm) set(t time.Time) {
	if a.next.IsZero() || t.Before(a.next) {
		a.next = t
	}
}

// every reports whether interval has passed since *last, and then restarts it.
func (a *alarm) every(last *time.Time, interval time.Duration) bool {
	if !a.dueOrSet(last.Add(interval)) {
		return false
	}
	*last = a.now
	a.set(last.Add(interval))
	return true
}
