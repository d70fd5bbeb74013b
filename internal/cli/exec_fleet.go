package cli

import (
	"bytes"
	"context"
	"os"
	"sync"
	"time"

	"github.com/ssmd/ssmd/client"
)

// runOnFleet gives every node the same stdin, unless that is a terminal.
func (o *execOptions) runOnFleet() error {
	var stdin *spool
	if !o.noStdin && !o.fleet.dryRun && o.fleet.file != "-" && !isTerminal(os.Stdin) {
		var err error
		if stdin, err = newSpool(os.Stdin); err != nil {
			return err
		}
	}
	running := &runningCommands{cancels: map[*client.Cmd]context.CancelFunc{}}
	work := func(ctx context.Context, c *client.Client, node member, screen *console) (any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		began, cmd := time.Now(), o.command(ctx, c, node.target)
		if stdin != nil {
			cmd.Stdin = stdin.reader()
		}
		var stdout, stderr bytes.Buffer
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		if !o.json {
			lines := [...]*lineWriter{screen.lines(os.Stdout, node.label+": "), screen.lines(os.Stderr, node.label+": ")}
			cmd.Stdout, cmd.Stderr = lines[0], lines[1]
			defer lines[0].flush()
			defer lines[1].flush()
		}
		err := running.run(cmd, cancel)
		if o.verbose && cmd.Session() != nil {
			describeSession(screen.writer(os.Stderr), cmd.Session(), time.Since(began))
		}
		result := newExecResult(node.label, cmd.Session(), began, err)
		result.output = newOutput(stdout.Bytes(), stderr.Bytes())
		return result, err
	}
	failed := func(node string, err error) any {
		result := newExecResult(node, nil, time.Now(), err)
		result.output = newOutput(nil, nil)
		return result
	}
	return o.fleet.run(&o.common, fleetJob{method: "Exec", work: work, failed: failed, interrupt: running.interrupt})
}

// runningCommands lets one Ctrl-C reach many.
type runningCommands struct {
	mu          sync.Mutex
	cancels     map[*client.Cmd]context.CancelFunc
	interrupted bool
}

func (r *runningCommands) run(cmd *client.Cmd, cancel context.CancelFunc) error {
	r.mu.Lock()
	r.cancels[cmd] = cancel
	if r.interrupted {
		cancel()
	}
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.cancels, cmd)
	}()
	return cmd.Run()
}

// interrupt signals the commands that have started, and cancels those that have not.
func (r *runningCommands) interrupt() (signalled bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupted = true
	for cmd, cancel := range r.cancels {
		if cmd.Signal("INT") == nil {
			signalled = true
		} else {
			cancel()
		}
	}
	return signalled
}
