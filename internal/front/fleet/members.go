package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/nodeid"
)

// member is one node of a fleet.
type member struct {
	label  string // as the user first spelled it
	target string // what to call it in a request
	err    error  // why its name could not be resolved
}

// members lists each chosen node once, so that nothing runs twice. method is the call that will follow.
func (f *fleetOptions) members(ctx context.Context, c *client.Client, route client.Route, method string) ([]member, error) {
	targets, err := f.targets(ctx, c, route)
	if err != nil {
		return nil, err
	}
	var members []member
	for _, target := range targets {
		members = append(members, member{label: target, target: target})
	}
	if members = distinct(members); len(members) > 1 {
		f.resolveNames(ctx, c, route, method, members)
	}
	return distinct(members), nil
}

func (f *fleetOptions) targets(ctx context.Context, c *client.Client, route client.Route) (targets []string, err error) {
	if len(f.tags) == 0 {
		return readTargets(f.file)
	}
	found, err := c.Targets(ctx, route, client.TargetQuery{Tags: f.tags, SkipNameTags: true})
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("no node matches --tag %s; `ssmd targets` lists the nodes", strings.Join(f.tags, " --tag "))
	}
	for _, target := range found {
		targets = append(targets, target.GetId())
	}
	slices.Sort(targets)
	return targets, err
}

func (f *fleetOptions) resolveNames(ctx context.Context, c *client.Client, route client.Route, method string, members []member) {
	const atOnce = 8 // each is an AWS call
	var lookups errgroup.Group
	lookups.SetLimit(min(f.concurrency, atOnce))
	for i := range members {
		m, route := &members[i], route
		if route.Target = m.target; strings.HasPrefix(m.target, nodeid.NamePrefix) {
			lookups.Go(func() error {
				var id string
				if id, m.err = c.Resolve(ctx, route, method); m.err == nil {
					m.target = id
				}
				return nil
			})
		}
	}
	_ = lookups.Wait() // each member has its own error
}

func distinct(members []member) []member {
	seen := map[string]bool{}
	return slices.DeleteFunc(members, func(m member) bool {
		id, _ := nodeid.Parse(m.target)
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
}
