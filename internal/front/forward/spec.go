package forward

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/ssmd/ssmd/internal/endpoint"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/system"
)

// Spec is one -L, -R or -D.
type Spec struct {
	// Remote listens on the node, and connects from here.
	Remote bool
	// Listen and Connect are HOST:PORT or a path. Connect is empty for SOCKS, and where a document decides.
	Listen, Connect string
	SOCKS           bool
}

var forms = map[rune]string{
	'L': "[BIND:]PORT:HOST:PORT, where a socket's path can stand for either end",
	'R': "[BIND:]PORT:HOST:PORT, where a socket's path can stand for either end",
	'D': "[BIND:]PORT",
}

// drivePath is one in which the colon is no separator. A host of one letter is followed by a port.
var drivePath = lazy.Regexp(`(^|:)[A-Za-z]:[/\\]`)

// ParseSpec reads the value of OpenSSH's -L, -R or -D.
func ParseSpec(letter rune, text string) (Spec, error) {
	spec := Spec{Remote: letter == 'R'}
	if system.IsWindows && drivePath().MatchString(text) {
		return spec, system.NotOnWindows("a local Unix socket")
	}
	fields := splitFields(text)
	listen, connect := fields, []string(nil)
	last := len(fields) - 1
	switch {
	case last >= 1 && isPath(fields[last]):
		listen, connect = fields[:last], fields[last:]
	case last >= 2:
		listen, connect = fields[:last-1], fields[last-1:]
	}
	spec.SOCKS = letter == 'D'
	if letter == 'R' && connect == nil {
		return spec, fmt.Errorf("it has no destination; expected %s", forms[letter])
	}
	if len(listen) > 2 || len(listen) == 2 && isPath(listen[0]) || letter == 'D' && connect != nil {
		return spec, fmt.Errorf("expected %s; an IPv6 address goes in [ ]", forms[letter])
	}
	var listenErr, connectErr error
	spec.Listen, listenErr = listenAddress(listen, spec.Remote)
	if connect != nil {
		spec.Connect, connectErr = connectAddress(connect, !spec.Remote)
	}
	for _, err := range []error{listenErr, connectErr} {
		if err != nil {
			return spec, fmt.Errorf("%w; expected %s", err, forms[letter])
		}
	}
	return spec, nil
}

// ParseDestination reads the value of -W.
func ParseDestination(text string) (string, error) {
	fields := splitFields(text)
	if len(fields) > 2 || len(fields) == 1 && !isPath(fields[0]) {
		return "", errors.New("expected HOST:PORT or a socket's path; an IPv6 address goes in [ ]")
	}
	return connectAddress(fields, true)
}

// splitFields splits at colons that are neither in brackets nor after a backslash.
func splitFields(text string) []string {
	fields := []string{""}
	bracketed, escaped := false, false
	for _, c := range []byte(strings.TrimSpace(text)) {
		field := &fields[len(fields)-1]
		switch {
		case escaped:
			*field += string([]byte{c})
			escaped = false
		case c == '\\':
			escaped = true
		case c == '[' && *field == "":
			bracketed = true
		case c == ']' && bracketed:
			bracketed = false
		case c == ':' && !bracketed:
			fields = append(fields, "")
		default:
			*field += string([]byte{c})
		}
	}
	return fields
}

func isPath(field string) bool { return strings.Contains(field, "/") }

func listenAddress(fields []string, onNode bool) (string, error) {
	if len(fields) == 1 && isPath(fields[0]) {
		return socketPath(fields[0], onNode)
	}
	host := "localhost"
	if len(fields) == 2 {
		host = fields[0]
	}
	switch host {
	case "": // OpenSSH would take an unset variable for every interface
		return "", errors.New("BIND is empty; leave it out for loopback, or write * for every interface")
	case "*":
		host = "0.0.0.0"
	}
	e, err := endpoint.Parse(net.JoinHostPort(host, fields[len(fields)-1]))
	return e.String(), err
}

func connectAddress(fields []string, onNode bool) (string, error) {
	if len(fields) == 1 {
		return socketPath(fields[0], onNode)
	}
	e, err := endpoint.Parse(net.JoinHostPort(fields[0], fields[1]))
	if err == nil && e.Port == 0 {
		return "", errors.New("a destination's port cannot be 0")
	}
	return e.String(), err
}

func socketPath(path string, onNode bool) (string, error) {
	if !onNode {
		return path, nil
	}
	if !strings.HasPrefix(path, "/") {
		return "", fmt.Errorf("the path %q on the node must be absolute", path)
	}
	e, err := endpoint.Parse(path)
	return e.Path, err
}

func (s Spec) NeedsRunner() bool { return s.Remote || isPath(s.Connect) }

// Kind is local, remote or dynamic.
func (s Spec) Kind() string {
	switch {
	case s.Remote:
		return "remote"
	case s.SOCKS:
		return "dynamic"
	}
	return "local"
}

// IsLoopbackPort reports whether it listens on a TCP port that only this machine can reach.
func (s Spec) IsLoopbackPort() bool {
	host, _, err := net.SplitHostPort(s.Listen)
	return err == nil && !s.Remote && !isPath(s.Listen) && (host == "localhost" || net.ParseIP(host).IsLoopback())
}

func networkOf(address string) string {
	if isPath(address) {
		return "unix"
	}
	return "tcp"
}
