package localfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Unpack puts the contents of a tar stream from a node into the directory
// dest. The node is not trusted. The stream is unpacked in a private folder
// made in near, which no name or link can lead out of, and then renamed into
// place without following any link: the whole tree if it is new, otherwise
// file by file. Set-id bits are dropped.
func Unpack(ctx context.Context, stream io.Reader, near, dest string, warn func(string)) error {
	private := temporaryName(near)
	if err := os.Mkdir(private, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(private)
	tree := filepath.Join(private, "tree")
	if err := os.Mkdir(tree, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(tree)
	if err != nil {
		return err
	}
	defer root.Close()
	u := unpacker{root: root, dirs: map[string]*tar.Header{}, warn: warn}
	if err := u.extract(tar.NewReader(contextReader{ctx, stream})); err != nil {
		return err
	}
	if err := errors.Join(syncFilesystem(private), ctx.Err()); err != nil {
		return err
	}
	if err := merge(tree, dest); err != nil {
		return err
	}
	_ = os.RemoveAll(private) // now, as it may lie in dest and change its time
	return u.finishDirs(dest, ".")
}

type contextReader struct {
	ctx context.Context
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

type unpacker struct {
	root *os.Root
	dirs map[string]*tar.Header // whose modes and times come last
	warn func(string)
}

func (u unpacker) extract(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the node's tar stream is unreadable: %w", err)
		}
		name := path.Clean(header.Name)
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the node sent the name %q, which leads out of the destination", header.Name)
		}
		if err := u.extractOne(name, header, archive); err != nil {
			return fmt.Errorf("the node's entry %q: %w", header.Name, withoutPath(err))
		}
	}
}

// withoutPath keeps the node's text out of a message unless it is quoted.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	if failure, ok := errors.AsType[*os.LinkError](err); ok {
		return failure.Err
	}
	return err
}

func (u unpacker) extractOne(name string, header *tar.Header, contents io.Reader) error {
	if err := u.root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		u.dirs[name] = header
		return u.root.MkdirAll(name, 0o700)
	case tar.TypeSymlink:
		return u.root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return u.root.Link(header.Linkname, name)
	case tar.TypeReg, tar.TypeGNUSparse:
		f, err := u.root.OpenFile(name, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, contents)
		return errors.Join(err, f.Chmod(fs.FileMode(header.Mode).Perm()), f.Close(), u.root.Chtimes(name, time.Time{}, header.ModTime))
	case tar.TypeXGlobalHeader:
	default:
		u.warn(fmt.Sprintf("%q is not a file, a directory or a link, and is left out", name))
	}
	return nil
}

func merge(from, to string) error {
	source, err := os.Lstat(from)
	if err != nil {
		return err
	}
	existing, err := os.Lstat(to)
	switch {
	case err != nil || !source.IsDir() && !existing.IsDir():
	case source.IsDir() && existing.Mode().Type() == fs.ModeSymlink: // an earlier get may have planted it
		if err := os.Remove(to); err != nil {
			return err
		}
	case source.IsDir() != existing.IsDir():
		return fmt.Errorf("%q is a directory on only one side", to)
	default:
		_ = os.Chmod(to, existing.Mode()|0o700) // if it is not ours, the renames say so
		entries, err := os.ReadDir(from)
		for i := 0; i < len(entries) && err == nil; i++ {
			err = merge(from+"/"+entries[i].Name(), to+"/"+entries[i].Name())
		}
		return err
	}
	if err := os.Rename(from, to); err != nil {
		return fmt.Errorf("%q: %w", to, withoutPath(err))
	}
	return nil
}

// finishDirs walks down real directories only, and sets the deepest first.
func (u unpacker) finishDirs(dir, name string) error {
	header := u.dirs[name]
	if header == nil {
		return nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, u.finishDirs(dir+"/"+entry.Name(), strings.TrimPrefix(name+"/"+entry.Name(), "./")))
		}
	}
	if failed := errors.Join(os.Chmod(dir, Mode(uint32(header.Mode&0o1777))), os.Chtimes(dir, time.Time{}, header.ModTime)); !errors.Is(failed, unix.EPERM) {
		err = errors.Join(err, failed) // only its owner may change a folder
	}
	return err
}
