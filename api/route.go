package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/daemon/identity"
	"github.com/ssmd/ssmd/internal/daemon/targets"
	"github.com/ssmd/ssmd/internal/nodeid"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/session"
)

var runners = map[ssmdv1.Runner]session.Runner{
	ssmdv1.Runner_RUNNER_UNSPECIFIED: session.RunnerAuto,
	ssmdv1.Runner_RUNNER_PYTHON:      session.RunnerPython,
	ssmdv1.Runner_RUNNER_SH:          session.RunnerSh,
}

var routedMethods = []string{"Exec", "Run", "Put", "Get", "Stat", "Diagnose"}

func (s *service) ResolveTarget(ctx context.Context, in *ssmdv1.ResolveTargetRequest) (*ssmdv1.ResolveTargetResponse, error) {
	if !slices.Contains(routedMethods, in.GetMethod()) {
		return nil, session.Invalid("the method must be one of " + strings.Join(routedMethods, ", "))
	}
	request, err := s.route(ctx, in.GetRoute(), access.Request{})
	return &ssmdv1.ResolveTargetResponse{Id: request.Target}, err
}

// identify checks the policy on all that is known before any AWS call, and
// then finds the identity. It adds the identity's fields to wanted. region is
// that of the node's ARN, if it was given by one.
func (s *service) identify(ctx context.Context, in *ssmdv1.Identity, region string, wanted *access.Request) (*session.Identity, error) {
	c := callOf(ctx)
	selector := identity.Selector{Profile: in.GetProfile(), Region: cmp.Or(in.GetRegion(), region), RoleARN: in.GetRoleArn()}
	if region != "" && region != selector.Region {
		return nil, session.Invalid(fmt.Sprintf("the node's ARN is in %s, but the region %.60q was asked for", region, selector.Region))
	}
	if c.caller.Owner {
		selector.Dir = string(in.GetDirectory())
	}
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
	region = id.Config().AWS.Region
	c.entry.Identity, c.entry.Region, wanted.Region = id.Config().Label, region, &region
	return id, c.check(*wanted)
}

// checkNode asks the policy about a node. If that turns on tags that cannot be
// read, it returns why not.
func (s *service) checkNode(ctx context.Context, id *session.Identity, wanted access.Request, node string) error {
	var lookupErr error
	wanted.Node = &node
	wanted.HasTag = func(tag string) bool {
		has, err := s.finder.HasTag(ctx, id, node, tag)
		if err != nil {
			lookupErr = err
		}
		return has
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
	target, region := nodeid.Parse(in.GetTarget())
	request := session.Request{
		Caller: c.caller.Name, Target: target, Document: in.GetDocument(), Reason: in.GetReason(), Runner: runner,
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
	if request.Identity, err = s.identify(ctx, in.GetIdentity(), region, &wanted); err != nil {
		return request, err
	}
	if request.Target, err = s.resolveTarget(ctx, request.Identity, wanted, request.Target); err != nil {
		return request, err
	}
	c.entry.Target = request.Target
	return request, s.checkNode(ctx, request.Identity, wanted, request.Target)
}
