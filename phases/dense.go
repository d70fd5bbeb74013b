package phases

import (
	"bytes"
	"time"
)

// denseState is how far a session is from the dense encoding, which sends most
// bytes as they are. One invalid byte freezes some old agents for good, so it
// is used only after an echo test on a session that has nothing else to lose.
type denseState int

const (
	denseUntried denseState = iota
	denseTesting
	denseOn
)

// TryDense starts the echo test if the session is idle and its runner able.
// Operations wait for the result; a failure ends the session with DenseUnsafe
// before any of them has been sent.
func (m *Machine) TryDense(now time.Time) {
	if m.state == Ready && m.node.dense && m.dense == denseUntried && len(m.ops) == 0 {
		m.dense, m.live.busySince = denseTesting, now
		m.control = appendBodyFrame(m.control, cmdEcho, 0, encDense, echoPattern())
	}
}

// Dense reports whether the session uses the dense encoding.
func (m *Machine) Dense() bool { return m.dense == denseOn }

func echoPattern() []byte {
	pattern := []byte("\uFFFD")
	for b := range 256 {
		pattern = append(pattern, byte(b))
	}
	return append(pattern, "\uFFFD\xc3"...)
}

func (m *Machine) onEcho(msg message) error {
	if m.dense != denseTesting {
		return nil
	}
	if echo, err := decodeDense(msg.text); err != nil || !bytes.Equal(echo, echoPattern()) {
		return failure(DenseUnsafe, "the path to the node alters binary data")
	}
	m.dense = denseOn
	m.control = appendFrame(m.control, cmdUseDense, 0)
	return nil
}

func (m *Machine) stepDense(alarm *alarm) {
	if m.dense == denseTesting && alarm.dueOrSet(m.live.busySince.Add(checkTimeout)) {
		m.Fail(alarm.now, failure(DenseUnsafe, "the path to the node does not pass binary data"))
	}
}
