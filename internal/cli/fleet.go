package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/textfile"
)

// fleetOptions choose many nodes in place of TARGET.
type fleetOptions struct {
	flags       *pflag.FlagSet
	tags        []string
	file        string
	concurrency int
	maxErrors   int
	dryRun      bool
}

func (f *fleetOptions) addFlags(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringArrayVar(&f.tags, "tag", nil, "in place of TARGET, every node with this `Key=Value`; may be repeated")
	flags.StringVar(&f.file, "targets", "", "in place of TARGET, the nodes in this `file`, one to a line")
	flags.IntVar(&f.concurrency, "concurrency", 64, "work on this many nodes at once")
	flags.IntVar(&f.maxErrors, "max-errors", 0, "start on no more nodes once more than this many have failed (default no limit)")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only list the nodes")
}

func (f *fleetOptions) chosen() bool {
	return f.flags != nil && (f.flags.Changed("tag") || f.flags.Changed("targets"))
}

func (f *fleetOptions) validate(cmd *cobra.Command, target string) error {
	var err error
	switch changed := f.flags.Changed; {
	case !f.chosen() && (changed("concurrency") || changed("max-errors") || changed("dry-run")):
		err = errors.New("--concurrency, --max-errors and --dry-run need --tag or --targets")
	case f.chosen() && target != "", changed("tag") && changed("targets"):
		err = errors.New("give only one of TARGET, --tag and --targets")
	case f.chosen() && (changed("tty") || changed("result-fd")):
		err = errors.New("-t and --result-fd are for one node")
	case f.concurrency < 1 || f.maxErrors < 0:
		err = errors.New("--concurrency must be at least 1, and --max-errors at least 0")
	default:
		return nil
	}
	return usageError(cmd, err)
}

func (f *fleetOptions) nodes(ctx context.Context, c *client.Client, route client.Route) (nodes []string, err error) {
	if len(f.tags) == 0 {
		return readTargets(f.file)
	}
	found, err := c.Targets(ctx, route, client.TargetQuery{Tags: f.tags, SkipNameTags: true})
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("no node matches --tag %s; `ssmd targets` lists the nodes", strings.Join(f.tags, " --tag "))
	}
	for _, target := range found {
		nodes = append(nodes, target.GetId())
	}
	slices.Sort(nodes)
	return slices.Compact(nodes), err
}

// readTargets takes a node named twice once, so that nothing runs twice.
func readTargets(path string) (nodes []string, err error) {
	var data []byte
	if path == "-" {
		data, err = io.ReadAll(os.Stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for i, line := range strings.Split(textfile.Decode(data), "\n") {
		line, _, _ = strings.Cut(" "+strings.ReplaceAll(line, "\t", " "), " #")
		line = strings.TrimSpace(line)
		name, isName := strings.CutPrefix(line, "name:")
		if isName {
			line = "name:" + strings.TrimSpace(name)
		} else if strings.ContainsFunc(line, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`,;"'#`, r) }) {
			return nil, fmt.Errorf("%s:%d: %.60q is not one node's id, or name: and a name", path, i+1, line)
		}
		if line != "" && !seen[line] {
			nodes, seen[line] = append(nodes, line), true
		}
	}
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%s names no node", path)
	}
	return nodes, nil
}

// fleetWork does the job on one node, and returns its result for --json.
type fleetWork func(ctx context.Context, c *client.Client, node string, screen *console) (result any, err error)

// run does work on every chosen node. The status is that of the worst failure.
func (f *fleetOptions) run(o *common, work fleetWork) error {
	c, err := o.connect()
	if err != nil {
		return err
	}
	defer c.Close()
	ctx := interruptible(nil)
	nodes, err := f.nodes(ctx, c, o.route)
	if err != nil {
		return err
	}
	screen := newConsole()
	if f.dryRun {
		for _, node := range nodes {
			if o.json {
				screen.printJSON(map[string]string{"target": node})
			} else {
				screen.print(os.Stdout, []byte(node+"\n"))
			}
		}
		return screen.err
	}

	tally := &tally{screen: screen, total: len(nodes)}
	slots := make(chan struct{}, f.concurrency)
	var workers sync.WaitGroup
	for _, node := range nodes {
		slots <- struct{}{}
		if ctx.Err() != nil || f.flags.Changed("max-errors") && tally.failures() > f.maxErrors {
			if tally.skipped = append(tally.skipped, node); o.json {
				screen.printJSON(map[string]any{"target": node, "skipped": true})
			}
			<-slots
			continue
		}
		workers.Go(func() {
			defer func() { <-slots }()
			tally.begin()
			result, err := work(ctx, c, node, screen)
			if o.json {
				screen.printJSON(result)
			}
			tally.end(node, err)
		})
	}
	workers.Wait()
	screen.setStatus("")
	return errors.Join(screen.err, tally.summarise(context.Cause(ctx)))
}

// tally counts a fleet's results.
type tally struct {
	screen *console
	total  int

	mu             sync.Mutex
	running, done  int
	failed         map[string][]string // nodes by what went wrong
	failedN, worst int
	skipped        []string
}

func (t *tally) failures() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failedN
}

func (t *tally) begin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running++
	t.show()
}

func (t *tally) end(node string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running--
	t.done++
	if err != nil {
		what := err.Error()
		if failure, ok := errors.AsType[*client.Error](err); ok {
			if what = failure.Reason; failure.MayHaveStarted {
				what += ", may have run"
			}
			if failure.Target = node; t.failed[what] != nil {
				failure.Hint = "" // once is enough
			}
			report(t.screen.writer(os.Stderr), failure)
		}
		if t.failed == nil {
			t.failed = map[string][]string{}
		}
		t.failed[what], t.failedN, t.worst = append(t.failed[what], node), t.failedN+1, max(t.worst, statusOf(err))
	}
	t.show()
}

func (t *tally) show() {
	t.screen.setStatus(fmt.Sprintf("%d of %d nodes done, %d failed, %d running", t.done, t.total, t.failedN, t.running))
}

func (t *tally) summarise(interrupted error) error {
	if t.failedN+len(t.skipped) == 0 {
		return nil
	}
	lines := []string{}
	for what, nodes := range t.failed {
		slices.Sort(nodes)
		lines = append(lines, fmt.Sprintf("  %s: %s", what, strings.Join(nodes, " ")))
	}
	if slices.Sort(lines); len(t.skipped) > 0 {
		lines = append(lines, "  not tried: "+strings.Join(t.skipped, " "))
	}
	say(os.Stderr, "%d of %d nodes failed\n%s", t.failedN, t.total, strings.Join(lines, "\n"))
	if interrupted != nil {
		return interrupted
	}
	return exitStatus(t.worst)
}
