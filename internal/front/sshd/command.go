package sshd

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/crypto/ssh"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/front/sftp"
)

// run serves a request of type shell, exec or subsystem, up to its exit status.
func (s *session) run(kind, text string) {
	if s.wantsAgent {
		path, err := s.listenForAgent(s.ctx)
		if err != nil {
			s.tell(err)
		} else {
			s.env = append(s.env, "SSH_AUTH_SOCK="+path)
		}
	}
	cmd, err := s.start(kind, text)
	if err != nil {
		s.finish(err, "")
		return
	}
	s.tasks.Go(func() { s.applySteering(cmd) })
	s.finish(cmd.Wait(), cmd.Session().GetOs())
}

func (s *session) start(kind, text string) (*client.Cmd, error) {
	switch {
	case kind == "subsystem":
		return s.startSubsystem(text)
	case kind == "exec" && text == "":
		text = ":" // an empty line would mean a shell
	}
	cmd := s.loginCommand(text)
	cmd.Terminal, cmd.TerminalModes = s.terminal, s.modes
	cmd.Dense = s.terminal == nil
	err := cmd.Start()
	if s.terminal == nil || kind == "shell" || !hasReason(err, fault.Unsupported) {
		return cmd, err
	}
	// Provisioners ask for a terminal by habit. sshd too runs the command when it can give none.
	cmd = s.loginCommand(text)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.tell(errors.New("the command has no terminal, which needs a Unix node with Python"))
	return cmd, nil
}

func (s *session) startSubsystem(name string) (*client.Cmd, error) {
	if name != "sftp" {
		return nil, fmt.Errorf("the subsystem %.40q is not supported; sftp is", name)
	}
	cmd := s.loginCommand("")
	sftp.Prepare(cmd)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return cmd, sftp.Check(cmd)
}

func (s *session) loginCommand(line string) *client.Cmd {
	cmd := s.Client.Shell(s.ctx, s.route(), line)
	cmd.Login = true
	cmd.User = s.user
	cmd.Env = s.env
	cmd.Stdin = s.channel
	cmd.Stdout = stdout{s}
	cmd.Stderr = stderr{s}
	return cmd
}

func (s *session) applySteering(cmd *client.Cmd) {
	for {
		select {
		case step := <-s.steering:
			step(cmd)
		case <-s.ctx.Done():
			return
		}
	}
}

// stdout breaks as a pipe does, once nobody reads the client's.
type stdout struct{ *session }

func (w stdout) Write(data []byte) (int, error) {
	if w.unwanted.Load() {
		return 0, syscall.EPIPE
	}
	return w.channel.Write(data)
}

// finish sends the command's end. system is the node's OS, which numbers the signals.
func (s *session) finish(err error, system string) {
	exit, exited := errors.AsType[*client.ExitError](err)
	switch {
	case err == nil:
		s.sendStatus(0)
	case errors.Is(err, syscall.EPIPE):
		s.sendSignal("PIPE")
	case exited && signalName(system, exit.Signal) != "":
		s.sendSignal(signalName(system, exit.Signal))
	case exited && exit.Status%256 == 0: // ssh would cut a Windows status down to success
		s.sendStatus(1)
	case exited:
		s.sendStatus(uint32(exit.Status))
	default:
		s.tell(err)
		s.sendStatus(255)
	}
	_ = s.channel.CloseWrite()
}

func (s *session) sendStatus(status uint32) {
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{status}))
}

func (s *session) sendSignal(name string) {
	_, _ = s.channel.SendRequest("exit-signal", false, ssh.Marshal(struct {
		Name              string
		CoreDumped        bool
		Message, Language string
	}{Name: name}))
}

// tell writes a failure of ssmd's own to the client's stderr.
func (s *session) tell(err error) {
	var text bytes.Buffer
	s.Explain(&text, err)
	lines := text.Bytes()
	if s.terminal != nil { // the client's is raw
		lines = bytes.ReplaceAll(lines, []byte("\n"), []byte("\r\n"))
	}
	_, _ = stderr{s}.Write(lines)
}

// stderr has the command and tell take turns, as a channel's stream has room for one writer.
type stderr struct{ *session }

func (w stderr) Write(data []byte) (int, error) {
	w.stderrLock.Lock()
	defer w.stderrLock.Unlock()
	return w.channel.Stderr().Write(data)
}
