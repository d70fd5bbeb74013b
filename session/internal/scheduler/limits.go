package scheduler

import "time"

// MaxPerContainer is what ECS's agent serves. A third session stays silent, and a fourth wedges it for good.
const MaxPerContainer = 2

const (
	// The service ends a container's session after this long without input.
	containerIdleTimeout = 20 * time.Minute
	// A session that is billed stays so many times as long while it is idle.
	billedIdleFactor = 3
	// Each is a process of the agent's.
	maxTerminalsPerNode = 32
	maxBundlesPerNode   = 8
	// An idle bundle keeps its lanes' sessions busy, and is soon made again on them.
	bundleIdleTimeout = time.Minute
	// A session that comes free this soon is quicker than a new one.
	waitBeforeOpening = 250 * time.Millisecond
	// By then a start has logged on, if it ever will.
	startOverlap = 10 * time.Second
	// The pause after a failed start doubles between these, while another session serves the key.
	firstHold, longestHold = 2 * time.Second, 30 * time.Second
	// How long a stuck shell or a password prompt keeps probes away from a node.
	rememberFailure = 5 * time.Minute
	// How long a node's quirks outlast its last session. An upgrade may cure them.
	rememberQuirks = 24 * time.Hour
	// An operation younger than this is expected to end soon.
	shortOperation = 5 * time.Second
	// After this long behind transfers, a request shares a session or gets an extra one.
	waitBehindTransfers = 3 * time.Second
)
