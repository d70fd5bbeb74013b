package api

import (
	"context"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/internal/access"
	"github.com/ssmd/ssmd/internal/identity"
	"github.com/ssmd/ssmd/internal/targets"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/session"
)

var runners = map[ssmdv1.Runner]session.Runner{
	ssmdv1.Runner_RUNNER_UNSPECIFIED: session.RunnerAuto,
	ssmdv1.Runner_RUNNER_PYTHON:      session.RunnerPython,
	ssmdv1.Runner_RUNNER_SH:          session.RunnerSh,
}

// identify checks the policy on all that is known before any AWS call, and
// then finds the identity. It adds the identity's fields to wanted.
func (s *service) identify(ctx context.Context, in *ssmdv1.Identity, wanted *access.Request) (*session.Identity, error) {
	c := callOf(ctx)
	selector := identity.Selector{Profile: in.GetProfile(), Region: in.GetRegion(), RoleARN: in.GetRoleArn()}
	wanted.Profile, wanted.Role = &selector.Profile, &selector.RoleARN
	if selector.Region != "" {
		wanted.Region = &selector.Region
	}
	if err := c.check(*wanted); err != nil {
		return nil, err
	}
	id, err := s.Resolve(ctx, selector)
	if err != nil {
		return nil, err
	}
	region := id.Config().AWS.Region
	c.entry.Identity, c.entry.Region, wanted.Region = id.Config().Label, region, &region
	return id, c.check(*wanted)
}

// checkNode asks the policy about a node. If that turns on tags that cannot be
// read, it returns why not.
func (s *service) checkNode(ctx context.Context, id *session.Identity, wanted access.Request, node string) error {
	var lookupErr error
	wanted.Node = &node
	wanted.HasTag = func(tag string) bool {
		tagged, err := s.finder.Tagged(ctx, id, tag)
		if err != nil {
			lookupErr = err
		}
		return slices.ContainsFunc(tagged, func(n targets.Node) bool { return n.ID == node })
	}
	err := callOf(ctx).check(wanted)
	if err != nil && lookupErr != nil {
		return lookupErr
	}
	return err
}

func (s *service) resolveTarget(ctx context.Context, id *session.Identity, wanted access.Request, target string) (string, error) {
	name, isName := strings.CutPrefix(target, targets.NamePrefix)
	if !isName {
		return target, nil
	}
	return s.finder.Resolve(ctx, id, name, func(node string) bool { return s.checkNode(ctx, id, wanted, node) == nil })
}

// route validates, resolves and authorises the way to a node. wanted holds
// what else the call puts at stake.
func (s *service) route(ctx context.Context, in *ssmdv1.Route, wanted access.Request) (session.Request, error) {
	c := callOf(ctx)
	runner, known := runners[in.GetRunner()]
	request := session.Request{
		Caller: c.caller.Name, Target: in.GetTarget(), Document: in.GetDocument(), Reason: in.GetReason(), Runner: runner,
		ConnectTimeout: in.GetConnectTimeout().AsDuration(), Wait: in.GetWait().AsDuration(), OnSession: c.onSession,
	}
	if !known {
		return request, session.Invalid("the runner must be Python, sh or unspecified")
	}
	shape := request
	if strings.HasPrefix(shape.Target, targets.NamePrefix) && len(shape.Target) <= 400 { // a name may hold any text
		shape.Target = targets.NamePrefix
	}
	err := shape.Validate()
	if err != nil {
		return request, err
	}
	c.entry.Target, c.entry.Document, wanted.Document = request.Target, request.Document, &request.Document
	if wanted.User != nil {
		c.entry.User = *wanted.User
	}
	if request.Identity, err = s.identify(ctx, in.GetIdentity(), &wanted); err != nil {
		return request, err
	}
	if request.Target, err = s.resolveTarget(ctx, request.Identity, wanted, request.Target); err != nil {
		return request, err
	}
	c.entry.Target = request.Target
	return request, s.checkNode(ctx, request.Identity, wanted, request.Target)
}
