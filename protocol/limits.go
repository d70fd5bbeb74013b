package protocol

import (
	"time"

	"github.com/aws/session-manager-plugin/src/config"
)

// Limits of the service. AWS documents none of these, so they stay inside
// what its own client does. Limits on API calls are in session's package quota.
const (
	// maxPayload is the size that the official plugin and the agent send.
	maxPayload = config.StreamDataPayloadSize
	// maxFramesPerSecond is the pace that third-party clients report as safe;
	// near 1,000 the service closes the socket or drops frames silently.
	maxFramesPerSecond = 900
	// maxUnacked gave the best upload rate in the one published measurement.
	maxUnacked = 64 << 10
)

// MaxMessageSize is the largest websocket message that a Channel accepts.
// Agents send about 1 KiB.
const MaxMessageSize = 128 << 10

// Tuning.
const (
	clientVersion = "1.3.0.0"

	// The burst comes out of the rate, so that no second exceeds the limit.
	paceBurst    = 16
	paceInterval = time.Second / (maxFramesPerSecond - paceBurst - 1)

	firstResendTimeout = config.DefaultTransmissionTimeout
	minResendTimeout   = 100 * time.Millisecond
	maxResendTimeout   = config.MaxTransmissionTimeout
	// On a long, steady path the variance nears zero, and any jitter would resend a whole window.
	minResendMargin = 70 * time.Millisecond

	// A frame is resent early once this many later frames are acknowledged.
	overtakenLimit = 3
	// A frame sent this often may have lost only its ack.
	sendsUntilStale = 3
	// Resends to an agent that answers nothing grow rarer from here on.
	sendsUntilBackOff, maxBackOff = 4, 8 * time.Second

	maxReorderFrames = config.IncomingMessageBufferCapacity
	maxReorderBytes  = 8 << 20
	// Nothing holds back a Port session's agent. It sends 90 new frames for each lost one that it repeats.
	maxPortReorderBytes = 64 << 20
)
