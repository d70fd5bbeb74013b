package api

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/daemon/targets"
	"github.com/ssmd/ssmd/internal/nodeid"
	"github.com/ssmd/ssmd/internal/version"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/session"
)

// closeWait bounds CloseSessions' wait for TerminateSession, which goes on regardless.
const closeWait = 3 * time.Second

// sees reports whether a session is the caller's to see and to close.
func (c *call) sees(info session.Info) bool { return c.caller.Owner || info.Caller == c.caller.Name }

func (s *service) ListSessions(ctx context.Context, _ *ssmdv1.ListSessionsRequest) (*ssmdv1.ListSessionsResponse, error) {
	out := &ssmdv1.ListSessionsResponse{Version: version.String(), Pid: int64(os.Getpid())}
	for _, info := range s.Pool.Sessions() {
		if callOf(ctx).sees(info) {
			out.Sessions = append(out.Sessions, toSession(info))
		}
	}
	return out, nil
}

func (s *service) CloseSessions(ctx context.Context, in *ssmdv1.CloseSessionsRequest) (*ssmdv1.CloseSessionsResponse, error) {
	c := callOf(ctx)
	target, _ := nodeid.Parse(in.GetTarget())
	if strings.HasPrefix(target, targets.NamePrefix) {
		var wanted access.Request
		id, err := s.identify(ctx, in.GetIdentity(), "", &wanted)
		if err == nil {
			target, err = s.resolveTarget(ctx, id, wanted, target)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := session.ValidateTarget(target); err != nil && target != "" {
		return nil, err
	}
	c.entry.Target = target
	ctx, cancel := context.WithTimeout(ctx, closeWait)
	defer cancel()
	return &ssmdv1.CloseSessionsResponse{Closed: uint32(s.Pool.Retire(ctx, target, c.sees, in.GetForce()))}, nil
}

func (s *service) Shutdown(context.Context, *ssmdv1.ShutdownRequest) (*ssmdv1.ShutdownResponse, error) {
	s.OnShutdown()
	return &ssmdv1.ShutdownResponse{}, nil
}

func (s *service) ListTargets(in *ssmdv1.ListTargetsRequest, stream ssmdv1.SsmdService_ListTargetsServer) error {
	ctx := stream.Context()
	filters, err := targets.Filters(in.GetTags())
	if err != nil {
		return err
	}
	var wanted access.Request
	id, err := s.identify(ctx, in.GetIdentity(), "", &wanted)
	if err != nil {
		return err
	}
	var names map[string]string
	if !in.GetSkipNameTags() {
		names = targets.NameTags(ctx, id)
	}
	return targets.Describe(ctx, id, filters, func(nodes []targets.Node) error {
		if callOf(ctx).caller.UsesTags() {
			var ids []string
			for _, n := range nodes {
				ids = append(ids, n.ID)
			}
			s.finder.ReadTags(ctx, id, ids...)
		}
		page := &ssmdv1.ListTargetsResponse{}
		for _, n := range nodes {
			if err := s.checkNode(ctx, id, wanted, n.ID); err != nil && classify(err).Reason != reasonPolicyDenied {
				return err // a list with nodes missing would pass for the whole fleet
			} else if err == nil {
				page.Targets = append(page.Targets, &ssmdv1.Target{Id: n.ID, Name: cmp.Or(names[n.ID], n.Name), Platform: n.Platform, AgentVersion: n.AgentVersion, Status: n.Status})
			}
		}
		return stream.Send(page)
	})
}

func toSession(info session.Info) *ssmdv1.Session {
	out := &ssmdv1.Session{
		Id: info.ID, Target: info.Target, Caller: info.Caller, Identity: validText(info.Identity), Region: info.Region, Document: info.Document,
		Phase: info.Phase, State: info.State, Runner: ssmdv1.Runner(ssmdv1.Runner_value["RUNNER_"+strings.ToUpper(string(info.Runner))]),
		Os: info.OS, User: info.User, AgentVersion: info.AgentVersion, Encrypted: info.Encrypted,
		Age: durationpb.New(info.Age), RoundTrip: durationpb.New(info.RoundTrip),
		Load: uint32(info.Load), Capacity: uint32(info.Capacity), Retiring: info.Retiring, Reused: info.Reused,
	}
	for _, step := range info.Steps {
		out.Steps = append(out.Steps, &ssmdv1.Step{State: step.State, Spent: durationpb.New(step.Spent)})
	}
	return out
}
