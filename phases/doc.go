// Package phases turns an agent's terminal into exact commands. It holds the
// PRE, EXEC and POST state machines, the frames that they exchange with a
// runner on the node, and the runners' sources.
//
// It does no I/O, starts no goroutine and reads no clock. A driver gives a
// Machine the terminal's output and the time, and types what it returns.
// docs/architecture.md has the state diagrams.
package phases
