package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"io/fs"

	"github.com/ssmd/ssmd/internal/escape"
	"github.com/ssmd/ssmd/internal/front/localfs"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// TransferOptions adjust a put or a get. The zero value works.
type TransferOptions struct {
	// User, if set, reads or writes on the node as that user, through sudo.
	User string
	// Recursive allows a directory.
	Recursive bool
	// Mode, if set, is given to the destination. Otherwise a new file takes its
	// source's mode, and one that exists keeps its own.
	Mode *fs.FileMode
	// Parallel is how many sessions a large file may use; the node's cap if zero.
	Parallel int
	// Bucket lets very large files go by way of S3.
	Bucket *ssmdv1.Bucket

	// OnProgress is told the bytes so far, and of how many, or -1.
	OnProgress func(done, total int64)
	OnWarning  func(string)
}

func (o *TransferOptions) progress(done, total int64) {
	if o.OnProgress != nil {
		o.OnProgress(done, total)
	}
}

func (o *TransferOptions) warn(text string) {
	if o.OnWarning != nil {
		o.OnWarning(text)
	}
}

func (o *TransferOptions) proto() *ssmdv1.TransferOptions {
	return &ssmdv1.TransferOptions{Parallel: uint32(max(o.Parallel, 0)), Bucket: o.Bucket}
}

func (o *TransferOptions) remote(path string, names ...*string) *ssmdv1.Remote {
	remote := &ssmdv1.Remote{Path: path, User: validText(o.User)}
	remote.Escaped = escape.IfNeeded(append(names, &remote.Path)...)
	return remote
}

// digester counts and hashes what is written to it.
type digester struct {
	hash hash.Hash
	size int64
}

func newDigester() *digester { return &digester{hash: sha256.New()} }

func (d *digester) Write(p []byte) (int, error) {
	d.size += int64(len(p))
	return d.hash.Write(p)
}

func (d *digester) digest() *ssmdv1.Digest {
	return &ssmdv1.Digest{Size: d.size, Sha256: d.hash.Sum(nil)}
}

func (d *digester) matches(other *ssmdv1.Digest) bool {
	return d.size == other.GetSize() && bytes.Equal(d.hash.Sum(nil), other.GetSha256())
}

// Stat describes what a path on a node leads to, with a regular file's SHA-256 if checksum is set.
func (c *Client) Stat(ctx context.Context, route Route, remote string, checksum bool, options TransferOptions) (*ssmdv1.StatResponse, error) {
	request := &ssmdv1.StatRequest{Route: c.route(route), Remote: options.remote(remote), Checksum: checksum}
	response, err := c.rpc.Stat(c.outgoing(ctx, route.Target), request)
	return result(ctx, c, route.Target, response, err)
}

// PutReader writes all of r to a file on a node, atomically.
func (c *Client) PutReader(ctx context.Context, route Route, r io.Reader, remote string, options TransferOptions) (*ssmdv1.TransferResult, error) {
	return c.put(ctx, route, remote, &ssmdv1.PutHeader{}, options, func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
}

func (c *Client) put(ctx context.Context, route Route, remote string, header *ssmdv1.PutHeader, options TransferOptions, write func(io.Writer) error) (*ssmdv1.TransferResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	header.Route, header.Options, header.Remote = c.route(route), options.proto(), options.remote(remote, &header.Name)
	if options.Mode != nil {
		header.Mode, header.ForceMode = new(localfs.Bits(*options.Mode)), true
	}
	stream, err := c.rpc.Put(c.outgoing(ctx, route.Target))
	if err != nil {
		return nil, c.failure(ctx, err, route.Target, false)
	}
	go func() {
		out := &uploadWriter{stream: stream, digester: newDigester()}
		_ = stream.Send(&ssmdv1.PutRequest{Message: &ssmdv1.PutRequest_Header{Header: header}}) // a failure shows in Recv
		if err := write(out); err == nil {
			_ = stream.Send(&ssmdv1.PutRequest{Message: &ssmdv1.PutRequest_Commit{Commit: out.digest()}})
		} else if !out.ended {
			cancel(localError("reading the source", err))
		}
	}()
	total := int64(-1)
	if header.GetDigest() != nil {
		total = header.GetDigest().GetSize()
	}
	for {
		response, err := stream.Recv()
		switch message := response.GetMessage().(type) {
		case *ssmdv1.PutResponse_Progress:
			options.progress(message.Progress, total)
		case *ssmdv1.PutResponse_Warning:
			options.warn(message.Warning)
		case *ssmdv1.PutResponse_Result:
			return message.Result, nil
		}
		if err != nil {
			e := c.failure(ctx, err, route.Target, true)
			e.MayHaveStarted = e.MayHaveStarted && e.Reason != ReasonLocalFile // there was no commit
			return nil, e
		}
	}
}

type uploadWriter struct {
	*digester
	stream ssmdv1.SsmdService_PutClient
	ended  bool
}

func (w *uploadWriter) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); sent += chunkSize {
		chunk := bytes.Clone(p[sent:min(len(p), sent+chunkSize)])
		if err := w.stream.Send(&ssmdv1.PutRequest{Message: &ssmdv1.PutRequest_Data{Data: chunk}}); err != nil {
			w.ended = true
			return sent, err
		}
	}
	return w.digester.Write(p)
}

// GetWriter copies a file on a node to w. What has been written is not verified until it succeeds.
func (c *Client) GetWriter(ctx context.Context, route Route, remote string, w io.Writer, options TransferOptions) (*ssmdv1.TransferResult, error) {
	return c.get(ctx, route, remote, nil, options, func(*ssmdv1.FileInfo) (io.Writer, error) { return w, nil })
}

func (c *Client) get(ctx context.Context, route Route, remote string, have *ssmdv1.Digest, options TransferOptions, open func(*ssmdv1.FileInfo) (io.Writer, error)) (*ssmdv1.TransferResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	request := &ssmdv1.GetRequest{Route: c.route(route), Remote: options.remote(remote), Options: options.proto(), Tree: options.Recursive, Have: have}
	stream, err := c.rpc.Get(c.outgoing(ctx, route.Target), request)
	received, total := newDigester(), int64(-1)
	var out io.Writer
	for err == nil {
		var response *ssmdv1.GetResponse
		var localErr error
		response, err = stream.Recv()
		switch message := response.GetMessage().(type) {
		case *ssmdv1.GetResponse_Info:
			out, localErr = open(message.Info)
			if message.Info.GetType() == ssmdv1.FileType_FILE_TYPE_REGULAR && message.Info.GetSize() > 0 {
				total = message.Info.GetSize()
			}
		case *ssmdv1.GetResponse_Data:
			localErr = errors.Join(write(out, message.Data), write(received, message.Data))
			options.progress(received.size, total)
		case *ssmdv1.GetResponse_Warning:
			options.warn(message.Warning)
		case *ssmdv1.GetResponse_Result:
			if out == nil || !message.Result.GetUnchanged() && !received.matches(message.Result.GetDigest()) {
				return nil, &Error{Reason: "CHECKSUM_MISMATCH", Target: route.Target, Cause: "what came from the daemon has another SHA-256 than the node's file"}
			}
			return message.Result, nil
		}
		if localErr != nil {
			return nil, localError("writing the destination", localErr)
		}
	}
	e := c.failure(ctx, err, route.Target, stream != nil)
	e.MayHaveStarted = false // a get changes nothing there
	return nil, e
}
