package session

import "time"

// Limits of the service, per account and region, from AWS's table of Systems
// Manager quotas. Limits on frames are in package protocol.
const (
	startsPerSecond     = 3
	resumesPerSecond    = 6
	terminatesPerSecond = 6

	// quotaWindow is a second with room for uneven travel times.
	quotaWindow = 1040 * time.Millisecond
	// The agent stalls for a second whenever two starts or terminates collide.
	nodeCallGap = 50 * time.Millisecond
)

// Defaults of Config and Request.
const (
	defaultMaxPerNode     = 3
	defaultMaxSessions    = 2000
	defaultMaxQueue       = 10000
	defaultIdleTimeout    = 5 * time.Minute
	defaultMaxAge         = time.Hour
	defaultConnectTimeout = time.Minute
)

// Tuning of the pool.
const (
	// A session that comes free this soon is quicker than a new one.
	waitBeforeOpening = 250 * time.Millisecond
	// By then a start has logged on, if it ever will.
	startOverlap     = 10 * time.Second
	holdAfterFailure = 2 * time.Second
	// How long a stuck shell or a password prompt keeps probes away from a node.
	rememberFailure = 5 * time.Minute
	// A session whose operations are all younger than this will be free soon.
	shortOperation = 5 * time.Second
	// How many sessions in a row may die before a command is sent.
	maxReplacements = 6
	waitInterval    = 2 * time.Second
)

// Tuning of a session.
const (
	callTimeout      = 15 * time.Second
	callerARNTimeout = 2 * time.Second
	// The agent allows 15 seconds for the key, counted from its request.
	keyTimeout          = 14 * time.Second
	maxAttempts         = 3
	maxThrottledRetries = 8
	maxTerminateRetries = 12
	maxBackoff          = 8 * time.Second

	writeTimeout  = 10 * time.Second
	resumeTimeout = 45 * time.Second
	// Websockets that last no longer than this, so many in a row, end a session.
	shortLink, maxShortLinks = time.Second, 20
	// Websocket pings find a dead socket, and keep networks from cutting an idle one.
	idlePingInterval, busyPingInterval = 30 * time.Second, 4 * time.Second
	pongTimeout                        = 4 * time.Second

	// Input is taken from the machine only this far ahead, so that a cancel overtakes data.
	inputAhead = 8 << 10
	// How long a cancelled process's caller waits for the node to confirm.
	cancelGrace = time.Second
)
