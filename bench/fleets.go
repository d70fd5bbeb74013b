package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/sandbox"
)

// onFleet returns the time of one command on all nodes, from no daemon, and how many calls were throttled.
func onFleet(rtt time.Duration, nodes []sandbox.Node, line string, flags ...string) (spent float64, throttled int) {
	w := newWorld(sandbox.Config{RoundTrip: rtt, Nodes: nodes})
	defer w.close()
	var output string
	spent = seconds(func() {
		output = w.run(append(append([]string{"ssmd", "exec", "--json", "--tag", "Env=bench"}, flags...), line)...)
	})
	done := 0
	for result := range strings.Lines(output) {
		if strings.Contains(result, `"status":0`) {
			done++
		}
	}
	if done != len(nodes) {
		check(fmt.Errorf("%d of %d nodes answered", done, len(nodes)))
	}
	for _, call := range w.Calls("") {
		if call.Error == sandbox.Throttled {
			throttled++
		}
	}
	w.Terminate("") // sooner than the quota would let the daemon
	return spent, throttled
}

func thousand(rtt time.Duration) {
	nodes := manyNodes(1000, nil)
	header("One command on 1,000 cold simulated nodes", "Time", "Against sessions", "Calls throttled")
	bySessions, throttled := onFleet(rtt, nodes, "uname", "--runner", "sh") // 1,000 Pythons would not fit in memory
	row("By sessions | %.1f s | | %d", bySessions, throttled)
	for _, size := range []int{100, 10_000} {
		spent, throttled := onFleet(rtt, nodes, fmt.Sprintf("printf '%%%ds\\n' x", size), "--via", "run-command")
		row("By Run Command, with %d bytes of output | %.1f s | %.1f× | %d", size, spent, bySessions/spent, throttled)
	}
}

func accounts(rtt time.Duration) {
	nodes := manyNodes(300, openLight)
	header("Sessions to 300 cold nodes with no process behind them", "Time", "Against one account", "Calls throttled")
	inOne, throttled := onFleet(rtt, nodes, "true")
	row("In one account | %.1f s | | %d", inOne, throttled)
	for i := range nodes {
		nodes[i].Account = fmt.Sprintf("%012d", i%10+1)
	}
	inTen, throttled := onFleet(rtt, nodes, "true", "--org-role", "ops")
	row("In ten | %.1f s | %.1f× | %d", inTen, inOne/inTen, throttled)
}
