package client

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ssmd/ssmd/internal/front/localfs"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// lastName returns the last part of a path, or "." if that names no entry.
func lastName(path, separators string) string {
	path = strings.TrimRight(path, separators)
	if name := path[strings.LastIndexAny(path, separators)+1:]; name != "" && name != ".." && path != "~" {
		return name
	}
	return "."
}

// remoteName also splits at backslashes in a path that starts as Windows's do.
func remoteName(path string) string {
	start, _, hasBackslash := strings.Cut(path, `\`)
	isDrive := strings.HasSuffix(start, ":") && !strings.Contains(start, "/")
	if hasBackslash && (start == "" || start == "~" || isDrive) {
		return lastName(path, `/\`)
	}
	return lastName(path, "/")
}

// digestOf reads a regular file from its start, without moving its offset.
func digestOf(ctx context.Context, f *os.File, size int64) (*ssmdv1.Digest, error) {
	const step = 64 << 20
	d := newDigester()
	for at := int64(0); at < size && ctx.Err() == nil; at += step {
		if _, err := io.Copy(d, io.NewSectionReader(f, at, min(step, size-at))); err != nil {
			return nil, err
		}
	}
	return d.digest(), nil
}

// Put copies a local file or tree to a node, atomically and verified. As with
// cp, a remote that is a directory receives it under its own name.
func (c *Client) Put(ctx context.Context, route Route, local, remote string, options TransferOptions) (*ssmdv1.TransferResult, error) {
	f, err := os.Open(local)
	if err != nil {
		return nil, localError("reading the source", err)
	}
	defer f.Close()
	info, err := f.Stat()
	header := &ssmdv1.PutHeader{Name: lastName(local, "/")}
	switch {
	case err != nil:
	case info.IsDir() && !options.Recursive:
		return nil, &Error{Reason: ReasonLocalFile, Cause: fmt.Sprintf("%q is a directory", local), Hint: "-r copies a tree"}
	case info.IsDir() && options.Mode != nil:
		return nil, errTreeMode()
	case info.IsDir():
		header.Tree = true
		return c.put(ctx, route, remote, header, options, func(w io.Writer) error {
			buffered := bufio.NewWriterSize(w, chunkSize)
			if err := localfs.Pack(local, buffered, options.warn); err != nil {
				return err
			}
			return buffered.Flush()
		})
	case info.Mode().IsRegular():
		header.Mode = new(uint32(info.Mode().Perm()))
		if info.Size() > 0 {
			header.Digest, err = digestOf(ctx, f, info.Size())
		}
	}
	if err != nil {
		return nil, localError("reading the source", err)
	}
	return c.put(ctx, route, remote, header, options, func(w io.Writer) error {
		if _, err := io.CopyBuffer(w, struct{ io.Reader }{f}, make([]byte, chunkSize)); err != nil {
			return err
		}
		return localfs.Unchanged(f, info)
	})
}

func errTreeMode() *Error {
	return &Error{Reason: "INVALID_ARGUMENT", Cause: "a mode can be given to a file, not to a tree"}
}

// download is the local end of a Get.
type download struct {
	options TransferOptions
	// file and tree are where each would go. They differ only in which links were followed.
	file, tree string
	existing   fs.FileInfo

	info *ssmdv1.FileInfo
	out  *os.File
}

// Get copies a file or tree from a node, atomically and verified. As with cp,
// a local that is a directory receives it under its own name. Nothing that the
// node sends can write outside local. The result's path is the local one.
func (c *Client) Get(ctx context.Context, route Route, remote, local string, options TransferOptions) (*ssmdv1.TransferResult, error) {
	d := &download{options: options}
	have, err := d.locate(ctx, local, remoteName(remote))
	if err != nil {
		return nil, localError("the destination", err)
	}
	result, err := c.get(ctx, route, remote, have, options, d.open)
	if d.out != nil {
		defer d.out.Close()
	}
	if err != nil {
		return nil, err
	}
	path, err := d.publish(ctx, result.GetUnchanged())
	if err != nil && ctx.Err() != nil {
		return nil, c.failure(ctx, err, route.Target, false)
	} else if err != nil {
		return nil, localError("writing the destination", err)
	}
	result.Path = validText(path)
	return result, nil
}

func (d *download) locate(ctx context.Context, local, name string) (have *ssmdv1.Digest, err error) {
	if local == "" {
		return nil, errors.New("its path is empty")
	}
	d.file = local
	if isDir(local) {
		if local, err = filepath.EvalSymlinks(local); err != nil {
			return nil, err
		}
		d.file = filepath.Join(local, name)
		d.tree = d.file
		if _, err := os.Readlink(d.file); err == nil && d.options.Recursive { // the same get, run before, may have planted it
			return nil, nil //nolint:nilnil // it is to be replaced, not followed
		}
	} else if d.tree, err = localfs.Follow(strings.TrimRight(local, "/")); err != nil {
		return nil, err
	}
	d.existing, _ = os.Stat(d.file)
	if d.existing != nil && !d.existing.Mode().IsRegular() {
		return nil, nil //nolint:nilnil // nothing to compare with
	}
	d.file, err = localfs.Follow(d.file)
	if err != nil || d.existing == nil {
		return nil, err
	}
	f, err := os.Open(d.file)
	if err != nil {
		return nil, nil //nolint:nilerr,nilnil // it may still be replaced
	}
	defer f.Close()
	return digestOf(ctx, f, d.existing.Size())
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (d *download) isTree() bool { return d.info.GetType() == ssmdv1.FileType_FILE_TYPE_DIRECTORY }

// treeFolder is on the same filesystem as the tree.
func (d *download) treeFolder() string {
	if info, err := os.Lstat(d.tree); err == nil && info.IsDir() {
		return d.tree
	}
	return localfs.Folder(d.tree)
}

func (d *download) open(info *ssmdv1.FileInfo) (_ io.Writer, err error) {
	d.info = info
	switch {
	case d.isTree() && (!d.options.Recursive || d.options.Mode != nil):
		err = errors.New(errTreeMode().Cause)
	case d.isTree():
		d.out, err = localfs.Nameless(d.treeFolder())
	case d.existing != nil && !d.existing.Mode().IsRegular():
		d.out, err = os.OpenFile(d.file, os.O_WRONLY, 0)
	default:
		d.out, err = localfs.Nameless(localfs.Folder(d.file))
	}
	return d.out, err
}

func (d *download) publish(ctx context.Context, unchanged bool) (string, error) {
	mode := fs.FileMode(d.info.GetMode()).Perm()
	switch {
	case d.options.Mode != nil:
		mode = *d.options.Mode
	case d.existing != nil: // new contents from a node get no set-id bit
		mode = d.existing.Mode().Perm()
	case d.info.GetType() != ssmdv1.FileType_FILE_TYPE_REGULAR:
		mode &= 0o644
	}
	switch {
	case d.isTree():
		if _, err := d.out.Seek(0, io.SeekStart); err != nil {
			return "", err
		}
		return d.tree, localfs.Unpack(ctx, bufio.NewReaderSize(d.out, chunkSize), d.treeFolder(), d.tree, d.options.warn)
	case unchanged && d.options.Mode != nil:
		return d.file, os.Chmod(d.file, mode)
	case unchanged || d.existing != nil && !d.existing.Mode().IsRegular():
		return d.file, nil
	}
	return d.file, localfs.Publish(d.out, d.file, mode)
}
