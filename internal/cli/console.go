package cli

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"sync"
)

// maxLine is how much of a line is held back for its end.
const maxLine = 16 << 20

// console keeps whole lines from many goroutines apart from each other, and
// from a status line that is shown if stderr is a terminal.
type console struct {
	live bool

	mu     sync.Mutex
	status string
	err    error // the first failure to print
}

func newConsole() *console { return &console{live: isTerminal(os.Stderr)} }

func (c *console) setStatus(status string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.live && status != c.status {
		c.status = status
		c.draw(status)
	}
}

func (c *console) draw(status string) {
	fitting := []rune(status)
	_, _ = os.Stderr.WriteString("\r\x1b[K" + string(fitting[:min(len(fitting), terminalSize().Cols-1)]))
}

func (c *console) print(w io.Writer, lines []byte) {
	c.printWith(w, func(w io.Writer) error {
		_, err := w.Write(lines)
		return err
	})
}

// printWith keeps all of write's writes together.
func (c *console) printWith(w io.Writer, write func(io.Writer) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status != "" {
		c.draw("")
		defer c.draw(c.status)
	}
	c.err = cmp.Or(c.err, write(w))
}

type consoleWriter struct {
	*console
	w io.Writer
}

// writer is for callers that write only whole lines.
func (c *console) writer(w io.Writer) io.Writer { return consoleWriter{c, w} }

func (c consoleWriter) Write(p []byte) (int, error) {
	c.print(c.w, p)
	return len(p), nil
}

// lineWriter puts a prefix before each line.
type lineWriter struct {
	consoleWriter
	prefix  string
	partial []byte
}

func (c *console) lines(w io.Writer, prefix string) *lineWriter {
	return &lineWriter{consoleWriter: consoleWriter{c, w}, prefix: prefix}
}

func (l *lineWriter) Write(p []byte) (int, error) {
	var whole []byte
	for line := range bytes.Lines(p) {
		l.partial = append(l.partial, line...)
		if line[len(line)-1] == '\n' {
			whole = append(whole, l.prefix...)
			whole = append(whole, l.partial...)
			l.partial = l.partial[:0]
		}
	}
	if len(whole) > 0 {
		l.print(l.w, whole)
	}
	if len(l.partial) > maxLine {
		l.flush()
	}
	return len(p), nil
}

// flush ends an unfinished line.
func (l *lineWriter) flush() {
	if len(l.partial) > 0 {
		_, _ = l.Write([]byte{'\n'})
	}
}
