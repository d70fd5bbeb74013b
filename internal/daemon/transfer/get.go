package transfer

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session"
)

// The types of file.
const (
	Regular   = "regular"
	Directory = "directory"
	Special   = "special"
)

// Info describes what a path leads to.
type Info struct {
	Type     string
	Size     int64
	Mode     uint32
	Modified time.Time
}

// Download is what to get.
type Download struct {
	// Tree allows a directory, which comes as a tar stream.
	Tree bool
	// Have spares an identical file the transfer.
	Have *Digest
	// OnInfo is called once, before any data.
	OnInfo func(Info) error
	// Data is not verified until Get has succeeded.
	Data io.Writer
}

// header is the open script's first line.
type header struct {
	Info
	how, packing string
	facts        string // the same for as long as the file is
}

func readHeader(stdout *bufio.Reader) (h header, err error) {
	line, err := stdout.ReadSlice('\n')
	if endsEarly(err) {
		return h, err
	}
	var modified int64
	if words := strings.SplitN(strings.TrimSpace(string(line)), " ", 4); len(words) == 4 {
		h.Type = words[0]
		h.how = words[1]
		h.packing = words[2]
		h.facts = words[3]
	}
	if _, err := fmt.Sscanf(h.facts, "%d %o %d", &h.Size, &h.Mode, &modified); err != nil || h.Size < 0 {
		return h, &fault.Error{Reason: fault.FileError, Cause: fmt.Sprintf("the node's description %.100q is unreadable", line)}
	}
	h.Modified = time.Unix(modified, 0)
	return h, nil
}

func checksumIn(stderr string) string {
	for line := range strings.Lines(stderr) {
		if sum, ok := strings.CutPrefix(line, checksumPrefix); ok {
			return strings.TrimSpace(sum)
		}
	}
	return ""
}

// Stat describes the path, with a regular file's SHA-256 if that is asked for.
func (j *Job) Stat(ctx context.Context, checksum bool) (info Info, sum []byte, err error) {
	args := map[string]any{"stat": "only"}
	if checksum {
		args["stat"] = "checksum"
	}
	stderr, err := j.run(ctx, step{script: getOpen, args: args, talk: func(stdout *bufio.Reader, _ *session.Process) error {
		h, err := readHeader(stdout)
		info = h.Info
		return err
	}})
	sum, _ = hex.DecodeString(checksumIn(stderr))
	return info, sum, err
}

// sink hashes what it passes on.
type sink struct {
	to   io.Writer
	hash hash.Hash
	size int64
}

func (s *sink) Write(p []byte) (int, error) {
	n, err := s.to.Write(p)
	s.hash.Write(p[:n])
	s.size += int64(n)
	return n, err
}

func (s *sink) digest() Digest { return Digest{s.size, [sha256.Size]byte(s.hash.Sum(nil))} }

// Get reads a file or a tree.
func (j *Job) Get(ctx context.Context, d Download) (Result, error) {
	out := &sink{to: d.Data, hash: sha256.New()}
	h, sum, err := j.open(ctx, d, out)
	viaS3 := false
	switch {
	case err != nil:
		return Result{}, err
	case h.how == "same" && d.Have != nil:
		result := j.result(*d.Have, j.Path)
		result.Unchanged = true
		return result, nil
	case h.how == "ranges":
		viaS3 = j.useS3(ctx, h.Size)
		if viaS3 {
			err = j.getViaS3(ctx, h, out)
		} else {
			err = j.getRanges(ctx, h, out)
		}
		if err == nil {
			sum, err = j.recheck(ctx, h)
		}
	}
	if err == nil {
		err = j.verify(sum, out.digest())
	}
	result := j.result(out.digest(), j.Path)
	result.ViaS3 = viaS3
	return result, err
}

// open describes the path, and copies its contents if they come inline.
func (j *Job) open(ctx context.Context, d Download, out *sink) (first header, sum string, err error) {
	args := digestArgs(d.Have)
	args["tree"], args["inline"] = flag(d.Tree), stripeFrom
	s := step{script: getOpen, args: args, bulk: d.Tree, once: func() bool { return first.Type == Special }}
	s.talk = func(stdout *bufio.Reader, _ *session.Process) error {
		h, err := readHeader(stdout)
		switch {
		case err != nil:
		case h.Type == Directory && !d.Tree:
			err = &fault.Error{Reason: fault.FileError, Cause: "it is a directory", Hint: "-r copies a tree"}
		case first.Type == "":
			first, err = h, d.OnInfo(h.Info)
		case h.how != first.how || h.Size > 0 && h.facts != first.facts:
			err = scriptError(21, "it changed while it was read")
		}
		if err != nil || h.how != "inline" {
			return err
		}
		contents, err := unpack(h.packing, stdout)
		if err == nil { // a second attempt skips what the first delivered
			_, err = io.CopyN(io.Discard, contents, out.size)
		}
		if err == nil {
			_, err = io.Copy(out, contents)
		}
		return err
	}
	stderr, err := j.run(ctx, s)
	return first, checksumIn(stderr), err
}

// getRanges keeps a few more ranges in hand than there are stripes, so that
// one slow range does not idle the others.
func (j *Job) getRanges(ctx context.Context, h header, out io.Writer) error {
	group, ctx := errgroup.WithContext(ctx)
	inOrder := make(chan chan []byte, j.stripes()+4)
	stripes := make(chan struct{}, j.stripes())
	group.Go(func() error {
		defer close(inOrder)
		for offset := int64(0); offset < h.Size; offset += rangeSize {
			arrived := make(chan []byte, 1)
			select {
			case inOrder <- arrived:
			case <-ctx.Done():
				return ctx.Err()
			}
			stripes <- struct{}{}
			group.Go(func() error {
				defer func() { <-stripes }()
				data := rangeBuffers.Get().(*[rangeSize]byte)[:min(rangeSize, h.Size-offset)]
				err := j.getRange(ctx, h, offset, data)
				if err == nil {
					arrived <- data
				}
				return err
			})
		}
		return nil
	})
	group.Go(func() error {
		for arrived := range inOrder {
			select {
			case data := <-arrived:
				if _, err := out.Write(data); err != nil {
					return err
				}
				rangeBuffers.Put((*[rangeSize]byte)(data[:rangeSize]))
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	return group.Wait()
}

func (j *Job) getRange(ctx context.Context, h header, offset int64, data []byte) error {
	packing, short := j.choosePacking(h.packing), false
	args := map[string]any{"block": offset / blockSize, "blocks": rangeSize / blockSize, "packing": packing}
	_, err := j.run(ctx, step{script: getRange, args: args, bulk: true, talk: func(stdout *bufio.Reader, _ *session.Process) error {
		wire := &countingReader{Reader: stdout}
		contents, err := unpack(packing, wire)
		if err == nil {
			_, err = io.ReadFull(contents, data)
		}
		short = endsEarly(err)
		if err == nil && packing == packGzip {
			j.notePacking(wire.count, len(data))
		}
		return err
	}})
	if e, ok := errors.AsType[*fault.Error](err); ok && short && e.Reason == fault.FileError {
		if _, changed := j.recheck(ctx, h); changed != nil {
			return changed
		}
	}
	return err
}

func (j *Job) recheck(ctx context.Context, h header) (sum string, err error) {
	_, err = j.run(ctx, step{script: getRecheck, args: map[string]any{"facts": h.facts}, talk: func(stdout *bufio.Reader, _ *session.Process) error {
		line, err := stdout.ReadSlice('\n')
		sum = string(line)
		return err
	}})
	return sum, err
}
