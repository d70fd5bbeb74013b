package protocol

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
)

// Config names the session that a Channel belongs to.
type Config struct {
	SessionID string
	TargetID  string
	// Port expects a Port session in place of a shell.
	Port bool
}

// Channel is a reliable byte stream to an agent's terminal. It outlives any
// one websocket. It is not safe for concurrent use.
type Channel struct {
	config   Config
	clientID string

	stage        Stage
	agentVersion string
	port         Port
	response     handshakeResponse
	cipher       *sessionCipher

	inbound reorderBuffer
	acks    [][]byte

	control  []Frame      // handshake frames not yet sent
	size     []byte       // the terminal's, if it is yet to be sent
	unsent   bytes.Buffer // input not yet cut into frames
	offset   int64        // input bytes cut into frames so far
	sequence int64
	window   sendWindow
	pace     pacer
	resends  int64
}

// Received is what one message brought.
type Received struct {
	// Output is the terminal's next bytes.
	Output []byte
	// Fresh reports a frame from the agent that is not a repeat, even if it
	// has to wait for an earlier one: proof that the far side is working.
	Fresh bool
	// Acked reports an acknowledgement.
	Acked bool
	// Refusals counts the dials that have failed on a Port session. They name no stream.
	Refusals int
	// KeyRequest, if set, must be answered with SetKey within 15 seconds.
	KeyRequest *KeyRequest
	// Closed reports that the session is over, for CloseReason if that is known.
	Closed      bool
	CloseReason string
}

// NewChannel returns a channel that awaits the agent's first frame.
func NewChannel(config Config) *Channel {
	c := &Channel{config: config, clientID: uuid.NewString()}
	c.inbound = reorderBuffer{maxFrames: maxReorderFrames, maxBytes: maxReorderBytes}
	if config.Port {
		c.inbound = reorderBuffer{maxFrames: maxPortReorderBytes / maxPayload, maxBytes: maxPortReorderBytes}
	}
	return c
}

// Stage returns the state of the handshake.
func (c *Channel) Stage() Stage { return c.stage }

// AgentVersion is empty unless the agent made a handshake.
func (c *Channel) AgentVersion() string { return c.agentVersion }

// Encrypted reports whether the session has a KMS data key.
func (c *Channel) Encrypted() bool { return c.cipher != nil }

// RoundTrip returns the smoothed time to the agent and back, or 0 if unknown.
func (c *Channel) RoundTrip() time.Duration { return c.window.srtt }

// UnansweredSince returns since when the agent has acknowledged nothing though
// it had something to, or zero.
func (c *Channel) UnansweredSince() time.Time { return c.window.unansweredSince }

// HeldBack returns how many bytes of output wait behind a lost frame.
func (c *Channel) HeldBack() int { return c.inbound.bytes }

// Receive takes one websocket message, which it may keep. Any error but
// ErrMalformed ends the channel.
func (c *Channel) Receive(now time.Time, msg []byte) (Received, error) {
	f, err := Decode(msg)
	if err != nil {
		return Received{}, err
	}
	switch f.Type {
	case TypeOutput:
		return c.onStreamFrame(now, f)
	case TypeAck:
		sequence, err := f.Acked()
		if err == nil {
			c.window.ack(now, sequence)
		}
		return Received{Acked: err == nil}, err
	case TypeChannelClosed:
		var body struct{ Output string }
		_ = json.Unmarshal(f.Payload, &body) // closed is closed, readable or not
		return Received{Closed: true, CloseReason: body.Output}, nil
	default:
		// Publication frames among them: a client that obeys those crawls.
		return Received{}, nil
	}
}

func (c *Channel) onStreamFrame(now time.Time, f Frame) (Received, error) {
	arrived := c.inbound.add(f)
	if arrived == arrivalRefused && c.config.Port {
		return Received{}, ErrTooFarBehind
	}
	if arrived != arrivalRefused {
		// Repeats too: the agent resends only its oldest frame, so one lost ack blocks all.
		c.acks = append(c.acks, f.Ack(now).Encode())
	}
	got := Received{Fresh: arrived == arrivalFresh}
	if got.Fresh {
		c.window.sawLife(now)
	}
	for {
		next, ok := c.inbound.pop()
		if !ok {
			return got, nil
		}
		if err := c.consume(next, &got); err != nil {
			return got, err
		}
	}
}

