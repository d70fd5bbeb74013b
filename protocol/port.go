package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/aws/session-manager-plugin/src/config"
)

// ErrNotAPort marks a session that was to carry a tunnel, and whose document gives something else.
var ErrNotAPort = errors.New("the session is not a Port session")

// ErrTooFarBehind ends a Port session that loses frames faster than the agent will ever repeat them.
var ErrTooFarBehind = errors.New("64 MiB arrived behind frames that the agent has yet to send again")

// Port is where a Port session leads, as its handshake says.
type Port struct {
	// Host is empty for the node itself.
	Host   string `json:"host"`
	Number string `json:"portNumber"`
	// Type is "LocalPortForwarding" if the session serves more than one connection.
	Type string `json:"type"`
}

const flagConnectToPortError = 3

// Port is valid once a channel with Config.Port is Established.
func (c *Channel) Port() Port { return c.port }

func (c *Channel) checkSessionType(sessionType string) error {
	isShell := sessionType == config.ShellPluginName || sessionType == config.InteractiveCommandsPluginName
	switch {
	case c.config.Port && sessionType != config.PortPluginName:
		return fmt.Errorf("%w: its type is %q", ErrNotAPort, sessionType)
	case !c.config.Port && !isShell:
		return fmt.Errorf("%w: its type is %q", ErrNotAShell, sessionType)
	}
	return nil
}

func isRefusal(flag []byte) bool {
	return len(flag) == 4 && binary.BigEndian.Uint32(flag) == flagConnectToPortError
}
