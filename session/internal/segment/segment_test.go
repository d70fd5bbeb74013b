package segment

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// pipe is a lane between two ends, with the bytes that are on their way to each.
type pipe struct {
	lanes   [2]*Lane
	heading [2][]byte
	stalled bool
}

// pair is two machines, beside the model of what they must do: a queue each way.
type pair struct {
	rapid.TB
	now          time.Time
	ends         [2]*Machine
	pipes        []*pipe
	written, got [2][]byte
}

func newPair(t rapid.TB, lanes int) *pair {
	p := &pair{TB: t, now: time.Unix(1, 0), ends: [2]*Machine{New(lanes), New(lanes)}}
	for range lanes {
		p.join()
	}
	return p
}

func (p *pair) join() {
	p.pipes = append(p.pipes, &pipe{lanes: [2]*Lane{p.ends[0].Join(), p.ends[1].Join()}})
}

func (p *pair) write(end, size int) {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(len(p.written[end])), byte(size)}).Read(data)
	p.written[end] = append(p.written[end], data...)
	p.ends[end].Write(p.now, data)
}

// carry delivers up to so many bytes of a pipe to one end.
func (p *pair) carry(through *pipe, to, most int) {
	from := 1 - to
	p.ends[from].Step(p.now)
	through.heading[to] = append(through.heading[to], p.ends[from].Outgoing(through.lanes[from])...)
	if through.stalled {
		return
	}
	n := min(most, len(through.heading[to]))
	data, err := p.ends[to].Receive(through.lanes[to], through.heading[to][:n])
	through.heading[to] = through.heading[to][n:]
	before := len(p.got[to])
	p.got[to] = append(p.got[to], data...)
	if err != nil || !bytes.HasPrefix(p.written[from][before:], data) {
		p.Fatalf("the stream is wrong from byte %d: %v", before, err)
	}
	if m := p.ends[to]; max(m.kept, m.earlyBytes) > m.window {
		p.Fatalf("%d and %d bytes are kept", m.kept, m.earlyBytes)
	}
}

// settle returns how long it takes until all has arrived, at a round trip of 30 ms.
func (p *pair) settle() time.Duration {
	began := p.now
	for len(p.got[0]) < len(p.written[1]) || len(p.got[1]) < len(p.written[0]) {
		for to := range 2 {
			for _, each := range p.pipes {
				p.carry(each, to, 1<<30)
			}
		}
		p.now = p.now.Add(30 * time.Millisecond)
		if p.now.Sub(began) > time.Minute {
			p.Fatalf("the stream is stuck")
		}
	}
	return p.now.Sub(began)
}

func TestStreamsAreExactWhateverBefallsTheLanes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newPair(t, rapid.IntRange(1, 4).Draw(t, "lanes"))
		end := func(t *rapid.T) int { return rapid.IntRange(0, 1).Draw(t, "end") }
		anyPipe := func(t *rapid.T) *pipe {
			if len(p.pipes) == 0 {
				t.Skip()
			}
			return p.pipes[rapid.IntRange(0, len(p.pipes)-1).Draw(t, "pipe")]
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				p.write(end(t), rapid.SampledFrom([]int{1, 100, MaxSize + 1, 700_000}).Draw(t, "size"))
			},
			"carry": func(t *rapid.T) {
				p.carry(anyPipe(t), end(t), rapid.SampledFrom([]int{1, 12, 30_000, 1 << 20}).Draw(t, "bytes"))
			},
			"stall": func(t *rapid.T) { anyPipe(t).stalled = rapid.Bool().Draw(t, "stalled") },
			"wait":  func(*rapid.T) { p.now = p.now.Add(overdue / 2) },
			"join":  func(*rapid.T) { p.join() },
			"lose": func(t *rapid.T) { // the other end may never hear of it
				lost := anyPipe(t)
				p.pipes = slices.DeleteFunc(p.pipes, func(other *pipe) bool { return other == lost })
				for _, end := range rapid.SliceOfDistinct(rapid.IntRange(0, 1), rapid.ID).Draw(t, "who knows") {
					p.ends[end].Lose(lost.lanes[end])
				}
			},
		})
		p.join()
		p.settle()
	})
}

func TestStalledLaneHoldsTheOthersBackOnce(t *testing.T) {
	timeFor := func(lanes int, stall bool) time.Duration {
		p := newPair(t, lanes)
		p.pipes[0].stalled = stall
		p.write(0, 20<<20)
		return p.settle()
	}
	if healthy, stalled := timeFor(3, false), timeFor(4, true); stalled > healthy+overdue || stalled <= healthy {
		t.Errorf("three lanes take %v, and %v beside one that is stalled", healthy, stalled)
	}
}

func TestOtherEndCannotFillMemory(t *testing.T) {
	m := New(1)
	lane := m.Join()
	var err error
	for number := uint64(1); err == nil && number < 100; number++ {
		_, err = m.Receive(lane, append(appendHeader(nil, kindSegment, number, MaxSize), make([]byte, MaxSize)...))
	}
	if !errors.Is(err, ErrBroken) || m.earlyBytes > WindowPerLane {
		t.Errorf("%d bytes are kept: %v", m.earlyBytes, err)
	}
	for _, frame := range [][]byte{appendHeader(nil, kindReceipt, 0, 1), appendHeader(nil, kindReceipt, 1, 0), appendHeader(nil, '?', 0, 0)} {
		if _, err := m.Receive(m.Join(), frame); !errors.Is(err, ErrBroken) {
			t.Errorf("%q: %v", frame, err)
		}
	}
}
