package localfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/ssmd/ssmd/internal/manifest"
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

// Pack writes the entries that travel as a tar stream, with the directories that hold them.
// If growing, a file goes as far as it had come when it was opened.
func Pack(w io.Writer, root string, entries []manifest.Entry, growing bool) error {
	archive := tar.NewWriter(w)
	needed := neededNames(entries)
	// busybox's tar gives a directory its mode and time at once, so each is named again at the end.
	var dirs []tar.Header
	for _, entry := range entries {
		if !needed[entry.Name] {
			continue
		}
		header := headerOf(entry)
		if entry.Kind == manifest.Directory {
			dirs = append(dirs, *header)
			header.Mode |= 0o700
		}
		var err error
		if entry.Kind == manifest.File {
			err = packFile(archive, header, filepath.Join(root, entry.Name), growing)
		} else {
			err = archive.WriteHeader(header)
		}
		if err != nil {
			return err
		}
	}
	for _, header := range slices.Backward(dirs) {
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
	}
	return archive.Close()
}

func neededNames(entries []manifest.Entry) map[string]bool {
	needed := map[string]bool{}
	for _, entry := range entries {
		for name := entry.Name; entry.Travels() && !needed[name]; name = path.Dir(name) {
			needed[name] = true
		}
	}
	return needed
}

func headerOf(entry manifest.Entry) *tar.Header {
	// GNU's format takes any name, and every tar reads it.
	header := &tar.Header{Name: "./" + entry.Name, Mode: int64(entry.Mode), ModTime: time.Unix(entry.Modified, 0), Format: tar.FormatGNU}
	switch entry.Kind {
	case manifest.Directory:
		header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
	case manifest.Symlink:
		header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Link
	case manifest.HardLink:
		header.Typeflag, header.Linkname = tar.TypeLink, "./"+entry.Link
	default:
		header.Typeflag = tar.TypeReg
	}
	if entry.Name == manifest.Top {
		header.Name = "."
	}
	if entry.Sparse && entry.Kind == manifest.File {
		header.Format, header.PAXRecords = tar.FormatPAX, map[string]string{"comment": manifest.SparseComment}
	}
	return header
}

func packFile(archive *tar.Writer, header *tar.Header, path string, growing bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	header.Size, header.ModTime = info.Size(), info.ModTime().Truncate(time.Second)
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, f, header.Size)
	if errors.Is(err, io.EOF) || !growing && Unchanged(f, info) != nil {
		return fmt.Errorf("%s: %w", path, ErrChanged)
	}
	return err
}
