package api

import (
	"sync"

	"github.com/ssmd/ssmd/session"
)

// stdinAhead is how much stdin waits here before the request stream is left unread.
const stdinAhead = 512 << 10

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
