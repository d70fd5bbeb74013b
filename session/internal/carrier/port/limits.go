package port

import "time"

const (
	maxStreams = 512
	// A stream holds this much input before it pushes back, and sends it in pieces, in turn with the others.
	inputBuffer, pieceSize = 64 << 10, 4 << 10

	// The agent has no send window. With this much output unread a session takes no
	// new connections, and with the second amount its socket is left unread.
	crowdedBacklog, fullBacklog = 1 << 20, 4 << 20
	// How long one reader may hold up other connections that are at work.
	maxHoldUp = 5 * time.Second

	// The agent acknowledges nothing while it holds 4 MiB that destinations have not read.
	// A session that has sent less cannot be in that state.
	agentBuffer = 3 << 20
	// Without acknowledgements a new connection waits after the first time, beyond a
	// round trip, and goes elsewhere after the second. A stall may last for the third.
	doubtAfter, unfitAfter, maxStall = 200 * time.Millisecond, 2 * time.Second, 10 * time.Minute

	// The agent has no half-close, so the end of a stream's input waits until its output has paused this long.
	halfCloseLinger = 2 * time.Second

	// Until its port is open, an old agent acknowledges input and drops it. Nothing
	// says when that is over, so its first input waits this long after the handshake.
	portOpenTime = 500 * time.Millisecond

	// Also what keeps open connections from the service's idle timeout.
	heartbeatInterval = 5 * time.Second
)

// Versions of the agent.
const (
	firstWithSmux         = "3.0.197.0"
	firstToKeepEarlyInput = "3.0.655.0"
	firstWithHost         = "3.1.1188.0"
	firstWithoutKeepAlive = "3.1.1512.0"
)
