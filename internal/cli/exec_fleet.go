package cli

import (
	"bytes"
	"context"
	"os"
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
	return o.fleet.run(&o.common, func(ctx context.Context, c *client.Client, node string, screen *console) (any, error) {
		began, cmd := time.Now(), o.command(ctx, c, node)
		if stdin != nil {
			cmd.Stdin = stdin.reader()
		}
		var stdout, stderr bytes.Buffer
		if cmd.Stdout, cmd.Stderr = &stdout, &stderr; !o.json {
			lines := [...]*lineWriter{screen.lines(os.Stdout, node+": "), screen.lines(os.Stderr, node+": ")}
			cmd.Stdout, cmd.Stderr = lines[0], lines[1]
			defer lines[0].flush()
			defer lines[1].flush()
		}
		err := cmd.Run()
		if o.verbose && cmd.Session() != nil {
			describeSession(screen.writer(os.Stderr), cmd.Session(), time.Since(began))
		}
		result := newExecResult(node, cmd.Session(), began, err)
		result.output = newOutput(stdout.Bytes(), stderr.Bytes())
		return result, err
	})
}
