package broker

import (
	"cmp"
	"context"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/daemon/jobs"
	"github.com/ssmd/ssmd/session"
)

// Jobs gives access to one user's jobs on a node.
func (c *Call) Jobs(ctx context.Context, route Route, user string) (jobs.Node, error) {
	if err := session.ValidateCommand(session.Command{Line: "true", User: user}); err != nil {
		return jobs.Node{}, err
	}
	request, err := c.authorize(ctx, route, access.Request{User: &user, Features: []string{access.FeatureJobs}})
	if err != nil {
		return jobs.Node{}, err
	}
	return jobs.Node{Pool: c.broker.config.Pool, Request: request, User: user}, nil
}

// Job is Jobs for a call about one of them.
func (c *Call) Job(ctx context.Context, route Route, user, name string) (jobs.Node, error) {
	if err := jobs.ValidateName(name); err != nil {
		return jobs.Node{}, err
	}
	c.entry.Job = name
	return c.Jobs(ctx, route, user)
}

// PrepareJob completes a job's Spec, but for its stdin, and returns where it may be started.
func (c *Call) PrepareJob(ctx context.Context, route Route, spec *jobs.Spec, dense bool) (jobs.Node, error) {
	spec.Text = spellOut(&spec.Command, spec.Script)
	if err := cmp.Or(session.ValidateCommand(spec.Command), spec.Validate()); err != nil {
		return jobs.Node{}, err
	}
	c.entry.Command = spec.Text
	node, err := c.Job(ctx, route, spec.Command.User, spec.Name)
	node.Request.Dense = dense
	return node, err
}
