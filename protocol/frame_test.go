package protocol

import (
	"bytes"
	"encoding/hex"
	"errors"
	"flag"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a flag on the command line still wins
	m.Run()
}

var start = time.UnixMilli(1700000000000)

func anyFrame(t *rapid.T) Frame {
	return Frame{
		Type:        rapid.SampledFrom([]string{TypeInput, TypeOutput, TypeAck}).Draw(t, "type"),
		Created:     time.UnixMilli(rapid.Int64Range(1, 1<<50).Draw(t, "created")),
		Sequence:    rapid.Int64().Draw(t, "sequence"),
		Flags:       rapid.Uint64Range(0, 3).Draw(t, "flags"),
		ID:          uuid.UUID(rapid.SliceOfN(rapid.ByteMin(1), 16, 16).Draw(t, "id")),
		PayloadType: PayloadType(rapid.Uint32Range(0, 12).Draw(t, "payload type")),
		Payload:     rapid.SliceOfN(rapid.Byte(), 1, 2000).Draw(t, "payload"),
	}
}

func TestEncodeKnownFrame(t *testing.T) {
	f := Frame{
		Type: TypeInput, Created: start, Sequence: 2, ID: uuid.MustParse("00112233-4455-4677-8899-aabbccddeeff"),
		PayloadType: PayloadData, Payload: []byte("ls\n"),
	}
	want := "00000074" + hex.EncodeToString([]byte(TypeInput)) + strings.Repeat("20", 15) + "00000001" + "0000018bcfe56800" +
		"0000000000000002" + "0000000000000000" + "8899aabbccddeeff0011223344554677" +
		"e9fe7e88e89d532379960402db8f9458194dae772aa5fda5a12806c22215f0ff" + "00000001" + "00000003" + "6c730a"
	if got := hex.EncodeToString(f.Encode()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFramesSurviveTheWireAndDamageDoesNot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFrame(t)
		wire := f.Encode()
		if got, err := Decode(wire); err != nil || !reflect.DeepEqual(got, f) {
			t.Fatalf("got %+v, %v", got, err)
		}
		wire[rapid.IntRange(headerSize, len(wire)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "flip")
		if _, err := Decode(wire); !errors.Is(err, ErrMalformed) {
			t.Fatalf("a damaged payload gave %v", err)
		}
	})
}

func shortChannelClosed() []byte {
	wire := Frame{Type: TypeChannelClosed, Created: start, Payload: []byte(`{"Output":"idle"}`)}.Encode()
	wire = append(wire[:offPayloadType], wire[offLength:]...)
	wire[3] = offPayloadType
	clear(wire[offType+len(TypeChannelClosed) : offSchema])
	return wire
}

func TestServiceFrames(t *testing.T) {
	c := NewChannel(Config{})
	if got, err := c.Receive(start, shortChannelClosed()); err != nil || !got.Closed || got.CloseReason != "idle" {
		t.Errorf("channel_closed: %+v, %v", got, err)
	}
	for _, kind := range []string{"start_publication", "pause_publication", "something_new"} {
		wire := Frame{Type: kind, Payload: []byte("x")}.Encode()
		clear(wire[offDigest:offPayloadType])
		wire[0] = 0x74
		if got, err := c.Receive(start, wire); err != nil || got.Closed || len(c.Outgoing(start)) > 0 {
			t.Errorf("%s: %+v, %v", kind, got, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(shortChannelClosed())
	f.Add(Frame{Type: TypeOutput, PayloadType: PayloadHandshakeRequest, Payload: []byte(`{"RequestedClientActions":[{}]}`)}.Encode())
	f.Add(Frame{Type: TypeOutput}.Ack(start).Encode())
	f.Fuzz(func(t *testing.T, message []byte) {
		_, _ = NewChannel(Config{}).Receive(start, bytes.Clone(message))
		first, err := Decode(message)
		if err != nil || first.Type != TypeOutput {
			return
		}
		if again, err := Decode(first.Encode()); err != nil || !reflect.DeepEqual(again, first) {
			t.Errorf("%+v came back as %+v, %v", first, again, err)
		}
	})
}
