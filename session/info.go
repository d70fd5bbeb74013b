package session

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ssmd/ssmd/phases"
)

// Info describes a session.
type Info struct {
	// ID is empty until StartSession has answered.
	ID                       string
	Target, Caller           string
	Identity, Region         string
	Document                 string
	Phase, State             string
	Runner                   Runner
	OS, User                 string
	AgentVersion             string // known only if the session is encrypted
	Encrypted, Dense, Reused bool
	Retiring                 bool
	Age, RoundTrip           time.Duration
	// Load is the number of running operations, of at most Capacity.
	Load, Capacity int
	Steps          []Step
}

// Step is a PRE state that a session has passed.
type Step struct {
	State string
	Spent time.Duration
}

func (s *session) info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.infoLocked()
}

func (s *session) infoLocked() Info {
	node, state, request := s.machine.Node(), s.machine.Activity(), s.request
	info := Info{
		ID: s.id, Target: request.Target, Caller: request.Caller, Document: request.Document,
		Identity: request.Identity.config.Label, Region: request.Identity.config.AWS.Region,
		Phase: state.Phase(), State: state.String(), Runner: node.Runner, OS: node.OS, User: node.User,
		Dense: s.machine.Dense(), Reused: s.used, Age: time.Since(s.created),
		Load: s.machine.Load(), Capacity: node.Operations, Steps: slices.Clip(s.steps),
	}
	if s.channel != nil {
		info.AgentVersion, info.Encrypted, info.RoundTrip = s.channel.AgentVersion(), s.channel.Encrypted(), s.channel.RoundTrip()
	}
	if s.link == nil && state >= phases.Open {
		info.State = "resuming"
	}
	return info
}

// Sessions lists the pool's sessions by target, the oldest first.
func (p *Pool) Sessions() []Info {
	p.mu.Lock()
	defer p.mu.Unlock()
	var infos []Info
	for _, n := range p.nodes {
		for _, e := range n.entries {
			info := e.session.info()
			info.Retiring = e.retiring
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(b.Age, a.Age)) })
	return infos
}

// Stats are the pool's size now and its totals so far.
type Stats struct {
	Sessions, Queued int
	// Hits found a ready session at once; Misses had to wait.
	Hits, Misses                int64
	Started, Resumed, Throttled int64
	// Resent counts frames.
	Resent int64
}

type totals struct {
	hits, misses, started, resumed, throttled, resent atomic.Int64
}

// Stats returns the current figures.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := &p.totals
	return Stats{
		Sessions: p.sessions, Queued: p.queued, Hits: t.hits.Load(), Misses: t.misses.Load(),
		Started: t.started.Load(), Resumed: t.resumed.Load(), Throttled: t.throttled.Load(), Resent: t.resent.Load(),
	}
}
