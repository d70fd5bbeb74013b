package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
)

// A frame is a kind, a number of 64 bits and a count of 16, big-endian.
const (
	// kindSegment has the segment's number, and as many bytes follow as its count says.
	kindSegment = 'S'
	// kindReceipt says that so many more segments have come on its own lane, and that all before its number have, on any.
	kindReceipt = 'R'
	kindEnd     = 'E'

	headerSize = 11
	maxCount   = math.MaxUint16
)

// The errors of Receive.
var (
	ErrEnded  = errors.New("the other end has closed the bundle")
	ErrBroken = errors.New("the other end has broken the rules of lanes")
)

func appendHeader(frames []byte, kind byte, number uint64, count int) []byte {
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(append(frames, kind), number), uint16(count))
}

// Beat says something on every lane that has nothing else to say.
func (m *Machine) Beat() {
	for _, lane := range m.lanes {
		if len(lane.outgoing) == 0 {
			lane.outgoing = appendHeader(nil, kindReceipt, m.delivered, 0)
		}
	}
}

// End tells the other end, once on every lane, that all is over.
func (m *Machine) End() {
	for _, lane := range m.lanes {
		if !lane.toldOfEnd {
			lane.outgoing, lane.toldOfEnd = appendHeader(lane.outgoing, kindEnd, 0, 0), true
		}
	}
}

// Receive takes a lane's next bytes, and returns the stream's.
func (m *Machine) Receive(lane *Lane, frames []byte) (data []byte, err error) {
	rest := append(lane.incoming, frames...) //nolint:gocritic // incoming is replaced below
	for len(rest) >= headerSize && err == nil {
		kind, number, count := rest[0], binary.BigEndian.Uint64(rest[1:]), int(binary.BigEndian.Uint16(rest[9:]))
		if kind == kindSegment && len(rest) < headerSize+count {
			break
		}
		rest = rest[headerSize:]
		switch kind {
		case kindSegment:
			lane.arrived++
			data, err = m.onSegment(data, number, rest[:count])
			rest = rest[count:]
		case kindReceipt:
			err = m.onReceipt(lane, number, count)
		case kindEnd:
			err = ErrEnded
		default:
			err = ErrBroken
		}
	}
	lane.incoming = bytes.Clone(rest)
	return data, err
}

func (m *Machine) onSegment(data []byte, number uint64, payload []byte) ([]byte, error) {
	if number < m.delivered || m.early[number] != nil {
		return data, nil
	}
	if len(payload) == 0 || m.earlyBytes+len(payload) > m.window {
		return data, ErrBroken
	}
	m.early[number] = bytes.Clone(payload)
	m.earlyBytes += len(payload)
	for next := m.early[m.delivered]; next != nil; next = m.early[m.delivered] {
		data = append(data, next...)
		m.earlyBytes -= len(next)
		delete(m.early, m.delivered)
		m.delivered++
	}
	return data, nil
}

func (m *Machine) onReceipt(lane *Lane, delivered uint64, count int) error {
	if count > len(lane.inFlight) || delivered > m.cut {
		return ErrBroken
	}
	for _, f := range lane.inFlight[:count] {
		lane.load -= f.size
		f.data = nil
	}
	lane.inFlight = lane.inFlight[count:]
	lane.slow = lane.slow && len(lane.inFlight) > 0
	for len(m.unacked) > 0 && m.unacked[0].number < delivered {
		m.kept -= m.unacked[0].size
		m.unacked[0].data = nil
		m.unacked = m.unacked[1:]
	}
	return nil
}
