package broker

import (
	"context"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session"
)

func (c *Call) authenticate(ctx context.Context) (err error) {
	c.caller, err = c.broker.config.Callers.Identify(ctx)
	if err != nil {
		return fault.Wrap(err, fault.Unauthenticated, "see SSMD_TLS_CERT, SSMD_TLS_KEY and SSMD_TOKEN_FILE in docs/daemon.md")
	}
	c.entry.Caller = c.caller.Name
	return nil
}

// admit takes one of the caller's slots, unless it fails.
func (c *Call) admit(ctx context.Context) error {
	if err := c.authenticate(ctx); err != nil {
		return err
	}
	if err := c.check(access.Request{}); err != nil {
		return err
	}
	if err := c.caller.Enter(c.quota); err != nil {
		return fault.Wrap(err, fault.CallerLimit, "send fewer requests at once")
	}
	return nil
}

// check asks the policy about what is known of the call so far.
func (c *Call) check(wanted access.Request) error {
	wanted.Method = c.judgedAs
	if err := c.caller.Check(wanted); err != nil {
		return fault.Wrap(err, fault.PolicyDenied, "ask whoever runs the daemon")
	}
	return nil
}

// checkNode asks the policy about a node. If that turns on tags that cannot be
// read, it returns why not.
func (c *Call) checkNode(ctx context.Context, id *session.Identity, wanted access.Request, node string) error {
	var lookupErr error
	wanted.Node = &node
	wanted.HasTag = func(tag string) bool {
		has, err := c.broker.finder.HasTag(ctx, id, node, tag)
		if err != nil {
			lookupErr = err
		}
		return has
	}
	err := c.check(wanted)
	if err != nil && lookupErr != nil {
		return lookupErr
	}
	return err
}

// keepForLater returns wanted with its node, for checks that come while the call lasts.
func (c *Call) keepForLater(ctx context.Context, id *session.Identity, wanted access.Request, node string) access.Request {
	wanted.Node = &node
	wanted.HasTag = func(tag string) bool {
		has, _ := c.broker.finder.HasTag(ctx, id, node, tag) // a tag that cannot be read allows nothing
		return has
	}
	return wanted
}

// sees reports whether a session is the caller's to see and to close.
func (c *Call) sees(info session.Info) bool { return c.caller.Owner || info.Caller == c.caller.Name }
