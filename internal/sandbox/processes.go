package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Processes returns the command lines of what the node's sessions are running
// or have left running, by pid. It finds nothing on systems without /proc.
func (s *Sandbox) Processes(target string) map[int]string { return s.nodes[target].processes() }

func (n *node) processes() map[int]string {
	found := map[int]string{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if !n.owns(pid, dir) {
			continue
		}
		if line, _ := os.ReadFile(dir + "/cmdline"); len(line) > 0 { // a zombie has none
			found[pid] = strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return found
}

func (n *node) owns(pid int, dir string) bool {
	if n.machine != nil { // sudo and su clear the environment, but cannot leave the namespace
		mounts, _ := os.Readlink(dir + "/ns/mnt")
		isOurs := pid == n.machine.holder.Process.Pid || n.real != nil && pid == n.real.pid()
		return mounts == n.machine.namespace && !isOurs
	}
	environ, _ := os.ReadFile(dir + "/environ")
	return slices.Contains(strings.Split(string(environ), "\x00"), n.marker())
}

// killProcesses gives runners a moment to clean up after their hangup first.
func (n *node) killProcesses() {
	for round := 0; round < 200; round++ {
		left := n.processes()
		if len(left) == 0 {
			return
		}
		for pid := range left {
			if round >= 20 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
}
