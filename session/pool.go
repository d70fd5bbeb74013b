package session

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// Config sets up a Pool. The zero value works.
type Config struct {
	// MaxPerNode caps one node's sessions, except that every caller may have one; 3 if zero.
	MaxPerNode int
	// MaxSessions caps all sessions; 2,000 if zero.
	MaxSessions int
	// MaxQueue caps the requests that wait for a session; 10,000 if zero.
	MaxQueue int
	// IdleTimeout closes an unused session; 5 minutes if zero.
	IdleTimeout time.Duration
	// MaxAge retires a session, up to a tenth sooner at random; an hour if zero.
	MaxAge time.Duration
	// QuotaShare is the part of the account's API quotas to use; 1 if zero. It
	// may exceed 1 where AWS has raised them.
	QuotaShare float64
	// ShellTimeout bounds a shell profile; 45 seconds if zero.
	ShellTimeout time.Duration
	// SilenceLimit is how long a busy session may go unheard; 25 seconds if zero.
	SilenceLimit time.Duration

	Journal Journal
	Log     *zap.Logger
	// OnState is told the time spent in each state of a phase. It must not block.
	OnState func(phase, state string, spent time.Duration)
}

// Journal remembers the sessions that have not been terminated.
type Journal interface {
	Add(sessionID, target string, identity *Identity)
	Remove(sessionID string)
}

type noJournal struct{}

func (noJournal) Add(string, string, *Identity) {}
func (noJournal) Remove(string)                 {}

// Pool holds sessions and runs commands on them. It is safe for concurrent use.
type Pool struct {
	config Config
	ctx    context.Context // ends when Close runs out of time
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	quotas sync.Map
	totals totals

	mu       sync.Mutex
	nodes    map[nodeKey]*node
	starved  []*node // waiting for room under MaxSessions, in order
	sessions int
	queued   int
	closed   bool
}

// NewPool returns an empty pool.
func NewPool(config Config) *Pool {
	config.MaxPerNode = cmp.Or(config.MaxPerNode, defaultMaxPerNode)
	config.MaxSessions = cmp.Or(config.MaxSessions, defaultMaxSessions)
	config.MaxQueue = cmp.Or(config.MaxQueue, defaultMaxQueue)
	config.IdleTimeout = cmp.Or(config.IdleTimeout, defaultIdleTimeout)
	config.MaxAge = cmp.Or(config.MaxAge, defaultMaxAge)
	config.QuotaShare = cmp.Or(config.QuotaShare, 1)
	config.Log = cmp.Or(config.Log, zap.NewNop())
	if config.Journal == nil {
		config.Journal = noJournal{}
	}
	p := &Pool{config: config, nodes: map[nodeKey]*node{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// MaxPerNode returns the cap on one node's sessions.
func (p *Pool) MaxPerNode() int { return p.config.MaxPerNode }

// Retire closes the chosen sessions to new commands, and returns how many there
// were. Running commands finish unless force is set. It waits, while ctx lasts,
// until those sessions that had nothing to finish are terminated. An empty target
// means all nodes. The chosen sessions' remembered failures are forgotten too.
func (p *Pool) Retire(ctx context.Context, target string, chosen func(Info) bool, force bool) int {
	var ending []*session
	count := 0
	p.mu.Lock()
	for _, n := range p.nodes {
		if target != "" && n.key.target != target {
			continue
		}
		maps.DeleteFunc(n.failures, func(_ shellKey, f rememberedFailure) bool { return chosen(f.session) })
		for _, e := range slices.Clone(n.entries) {
			if !chosen(e.session.info()) {
				continue
			}
			count++
			if e.retiring = true; force || len(e.leases) == 0 {
				ending = append(ending, e.session)
				p.discard(e)
			}
		}
		p.update(n)
	}
	p.mu.Unlock()
	for _, s := range ending {
		select {
		case <-s.done:
		case <-ctx.Done():
		}
	}
	return count
}

// Close ends every session and command. Sessions that are not terminated when
// ctx ends stay in the journal.
func (p *Pool) Close(ctx context.Context) {
	p.mu.Lock()
	p.closed = true
	for _, n := range p.nodes {
		p.failWaiters(n, func(*waiter) bool { return true }, errShuttingDown())
		for len(n.entries) > 0 {
			p.discard(n.entries[0])
		}
		p.update(n)
	}
	p.mu.Unlock()
	defer context.AfterFunc(ctx, p.cancel)()
	p.tasks.Wait()
	p.cancel()
}

func errShuttingDown() *Error {
	return &Error{Reason: ShuttingDown, Cause: "the daemon is shutting down", Hint: "try again"}
}
