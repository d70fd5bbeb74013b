package audit

import (
	"os"
	"sync"
)

// lineFile appends lines to a path, or to a file that is open already. A line
// that a full disk has cut short spoils no later one.
type lineFile struct {
	path string

	mu   sync.Mutex
	file *os.File
	torn bool
}

func (f *lineFile) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.follow(); err != nil {
		return 0, err
	}
	if f.torn {
		line = append([]byte{'\n'}, line...)
	}
	n, err := f.file.Write(line)
	if n > 0 {
		f.torn = line[n-1] != '\n'
	}
	return n, err
}

// follow opens the path, and again after a rotation.
func (f *lineFile) follow() (err error) {
	if f.path == "" {
		return nil
	}
	if f.file != nil {
		held, errHeld := f.file.Stat()
		named, errNamed := os.Stat(f.path)
		if errHeld == nil && errNamed == nil && os.SameFile(held, named) {
			return nil
		}
		_ = f.file.Close()
	}
	f.torn = endsMidLine(f.path)
	f.file, err = os.OpenFile(f.path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	return err
}

func endsMidLine(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}

// close does not wait for a write that is stalled.
func (f *lineFile) close() error {
	if f.path == "" || !f.mu.TryLock() {
		return nil
	}
	defer f.mu.Unlock()
	return f.file.Close()
}
