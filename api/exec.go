package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"

	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/session"
)

// stdinAhead is how much stdin waits here before the request stream is left unread.
const stdinAhead = 512 << 10

func (s *service) Exec(stream ssmdv1.SsmdService_ExecServer) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	first, err := stream.Recv()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if first.GetStart() == nil {
		return session.Invalid("the first message must be a start")
	}
	process, err := s.start(ctx, first.GetStart())
	if err != nil {
		return err
	}
	c := callOf(ctx)
	out := &sender[ssmdv1.ExecResponse]{send: stream.Send}
	defer out.close()
	_ = out.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_Started{Started: toSession(process.Session())}}) // if it fails, ctx ends

	input := newStdinQueue()
	defer input.close(false)
	go func() { cancel(steer(ctx, stream, process, input)) }()
	go input.feed(process, func(n int) {
		if taken := c.bytesIn.Add(int64(n)); first.GetStart().GetReportStdin() {
			_ = out.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_StdinTaken{StdinTaken: uint64(taken)}})
		}
	})

	exit, err := process.Wait(
		c.output(func(p []byte) error {
			return out.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_Stdout{Stdout: p}})
		}),
		c.output(func(p []byte) error {
			return out.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_Stderr{Stderr: p}})
		}),
	)
	if err != nil {
		return err
	}
	out.close()
	return stream.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_Exit{Exit: c.exited(exit)}})
}

// steer passes the client's messages on, and returns why the command must be cancelled.
func steer(ctx context.Context, stream ssmdv1.SsmdService_ExecServer, process *session.Process, input *stdinQueue) error {
	for {
		in, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			input.close(true)
			<-ctx.Done()
			return nil
		}
		if err != nil {
			return classify(err)
		}
		switch message := in.GetMessage().(type) {
		case *ssmdv1.ExecRequest_Stdin:
			input.add(message.Stdin)
		case *ssmdv1.ExecRequest_CloseStdin:
			if message.CloseStdin {
				input.close(true)
			}
		case *ssmdv1.ExecRequest_Signal:
			err = process.Signal(message.Signal)
		case *ssmdv1.ExecRequest_Resize:
			process.Resize(toSize(message.Resize))
		case *ssmdv1.ExecRequest_Start:
			err = session.Invalid("a stream has only one start")
		}
		if err != nil {
			return err
		}
	}
}

// stdinQueue stands between the request stream and a command that is not
// reading, so that signals behind the data still arrive.
type stdinQueue struct {
	mu          sync.Mutex
	changed     sync.Cond
	pieces      [][]byte
	size        int
	closed, eof bool
}

func newStdinQueue() *stdinQueue {
	q := &stdinQueue{}
	q.changed.L = &q.mu
	return q
}

func (q *stdinQueue) add(piece []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size > stdinAhead && !q.closed {
		q.changed.Wait()
	}
	if !q.closed && len(piece) > 0 {
		q.pieces, q.size = append(q.pieces, piece), q.size+len(piece)
		q.changed.Broadcast()
	}
}

// close ends the queue. Only with eof is the command told that its input is complete.
func (q *stdinQueue) close(eof bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.closed, q.eof = true, eof
		q.changed.Broadcast()
	}
}

func (q *stdinQueue) next() (piece []byte, eof bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.pieces) == 0 && !q.closed {
		q.changed.Wait()
	}
	if len(q.pieces) == 0 {
		return nil, q.eof
	}
	piece, q.pieces = q.pieces[0], q.pieces[1:]
	q.size -= len(piece)
	q.changed.Broadcast()
	return piece, false
}

func (q *stdinQueue) feed(process *session.Process, onTaken func(int)) {
	for {
		piece, eof := q.next()
		if eof {
			process.CloseStdin()
		}
		if piece == nil {
			return
		}
		if _, err := process.Write(piece); err != nil {
			q.close(false)
			return
		}
		onTaken(len(piece))
	}
}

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

// output returns a writer that counts, and hands send messages of a fit size that it may keep.
func (c *call) output(send func([]byte) error) io.Writer {
	const most = 128 << 10
	return writerFunc(func(p []byte) (int, error) {
		for sent := 0; sent < len(p); sent += most {
			if err := send(bytes.Clone(p[sent:min(len(p), sent+most)])); err != nil {
				return sent, err
			}
		}
		c.bytesOut.Add(int64(len(p)))
		return len(p), nil
	})
}
