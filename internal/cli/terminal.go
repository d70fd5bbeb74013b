package cli

import (
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/ssmd/ssmd/client"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func terminalSize() client.Size {
	for _, f := range []*os.File{os.Stdin, os.Stdout, os.Stderr} {
		if cols, rows, err := term.GetSize(int(f.Fd())); err == nil && cols > 0 && rows > 0 {
			return client.Size{Rows: rows, Cols: cols}
		}
	}
	return client.Size{Rows: 24, Cols: 80}
}

func askForTerminal(cmd *client.Cmd) {
	cmd.Terminal = new(terminalSize())
	if kind := os.Getenv("TERM"); kind != "" {
		cmd.Env = append([]string{"TERM=" + kind}, cmd.Env...)
	}
}

// inForeground reports whether this process's group gets the terminal's signals.
func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}
