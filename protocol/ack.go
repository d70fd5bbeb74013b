package protocol

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"
)

const ackFlags = 3

type ackBody struct {
	Type       string `json:"AcknowledgedMessageType"`
	ID         string `json:"AcknowledgedMessageId"`
	Sequence   *int64 `json:"AcknowledgedMessageSequenceNumber"`
	Sequential bool   `json:"IsSequentialMessage"`
}

// Ack returns the frame that acknowledges f.
func (f Frame) Ack(now time.Time) Frame {
	body := mustJSON(ackBody{Type: f.Type, ID: f.ID.String(), Sequence: &f.Sequence, Sequential: true})
	return Frame{Type: TypeAck, Created: now, Flags: ackFlags, ID: uuid.New(), Payload: body}
}

// Acked returns the sequence number that an acknowledge frame confirms.
func (f Frame) Acked() (int64, error) {
	var body ackBody
	if err := json.Unmarshal(f.Payload, &body); err != nil || body.Sequence == nil {
		return 0, fmt.Errorf("%w: an acknowledgement names no sequence number", ErrMalformed)
	}
	return *body.Sequence, nil
}

// mustJSON encodes this package's own structs, which cannot fail.
func mustJSON(v any) []byte {
	b, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return b
}
