package protocol

import (
	"bytes"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func output(sequence int64, text string) []byte {
	return Frame{Type: TypeOutput, Created: start, Sequence: sequence, PayloadType: PayloadData, Payload: []byte(text)}.Encode()
}

func established(t testing.TB) *Channel {
	t.Helper()
	c := NewChannel(Config{})
	if _, err := c.Receive(start, output(0, "$ ")); err != nil {
		t.Fatal(err)
	}
	c.Outgoing(start)
	return c
}

func decoded(t interface{ Fatal(...any) }, messages [][]byte) (frames []Frame) {
	for _, message := range messages {
		f, err := Decode(message)
		if err != nil {
			t.Fatal(err)
		}
		frames = append(frames, f)
	}
	return frames
}

func TestAnyArrivalOrderGivesTheStreamAndEveryCopyIsAcked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(rapid.StringN(1, 5, -1), 1, 40).Draw(t, "pieces")
		arrivals := rapid.SliceOf(rapid.IntRange(0, len(pieces)-1)).Draw(t, "repeats")
		var want, got []byte
		for i, piece := range pieces {
			arrivals, want = append(arrivals, i), append(want, piece...)
		}
		c, seen := NewChannel(Config{}), map[int]bool{}
		for _, i := range rapid.Permutation(arrivals).Draw(t, "order") {
			received, err := c.Receive(start, output(int64(i), pieces[i]))
			acks := decoded(t, c.Outgoing(start))
			if err != nil || len(acks) != 1 || received.Fresh == seen[i] {
				t.Fatalf("frame %d: %+v, %v, %d acks", i, received, err, len(acks))
			}
			if acked, _ := acks[0].Acked(); acked != int64(i) {
				t.Fatalf("frame %d was acked as %d", i, acked)
			}
			got, seen[i] = append(got, received.Output...), true
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestFrameTooFarAheadIsNotAcked(t *testing.T) {
	c := established(t)
	if _, err := c.Receive(start, output(1+maxReorderFrames, "x")); err != nil || len(c.Outgoing(start)) != 0 {
		t.Errorf("it was acked, or gave %v", err)
	}
}

func TestNothingIsSentBeforeTheAgentSpeaks(t *testing.T) {
	c := NewChannel(Config{})
	c.Write([]byte("early"))
	if len(c.Outgoing(start.Add(time.Hour))) != 0 {
		t.Error("input left before the first output")
	}
}

func TestSendingStaysInsideTheServiceLimitsUnderLoss(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		c, now := established(t), start
		data := bytes.Repeat([]byte("0123456789"), rapid.IntRange(1, 120_000).Draw(rt, "size"))
		roundTrip := time.Duration(rapid.IntRange(0, 150).Draw(rt, "ms")) * time.Millisecond
		loseEvery := rapid.IntRange(20, 500).Draw(rt, "lose every")
		c.Write(data)

		var sent []time.Time
		var acks []Frame // Created is when each arrives
		arrived, unacked := map[int64][]byte{}, map[int64]int{}
		for {
			for ; len(acks) > 0 && !acks[0].Created.After(now); acks = acks[1:] {
				sequence, _ := acks[0].Acked()
				delete(unacked, sequence)
				_, _ = c.Receive(now, acks[0].Encode())
			}
			for _, f := range decoded(rt, c.Outgoing(now)) {
				sent, unacked[f.Sequence] = append(sent, now), len(f.Payload)
				if len(sent)%loseEvery != 0 {
					arrived[f.Sequence], acks = f.Payload, append(acks, f.Ack(now.Add(roundTrip)))
				}
				if n := len(sent); len(f.Payload) > 1024 || len(unacked) > 65 || n > 900 && now.Sub(sent[n-901]) < time.Second {
					rt.Fatalf("frame %d has %d bytes, with %d unacknowledged, or is too soon", n, len(f.Payload), len(unacked))
				}
			}
			next, pending := c.Deadline()
			if len(acks) > 0 && (!pending || acks[0].Created.Before(next)) {
				next = acks[0].Created
			} else if !pending {
				break
			}
			if next.After(now) {
				now = next
			}
		}
		var got []byte
		for i := range int64(len(arrived)) {
			got = append(got, arrived[i]...)
		}
		if !bytes.Equal(got, data) {
			rt.Fatalf("%d of %d bytes arrived", len(got), len(data))
		}
	})
}

