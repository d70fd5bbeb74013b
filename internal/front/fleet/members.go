package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/nodeid"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// Selection chooses nodes by their tags, or else by a file of them; "-" is stdin.
type Selection struct {
	Tags []string
	File string
}

// Member is one node of a fleet.
type Member struct {
	// Label is the node as the user first spelled it, and Target what to call it in a request.
	Label, Target string
	// Err is why its name could not be resolved.
	Err error
}

// Members lists each chosen node once, so that nothing runs twice. method is the call that will follow.
func (s Selection) Members(ctx context.Context, c *client.Client, route client.Route, method string) ([]Member, error) {
	targets, err := s.targets(ctx, c, route)
	if err != nil {
		return nil, err
	}
	members := make([]Member, len(targets))
	for i, target := range targets {
		members[i] = Member{Label: target, Target: target}
	}
	members = distinct(members)
	if len(members) > 1 {
		resolveNames(ctx, c, route, method, members)
	}
	return distinct(members), nil
}

func (s Selection) targets(ctx context.Context, c *client.Client, route client.Route) (targets []string, err error) {
	if len(s.Tags) == 0 {
		return readTargets(s.File)
	}
	var found []*ssmdv1.Target
	skipped := FanOut[client.TargetQuery, []*ssmdv1.Target]{ // of one, for its patience at the caller's limit
		Concurrency: 1, Patience: route.ConnectTimeout,
		Work:   func(query client.TargetQuery) ([]*ssmdv1.Target, error) { return c.Targets(ctx, route, query) },
		OnDone: func(_ client.TargetQuery, result []*ssmdv1.Target, failure error) { found, err = result, failure },
	}.Run(ctx, []client.TargetQuery{{Tags: s.Tags, SkipNameTags: true}})
	if len(skipped) > 0 {
		return nil, context.Cause(ctx)
	}
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("no node matches --tag %s; `ssmd targets` lists the nodes", strings.Join(s.Tags, " --tag "))
	}
	for _, target := range found {
		targets = append(targets, target.GetId())
	}
	slices.Sort(targets)
	return targets, err
}

func resolveNames(ctx context.Context, c *client.Client, route client.Route, method string, members []Member) {
	const atOnce = 8 // each is an AWS call
	var named []*Member
	for i := range members {
		if nodeid.IsName(members[i].Target) {
			named = append(named, &members[i])
		}
	}
	FanOut[*Member, string]{
		Concurrency: atOnce, Patience: route.ConnectTimeout,
		Work: func(m *Member) (string, error) {
			route := route
			route.Target = m.Target
			return c.Resolve(ctx, route, method)
		},
		OnDone: func(m *Member, id string, err error) {
			if err == nil {
				m.Target = id
			} else {
				m.Err = settled{err}
			}
		},
	}.Run(ctx, named)
}

func distinct(members []Member) []Member {
	seen := map[string]bool{}
	return slices.DeleteFunc(members, func(m Member) bool {
		id, _ := nodeid.Parse(m.Target)
		repeated := seen[id]
		seen[id] = true
		return repeated
	})
}
