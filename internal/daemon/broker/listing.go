package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/daemon/identity"
	"github.com/ssmd/ssmd/internal/daemon/targets"
	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/nodeid"
	"github.com/ssmd/ssmd/session"
)

// closeWait bounds the wait for TerminateSession, which goes on regardless.
const closeWait = 3 * time.Second

// Sessions lists those that are the caller's to see.
func (c *Call) Sessions() []session.Info {
	return slices.DeleteFunc(c.broker.config.Pool.Sessions(), func(info session.Info) bool { return !c.sees(info) })
}

// CloseSessions retires the caller's sessions to a route's target, or to all if that is empty.
func (c *Call) CloseSessions(ctx context.Context, route Route, force bool) (int, error) {
	target, _ := nodeid.Parse(route.Target)
	if strings.HasPrefix(target, nodeid.NamePrefix) {
		var wanted access.Request
		id, err := c.identify(ctx, route, &wanted)
		if err != nil {
			return 0, err
		}
		target, err = c.resolveName(ctx, id, wanted, target)
		if err != nil {
			return 0, err
		}
	}
	if err := session.ValidateTarget(target); err != nil && target != "" {
		return 0, err
	}
	c.entry.Target = target
	ctx, cancel := context.WithTimeout(ctx, closeWait)
	defer cancel()
	return c.broker.config.Pool.Retire(ctx, target, c.sees, force), nil
}

// TargetQuery chooses nodes to list.
type TargetQuery struct {
	Identity     identity.Selector
	Tags         []string
	SkipNameTags bool
}

// Targets passes on, a page at a time, the nodes that the caller may see.
func (c *Call) Targets(ctx context.Context, query TargetQuery, onPage func([]targets.Node) error) error {
	filters, err := targets.Filters(query.Tags)
	if err != nil {
		return err
	}
	var wanted access.Request
	id, err := c.identify(ctx, Route{Identity: query.Identity}, &wanted)
	if err != nil {
		return err
	}
	var names map[string]string
	if !query.SkipNameTags {
		names = targets.NameTags(ctx, id)
	}
	return targets.Describe(ctx, id, filters, func(nodes []targets.Node) error {
		allowed, err := c.allowedOf(ctx, id, wanted, nodes)
		if err != nil {
			return err // a list with nodes missing would pass for the whole fleet
		}
		for i, node := range allowed {
			allowed[i].Name = cmp.Or(names[node.ID], node.Name)
		}
		return onPage(allowed)
	})
}

func (c *Call) allowedOf(ctx context.Context, id *session.Identity, wanted access.Request, nodes []targets.Node) (allowed []targets.Node, _ error) {
	if c.caller.UsesTags() {
		var ids []string
		for _, node := range nodes {
			ids = append(ids, node.ID)
		}
		c.broker.finder.ReadTags(ctx, id, ids...)
	}
	for _, node := range nodes {
		err := c.checkNode(ctx, id, wanted, node.ID)
		if err == nil {
			allowed = append(allowed, node)
		} else if !fault.Is(err, fault.PolicyDenied) {
			return nil, err
		}
	}
	return allowed, nil
}
