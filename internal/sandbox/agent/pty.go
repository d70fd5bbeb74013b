package agent

import (
	"os"
	"os/exec"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

type ptyTerminal struct {
	*os.File
	shell *os.Process
}

// StartPty runs shell on a new pty of no size, as the agent does.
func StartPty(shell *exec.Cmd) (Terminal, error) {
	master, err := pty.Start(shell)
	if err != nil {
		return nil, err
	}
	defer master.Close()
	go func() { _ = shell.Wait() }()

	// Only a descriptor in non-blocking mode lets Close end a Read or Write.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = syscall.SetNonblock(fd, true)
	}
	if err != nil {
		return nil, err
	}
	return &ptyTerminal{os.NewFile(uintptr(fd), "pty"), shell.Process}, nil
}

func (t *ptyTerminal) Resize(rows, cols uint16) {
	if raw, err := t.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols})
		})
	}
}

func (t *ptyTerminal) Kill() { _ = t.shell.Kill() }
