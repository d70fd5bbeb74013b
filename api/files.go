package api

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ssmd/ssmd/internal/daemon/broker"
	"github.com/ssmd/ssmd/internal/daemon/transfer"
	"github.com/ssmd/ssmd/internal/escape"
	"github.com/ssmd/ssmd/internal/fault"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// newJob returns a transfer that the broker has let through. names are unescaped with the path.
func newJob(ctx context.Context, in *ssmdv1.Route, remote *ssmdv1.Remote, options *ssmdv1.TransferOptions, names ...*string) (*transfer.Job, error) {
	j := &transfer.Job{Path: remote.GetPath(), User: remote.GetUser(), Parallel: int(options.GetParallel())}
	if remote.GetEscaped() && escape.Undo(append(names, &j.Path)...) != nil {
		return nil, fault.Invalid("the path is marked as escaped, but is not percent-encoded")
	}
	if b := options.GetBucket(); b != nil {
		j.Bucket = &transfer.Bucket{
			Name: b.GetName(), Region: b.GetRegion(), EndpointURL: b.GetEndpointUrl(), PathStyle: b.GetPathStyle(),
			SSE: b.GetSse(), SSEKeyID: b.GetSseKmsKeyId(), MinSize: b.GetMinSize(),
		}
	}
	route, err := fromRoute(in)
	if err != nil {
		return nil, err
	}
	return j, callOf(ctx).Equip(ctx, route, j)
}

func fromDigest(in *ssmdv1.Digest) (*transfer.Digest, error) {
	switch {
	case in == nil:
		return nil, nil //nolint:nilnil // none was given
	case len(in.GetSha256()) != sha256.Size || in.GetSize() < 0:
		return nil, fault.Invalid("a digest needs a size and the 32 bytes of a SHA-256")
	}
	return &transfer.Digest{Size: in.GetSize(), SHA256: [sha256.Size]byte(in.GetSha256())}, nil
}

func toResult(r transfer.Result) *ssmdv1.TransferResult {
	return &ssmdv1.TransferResult{
		Digest: &ssmdv1.Digest{Size: r.Digest.Size, Sha256: r.Digest.SHA256[:]}, Path: validText(r.Path),
		Unchanged: r.Unchanged, Sessions: uint32(r.Sessions), Retries: uint32(r.Retries), ViaS3: r.ViaS3,
	}
}

func toInfo(info transfer.Info) *ssmdv1.FileInfo {
	kind := map[string]ssmdv1.FileType{
		transfer.Regular: ssmdv1.FileType_FILE_TYPE_REGULAR, transfer.Directory: ssmdv1.FileType_FILE_TYPE_DIRECTORY,
		transfer.Special: ssmdv1.FileType_FILE_TYPE_SPECIAL,
	}[info.Type]
	return &ssmdv1.FileInfo{Type: kind, Size: info.Size, Mode: info.Mode & 0o7777, Modified: timestamppb.New(info.Modified)}
}

func (s *service) Stat(ctx context.Context, in *ssmdv1.StatRequest) (*ssmdv1.StatResponse, error) {
	j, err := newJob(ctx, in.GetRoute(), in.GetRemote(), nil)
	if err != nil {
		return nil, err
	}
	info, sum, err := j.Stat(ctx, in.GetChecksum())
	return &ssmdv1.StatResponse{Info: toInfo(info), Sha256: sum}, err
}

func (s *service) Get(in *ssmdv1.GetRequest, stream ssmdv1.SsmdService_GetServer) error {
	ctx := stream.Context()
	have, err := fromDigest(in.GetHave())
	if err != nil {
		return err
	}
	j, err := newJob(ctx, in.GetRoute(), in.GetRemote(), in.GetOptions())
	if err != nil {
		return err
	}
	out := &sender[ssmdv1.GetResponse]{send: stream.Send}
	j.OnWarning = func(text string) {
		_ = out.Send(&ssmdv1.GetResponse{Message: &ssmdv1.GetResponse_Warning{Warning: validText(text)}})
	}
	result, err := j.Get(ctx, transfer.Download{
		Tree: in.GetTree(), Have: have,
		OnInfo: func(info transfer.Info) error {
			return out.Send(&ssmdv1.GetResponse{Message: &ssmdv1.GetResponse_Info{Info: toInfo(info)}})
		},
		Data: outputWriter(callOf(ctx), func(p []byte) error { return out.Send(&ssmdv1.GetResponse{Message: &ssmdv1.GetResponse_Data{Data: p}}) }),
	})
	if err != nil {
		return err
	}
	callOf(ctx).RecordDigest(result.Digest)
	callOf(ctx).FreeSlot()
	return out.Send(&ssmdv1.GetResponse{Message: &ssmdv1.GetResponse_Result{Result: toResult(result)}})
}

func (s *service) Put(stream ssmdv1.SsmdService_PutServer) error {
	ctx := stream.Context()
	first, err := receiveFirst(stream.Recv)
	if err != nil {
		return err
	}
	header := first.GetHeader()
	if header == nil {
		return fault.Invalid("the first message must be a header")
	}
	out := &sender[ssmdv1.PutResponse]{send: stream.Send}
	data := &uploadReader{stream: stream, call: callOf(ctx)}
	upload := transfer.Upload{
		Name: header.GetName(), Tree: header.GetTree(), Mode: 0o644, ForceMode: header.GetForceMode(),
		Data: data, Committed: func() transfer.Digest { return *data.commit },
		OnProgress: func(sent int64) {
			_ = out.Send(&ssmdv1.PutResponse{Message: &ssmdv1.PutResponse_Progress{Progress: sent}})
		},
	}
	if header.Mode != nil {
		upload.Mode = header.GetMode()
	}
	if upload.Expected, err = fromDigest(header.GetDigest()); err != nil {
		return err
	}
	j, err := newJob(ctx, header.GetRoute(), header.GetRemote(), header.GetOptions(), &upload.Name)
	if err == nil {
		err = upload.Validate()
	}
	if err != nil {
		return err
	}
	j.OnWarning = func(text string) {
		_ = out.Send(&ssmdv1.PutResponse{Message: &ssmdv1.PutResponse_Warning{Warning: validText(text)}})
	}
	result, err := j.Put(ctx, upload)
	if err != nil {
		return err
	}
	callOf(ctx).RecordDigest(result.Digest)
	callOf(ctx).FreeSlot()
	return out.Send(&ssmdv1.PutResponse{Message: &ssmdv1.PutResponse_Result{Result: toResult(result)}})
}

// uploadReader ends in io.EOF only at a commit.
type uploadReader struct {
	stream ssmdv1.SsmdService_PutServer
	call   *broker.Call
	unread []byte
	commit *transfer.Digest
}

func (r *uploadReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.commit != nil {
			return 0, io.EOF
		}
		in, err := r.stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return 0, fault.Invalid("the stream ended without a commit, so nothing was written")
		case err != nil:
			return 0, fromTransport(err)
		case in.GetHeader() != nil:
			return 0, fault.Invalid("a stream has only one header")
		}
		if r.commit, err = fromDigest(in.GetCommit()); err != nil {
			return 0, err
		}
		r.unread = in.GetData()
		r.call.BytesIn.Add(int64(len(r.unread)))
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
