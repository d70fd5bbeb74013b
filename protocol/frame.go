package protocol

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
)

// Message types.
const (
	TypeInput         = "input_stream_data"
	TypeOutput        = "output_stream_data"
	TypeAck           = "acknowledge"
	TypeChannelClosed = "channel_closed"
)

// PayloadType says what a stream frame carries.
type PayloadType uint32

// The payload types.
const (
	PayloadData              PayloadType = 1
	PayloadSize              PayloadType = 3
	PayloadHandshakeRequest  PayloadType = 5
	PayloadHandshakeResponse PayloadType = 6
	PayloadHandshakeComplete PayloadType = 7
	PayloadChallengeRequest  PayloadType = 8
	PayloadChallengeResponse PayloadType = 9
	PayloadFlag              PayloadType = 10
)

// Offsets of the header's fields.
const (
	offType        = 4
	offSchema      = 36
	offCreated     = 40
	offSequence    = 48
	offFlags       = 56
	offID          = 64
	offDigest      = 80
	offPayloadType = 112
	offLength      = 116
	headerSize     = 120
)

// ErrMalformed marks a message that is not a valid frame. The channel is
// unharmed: such a frame goes unacknowledged, so its sender repeats it.
var ErrMalformed = errors.New("malformed frame")

// Frame is one websocket message of the data channel.
type Frame struct {
	Type        string
	Created     time.Time
	Sequence    int64
	Flags       uint64
	ID          uuid.UUID
	PayloadType PayloadType
	Payload     []byte
}

// Encode returns the frame as it goes on the wire.
func (f Frame) Encode() []byte {
	b := make([]byte, headerSize, headerSize+len(f.Payload))
	be := binary.BigEndian
	be.PutUint32(b, offLength)
	for i := offType + copy(b[offType:offSchema], f.Type); i < offSchema; i++ {
		b[i] = ' '
	}
	be.PutUint32(b[offSchema:], 1)
	be.PutUint64(b[offCreated:], uint64(f.Created.UnixMilli()))
	be.PutUint64(b[offSequence:], uint64(f.Sequence))
	be.PutUint64(b[offFlags:], f.Flags)
	copy(b[offID:], f.ID[8:]) // the halves of the id are swapped on the wire
	copy(b[offID+8:], f.ID[:8])
	digest := sha256.Sum256(f.Payload)
	copy(b[offDigest:], digest[:])
	be.PutUint32(b[offPayloadType:], uint32(f.PayloadType))
	be.PutUint32(b[offLength:], uint32(len(f.Payload)))
	return append(b, f.Payload...)
}

// Decode parses one websocket message. The payload aliases msg.
//
// Only stream and acknowledge frames are validated. The service's own frames
// come with short headers, wrong lengths and wrong digests.
func Decode(msg []byte) (Frame, error) {
	if len(msg) < offSchema || len(msg) > MaxMessageSize {
		return Frame{}, fmt.Errorf("%w: %d bytes long", ErrMalformed, len(msg))
	}
	f := Frame{Type: string(bytes.Trim(msg[offType:offSchema], " \x00"))}
	strict := f.Type == TypeInput || f.Type == TypeOutput || f.Type == TypeAck

	be := binary.BigEndian
	lengthAt, shortest := int64(be.Uint32(msg)), int64(offPayloadType)
	if strict {
		shortest = offLength
	}
	if lengthAt < shortest || lengthAt+4 > int64(len(msg)) {
		if strict {
			return Frame{}, fmt.Errorf("%w: header length %d in %d bytes", ErrMalformed, lengthAt, len(msg))
		}
		return f, nil
	}

	f.Created = time.UnixMilli(int64(be.Uint64(msg[offCreated:])))
	f.Sequence = int64(be.Uint64(msg[offSequence:]))
	f.Flags = be.Uint64(msg[offFlags:])
	copy(f.ID[8:], msg[offID:offID+8])
	copy(f.ID[:8], msg[offID+8:offDigest])
	if lengthAt >= offLength {
		f.PayloadType = PayloadType(be.Uint32(msg[offPayloadType:]))
	}
	f.Payload = msg[lengthAt+4:]

	if strict && len(f.Payload) > 0 {
		if digest := sha256.Sum256(f.Payload); !bytes.Equal(digest[:], msg[offDigest:offPayloadType]) {
			return Frame{}, fmt.Errorf("%w: wrong digest on %s %d", ErrMalformed, f.Type, f.Sequence)
		}
	}
	return f, nil
}
