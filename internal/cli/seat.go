package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/front/tty"
)

// errLeft is the cause of a context that the escape has ended.
var errLeft = errors.New("the session was closed by the escape sequence")

// seat is the user's end of a terminal on a node.
type seat struct {
	keys   io.Reader
	screen *tty.Screen

	end     context.CancelCauseFunc
	raw     chan struct{} // closed once keys may be read
	before  *term.State
	signals chan os.Signal
}

// newSeat calls end if the user leaves. An escape of zero is none.
func newSeat(escape byte, end context.CancelCauseFunc) *seat {
	s := &seat{screen: &tty.Screen{Terminal: os.Stdout}, end: end, raw: make(chan struct{})}
	s.keys = gatedReader{os.Stdin, s.raw}
	if escape != 0 && isTerminal(os.Stdin) {
		s.keys = tty.ReadKeys(s.keys, escape, func() { end(errLeft) })
	}
	return s
}

type gatedReader struct {
	io.Reader
	open <-chan struct{}
}

func (g gatedReader) Read(buffer []byte) (int, error) {
	<-g.open
	return g.Reader.Read(buffer)
}

// attach makes stdin raw if it is a terminal, and passes its sizes on. restore must follow.
func (s *seat) attach(resize func(client.Size) error) {
	defer close(s.raw)
	if !isTerminal(os.Stdin) {
		return
	}
	// The last two would end the program with the terminal still raw.
	s.signals = notify(syscall.SIGWINCH, syscall.SIGQUIT, syscall.SIGPIPE)
	s.before, _ = term.MakeRaw(int(os.Stdin.Fd()))
	go func() {
		_ = resize(terminalSize()) // it may have changed while connecting
		for caught := range s.signals {
			if caught == syscall.SIGWINCH {
				_ = resize(terminalSize()) // fails only once the session has ended
			} else {
				s.end(interruption(caught.(syscall.Signal)))
			}
		}
	}()
}

// restore also resets the screen if the node's program had no chance to.
func (s *seat) restore(cutOff bool) {
	if s.signals == nil {
		return
	}
	if cutOff && isTerminal(os.Stdout) {
		s.screen.Reset()
	}
	if s.before != nil {
		_ = term.Restore(int(os.Stdin.Fd()), s.before)
	}
	signal.Stop(s.signals)
	close(s.signals)
}
