package transfer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ssmd/ssmd/internal/delta"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/manifest"
	"github.com/ssmd/ssmd/internal/node"
	"github.com/ssmd/ssmd/phases"
)

const (
	// Well inside the time after which the node's guard removes a temporary file.
	touchInterval = 30 * time.Second
	guardTimeout  = 2 * time.Minute
	// Unpacking a large tree leaves much to remove.
	unpackGrace    = 15 * time.Second
	discardTimeout = 20 * time.Second
	// A source that takes longer than this to fill a step has its destination checked meanwhile.
	slowSource = 200 * time.Millisecond
)

type Upload struct {
	// Name is taken if the path is a directory. For a tree, "." means the directory itself.
	Name string
	// Tree marks Data as a tar stream.
	Tree bool
	// Mode is for a new file, and with ForceMode for any. If it is nil, the node's umask decides.
	Mode      *uint32
	ForceMode bool
	// Expected, if known, spares an identical file the transfer and allows S3.
	Expected *manifest.Digest
	// Ends, if known, are the delta.Ends of the Expected file.
	Ends []byte
	// Owner is USER, USER:GROUP or :GROUP.
	Owner string
	// Perms gives what exists in a tree its source's mode.
	Perms, Resume, Sparse bool
	// Plan is for Compare. Parents makes missing folders. Delete makes a tree a mirror, but for what Exclude matches.
	Plan, Parents, Delete bool
	Exclude               manifest.Excludes
	// OnlyListed limits a mirror's removals to those among the entries.
	OnlyListed bool
	// Basis names the old files of a tree whose contents the data may repeat.
	Basis []manifest.Entry

	// Data ends in io.EOF only if the sender has committed; Committed is then valid.
	Data       io.Reader
	Committed  func() manifest.Digest
	OnProgress func(sent int64)

	partSize int64
}

// Validate checks what needs no node.
func (u *Upload) Validate() error {
	switch {
	case strings.ContainsAny(u.Name, "/\x00") || u.Name == ".." || u.Name == "." && !u.Tree:
		return fault.Invalidf("%.60q is not a file's name", u.Name)
	case u.Mode != nil && *u.Mode > 0o7777:
		return fault.Invalidf("%o is not a mode", *u.Mode)
	case !ownerForm().MatchString(u.Owner):
		return fault.Invalidf("%.60q is not USER, USER:GROUP or :GROUP", u.Owner)
	case u.Delete && !u.Tree:
		return fault.Invalid("--delete is for a tree")
	case len(u.Basis) > delta.MaxBasis:
		return fault.Invalidf("a basis has at most %d files", delta.MaxBasis)
	}
	for _, file := range u.Basis {
		if manifest.CheckName(file.Name) != nil || file.Size < 0 || file.Size > 1<<50 {
			return fault.Invalid("a basis has only files of the tree")
		}
	}
	if err := u.Exclude.Validate(); err != nil {
		return fault.Invalid(err.Error())
	}
	return nil
}

var ownerForm = lazy.Regexp(`^(\w[\w.@$\\ -]*)?(:\w[\w.@$\\ -]*)?$`)

// share sets the arguments of each of the upload's steps.
func (j *Job) share(u *Upload) {
	id := strings.ToLower(rand.Text()[:16])
	if u.Resume {
		id = resumeID(j, u) + "." + id
	}
	mode := ""
	if u.Mode != nil {
		mode = fmt.Sprintf("%o", *u.Mode)
	}
	j.treeName = u.Name
	j.shared = []string{
		"x_id=" + id, "x_name=" + u.Name, "x_tree=" + u.placement(j.Path), "x_mode=" + mode, "x_force=" + flag(u.ForceMode),
		fmt.Sprint("x_lease=", resumeLease.Seconds()),
		"x_owner=" + u.Owner, "x_perms=" + flag(u.Perms), "x_resume=" + flag(u.Resume), "x_sparse=" + flag(u.Sparse),
		"x_plan=" + flag(u.Plan), "x_parents=" + flag(u.Parents), "x_delete=" + flag(u.Delete),
	}
}

