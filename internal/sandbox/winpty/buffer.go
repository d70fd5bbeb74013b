package winpty

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The console as the agent sets it up.
const (
	columns, rows = 200, 60
	bufferLines   = 3000
)

// buffer is the console's screen buffer, as a program's output changes it.
// Lines are numbered from the first that there ever was.
type buffer struct {
	lines     [][]rune
	first     int // the number of lines[0]
	line, col int // of the cursor
	dirty     int // the first line changed since the last scrape
	cleared   bool
	title     string
	unread    []byte // an unfinished sequence
}

func (b *buffer) end() int       { return b.first + len(b.lines) }
func (b *buffer) windowTop() int { return max(b.first, b.end()-rows) }

func (b *buffer) moveTo(line, col int) {
	b.line, b.col = max(line, b.windowTop()), min(max(col, 0), columns-1)
	for b.line >= b.end() {
		b.lines = append(b.lines, nil)
	}
	if extra := len(b.lines) - bufferLines; extra > 0 {
		b.lines, b.first = b.lines[extra:], b.first+extra
	}
}

func (b *buffer) row() *[]rune {
	b.dirty = min(b.dirty, b.line)
	return &b.lines[b.line-b.first]
}

func (b *buffer) put(r rune) {
	if b.col == columns {
		b.moveTo(b.line+1, 0)
	}
	row := b.row()
	for len(*row) <= b.col {
		*row = append(*row, ' ')
	}
	(*row)[b.col] = r
	b.col++
}

// write returns the answers to any questions in the output.
func (b *buffer) write(output []byte) (answers string) {
	rest := append(b.unread, output...) //nolint:gocritic // unread is replaced below
	for len(rest) > 0 && utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		switch {
		case r == 0x1b:
			size = sequenceLength(rest)
			if size == 0 {
				b.unread = rest
				return answers
			}
			answers += b.obey(string(rest[1:size]))
		case r == '\r':
			b.col = 0
		case r == '\n':
			b.moveTo(b.line+1, b.col)
		case r == '\b':
			b.moveTo(b.line, b.col-1)
		case r == '\t':
			b.moveTo(b.line, b.col/8*8+8)
		case r >= ' ':
			b.put(r)
		}
		rest = rest[size:]
	}
	b.unread = rest
	return answers
}

// sequenceLength is zero for an unfinished escape sequence.
func sequenceLength(text []byte) int {
	for i := 1; i < len(text); i++ {
		var isLast bool
		switch text[1] {
		case '[':
			isLast = i > 1 && text[i] >= '@'
		case ']':
			isLast = text[i] == '\a'
		default:
			isLast = text[i] >= '0'
		}
		if isLast {
			return i + 1
		}
	}
	return 0
}

func (b *buffer) obey(sequence string) (answer string) {
	if title, ok := strings.CutPrefix(sequence, "]0;"); ok {
		b.title = strings.TrimSuffix(title, "\a")
	}
	if sequence[0] != '[' {
		return ""
	}
	firstText, secondText, _ := strings.Cut(sequence[1:len(sequence)-1], ";")
	first, _ := strconv.Atoi(firstText)
	second, _ := strconv.Atoi(secondText)
	n := max(first, 1)
	switch sequence[len(sequence)-1] {
	case 'H':
		b.moveTo(b.windowTop()+min(n, rows)-1, second-1)
	case 'A':
		b.moveTo(b.line-n, b.col)
	case 'B':
		b.moveTo(b.line+min(n, rows), b.col)
	case 'C':
		b.moveTo(b.line, b.col+n)
	case 'D':
		b.moveTo(b.line, b.col-n)
	case 'G':
		b.moveTo(b.line, n-1)
	case 'K':
		row := b.row()
		*row = (*row)[:min(len(*row), b.col)]
	case 'J':
		if first >= 2 || b.line == b.windowTop() && b.col == 0 {
			b.first = b.end()
			b.lines = nil
			b.cleared = true
			b.moveTo(b.first, 0)
		}
	case 'n':
		return fmt.Sprintf("\x1b[%d;%dR", b.line-b.windowTop()+1, min(b.col+1, columns))
	}
	return ""
}
