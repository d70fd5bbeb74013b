package jobs

import (
	"cmp"
	"context"
	"io"

	"github.com/ssmd/ssmd/internal/daemon/nodescript"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session"
)

// Position is how much of one job's output a caller has.
type Position struct {
	ID             string
	Stdout, Stderr int64
}

// Follower is a job's caller.
type Follower struct {
	From Position
	// Detach leaves once the job has been found.
	Detach bool
	// OnFound is called once, before any output.
	OnFound        func(session.Info, *Job) error
	Stdout, Stderr io.Writer
}

// Start starts a job unless its name is taken, and follows it. With a Position, it only follows.
// It returns the job as it last stood, even beside an error, or nil if it was not found.
func (n Node) Start(ctx context.Context, spec *Spec, follower Follower) (*Job, error) {
	if follower.From.ID != "" {
		return n.Attach(ctx, spec.Name, follower)
	}
	fingerprint, err := spec.fingerprint(n.Request.Target)
	if err != nil {
		return nil, err
	}
	a := &attachment{Follower: follower, node: n, name: spec.Name, spec: spec, fingerprint: fingerprint}
	return a.run(ctx)
}

// Attach follows a job as Start does, and starts none.
func (n Node) Attach(ctx context.Context, name string, follower Follower) (*Job, error) {
	a := &attachment{Follower: follower, node: n, name: name}
	return a.run(ctx)
}

// attachment follows one job, over as many sessions as that takes.
type attachment struct {
	Follower
	node        Node
	name        string
	spec        *Spec // nil if there is nothing to start
	fingerprint []string
	job         *Job
}

func (a *attachment) run(ctx context.Context) (*Job, error) {
	if a.From.Stdout < 0 || a.From.Stderr < 0 {
		return nil, fault.Invalid("the position is beyond any job's output")
	}
	err := a.node.persist(ctx, a.From.ID != "", func(onContact func()) error { return a.attempt(ctx, onContact) })
	switch {
	case err != nil:
		return a.job, err
	case a.Detach && a.job.State() == Lost:
		return a.job, a.job.lost()
	case a.Detach:
		return a.job, nil
	}
	return a.job, a.job.verdict([2]int64{a.From.Stdout, a.From.Stderr})
}

func (a *attachment) step() *step {
	s := newStep("open follow", a.name)
	if a.Detach {
		s.scripts = "open"
	}
	if a.spec != nil {
		s.scripts = "start " + s.scripts
		a.spec.arm(s, a.fingerprint)
	}
	s.set("stdout", a.From.Stdout)
	s.set("stderr", a.From.Stderr)
	return s
}

func (a *attachment) attempt(ctx context.Context, onContact func()) error {
	var stdin io.Reader
	if a.spec != nil && a.spec.Stdin.Size() > 0 {
		stdin = a.spec.Stdin.Reader()
	}
	v, err := a.node.visit(ctx, a.step(), stdin, counted{a.Stderr, &a.From.Stderr})
	if err != nil {
		return err
	}
	defer v.process.Close()
	onContact()
	if err := a.accept(v); err != nil || a.Detach {
		return err
	}
	return v.awaitEnd(counted{a.Stdout, &a.From.Stdout})
}

// accept holds on to the job that was found. If that is removed, no later attempt starts another.
func (a *attachment) accept(v *visit) error {
	if err := v.job.check(a.From.ID, a.fingerprint); err != nil {
		return err
	}
	isFirst := a.job == nil
	a.job, a.spec, a.From.ID = v.job, nil, v.job.ID
	if isFirst {
		return a.OnFound(v.process.Session(), a.job)
	}
	return nil
}

type counted struct {
	to    io.Writer
	total *int64
}

func (c counted) Write(data []byte) (n int, err error) {
	if len(data) > 0 {
		n, err = c.to.Write(data)
	}
	*c.total += int64(n)
	return n, err
}

// visit is a run of open.sh, once that has reported the job.
type visit struct {
	process                 *session.Process
	job                     *Job
	stderr                  sections
	complaints, first, last nodescript.Complaints
}

// The marks that end the first report and the last.
const firstReported, lastReported = 2, 4

// visit gives the job's own stderr to that writer, but not before awaitEnd.
func (n Node) visit(ctx context.Context, s *step, stdin io.Reader, stderr io.Writer) (*visit, error) {
	process, err := n.start(ctx, s, stdin != nil)
	if err != nil {
		return nil, err
	}
	v := &visit{process: process, job: &Job{Name: s.name}}
	v.stderr = sections{mark: []byte("\x1e" + s.nonce), writers: []io.Writer{&v.complaints, &v.first, stderr, &v.last}}
	answered := make(chan struct{})
	defer close(answered)
	if stdin != nil {
		go feed(process, stdin, answered)
	}
	for from := process.Stderr(); v.stderr.passed < firstReported; {
		// It reads only as far as the next mark could end.
		if _, err := io.CopyN(&v.stderr, from, int64(len(v.stderr.mark)-len(v.stderr.held))); err != nil {
			exit, err := process.Wait(io.Discard, io.Discard)
			return nil, cmp.Or[error](err, scriptError(s.name, exit.Status, string(v.complaints)))
		}
	}
	v.job.readReport(string(v.first))
	return v, nil
}

// feed stops once the node has answered: a job that exists needs no stdin.
func feed(process *session.Process, stdin io.Reader, answered <-chan struct{}) {
	defer process.CloseStdin() // the script checks the size
	for {
		select {
		case <-answered:
			return
		default:
		}
		if _, err := io.CopyN(process, stdin, 64<<10); err != nil {
			return
		}
	}
}

func (v *visit) awaitEnd(stdout io.Writer) error {
	exit, err := v.process.Wait(stdout, &v.stderr)
	if err != nil {
		return err
	}
	if v.stderr.passed == lastReported {
		v.job.readReport(string(v.last))
	}
	if v.stderr.passed < lastReported || v.job.State() == Running {
		return scriptError(v.job.Name, exit.Status, "")
	}
	return v.job.check("", nil)
}
