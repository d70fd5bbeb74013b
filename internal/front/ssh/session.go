package ssh

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/crypto/ssh"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/lazy"
)

const (
	// endOfWrite is how OpenSSH tells that its stdout has been closed.
	endOfWrite   = "eow@openssh.com"
	maxVariables = 1024
	// So many requests can wait while a command starts, without holding up the connection.
	maxWaitingRequests = 256
)

var variableName = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_]*$`)

// session is a channel for one shell, command or subsystem.
type session struct {
	*connection
	channel ssh.Channel
	// ctx ends with the channel.
	ctx context.Context

	// What was asked for before the start.
	env        []string
	terminal   *client.Size
	modes      []string
	wantsAgent bool

	started bool
	cmd     *client.Cmd // nil unless it has started well
	// unwanted is closed once the client's stdout has been, and exited once only a child holds the output.
	unwanted, exited chan struct{}

	// These are used in turn with the command's output.
	system              string // the node's OS, which numbers the signals
	sentEOF, sentStatus bool
}

func (c *connection) serveSession(request ssh.NewChannel) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(c.ctx)
	s := &session{connection: c, channel: channel, ctx: ctx, unwanted: make(chan struct{}), exited: make(chan struct{})}
	waiting := make(chan *ssh.Request, maxWaitingRequests)
	go func() {
		defer close(waiting)
		defer cancel()
		for request := range requests {
			if request.Type == endOfWrite && !s.isUnwanted() { // here, so that it is known before the channel's end
				close(s.unwanted)
			}
			waiting <- request
		}
	}()
	for request := range waiting {
		switch request.Type {
		case Shell, Exec, Subsystem:
			s.begin(request)
		default:
			_ = request.Reply(s.take(request) == nil, nil)
		}
	}
}

// begin answers once the command is on its way, as a client may then leave.
// It accepts even what has failed, as only an accepted request can say why.
func (s *session) begin(request *ssh.Request) {
	var what struct{ Text string }
	isMalformed := request.Type != Shell && ssh.Unmarshal(request.Payload, &what) != nil
	if s.started || isMalformed {
		_ = request.Reply(false, nil)
		return
	}
	s.started = true
	finish := s.start(request.Type, what.Text)
	_ = request.Reply(true, nil)
	s.tasks.Go(finish)
}

func (s *session) take(request *ssh.Request) error {
	switch request.Type {
	case "window-change":
		return s.takeResize(request.Payload)
	case "signal":
		return s.takeSignal(request.Payload)
	case endOfWrite:
		return s.steer((*client.Cmd).CloseStdout)
	}
	if s.started {
		return errors.ErrUnsupported
	}
	switch request.Type {
	case "env":
		return s.takeVariable(request.Payload)
	case "pty-req":
		return s.takeTerminal(request.Payload)
	case "auth-agent-req@openssh.com":
		s.wantsAgent = true
		return nil
	}
	return errors.ErrUnsupported // such as x11-req, which clients report themselves
}

func (s *session) takeVariable(payload []byte) error {
	var variable struct{ Name, Value string }
	if err := ssh.Unmarshal(payload, &variable); err != nil {
		return err
	}
	if !variableName().MatchString(variable.Name) || len(s.env) >= maxVariables {
		return fmt.Errorf("the variable %.40q cannot be set", variable.Name)
	}
	s.env = append(s.env, variable.Name+"="+variable.Value)
	return nil
}

func (s *session) takeTerminal(payload []byte) error {
	var terminal struct {
		Kind                      string
		Cols, Rows, Width, Height uint32
		Modes                     []byte
	}
	if err := ssh.Unmarshal(payload, &terminal); err != nil {
		return err
	}
	s.terminal = &client.Size{Rows: int(terminal.Rows), Cols: int(terminal.Cols)}
	s.modes = sttyWords(terminal.Modes)
	if terminal.Kind != "" {
		s.env = append(s.env, "TERM="+terminal.Kind)
	}
	return nil
}

func (s *session) takeResize(payload []byte) error {
	var given struct{ Cols, Rows, Width, Height uint32 }
	if err := ssh.Unmarshal(payload, &given); err != nil {
		return err
	}
	size := client.Size{Rows: int(given.Rows), Cols: int(given.Cols)}
	if !s.started && s.terminal != nil {
		s.terminal = &size
		return nil
	}
	return s.steer(func(cmd *client.Cmd) error { return cmd.Resize(size) })
}

func (s *session) takeSignal(payload []byte) error {
	var signal struct{ Name string }
	if err := ssh.Unmarshal(payload, &signal); err != nil {
		return err
	}
	if !canSend(signal.Name) {
		return errors.ErrUnsupported
	}
	return s.steer(func(cmd *client.Cmd) error { return cmd.Signal(signal.Name) })
}

func (s *session) steer(step func(*client.Cmd) error) error {
	if s.cmd == nil {
		return errors.New("no command is running")
	}
	return step(s.cmd)
}
