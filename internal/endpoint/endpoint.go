// Package endpoint reads the address of a tunnel's end, so that a policy and a node see the same one.
package endpoint

import (
	"fmt"
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
)

// maxPath is the most that Linux takes for a Unix socket.
const maxPath = 107

// Endpoint is a Unix socket's path, or a host and a port.
type Endpoint struct {
	Path string
	// Host is a name in lower case, or an IP address in its shortest form.
	Host string
	Port uint16
}

const maxHost = 254

var hostName = lazy.Regexp(`^[a-z0-9_][a-z0-9_.-]*$`)

// Parse takes HOST:PORT or an absolute path.
func Parse(address string) (Endpoint, error) {
	if strings.HasPrefix(address, "/") {
		return parsePath(address)
	}
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return Endpoint{}, fmt.Errorf("%.80q is neither HOST:PORT nor an absolute path", address)
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return Endpoint{}, fmt.Errorf("%.20q is not a port from 0 to 65535", portText)
	}
	e := Endpoint{Host: strings.ToLower(host), Port: uint16(port)}
	ip, err := netip.ParseAddr(host)
	switch {
	case err == nil && ip.Zone() == "":
		e.Host = ip.Unmap().String()
	case len(e.Host) > maxHost || !hostName().MatchString(e.Host):
		return Endpoint{}, fmt.Errorf("%.80q is not a host's name or IP address", host)
	}
	return e, nil
}

func parsePath(address string) (Endpoint, error) {
	cleaned := path.Clean(address)
	switch {
	case strings.ContainsRune(cleaned, 0):
		return Endpoint{}, fmt.Errorf("the path %.80q contains a NUL byte", address)
	case len(cleaned) > maxPath:
		return Endpoint{}, fmt.Errorf("the path %.80q is over a socket's limit of %d bytes", address, maxPath)
	}
	return Endpoint{Path: cleaned}, nil
}

// String is empty for the zero value, and otherwise what Parse takes.
func (e Endpoint) String() string {
	if e.Host == "" {
		return e.Path
	}
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

// Rebound returns what to ask for, to listen again where a listener was bound. localhost stands for both loopbacks.
func Rebound(asked, bound string) string {
	_, port, err := net.SplitHostPort(bound)
	if err != nil || !strings.HasPrefix(asked, "localhost:") {
		return bound
	}
	return "localhost:" + port
}
