package phases

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

// preState is what PRE keeps between steps.
type preState struct {
	firstOutput, lastOutput time.Time
	probes                  int
	nextProbe               time.Time
	loading                 Runner
	refusals                []string
	redrawn                 bool // the loader is being ended, as nothing exact can come from it
}

// Advance reports progress in the part of PRE that the driver performs: the
// states up to AwaitOutput. It never goes back.
func (m *Machine) Advance(now time.Time, state State) {
	if m.err == nil && state > m.state && state <= AwaitOutput {
		m.enter(now, state)
	}
}

func (m *Machine) sawOutput(now time.Time) {
	m.Advance(now, AwaitOutput)
	if m.pre.firstOutput.IsZero() {
		m.pre.firstOutput = now
	}
	m.pre.lastOutput = now
}

// stepPre never waits for a prompt or an echo: old agents drop early input
// without a sign, and profiles may print anything.
func (m *Machine) stepPre(alarm *alarm) {
	now, since := alarm.now, latest(m.since, m.live.woke)
	switch m.state { //nolint:exhaustive // the driver's calls bound Start and Dial
	case Open, Key, Challenge, Handshake:
		if alarm.due(since.Add(agentTimeout)) {
			m.Fail(now, failure(AgentSilent, "nothing came from the agent for %v", agentTimeout))
		}
	case AwaitOutput:
		if m.mayType(alarm) {
			m.enter(now, Probe)
			m.stepProbe(alarm)
		}
	case Probe:
		m.stepProbe(alarm)
	case LoadRunner:
		if m.pre.redrawn && alarm.due(since.Add(leaveTimeout)) {
			m.Fail(now, errRedrawn)
		} else if alarm.due(since.Add(loadTimeout)) {
			m.Fail(now, failure(NoRunner, "the %s runner did not start within %v", m.pre.loading, loadTimeout))
		}
	}
}

// mayType holds the first probe until the terminal exists and the shell
// profile has been typed into it, which the first output proves.
func (m *Machine) mayType(alarm *alarm) bool {
	if m.pre.firstOutput.IsZero() {
		return alarm.due(m.since.Add(quietShellWait))
	}
	return alarm.due(m.pre.lastOutput.Add(outputSettle)) || alarm.due(m.pre.firstOutput.Add(maxOutputSettle))
}

func (m *Machine) stepProbe(alarm *alarm) {
	now := alarm.now
	if m.console == nil && m.screen.showsPowerShell() {
		m.console, m.pre.probes, m.pre.nextProbe = &console{nonce: m.config.Nonce, early: map[int64][]byte{}}, 0, now
	}
	switch {
	case m.console != nil && m.config.Runner != Auto:
		m.Fail(now, failure(NoRunner, "the node's shell is PowerShell, where there is no %s runner", m.config.Runner))
	case m.screen.askedPassword():
		m.Fail(now, errPassword())
	case alarm.due(latest(m.since, m.live.woke).Add(m.config.ShellTimeout)):
		m.Fail(now, failure(ShellStuck, "no shell answered within %v", m.config.ShellTimeout))
	case m.screen.askingPassword():
		if alarm.due(m.pre.lastOutput.Add(promptSettle)) {
			m.Fail(now, errPassword())
		}
	case m.pre.probes < maxProbes && alarm.due(m.pre.nextProbe):
		line, interval := probeLine(m.config.Nonce), min(firstProbeInterval<<m.pre.probes, maxProbeInterval)
		if m.console != nil { // it is slow to echo, and loses nothing
			line, interval = psProbeLine(m.config.Nonce), maxProbeInterval
		}
		m.control, m.pre.nextProbe = append(m.control, line...), now.Add(interval)
		m.pre.probes++
		alarm.due(m.pre.nextProbe)
	}
}

func errPassword() *Failure {
	return failure(PasswordPrompt, "the session's shell profile asks for a password")
}

// probeAnswer follows the loader's tag. It ends in a sequence that changes
// nothing on a screen, and so is dropped by any program that draws one.
const probeAnswer = "R 0 \x1b[0;0m"

var errRedrawn = failure(ShellStuck, "the session's shell profile starts a program such as tmux or screen, which alters output")

// answerIsRedrawn reports that the loader's tag has come, with anything but its answer.
func (m *Machine) answerIsRedrawn(err error) bool {
	if _, classified := errors.AsType[*Failure](err); classified {
		return false
	}
	return err != nil || m.parser.inFrame && !strings.HasPrefix(probeAnswer, strings.TrimRight(string(m.parser.pending), "\r"))
}

// leaveMultiplexer ends the loader before the session fails, as tmux would keep it for ever.
func (m *Machine) leaveMultiplexer(now time.Time) {
	m.pre.redrawn, m.control = true, []byte(m.config.Nonce+" exit\n")
	m.enter(now, LoadRunner)
}

func (m *Machine) onPreMessage(now time.Time, msg message) error {
	switch {
	case msg.kind == msgLoader && m.state == Probe:
		// If sudo took probes for guesses and gave up, this is the wrong user's shell.
		if m.screen.askedPassword() {
			return errPassword()
		}
		if m.console == nil && "R 0 "+string(msg.text) != probeAnswer {
			return errors.New("the loader's answer is altered")
		}
		m.enter(now, LoadRunner)
		if m.console != nil {
			m.load(PowerShell)
		} else {
			m.load(cmp.Or(m.config.Runner, Python))
		}
	case m.state != LoadRunner:
	case msg.kind == msgHello:
		return m.onHello(now, string(msg.text))
	case msg.kind == msgRefused:
		m.pre.refusals = append(m.pre.refusals, strconv.QuoteToASCII(string(msg.text)))
		if m.config.Runner != Auto || m.pre.loading != Python {
			return failure(NoRunner, "no runner can start: the node says %s", strings.Join(m.pre.refusals, " and "))
		}
		m.load(Sh)
	case msg.kind == msgEnded:
		return failure(NoRunner, "the %s runner ended as it started, with status %.8q", m.pre.loading, msg.text)
	}
	return nil
}

func (m *Machine) load(runner Runner) {
	m.pre.loading = runner
	m.control = append(m.control, loadLines(m.config.Nonce, runner)...)
}

// onHello reads "RUNNER ABILITIES OS UID USER".
func (m *Machine) onHello(now time.Time, hello string) error {
	words := strings.SplitN(Printable(hello)+" ", " ", 5)
	if len(words) < 5 || Runner(words[0]) != m.pre.loading {
		return failure(Corrupt, "unreadable hello %.80q", hello)
	}
	uid, err := strconv.Atoi(words[3])
	if err != nil {
		uid = -1
	}
	abilities := strings.Split(words[1], ",")
	m.budget = map[Runner]budget{Python: pythonBudget, Sh: shBudget, PowerShell: powerShellBudget}[m.pre.loading]
	m.node = Node{
		Runner: m.pre.loading, OS: words[2], UID: uid, User: strings.TrimSpace(words[4]),
		Operations: m.budget.operations,
		Terminal:   slices.Contains(abilities, "terminal"),
		deflate:    slices.Contains(abilities, "deflate"),
		dense:      slices.Contains(abilities, "dense"),
		chunks:     slices.Contains(abilities, "chunks"),
	}
	m.live.heard, m.live.delivered = now, m.typed
	m.creditSession(0)
	m.enter(now, Ready)
	return nil
}