// placement tells the scripts where a tree goes, which may not depend on what exists. It is empty for a file.
func (u *Upload) placement(destination string) string {
	switch {
	case !u.Tree:
		return ""
	case u.Name == manifest.Top || u.Name == "":
		return "contents"
	case manifest.NamesDirectory(destination):
		return "inside"
	}
	return "new"
}

// source hashes an upload, and ends only if that agrees with the sender.
type source struct {
	*manifest.Digester
	job    *Job
	upload *Upload
}

func (s *source) Read(p []byte) (int, error) {
	n, err := io.TeeReader(s.upload.Data, s.Digester).Read(p)
	if errors.Is(err, io.EOF) && s.Digest() != s.upload.Committed() {
		err = s.job.fail(fault.ChecksumMismatch, "the data does not match its commit")
	}
	return n, err
}

// offer is the prepare script's answer.
type offer struct {
	verdict, packing, path string
	// basis is offered to the node, and kept only if it describes that.
	basis *basis
}

func (o *offer) read(stdout pipes) error {
	reply, err := stdout.ReadSlice(0)
	if words := strings.SplitN(strings.TrimSuffix(string(reply), "\x00"), " ", 3); len(words) == 3 {
		o.verdict, o.packing, o.path = words[0], words[1], words[2]
	}
	if err != nil || o.verdict != "patch" || o.basis == nil {
		o.basis = nil
		return err
	}
	o.verdict = "send"
	return o.basis.read(stdout)
}

func digestArgs(d *manifest.Digest) map[string]any {
	if d == nil {
		return map[string]any{}
	}
	return map[string]any{"size": d.Size, "sha": hex.EncodeToString(d.SHA256[:])}
}

func flag(on bool) string {
	if on {
		return "1"
	}
	return ""
}

func (j *Job) Put(ctx context.Context, u Upload) (Result, error) {
	if err := j.refuseSetID(&u, nil); err != nil {
		return Result{}, err
	}
	j.share(&u)
	src := &source{manifest.NewDigester(), j, &u}
	head, err := j.readHead(ctx, src)
	if err != nil {
		return Result{}, err
	}
	var o offer
	var how delivery
	rest := io.Reader(bytes.NewReader(head))
	u.partSize = rangeSize
	if u.Tree && !u.Resume {
		u.partSize = j.partSize(int64(len(head)))
	}
	if len(head) < stripeFrom && u.partSize == rangeSize {
		offered := j.newBasis(&u)
		u.Expected = new(src.Digest())
		o, err = j.putSmall(ctx, &u, head, offered)
	} else {
		rest = io.MultiReader(rest, src)
		o, how, err = j.putLarge(ctx, &u, rest, src)
	}
	if err == nil && o.verdict == "special" {
		err = j.putDevice(ctx, &u, rest, src)
	}
	if err != nil { // src may still be in use
		return Result{}, err
	}
	result := j.result(src.Digest(), o.path)
	result.ViaS3, result.Resumed = how.viaS3, how.resumed
	result.Unchanged = o.verdict == "same" && u.Expected != nil
	if result.Unchanged {
		result.Digest = *u.Expected
	}
	return result, nil
}

// refuseSetID keeps a caller who may use only some paths from making a program that gives more.
func (j *Job) refuseSetID(u *Upload, entries []manifest.Entry) error {
	const setID = 0o6000
	isProgram := func(entry manifest.Entry) bool { return entry.Kind != manifest.Directory && entry.Mode&setID != 0 }
	if j.Allowed != nil && (u.Mode != nil && *u.Mode&setID != 0 || slices.ContainsFunc(entries, isProgram)) {
		return j.fail(fault.PolicyDenied, "the daemon's policy has paths, and so allows no set-id file")
	}
	return nil
}

// delivery is how a large upload went.
type delivery struct {
	viaS3   bool
	resumed int64
}

