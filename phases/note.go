package phases

import (
	"slices"
	"strconv"
)

// notePiece keeps a line within a canonical terminal's limit, which on macOS is 1,024 bytes.
const notePiece = 800

// Note has the runner print text, in printable ASCII, where AWS's session log
// records it. It comes before every operation that is started later.
func (m *Machine) Note(text string) {
	if m.state != Ready || m.err != nil {
		return
	}
	line := []byte{}
	for _, r := range text {
		if r >= ' ' && r <= '~' {
			line = append(line, byte(r))
		} else {
			quoted := strconv.QuoteRuneToASCII(r)
			line = append(line, quoted[1:len(quoted)-1]...)
		}
	}
	for piece := range slices.Chunk(line, notePiece) {
		m.control = appendFrame(m.control, cmdNote, 0, string(piece))
	}
}
