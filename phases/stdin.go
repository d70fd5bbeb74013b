package phases

import "bytes"

// stdinBuffer is how much stdin an operation holds before it pushes back.
const stdinBuffer = 128 << 10

// stdinStream sends only what the runner can always absorb, so that the
// runner never stops reading the terminal and a cancel always gets through.
type stdinStream struct {
	unsent   bytes.Buffer
	packer   packer
	inFlight []int // sizes of the pieces not yet acknowledged
	bytes    int   // their sum
	acked    int64 // pieces
	closed   bool
	finished bool
}

// WriteStdin takes as much of p as there is room for. open is false once the
// command takes no more input.
func (op *Op) WriteStdin(p []byte) (n int, open bool) {
	in := &op.stdin
	if in.closed {
		return 0, false
	}
	n = max(0, min(len(p), stdinBuffer-in.unsent.Len()))
	in.unsent.Write(p[:n])
	return n, true
}

// CloseStdin ends the input after what has been written.
func (op *Op) CloseStdin() { op.stdin.closed = true }

func (op *Op) appendStdin(input []byte) []byte {
	in, budget := &op.stdin, op.m.budget
	size := budget.pieceSize
	if in.packer.halved {
		size *= 4
	}
	size = min(size, in.unsent.Len())
	if size > 0 && len(in.inFlight) < budget.stdinPieces && in.bytes+size <= budget.stdinWindow {
		input = op.appendPiece(input, cmdStdin, in.unsent.Next(size), &in.packer)
		in.inFlight, in.bytes = append(in.inFlight, size), in.bytes+size
		op.touch()
	}
	if in.closed && !in.finished && in.unsent.Len() == 0 {
		in.finished = true
		input = appendFrame(input, cmdStdinEnd, op.id)
	}
	return input
}

// acknowledge takes the number of pieces that the runner has passed on so far.
func (in *stdinStream) acknowledge(pieces int64) {
	for ; in.acked < pieces && len(in.inFlight) > 0; in.acked++ {
		in.bytes, in.inFlight = in.bytes-in.inFlight[0], in.inFlight[1:]
	}
}

// abandon drops unsent input without ending it: a cancelled command must not
// take half of its input for the whole.
func (in *stdinStream) abandon() {
	in.unsent, in.closed, in.finished = bytes.Buffer{}, true, true
}
