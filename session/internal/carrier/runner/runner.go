// Package runner is the carrier that runs commands: it drives a phases.Machine,
// which talks to a runner on the node.
package runner

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/session/internal/carrier"
	"github.com/ssmd/ssmd/session/internal/link"
	"github.com/ssmd/ssmd/session/internal/scheduler"
)

// Carrier implements carrier.Carrier.
type Carrier struct {
	config carrier.Config

	mu        sync.Mutex
	changed   sync.Cond // after each turn
	machine   *phases.Machine
	link      link.Status
	processes []*Process // that have not finished
	steps     []fault.Step
	used      bool
	catchUp   catchUp

	reported scheduler.Health
	crashed  bool
}

// New returns a carrier at the start of PRE. It fills in the machine's nonce.
func New(config carrier.Config, machine phases.Config) *Carrier {
	var nonce [4]byte
	rand.Read(nonce[:])
	machine.Nonce = hex.EncodeToString(nonce[:])
	c := &Carrier{config: config, machine: phases.NewMachine(time.Now(), machine)}
	c.link.AwaitingQuota = true
	c.changed.L = &c.mu
	return c
}

// await runs attempt under the lock until it reports true, and waits for a
// change in between. It is the only way to the machine, so that a panic there
// costs no more than this session. It returns false after such a crash.
func (c *Carrier) await(changed *sync.Cond, attempt func(now time.Time) bool) (ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			c.crash(cause)
		}
	}()
	for !c.crashed {
		if attempt(time.Now()) {
			return true
		}
		changed.Wait()
	}
	return false
}

// locked is await for what cannot block.
func (c *Carrier) locked(do func(now time.Time)) (ok bool) {
	return c.await(nil, func(now time.Time) bool {
		do(now)
		return true
	})
}

// update also has the next turn act on the change.
func (c *Carrier) update(change func(now time.Time)) {
	c.locked(change)
	c.config.Link.Wake()
}

func (c *Carrier) crash(cause any) {
	c.config.Log.Error("a session panicked", zap.Any("cause", cause), zap.Stack("stack"))
	c.crashed = true
	for _, p := range c.processes {
		p.changed.Broadcast()
	}
	c.changed.Broadcast()
	c.config.Link.Wake()
}

// Close ends the shell from within, if it can be reached.
func (c *Carrier) Close() { c.update(c.machine.Close) }

// Check implements carrier.Carrier.
func (c *Carrier) Check() {
	c.locked(func(now time.Time) {
		if !c.machine.Trusted(now) {
			c.check(now)
		}
	})
}

func (c *Carrier) check(now time.Time) {
	if c.machine.Check(now) {
		c.config.Link.Wake()
	}
}

// Health implements carrier.Carrier.
func (c *Carrier) Health() scheduler.Health {
	var health scheduler.Health
	ok := c.locked(func(time.Time) {
		health = c.currentHealth()
		err := c.machine.Err()
		if err == nil {
			return
		}
		e := c.describe(err, c.machine.State())
		health.Err = e
		health.LocksOut = e.Reason.In(fault.PasswordPrompt, fault.ShellNotReady)
		health.NoDense = failedWith(err, phases.DenseUnsafe)
	})
	if !ok {
		return scheduler.Health{Ended: true, Err: fault.Panicked()}
	}
	return health
}

// currentHealth leaves out the error, so that two results can be compared.
func (c *Carrier) currentHealth() scheduler.Health {
	m := c.machine
	return scheduler.Health{
		Capacity:     m.Node().Operations,
		Unfit:        !m.Reusable(),
		Ended:        m.Err() != nil || m.State() == phases.Closed,
		SerialStarts: m.Node().OS == phases.Windows,
	}
}

// Info implements carrier.Carrier.
func (c *Carrier) Info() (info carrier.Info) {
	c.locked(func(time.Time) { info = c.currentInfo() })
	return info
}

func (c *Carrier) currentInfo() carrier.Info {
	node, state := c.machine.Node(), c.machine.Activity()
	info := carrier.Info{
		Link: c.link, Phase: state.Phase(), State: state.String(),
		Runner: string(node.Runner), OS: node.OS, User: node.User,
		Dense: c.machine.Dense(), Reused: c.used,
		Load: c.machine.Load(), Capacity: node.Operations, Steps: slices.Clip(c.steps),
	}
	if !c.link.Connected && state >= phases.Open {
		info.State = "resuming"
	}
	return info
}
