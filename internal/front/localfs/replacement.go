// Package localfs is the local side of a transfer: it replaces files
// atomically, and packs and unpacks trees.
package localfs

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

func temporaryName(dir string) string {
	return filepath.Join(dir, ".ssmd."+strings.ToLower(rand.Text()[:16]))
}

// Nameless returns a private file in dir that vanishes with this process, however that ends.
func Nameless(dir string) (*os.File, error) {
	if f, err := openNameless(dir); err == nil {
		return f, nil
	}
	f, err := os.OpenFile(temporaryName(dir), os.O_CREATE|os.O_EXCL|os.O_RDWR, 0o600)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, &fs.PathError{Op: "write in", Path: dir, Err: failure.Err}
	}
	return f, errors.Join(err, os.Remove(f.Name()))
}

// Follow returns where path's symlinks lead, even if nothing is there yet.
func Follow(path string) (string, error) {
	for range 40 {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // it is no link
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(path)
			target = dir + target // not Join, which would take ".." for the parent of a linked folder
		}
		path = target
	}
	return "", &fs.PathError{Op: "follow", Path: path, Err: syscall.ELOOP}
}

// Folder returns the directory that holds path, as the kernel finds it.
func Folder(path string) string {
	dir, _ := filepath.Split(path)
	if resolved, err := filepath.EvalSymlinks(dir + "."); err == nil {
		return resolved
	}
	return dir
}

// Publish makes a Nameless file appear at path in one step. A file that was
// there passes on its owner, where that is allowed.
func Publish(f *os.File, path string, mode fs.FileMode) error {
	temporary := temporaryName(Folder(path))
	finish := func(f *os.File) error {
		if old, err := os.Stat(path); err == nil {
			owner := old.Sys().(*syscall.Stat_t)
			_ = f.Chown(int(owner.Uid), int(owner.Gid))
		}
		return errors.Join(f.Chmod(mode), f.Sync())
	}
	err := finish(f)
	if err == nil && linkNameless(f, temporary) != nil {
		err = copyTo(temporary, f, finish)
	}
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
	}
	return err
}

func copyTo(path string, from *os.File, finish func(*os.File) error) error {
	to, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = from.Seek(0, io.SeekStart)
	if err == nil {
		_, err = io.Copy(to, from)
	}
	return errors.Join(err, finish(to), to.Close())
}

// Mode turns Unix permission bits into Go's.
func Mode(bits uint32) fs.FileMode {
	mode := fs.FileMode(bits) & fs.ModePerm
	for bit, flag := range specialBits {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// Bits is the inverse of Mode.
func Bits(mode fs.FileMode) uint32 {
	bits := uint32(mode.Perm())
	for bit, flag := range specialBits {
		if mode&flag != 0 {
			bits |= bit
		}
	}
	return bits
}

var specialBits = map[uint32]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}