// readHead reads as much as tells a small file from a large one.
func (j *Job) readHead(ctx context.Context, src *source) ([]byte, error) {
	var head []byte
	done := make(chan error, 1)
	go func() {
		var err error
		head, err = io.ReadAll(io.LimitReader(src, stripeFrom))
		done <- err
	}()
	select {
	case err := <-done:
		return head, err
	case <-time.After(slowSource):
	}
	if !src.upload.Resume { // which must first wait for other puts
		if err := j.checkDestination(ctx); err != nil {
			return nil, err
		}
	}
	err := <-done
	return head, err
}

// checkDestination passes a file that exists, as the data may turn out to be the same.
func (j *Job) checkDestination(ctx context.Context) error {
	_, err := j.run(ctx, step{script: node.PutCheck, args: map[string]any{"early": flag(true)}})
	if j.scriptsLitter.Load() {
		j.discard(ctx)
	}
	return err
}

// putSmall takes one stdout.process, and for the smallest files one round trip.
func (j *Job) putSmall(ctx context.Context, u *Upload, data []byte, offered *basis) (o offer, err error) {
	s := step{script: node.PutSmall, args: offered.addTo(digestArgs(u.Expected)), publishes: true}
	if u.Tree { // a second attempt would find the first's directory, and go inside it
		s.script, s.once, s.grace = node.PutSmallTree, always, unpackGrace
	}
	if len(data) < askFrom && offered == nil {
		s.stdin = j.pack(packPlain, data)
	}
	s.talk = func(stdout pipes) error {
		o.basis = offered
		err := o.read(stdout)
		if err == nil && o.verdict == "send" && s.stdin == nil {
			if stdout.process.Session().Runner == phases.Python { // it compresses, and remembers plain data
				o.packing = packPlain
			}
			contents := data
			if o.basis != nil {
				contents = o.basis.diff(data)
			}
			send(stdout.process, j.pack(o.packing, contents))
		}
		return err
	}
	_, err = j.run(ctx, s)
	mayHaveLeftFiles := j.scriptsLitter.Load() || j.cutShort.Load() || u.Tree && o.verdict == "send"
	if err != nil && mayHaveLeftFiles {
		j.discard(ctx)
	}
	return o, err
}

// discard removes the temporary file. If that fails too, the guard will see to it.
func (j *Job) discard(ctx context.Context) { j.cleanUp(ctx, node.PutDiscard) }

func (j *Job) cleanUp(ctx context.Context, s *node.CopyStep) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	_, _ = j.run(ctx, step{script: s})
}

func (j *Job) putLarge(ctx context.Context, u *Upload, data io.Reader, src *source) (o offer, how delivery, err error) {
	offered := j.newBasis(u)
	args := offered.addTo(digestArgs(u.Expected))
	args["keep"] = guardTimeout.Seconds()
	if u.Resume {
		args["keep"] = keptFor.Seconds()
	}
	_, err = j.run(ctx, step{script: node.PutPrepare, args: args, talk: func(stdout pipes) error {
		o.basis = offered
		return o.read(stdout)
	}})
	defer func() {
		mayHaveLeftFiles := o.verdict == "send" || j.cutShort.Load() || j.scriptsLitter.Load()
		switch {
		case err == nil || !mayHaveLeftFiles:
		case !u.Resume:
			j.discard(ctx)
		case o.verdict == "send" && !fault.From(err).Reason.Passing(): // else the lease runs out sooner
			j.cleanUp(ctx, node.PutRelease)
		}
	}()
	if err != nil || o.verdict != "send" {
		return o, how, err
	}
	defer j.keepTemporary(ctx, u.Resume)()

	var kept keptRanges
	if u.Resume {
		if kept, err = j.readKept(ctx); err != nil {
			return o, how, err
		}
	}
	how.viaS3 = u.Expected != nil && len(kept) == 0 && j.useS3(ctx, u.Expected.Size)
	var onlyPatch []byte
	switch {
	case how.viaS3:
		err = j.putViaS3(ctx, u, data)
	case o.basis != nil && o.basis.isOfUse() && len(kept) == 0:
		onlyPatch, err = j.putPatches(ctx, u, data, o.packing, o.basis)
	default:
		how.resumed, err = j.putRanges(ctx, u, data, o.packing, kept)
	}
	if err != nil {
		return o, how, err
	}
	publish := step{script: node.PublishFile, args: digestArgs(new(src.Digest())), publishes: true}
	switch {
	case u.Tree:
		publish.script, publish.once, publish.grace = node.PublishTree, always, unpackGrace
	case onlyPatch != nil:
		publish.script, publish.stdin = node.PatchAndPublish, onlyPatch
		o.basis.addTo(publish.args)["patch"] = "unsynced"
	}
	_, err = j.run(ctx, publish)
	return o, how, err
}

