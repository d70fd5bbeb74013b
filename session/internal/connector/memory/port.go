package memory

import (
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/ssmd/ssmd/internal/sandbox/agent"
	"github.com/ssmd/ssmd/session/internal/connector"
)

// port returns nil unless the request is for one of AWS's Port documents.
func (n Node) port(request connector.Request) *agent.Port {
	parameters := url.Values(request.Parameters)
	if !parameters.Has("portNumber") {
		return nil
	}
	port := &agent.Port{Host: parameters.Get("host"), Number: parameters.Get("portNumber"), Resolve: resolve, Dial: n.dial}
	if strings.Contains(request.Document, "PortForwarding") {
		port.Type = agent.LocalPortForwarding
	}
	return port
}

func resolve(host string) (string, error) {
	if strings.HasSuffix(host, ".invalid") {
		return "", errors.New("lookup " + host + ": no such host")
	}
	return host, nil
}

func (n Node) dial(string) (net.Conn, error) {
	if n.Serve == nil {
		return nil, errors.New("connection refused")
	}
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		n.Serve(far)
	}()
	return near, nil
}
