package phases

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"strconv"
	"time"
)

const (
	// Under the console's 200 columns, so that no record is wrapped.
	maxRecord = 199
	// The runner keeps 700 records in flight, far under the console's 3,000 lines.
	recordWindow, ackEvery = 1024, 128
	ackDelay, askAgain     = 200 * time.Millisecond, time.Second
)

// console recovers an exact stream from a Windows node's screen, which is
// scraped, and so wraps, repaints, repeats and loses lines. The runner writes
// records, "{NUMBER:PAYLOAD CHECKSUM}" without the space, with | for a line's end.
type console struct {
	nonce  string
	escape escapeState
	row    []byte // from a record's brace on

	next, acked int64
	early       map[int64][]byte
	owedSince   time.Time // an acknowledgement
	askedUpTo   int64     // the end of the gap that was last reported
	waitingFrom time.Time // that report, or the last record to arrive in order
}

func recordChecksum(nonce string, body []byte) string {
	sum := fnv.New32a()
	sum.Write([]byte(nonce))
	sum.Write(body)
	return fmt.Sprintf("%08x", sum.Sum32())
}

func formatRecord(nonce string, number int64, payload string) string {
	body := fmt.Sprintf("%x:%s", number, payload)
	return "{" + body + recordChecksum(nonce, []byte(body)) + "}"
}

// escapeState is how far into an escape sequence the output is.
type escapeState int

const (
	outsideEscape escapeState = iota
	afterEscape
	inControl
	inTitle
)

// skips reports whether c belongs to an escape sequence.
func (s *escapeState) skips(c byte) bool {
	switch was := *s; {
	case c == 0x1b:
		*s = afterEscape
	case was == outsideEscape:
		return false
	case was == afterEscape && c == '[':
		*s = inControl
	case was == afterEscape && c == ']':
		*s = inTitle
	case was == afterEscape, was == inControl && c >= '@', c == '\a', c == '\n':
		*s = outsideEscape
	}
	return true
}

// feed takes the screen's next bytes, and returns the stream's.
func (c *console) feed(now time.Time, output []byte) (stream []byte) {
	for _, b := range output {
		switch {
		case c.escape.skips(b):
		case b == '{':
			c.row = append(c.row[:0], b)
		case len(c.row) == 0:
		case b == '}':
			stream, c.row = c.take(now, stream, c.row[1:]), c.row[:0]
		case b < ' ' || len(c.row) > maxRecord:
			c.row = c.row[:0]
		default:
			c.row = append(c.row, b)
		}
	}
	return stream
}

func (c *console) take(now time.Time, stream, record []byte) []byte {
	body := record[:max(0, len(record)-8)]
	digits, payload, _ := bytes.Cut(body, []byte{':'})
	number, err := strconv.ParseInt(string(digits), 16, 64)
	if err != nil || string(record[len(body):]) != recordChecksum(c.nonce, body) {
		return stream
	}
	if c.owedSince.IsZero() && number > 0 { // the loader's answer is record 0
		c.owedSince = now
	}
	if number >= c.next && number < c.next+recordWindow {
		c.early[number] = bytes.ReplaceAll(payload, []byte{'|'}, []byte{'\n'})
	}
	for ; c.early[c.next] != nil; c.next++ {
		stream = append(stream, c.early[c.next]...)
		delete(c.early, c.next)
		c.waitingFrom = now
	}
	return stream
}

// acknowledge tells the runner what has come, and what the screen has lost.
func (c *console) acknowledge(alarm *alarm, control []byte) []byte {
	gapEnd := c.askUpTo(alarm)
	canWait := gapEnd == c.next && c.next-c.acked < ackEvery
	if canWait && (c.owedSince.IsZero() || !alarm.dueOrSet(c.owedSince.Add(ackDelay))) {
		return control
	}
	c.acked, c.owedSince = c.next, time.Time{}
	return appendFrame(control, cmdRecords, 0, c.next, gapEnd)
}

// askUpTo returns the end of the records to ask for, or next if there are none.
// A gap that is filling is left alone: repeats would scroll yet more off the screen.
func (c *console) askUpTo(alarm *alarm) int64 {
	gapEnd := c.next
	for len(c.early) > 0 && c.early[gapEnd] == nil {
		gapEnd++
	}
	if gapEnd == c.next || gapEnd == c.askedUpTo && !alarm.dueOrSet(c.waitingFrom.Add(askAgain)) {
		return c.next
	}
	c.askedUpTo, c.waitingFrom = gapEnd, alarm.now
	alarm.set(c.waitingFrom.Add(askAgain))
	return gapEnd
}

// asKeys rewrites input in place for a console, where it becomes key presses.
func asKeys(input []byte) {
	for i, c := range input {
		switch c {
		case '\n':
			input[i] = '\r'
		case endOfBody:
			input[i] = '.'
		}
	}
}