// keepTemporary touches the temporary file for as long as the put lasts.
func (j *Job) keepTemporary(ctx context.Context, isLeased bool) (stop func()) {
	interval := touchInterval
	if isLeased {
		interval = resumeLease / 3
	}
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
				_, _ = j.run(ctx, step{script: node.PutTouch})
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func (j *Job) putRanges(
	ctx context.Context, u *Upload, data io.Reader, packing string, kept keptRanges,
) (resumed int64, _ error) {
	stripes, ctx := errgroup.WithContext(ctx)
	stripes.SetLimit(j.stripes())
	var sent atomic.Int64
	for offset, more := int64(0), true; more && ctx.Err() == nil; offset += u.partSize {
		buffer := rangeBuffers.Get().(*[rangeSize]byte)
		n, err := io.ReadFull(data, buffer[:u.partSize])
		more = err == nil
		if !more && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			stripes.Go(func() error { return err })
			break
		}
		isKept := kept.holds(offset, buffer[:n])
		isHole := u.Sparse && offset/rangeSize >= int64(len(kept)) && !j.scriptsLitter.Load() && isZeros(buffer[:n])
		if isKept {
			resumed += int64(n)
		}
		if isKept || isHole {
			rangeBuffers.Put(buffer)
			u.OnProgress(sent.Add(int64(n)))
			continue
		}
		stdin := j.pack(packing, buffer[:n])
		rangeBuffers.Put(buffer)
		if n == 0 {
			break
		}
		stripes.Go(func() error {
			_, err := j.run(ctx,
				step{script: node.PutRange, args: map[string]any{"page": offset / pageSize}, bulk: true, stdin: stdin})
			if err == nil {
				u.OnProgress(sent.Add(int64(n)))
			}
			return err
		})
	}
	cancelled := ctx.Err()
	return resumed, cmp.Or(stripes.Wait(), cancelled)
}

func isZeros(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// putDevice cannot be atomic, but still compares checksums.
func (j *Job) putDevice(ctx context.Context, u *Upload, data io.Reader, src *source) error {
	var sum []byte
	_, err := j.run(ctx, step{
		script:    node.PutDevice,
		once:      always,
		publishes: true,
		talk: func(stdout pipes) (err error) {
			if _, err := io.Copy(stdout.process, &countingReader{Reader: data, onProgress: u.OnProgress}); err != nil {
				return err
			}
			stdout.process.CloseStdin()
			sum, err = stdout.ReadSlice('\n')
			sum = bytes.Clone(sum)
			return err
		},
	})
	if err != nil {
		return err
	}
	if err := j.verify(string(sum), src.Digest()); err != nil {
		e := fault.From(err)
		e.MayHaveStarted = true // the device has been written to
		return e
	}
	return nil
}

func (j *Job) verify(nodeSum string, digest manifest.Digest) error {
	if strings.TrimSpace(nodeSum) != hex.EncodeToString(digest.SHA256[:]) {
		return j.fail(fault.ChecksumMismatch, "the two ends have different SHA-256 sums")
	}
	return nil
}
