package phases

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ssmd/ssmd/internal/node"
)

// packedSockets is sent at a session's first tunnel, so that other sessions start no later for it.
var packedSockets = sync.OnceValue(func() []byte {
	opener := node.SocketOpener()
	return deflate([]byte(opener + "OPENER_SOURCE = " + strconv.Quote(opener) + "\n" + node.Sockets()))
})

// SocketRole says what an operation does with a socket.
type SocketRole string

// The roles. Check opens nothing, and ends once the runner has shown that it could.
const (
	SocketDial   SocketRole = "dial"
	SocketListen SocketRole = "listen"
	SocketAccept SocketRole = "accept"
	SocketCheck  SocketRole = "check"
)

// Socket is a socket for the runner to open. A connection's bytes are its
// operation's stdin and stdout, and it is Started once it is connected or bound.
type Socket struct {
	Role SocketRole
	// Path, if set, is a Unix socket's, in place of Host and Port.
	Path string
	Host string
	Port uint16
	// User, if set, opens a path or a listener, through sudo.
	User string
	// Timeout bounds a dial.
	Timeout time.Duration
	// Listener is where to accept.
	Listener *Op
}

// ErrNoSockets marks a node whose runner cannot open a Socket.
var ErrNoSockets = errors.New("this node's runner cannot carry a tunnel")

// socketState is the part of an operation that only a Socket has.
type socketState struct {
	role          SocketRole
	local, remote string
}

// Validate returns why s cannot be opened, or nil.
func (s Socket) Validate() error {
	switch {
	case s.User != "" && !userName().MatchString(s.User):
		return fmt.Errorf("%.40q is not a user name", s.User)
	case strings.ContainsRune(s.Path+s.Host, 0):
		return errors.New("the address contains a NUL byte")
	}
	return nil
}

// Open queues a valid Socket. The machine must be Ready. Sockets do not count among a Node's Operations.
func (m *Machine) Open(now time.Time, s Socket) (*Op, error) {
	switch {
	case m.state != Ready || m.err != nil:
		return nil, errors.New("the session cannot take a connection")
	case m.node.Runner != Python:
		return nil, ErrNoSockets
	}
	if !m.socketsLoaded {
		m.socketsLoaded = true
		m.control = appendBodyFrame(m.control, cmdLoad, 0, encBase64Deflate, packedSockets())
	}
	m.lastOp++
	op := &Op{m: m, id: m.lastOp, state: Queued, since: now, text: m.socketRequest(s), socket: &socketState{role: s.Role}}
	op.drain.endAtExit = true
	op.outputs[Stdout].limit = m.budget.outputWindow[Stdout]
	op.outputs[Stderr].ended = true
	op.stdin.bulk = true
	m.add(now, op)
	return op, nil
}

func (m *Machine) socketRequest(s Socket) string {
	place, port := s.Host, strconv.Itoa(int(s.Port))
	if s.Path != "" {
		place, port = s.Path, ""
	}
	user := s.User
	if user == m.node.User {
		user = ""
	}
	listener := 0
	if s.Listener != nil {
		listener = s.Listener.id
	}
	return strings.Join(
		[]string{string(s.Role), place, port, fmt.Sprint(s.Timeout.Seconds()), user, strconv.Itoa(listener)}, "\x00")
}

func (m *Machine) commands() int {
	return len(slices.DeleteFunc(slices.Clone(m.ops), func(op *Op) bool { return op.socket != nil }))
}

// Addresses returns a Socket's, as the node sees them, once it has Started. They are empty for a Unix socket.
func (op *Op) Addresses() (local, remote string) { return op.socket.local, op.socket.remote }

// OutputEnded reports whether all of a Socket's output has arrived, whatever came after.
func (op *Op) OutputEnded() bool { return op.outputs[Stdout].ended }

func (op *Op) appendSocketStart(input []byte) []byte {
	input = appendFrame(input, cmdSocket, op.id, op.outputs[Stdout].limit)
	if op.outputs[Stdout].ended {
		input = appendFrame(input, cmdHangUp, op.id, "O")
	}
	return input
}

func (s *socketState) onStarted(addresses string) {
	local, remote, _ := strings.Cut(node.Printable(addresses), " ")
	s.local, s.remote = strings.TrimPrefix(local, "-"), strings.TrimPrefix(remote, "-")
}

func (op *Op) socketFailure(why string) *Failure {
	kind := DialFailed
	switch {
	case op.state > Sent:
		kind = ConnectionReset
	case op.socket.role != SocketDial:
		kind = ListenFailed
	}
	return failure(kind, "%.200s", node.Printable(why))
}
