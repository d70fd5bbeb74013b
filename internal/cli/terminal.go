package cli

import (
	"os"
	"os/signal"
	"syscall"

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

// attachTerminal passes keys and size changes to a command that has a terminal.
func attachTerminal(cmd *client.Cmd) (restore func()) {
	if cmd.Terminal == nil || cmd.Stdin == nil || !isTerminal(os.Stdin) {
		return func() {}
	}
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	resized := notify(syscall.SIGWINCH)
	_ = cmd.Resize(terminalSize()) // it may have changed while connecting
	go func() {
		for range resized {
			_ = cmd.Resize(terminalSize()) // fails only once the command has ended
		}
	}()
	return func() {
		signal.Stop(resized)
		close(resized)
		if err == nil {
			_ = term.Restore(int(os.Stdin.Fd()), before)
		}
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