func (c *Channel) consume(f Frame, got *Received) (err error) {
	switch {
	case f.PayloadType == PayloadData && c.stage == AwaitingAgent && c.config.Port:
		err = fmt.Errorf("%w: it is a shell", ErrNotAPort)
	case f.PayloadType == PayloadFlag && isRefusal(f.Payload):
		got.Refusals++
	case f.PayloadType == PayloadData && (c.stage == AwaitingAgent || c.stage == Established):
		c.stage = Established
		data := f.Payload
		if c.cipher != nil {
			data, err = c.cipher.open(data)
		}
		got.Output = append(got.Output, data...)
	case f.PayloadType == PayloadHandshakeRequest && c.stage == AwaitingAgent:
		got.KeyRequest, err = c.onHandshakeRequest(f.Payload)
	case f.PayloadType == PayloadChallengeRequest && c.stage == AwaitingChallenge:
		err = c.onChallenge(f.Payload)
	case f.PayloadType == PayloadHandshakeComplete && c.stage == AwaitingComplete:
		c.stage = Established
	case f.PayloadType == PayloadData || f.PayloadType >= PayloadHandshakeRequest && f.PayloadType <= PayloadChallengeResponse:
		err = fmt.Errorf("the agent sent payload type %d out of turn", f.PayloadType)
	}
	return err
}

// Write queues input for the terminal. Nothing leaves before the channel is
// Established, as the agent would acknowledge and drop it.
func (c *Channel) Write(p []byte) { c.unsent.Write(p) }

// Resize queues a new size for the terminal, in place of any that has not left.
func (c *Channel) Resize(rows, cols uint16) {
	c.size = mustJSON(map[string]uint16{"rows": rows, "cols": cols})
}

// Buffered returns how many written bytes have not been sent even once.
func (c *Channel) Buffered() int { return c.unsent.Len() }

// Confirm tells the channel that the first n written bytes are known to have
// reached the terminal, which stands in for acknowledgements that were lost.
func (c *Channel) Confirm(n int64) { c.window.confirm(n) }

// NeedsConfirm reports frames that stay unacknowledged in spite of resends.
func (c *Channel) NeedsConfirm() bool {
	return slices.ContainsFunc(c.window.frames, (*sentFrame).stale)
}

// Reconnected makes every unacknowledged frame due on the new websocket.
func (c *Channel) Reconnected(now time.Time) {
	c.window.sawLife(now)
	for _, f := range c.window.frames {
		f.due = now
	}
}

// Outgoing returns the binary messages to send now, in order.
func (c *Channel) Outgoing(now time.Time) [][]byte {
	out := c.acks
	c.acks = nil
	for !c.pace.nextSlot().After(now) {
		f := c.window.overdue(now)
		switch {
		case f != nil:
			c.resends++
		case c.canCut():
			f = c.cut(now)
		default:
			return out
		}
		c.window.markSent(now, f)
		c.pace.take(now)
		out = append(out, f.wire)
	}
	return out
}

// TakeResends returns how many frames have been sent again since the last call.
func (c *Channel) TakeResends() int64 {
	n := c.resends
	c.resends = 0
	return n
}

// Deadline returns when to call Outgoing again if nothing else happens first.
func (c *Channel) Deadline() (time.Time, bool) {
	slot := c.pace.nextSlot()
	if c.canCut() {
		return slot, true
	}
	due, ok := c.window.nextDue()
	if ok && due.Before(slot) {
		due = slot
	}
	return due, ok
}

func (c *Channel) enqueue(kind PayloadType, payload []byte) {
	c.control = append(c.control, Frame{PayloadType: kind, Payload: payload})
}

func (c *Channel) canCut() bool {
	hasInput := c.unsent.Len() > 0 || c.size != nil
	return len(c.control) > 0 || c.stage == Established && hasInput && c.window.hasRoom()
}

// cut makes the next frame. Doing so as late as possible fills frames up.
func (c *Channel) cut(now time.Time) *sentFrame {
	sent := &sentFrame{sequence: c.sequence, offset: c.offset}
	var f Frame
	switch {
	case len(c.control) > 0:
		f, c.control = c.control[0], c.control[1:]
	case c.size != nil:
		f = Frame{PayloadType: PayloadSize, Payload: c.size}
		c.size = nil
	default:
		f = Frame{PayloadType: PayloadData, Payload: c.unsent.Next(maxPayload)}
		c.offset += int64(len(f.Payload))
		if c.cipher != nil {
			f.Payload = c.cipher.seal(f.Payload)
		}
	}
	f.Type = TypeInput
	f.Created = now
	f.Sequence = c.sequence
	f.ID = uuid.New()
	sent.wire = f.Encode()
	c.sequence++
	c.window.add(now, sent)
	return sent
}
