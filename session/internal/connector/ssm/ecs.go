package ssm

import (
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/session/internal/connector"
)

const hintTaskRole = "the task's role must allow ssmmessages:CreateControlChannel, CreateDataChannel, OpenControlChannel and OpenDataChannel, " +
	"and the task must reach that service; after a change, start new tasks"

// executeCommand starts a session through ECS, which needs no permission to call StartSession.
func (c *Connector) executeCommand(ctx context.Context, request connector.Request) (connector.Ticket, error) {
	cluster, rest, _ := strings.Cut(strings.TrimPrefix(request.Container, "ecs:"), "/")
	task, container, _ := strings.Cut(rest, "/")
	out, err := c.ecs().ExecuteCommand(ctx, &ecs.ExecuteCommandInput{
		Cluster: &cluster, Task: &task, Container: &container, Command: &request.Command, Interactive: true,
	})
	if err == nil && out.Session == nil {
		err = errors.New("its answer has no session")
	}
	if err == nil {
		return newTicket(aws.ToString(out.Session.SessionId), out.Session.StreamUrl, out.Session.TokenValue), nil
	}
	e := c.Explain("ecs:ExecuteCommand", request.Container, err)
	if e.Reason == fault.TargetNotConnected {
		e.Cause = "the container's agent runs, but is not connected to Session Manager"
		e.Hint = hintTaskRole
	}
	if e.Reason == fault.InvalidArgument { // as for a task that has just stopped
		e.Reason, e.Hint = fault.TargetNotConnected, "see `ssmd doctor`"
	}
	return connector.Ticket{}, e
}
