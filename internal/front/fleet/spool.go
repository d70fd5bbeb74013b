package cli

import (
	"errors"
	"io"
	"os"
	"sync"

	"github.com/ssmd/ssmd/internal/front/localfs"
)

// spool lets many readers have one stream, each from its start and at its own
// pace. It reads on only as the foremost asks, into a file without a name.
type spool struct {
	source io.Reader
	file   *os.File

	reading sync.Mutex
	size    int64
	err     error
}

func newSpool(source io.Reader) (*spool, error) {
	file, err := localfs.Nameless(os.TempDir())
	return &spool{source: source, file: file}, err
}

type spoolReader struct {
	*spool
	offset int64
}

func (s *spool) reader() io.Reader { return &spoolReader{spool: s} }

func (r *spoolReader) Read(p []byte) (int, error) {
	for {
		n, err := r.file.ReadAt(p, r.offset)
		if r.offset += int64(n); n > 0 {
			return n, nil
		}
		if errors.Is(err, io.EOF) {
			err = r.extend(r.offset, p)
		}
		if err != nil {
			return 0, err
		}
	}
}

// extend makes the file longer than offset, unless the source has ended.
func (s *spool) extend(offset int64, scratch []byte) error {
	s.reading.Lock()
	defer s.reading.Unlock()
	for s.size <= offset && s.err == nil {
		var n int
		n, s.err = s.source.Read(scratch)
		n, err := s.file.Write(scratch[:n])
		if s.size += int64(n); err != nil {
			s.err = err
		}
	}
	if s.size > offset {
		return nil
	}
	return s.err
}
