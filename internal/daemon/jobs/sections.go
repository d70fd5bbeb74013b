package jobs

import (
	"bytes"
	"io"
)

// sections passes each part of a stream between two marks to a writer of its own.
type sections struct {
	mark    []byte
	writers []io.Writer // the current one first
	held    []byte      // what may be the start of a mark
	// passed counts the marks so far.
	passed int
}

func (s *sections) Write(data []byte) (int, error) {
	rest := append(s.held, data...) //nolint:gocritic // held is replaced below
	for s.passed < len(s.writers) {
		part, after, found := bytes.Cut(rest, s.mark)
		if !found {
			part, after = s.holdBack(rest)
		}
		if _, err := s.writers[s.passed].Write(part); err != nil {
			return 0, err
		}
		rest = after
		if !found {
			s.held = bytes.Clone(rest)
			break
		}
		s.passed++
	}
	return len(data), nil
}

// holdBack relies on the mark's first byte being in no other place of it.
func (s *sections) holdBack(data []byte) (sure, doubtful []byte) {
	start := bytes.LastIndexByte(data, s.mark[0])
	if start < 0 || !bytes.HasPrefix(s.mark, data[start:]) {
		return data, nil
	}
	return data[:start], data[start:]
}
