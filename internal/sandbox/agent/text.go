package agent

import (
	"bytes"
	"unicode/utf8"
)

// textFilter damages output as the agent does by treating it as UTF-8.
type textFilter struct {
	version Version
	held    []byte
	frozen  bool
}

func (t *textFilter) pass(read []byte) []byte {
	if t.frozen {
		return nil
	}
	rest := append(t.held, read...) //nolint:gocritic // held is replaced below
	t.held = nil
	out := make([]byte, 0, len(rest))
	for len(rest) > 0 {
		r, size := utf8.DecodeRune(rest)
		switch {
		case r != utf8.RuneError:
			out = append(out, rest[:size]...)
		case len(rest) < utf8.UTFMax:
			t.held = bytes.Clone(rest)
			return out
		case t.version.passesInvalidText():
			out = append(out, rest[0]) // which cuts a true U+FFFD to its first byte
		default:
			t.frozen = t.version.freezesOnInvalidText()
			return out
		}
		rest = rest[size:]
	}
	return out
}

// enterKeys is what the Windows agent does to each frame of input.
func enterKeys(input []byte) []byte {
	if bytes.Contains(input, []byte("\r\n")) {
		return input
	}
	return bytes.ReplaceAll(input, []byte("\n"), []byte("\r"))
}
