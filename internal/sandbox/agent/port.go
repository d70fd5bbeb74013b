package agent

import (
	"net"

	"github.com/ssmd/ssmd/protocol"
)

// portTerminal is one TCP stream, as AWS-StartSSHSession carries.
type portTerminal struct{ net.Conn }

func (portTerminal) Resize(uint16, uint16) {}
func (portTerminal) Kill()                 {}

// DialPort connects to a port on loopback.
func DialPort(port string) (Terminal, error) {
	conn, err := net.Dial("tcp", net.JoinHostPort("127.0.0.1", port))
	return portTerminal{conn}, err
}

func (s *Session) portHandshake() error {
	kind := object{"SessionType": "Port", "Properties": object{"portNumber": s.config.Port}}
	if err := s.ask(protocol.PayloadHandshakeRequest, object{
		"AgentVersion":           s.config.Version.String(),
		"RequestedClientActions": []object{{"ActionType": "SessionType", "ActionParameters": kind}},
	}, &object{}); err != nil {
		return err
	}
	return s.tell(protocol.PayloadHandshakeComplete, object{"HandshakeTimeToComplete": 0, "CustomerMessage": ""})
}
