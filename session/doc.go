// Package session opens, drives, resumes and closes Session Manager sessions,
// and pools them. It offers one operation: a process with byte streams.
//
// Each session has one goroutine that owns its websocket and its clock, and
// feeds the machines of packages protocol and phases. The pool's lock may be
// held while taking a session's, never the other way round.
package session
