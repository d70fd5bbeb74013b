package localfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// ErrChanged means that a file was written to while it was read.
var ErrChanged = errors.New("it changed while it was read")

// Unchanged returns ErrChanged if a regular file is no longer as before.
func Unchanged(f *os.File, before fs.FileInfo) error {
	after, err := f.Stat()
	if err != nil || !before.Mode().IsRegular() || before.Size() == 0 {
		return err
	}
	if after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
		return fmt.Errorf("%s: %w", f.Name(), ErrChanged)
	}
	return nil
}

// Pack writes a directory's contents as a tar stream. It tells warn of what it leaves out.
func Pack(dir string, w io.Writer, warn func(string)) error {
	archive := tar.NewWriter(w)
	root := dir + "/." // follows dir itself, if that is a link
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		root = resolved
	}
	// busybox's tar gives a directory its mode and time at once, so each is named again at the end.
	var dirs []tar.Header
	err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, err := filepath.Rel(root, path)
		// GNU's format takes any name, and every tar reads it.
		header := &tar.Header{Name: "./" + name, Mode: int64(Bits(info.Mode())), ModTime: info.ModTime().Truncate(time.Second), Format: tar.FormatGNU}
		switch info.Mode().Type() { //nolint:exhaustive // the others are left out
		case 0:
			header.Typeflag, header.Size = tar.TypeReg, info.Size()
			return packFile(archive, header, path, info)
		case fs.ModeDir:
			header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
			if name == "." {
				header.Name = "."
			}
			dirs = append(dirs, *header)
			header.Mode |= 0o700
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			header.Linkname, err = os.Readlink(path)
		default:
			warn(fmt.Sprintf("%q is not a file, a directory or a link, and is left out", path))
			return nil
		}
		return errors.Join(err, archive.WriteHeader(header))
	})
	for i := len(dirs) - 1; i >= 0 && err == nil; i-- {
		err = archive.WriteHeader(&dirs[i])
	}
	if err != nil {
		return err
	}
	return archive.Close()
}

func packFile(archive *tar.Writer, header *tar.Header, path string, info fs.FileInfo) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	err = archive.WriteHeader(header)
	if err == nil {
		_, err = io.CopyN(archive, f, header.Size)
	}
	if changed := Unchanged(f, info); changed != nil || errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", path, ErrChanged)
	}
	return err
}
