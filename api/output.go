package api

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ssmd/ssmd/internal/daemon/broker"
	"github.com/ssmd/ssmd/internal/fault"
)

// maxOutputMessage leaves room for a header within 32 KiB. gRPC would hold a larger message in a buffer of 1 MiB.
const maxOutputMessage = 31 << 10

// sender lets several goroutines send on one stream, and none after close.
type sender[T any] struct {
	mu   sync.Mutex
	send func(*T) error
}

func (s *sender[T]) Send(message *T) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.send == nil {
		return context.Canceled
	}
	return s.send(message)
}

func (s *sender[T]) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.send = nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// outputWriter counts, and hands send messages of a fit size that it may keep.
func outputWriter(call *broker.Call, send func([]byte) error) io.Writer {
	return writerFunc(func(data []byte) (sent int, err error) {
		for message := range slices.Chunk(data, maxOutputMessage) {
			if err := send(bytes.Clone(message)); err != nil {
				return sent, err
			}
			sent += len(message)
			call.BytesOut.Add(int64(len(message)))
		}
		return sent, nil
	})
}

// outputCredit holds output back while the client has a window of it unread.
type outputCredit struct {
	window  uint64 // zero for no limit
	sent    uint64
	taken   atomic.Uint64
	changed chan struct{}
}

func newOutputCredit(window uint32) *outputCredit {
	return &outputCredit{window: uint64(window), changed: make(chan struct{}, 1)}
}

func (c *outputCredit) spend(ctx context.Context, size int) error {
	for c.window > 0 && c.sent >= c.window && c.sent-c.window >= c.taken.Load() {
		select {
		case <-c.changed:
		case <-ctx.Done():
			e := fault.From(context.Cause(ctx))
			e.MayHaveStarted = true // whatever the cause says of itself
			return e
		}
	}
	c.sent += uint64(size)
	return nil
}

func (c *outputCredit) setTaken(total uint64) {
	c.taken.Store(total)
	nudge(c.changed)
}

func nudge(changed chan struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}
