package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/ssmd/ssmd/client"
)

// tally counts a fleet's results.
type tally struct {
	screen *console
	total  int

	mu             sync.Mutex
	running, done  int
	failed         map[string][]string // nodes by what went wrong
	failedN, worst int
	cancelled      int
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
			what = failure.Reason
			if what == client.ReasonCancelled {
				t.cancelled++
			}
			if failure.MayHaveStarted {
				what += ", may have run"
			}
			failure.Target = node
			if t.failed[what] != nil {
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
	slices.Sort(lines)
	if len(t.skipped) > 0 {
		lines = append(lines, "  not tried: "+strings.Join(t.skipped, " "))
	}
	say(os.Stderr, "%d of %d nodes failed\n%s", t.failedN, t.total, strings.Join(lines, "\n"))
	if interrupted != nil {
		return interrupted
	}
	return exitStatus(t.worst)
}
