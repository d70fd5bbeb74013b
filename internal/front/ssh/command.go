package ssh

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
)

// lastInputTimeout is how long input may take to reach the daemon once its client has left.
const lastInputTimeout = 5 * time.Second

// waitsForStatus matches the clients that can have the end of file first. Others, such as a ControlMaster, close
// the channel then. sshd still sends them the status, but our library answers a close at once.
var waitsForStatus = lazy.Regexp(`^SSH-2\.0-(paramiko|AsyncSSH|Go\b)`)

// start serves a request of type shell, exec or subsystem. finish does the rest, up to its exit status.
func (s *session) start(kind, text string) (finish func()) {
	ctx, hangUp := context.WithCancel(context.WithoutCancel(s.ctx))
	stopWatching := context.AfterFunc(s.ctx, hangUp)
	var warnings []error
	warn := func(err error) { warnings = append(warnings, err) }
	cmd, err := Login{
		Client: s.Client, Route: s.route(), Name: s.conn.User(), Kind: kind, Text: text,
		Env: s.environment(warn), Terminal: s.terminal, Modes: s.modes, Warn: warn,
		Connect: s.connect,
	}.Start(ctx)
	if err == nil && stopWatching() {
		s.cmd = cmd
		go func() {
			defer hangUp()
			s.awaitLoss(ctx)
		}()
	}
	return func() {
		defer s.channel.Close()
		defer hangUp()
		for _, warning := range warnings {
			s.tell(warning)
		}
		if err == nil {
			s.system = cmd.Session().GetOs()
			cmd.Stdout, cmd.Stderr = leftWriter{s.channel}, leftWriter{s.channel.Stderr()}
			err = cmd.Wait()
		}
		if ctx.Err() == nil {
			s.sendEnd(err)
			s.sendEOF()
		}
	}
}

// awaitLoss returns when sshd would close the command's streams. Once the client has
// closed its stdout, the end of the channel leaves stderr open, and that of the command does not.
func (s *session) awaitLoss(running context.Context) {
	select {
	case <-running.Done():
	case <-s.unwanted:
	case <-s.ctx.Done():
	}
	lost := s.ctx
	if s.isUnwanted() && s.cmd.Terminal == nil {
		lost = s.connection.ctx
	}
	select {
	case <-running.Done():
	case <-s.exited:
	case <-lost.Done():
		select {
		case <-s.cmd.StdinDone():
		case <-time.After(lastInputTimeout):
		}
	}
}

// environment has the agent's socket once any of the connection's channels has asked for it.
func (s *session) environment(warn func(error)) []string {
	env := slices.Concat(s.env, s.variables)
	if s.wantsAgent || s.hasAgent.Load() {
		path, err := s.agentSocket()
		if err == nil {
			return append(env, "SSH_AUTH_SOCK="+path)
		}
		if s.wantsAgent {
			warn(err)
		}
	}
	return env
}

func (s *session) connect(cmd *client.Cmd) {
	cmd.Stdin = s.channel
	if waitsForStatus().Match(s.conn.ClientVersion()) {
		cmd.OnOutputClosed = s.sendEOF
	}
	cmd.OnOutputHeld = func() {
		s.sendEnd(cmd.HeldExit())
		close(s.exited)
	}
}

// sendEnd says nothing twice. A failure after a status replaces that, as output has been lost.
func (s *session) sendEnd(err error) {
	exit, exited := errors.AsType[*client.ExitError](err)
	if (err == nil || exited) && s.sentStatus {
		return
	}
	s.sentStatus = true
	switch {
	case err == nil:
		s.sendStatus(0)
	case s.isUnwanted() && fault.Is(err, fault.Cancelled): // as on Windows, which has no SIGPIPE
		s.sendSignal("PIPE")
	case exited && exit.Signal != 0:
		s.sendSignal(signalName(s.system, exit.Signal))
	case exited && exit.Status%256 == 0: // ssh would cut a Windows status down to success
		s.sendStatus(1)
	case exited:
		s.sendStatus(uint32(exit.Status))
	case s.ctx.Err() == nil:
		s.tell(err)
		s.sendStatus(255)
	}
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

func (s *session) isUnwanted() bool {
	select {
	case <-s.unwanted:
		return true
	default:
		return false
	}
}

func (s *session) sendEOF() {
	if !s.sentEOF && !s.isUnwanted() {
		s.sentEOF = true
		_ = s.channel.CloseWrite()
	}
}

// tell writes a failure of ssmd's own to the client's stderr, while that is open.
func (s *session) tell(err error) {
	if s.sentEOF {
		s.Explain(s.Log, err)
		return
	}
	var text bytes.Buffer
	s.Explain(&text, err)
	lines := text.Bytes()
	if s.terminal != nil { // the client's is raw
		lines = bytes.ReplaceAll(lines, []byte("\n"), []byte("\r\n"))
	}
	_, _ = s.channel.Stderr().Write(lines)
}

// leftWriter drops what is written once the client has left, whose last input may still be on its way.
type leftWriter struct{ io.Writer }

func (w leftWriter) Write(data []byte) (int, error) {
	_, _ = w.Writer.Write(data)
	return len(data), nil
}
