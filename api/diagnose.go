package api

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/daemon/targets"
	"github.com/ssmd/ssmd/internal/nodeid"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/session"
)

// report collects the checks of a Diagnose call.
type report struct {
	checks []*ssmdv1.Check
	since  time.Time
}

func (r *report) add(name string, verdict ssmdv1.Verdict, detail string) *ssmdv1.Check {
	check := &ssmdv1.Check{Name: name, Verdict: verdict, Spent: durationpb.New(time.Since(r.since)), Detail: validText(detail)}
	r.checks, r.since = append(r.checks, check), time.Now()
	return check
}

func (r *report) pass(name, detail string) *ssmdv1.Check {
	return r.add(name, ssmdv1.Verdict_VERDICT_OK, detail)
}
func (r *report) skip(name, why string) *ssmdv1.Check {
	return r.add(name, ssmdv1.Verdict_VERDICT_SKIPPED, why)
}

func (r *report) fail(name string, e *session.Error) *ssmdv1.Check {
	check := r.add(name, ssmdv1.Verdict_VERDICT_FAILED, e.Cause)
	check.Failure = toFailure(e)
	return check
}

func (s *service) Diagnose(ctx context.Context, in *ssmdv1.DiagnoseRequest) (*ssmdv1.DiagnoseResponse, error) {
	r := &report{since: time.Now()}
	if err := s.diagnose(ctx, in.GetRoute(), r); err != nil {
		return nil, err
	}
	return &ssmdv1.DiagnoseResponse{Checks: r.checks}, nil
}

// diagnose returns an error only for a request that may not or cannot be tried.
func (s *service) diagnose(ctx context.Context, route *ssmdv1.Route, r *report) error {
	failed := func(name string, err error) error {
		e := classify(err)
		if e.Reason == reasonPolicyDenied || e.Reason == session.InvalidArgument || ctx.Err() != nil {
			return e
		}
		if e.Reason == session.NoRegion {
			name = "region"
		}
		r.fail(name, e)
		return nil
	}
	_, region := nodeid.Parse(route.GetTarget())
	id, err := s.identify(ctx, route.GetIdentity(), region, &access.Request{})
	if err != nil {
		return failed("credentials", err)
	}
	r.pass("credentials", id.Config().Label)
	switch arn, err := id.CallerARN(ctx); {
	case err == nil:
		r.pass("identity", arn)
	case classify(err).Reason == session.CredentialsRejected:
		return failed("identity", err)
	default: // sessions do not need STS
		r.skip("identity", classify(err).Cause)
	}
	if endpoint := id.Endpoint(); endpoint != "" {
		r.pass("region", id.Config().AWS.Region+", at "+endpoint)
	} else {
		r.pass("region", id.Config().AWS.Region)
	}
	if route.GetTarget() == "" {
		return nil
	}

	request, err := s.route(ctx, route, access.Request{})
	if err != nil {
		return failed("agent", err)
	}
	switch node, err := targets.Lookup(ctx, id, request.Target); {
	case err != nil:
		r.skip("agent", classify(err).Cause)
	case node == nil:
		r.skip("agent", "SSM lists no such node")
	default:
		r.pass("agent", fmt.Sprintf("version %s on %s, %s", node.AgentVersion, node.Platform, node.Status))
	}
	s.trySession(ctx, request, r)
	return ctx.Err()
}

// sessionChecks group the PRE states.
var sessionChecks = []struct {
	name   string
	states []string
}{
	{"start-session", []string{"start-session"}},
	{"websocket", []string{"dial"}},
	{"first-frame", []string{"open"}},
	{"kms", []string{"kms-key", "kms-challenge", "handshake"}},
	{"shell", []string{"await-output", "probe"}},
	{"runner", []string{"load-runner"}},
}

func (s *service) trySession(ctx context.Context, request session.Request, r *report) {
	const word = "ssmd"
	request.Fresh, request.Rehearsal, request.NoStdin, request.Timeout = true, true, true, 30*time.Second
	process, err := s.Pool.Start(ctx, request, session.Command{Line: "echo " + word})
	if err != nil {
		e := classify(err)
		r.addSteps(session.Info{Steps: e.Steps}, e)
		return
	}
	r.addSteps(process.Session(), nil)
	var output bytes.Buffer
	exit, err := process.Wait(&output, &output)
	switch {
	case err != nil:
		r.fail("command", classify(err))
	case exit.Status != 0 || string(bytes.TrimSpace(output.Bytes())) != word:
		r.fail("command", &session.Error{
			Reason: session.CorruptOutput, Cause: fmt.Sprintf("`echo %s` gave status %d and %.200q", word, exit.Status, output.Bytes()),
			Hint: "check what the node's sh does when it starts",
		})
	default:
		r.pass("command", "`echo` came back exactly")
	}
	resuming, terminating := process.Rehearse(ctx)
	if err == nil {
		r.judge("resume", resuming, "a cut websocket was replaced")
	}
	r.judge("terminate", terminating, "")
}

func (r *report) judge(name string, err error, detail string) {
	if err != nil {
		r.fail(name, classify(err))
	} else {
		r.pass(name, detail)
	}
}

func (r *report) addSteps(info session.Info, failure *session.Error) {
	details := map[string]string{"start-session": info.ID, "kms": "encrypted"}
	if failure == nil {
		details["shell"], details["runner"] = info.User+" on "+info.OS, string(info.Runner)
	}
	left := time.Since(r.since)
	for _, group := range sessionChecks {
		var spent time.Duration
		for _, step := range info.Steps {
			if slices.Contains(group.states, step.State) {
				spent += step.Spent
			}
		}
		var check *ssmdv1.Check
		switch {
		case failure != nil && (slices.Contains(group.states, failure.State) || failure.Phase != "PRE"):
			r.fail(group.name, failure).Spent = durationpb.New(left)
			return
		case spent == 0 && group.name == "kms":
			check = r.skip(group.name, "the session is not encrypted with KMS")
		default:
			check = r.pass(group.name, details[group.name])
		}
		check.Spent, left = durationpb.New(spent), left-spent
	}
}
