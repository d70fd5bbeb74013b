// This program uses the released names as a stranger's would, above all those
// whose change apidiff could be excused for. It is compiled, and never run.
package main

import (
	"context"
	"errors"
	"io"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/ssmd/ssmd/api"
	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/phases"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/protocol"
	"github.com/ssmd/ssmd/session"
)

type fakeServer struct {
	ssmdv1.UnimplementedSsmdServiceServer
}

func (fakeServer) Run(context.Context, *ssmdv1.RunRequest) (*ssmdv1.RunResponse, error) {
	return &ssmdv1.RunResponse{Exit: &ssmdv1.Exit{Status: 3}}, nil
}

type fakeClient struct{ ssmdv1.SsmdServiceClient }

var _ ssmdv1.SsmdServiceClient = fakeClient{}

type journal struct{}

func (journal) Add(string, string, *session.Identity) {}
func (journal) Remove(string)                         {}

func usePool(ctx context.Context) *session.Pool {
	pool := session.NewPool(session.Config{MaxPerNode: 2, Journal: journal{}, Log: zap.NewNop(), OnState: func(_, _ string, _ time.Duration) {}})
	id := session.NewIdentity(session.IdentityConfig{Key: "key", Label: "label"})
	request := session.Request{Identity: id, Target: "i-1", Runner: session.RunnerSh, OnSession: func(session.Info) error { return nil }}
	process, err := pool.Start(ctx, request, phases.Command{Line: "true", Terminal: &session.Size{Rows: 1}})
	if failure, ok := errors.AsType[*session.Error](err); ok {
		var reason session.Reason = failure.Reason
		var steps []session.Step = failure.Steps
		println(reason == session.Busy, string(session.NodeSilent), len(steps), failure.MayHaveStarted, failure.Unwrap())
	}
	var exit session.Exit
	exit, err = process.Wait(io.Discard, io.Discard)
	println(exit.Status, session.AsError(err).Hint, session.Invalid("cause").Cause, id.Explain("action", "*", err).Reason)
	var infos []session.Info = pool.Sessions()
	var stats session.Stats = pool.Stats()
	println(len(infos), stats.Queued, pool.Retire(ctx, "", func(info session.Info) bool { return info.Retiring }, false))
	return pool
}

// useErrors names all that has become an alias.
func useErrors() error {
	reasons := []session.Reason{
		session.InvalidArgument, session.CommandTooLarge, session.NoCredentials, session.NoRegion, session.CredentialsRejected,
		session.AccessDenied, session.TargetNotConnected, session.InvalidDocument, session.Throttled, session.AWSUnreachable,
		session.AWSError, session.WebsocketFailed, session.KMSFailed, session.AgentSilent, session.ShellNotReady, session.PasswordPrompt,
		session.NoRunner, session.Unsupported, session.ConnectTimeout, session.Busy, session.QueueFull, session.ShuttingDown,
		session.SessionLost, session.NodeSilent, session.RunnerDied, session.CorruptOutput, session.SpawnFailed, session.Timeout,
		session.Cancelled, "MINE",
	}
	const constant = string(session.Busy)
	var explain func(string, string, error) *session.Error = new(session.Identity).Explain
	var classify func(error) *session.Error = session.AsError
	var invalid func(string) *session.Error = session.Invalid
	println(explain, classify, invalid)
	info := session.Info{Steps: []session.Step{{State: constant, Spent: time.Second}, {"open", 0}}}
	return &session.Error{Reason: reasons[0], Target: "", Phase: "", State: "", MayHaveStarted: true, Cause: "", Hint: "", LastOutput: "", Steps: info.Steps}
}

func useServer(ctx context.Context, pool *session.Pool) {
	config := api.Config{Pool: pool, Log: zap.NewNop(), OnShutdown: func() {}, OnResult: func(_, _ string, _ time.Duration) {}}
	config.TLS.Cert, config.TLS.Key, config.TLS.ClientCA = "cert", "key", "ca"
	config.Resolve, config.Callers, config.Audit = nil, nil, nil
	server := api.NewServer(config)
	println(server.Serve(nil), server.Idle())
	server.MarkUnready()
	server.Drain(ctx)
	server.Stop()
	ssmdv1.RegisterSsmdServiceServer(grpc.NewServer(), fakeServer{})
}

func useClient(ctx context.Context) {
	c, _ := client.New(client.Options{Addr: "unix:///socket"})
	cmd := c.Command(ctx, client.Route{Target: "i-1", Runner: ssmdv1.Runner_RUNNER_SH}, "true")
	cmd.Stdout, cmd.Timeout = io.Discard, time.Second
	if failure, ok := errors.AsType[*client.Error](cmd.Run()); ok {
		var reason string = failure.Reason
		println(reason == client.ReasonTimeout, client.Error{Reason: reason, Cause: "cause"} == *failure)
	}
}

func useMachines() {
	machine := phases.NewMachine(time.Now(), phases.Config{Nonce: "00"})
	machine.Excuse(time.Now(), true)
	channel := protocol.NewChannel(protocol.Config{SessionID: "id"})
	channel.Write(machine.Input(time.Now()))
}

func main() {
	ctx := context.Background()
	useServer(ctx, usePool(ctx))
	useClient(ctx)
	useMachines()
	println(useErrors())
}