func TestLostAckIsForgottenOnceConfirmed(t *testing.T) {
	c, now := established(t), start
	c.Write([]byte("abc"))
	for range sendsUntilStale {
		if c.NeedsConfirm() || len(c.Outgoing(now)) != 1 {
			t.Fatal("the frame was not sent, or was given up early")
		}
		now, _ = c.Deadline()
	}
	if !c.NeedsConfirm() {
		t.Fatal("no confirmation is asked for")
	}
	c.Confirm(3)
	if _, pending := c.Deadline(); pending {
		t.Error("it is still being resent")
	}
}

func TestReconnectResendsEverythingUnacked(t *testing.T) {
	c := established(t)
	c.Write(make([]byte, 3*maxPayload))
	frames := decoded(t, c.Outgoing(start))
	_, _ = c.Receive(start, frames[1].Ack(start).Encode())
	c.Reconnected(start)
	if again := decoded(t, c.Outgoing(start)); len(again) != 2 || again[0].Sequence != 0 || again[1].Sequence != 2 {
		t.Errorf("got %d frames", len(again))
	}
}

func TestJitterOnALongSteadyPathResendsNothing(t *testing.T) {
	const roundTrip = 200 * time.Millisecond
	c, now := established(t), start
	for range 50 {
		c.Write([]byte("x"))
		frame := decoded(t, c.Outgoing(now))[0]
		now = now.Add(roundTrip - time.Millisecond)
		_, _ = c.Receive(now, frame.Ack(now).Encode())
	}
	c.Write([]byte("x"))
	c.Outgoing(now)
	if early := c.Outgoing(now.Add(roundTrip + 30*time.Millisecond)); len(early) > 0 {
		t.Error("an ack that is 30 ms late causes a resend")
	}
	if late := c.Outgoing(now.Add(2 * roundTrip)); len(late) != 1 {
		t.Errorf("%d frames are resent after two round trips", len(late))
	}
}

// sendInto drives a channel for a while, and returns the frames that it sent. answer may acknowledge each.
func sendInto(t *testing.T, c *Channel, from time.Time, d time.Duration, answer func(Frame) bool) (sent []Frame) {
	t.Helper()
	for now := from; now.Before(from.Add(d)); {
		for _, f := range decoded(t, c.Outgoing(now)) {
			sent = append(sent, f)
			if answer(f) {
				_, _ = c.Receive(now, f.Ack(now).Encode())
			}
		}
		next, pending := c.Deadline()
		if !pending {
			break
		}
		if next.After(now) {
			now = next
		}
	}
	return sent
}

func TestSilenceHoldsTheWindowAndResendsBackOff(t *testing.T) {
	c, never := established(t), func(Frame) bool { return false }
	c.Write(make([]byte, 2<<20))
	early := sendInto(t, c, start, 10*time.Second, never)
	late := sendInto(t, c, start.Add(10*time.Second), 15*time.Second, never)
	if unacked := 2<<20 - c.Buffered(); unacked > maxUnacked || len(early) == 0 {
		t.Errorf("%d bytes are unacknowledged", unacked)
	}
	if perSecond := len(late) * maxPayload / 15; perSecond > maxUnacked/6 {
		t.Errorf("%d bytes a second are still sent", perSecond)
	}
}

func TestWindowOfLostAcksDoesNotStopAnOldAgent(t *testing.T) {
	c, seen := established(t), map[int64]bool{}
	c.Write(make([]byte, 200<<10))
	sendInto(t, c, start, 5*time.Second, func(f Frame) bool {
		repeated := seen[f.Sequence]
		seen[f.Sequence] = true
		return !repeated && f.Sequence >= maxUnacked/largestPayload // it acks nothing twice, and the first acks are lost
	})
	if c.Buffered() > 0 {
		t.Errorf("%d bytes were never sent", c.Buffered())
	}
}
