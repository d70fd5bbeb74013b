// Package api is ssmd's gRPC server: it validates requests, decides who may do
// what, keeps the audit record, and maps errors to statuses.
package api

import (
	"context"
	"net"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/ssmd/ssmd/internal/daemon/access"
	"github.com/ssmd/ssmd/internal/daemon/audit"
	"github.com/ssmd/ssmd/internal/daemon/identity"
	"github.com/ssmd/ssmd/internal/daemon/targets"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
	"github.com/ssmd/ssmd/session"
)

// streamWindow is fixed, or gRPC would let each stream's buffer grow to 16 MiB.
const streamWindow = 1 << 20

// Config is what a Server is made of. Only Audit, TLS and OnResult may be left out.
type Config struct {
	Pool    *session.Pool
	Resolve func(context.Context, identity.Selector) (*session.Identity, error)
	Callers *access.Callers
	TLS     access.TLSFiles
	Audit   *audit.Log
	Log     *zap.Logger
	// OnShutdown starts a drain, and must not wait for it.
	OnShutdown func()
	// OnResult is told how each call ended: "OK" or an error's reason.
	OnResult func(method, result string, spent time.Duration)
}

// Server serves ssmd.v1, health and reflection.
type Server struct {
	config Config
	grpc   *grpc.Server
	health *health.Server

	active   atomic.Int64
	lastCall atomic.Pointer[time.Time]
}

// service has the RPCs, which Server need not export.
type service struct {
	ssmdv1.UnimplementedSsmdServiceServer
	Config
	finder targets.Finder
}

// NewServer returns a server that listens nowhere yet.
func NewServer(config Config) *Server {
	s := &Server{config: config, health: health.NewServer()}
	s.lastCall.Store(new(time.Now()))
	onPanic := recovery.WithRecoveryHandler(func(cause any) error {
		config.Log.Error("a call panicked", zap.Any("cause", cause), zap.Stack("stack"))
		return status.Error(codes.Internal, "the daemon hit a bug; its log has the details")
	})
	s.grpc = grpc.NewServer(
		grpc.Creds(access.Transport(config.TLS, config.Log, func(remote string, err error) {
			_ = config.Audit.Write("denied", audit.Entry{Peer: remote, Result: string(reasonUnauthenticated), Detail: err.Error()})
		})),
		grpc.ChainUnaryInterceptor(s.interceptUnary, recovery.UnaryServerInterceptor(onPanic)),
		grpc.ChainStreamInterceptor(s.interceptStream, recovery.StreamServerInterceptor(onPanic)),
		grpc.StaticStreamWindowSize(streamWindow), grpc.StaticConnWindowSize(16*streamWindow),
		grpc.ConnectionTimeout(15*time.Second),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
	)
	ssmdv1.RegisterSsmdServiceServer(s.grpc, &service{Config: config})
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	s.health.SetServingStatus(ssmdv1.SsmdService_ServiceDesc.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	reflection.Register(s.grpc)
	return s
}

// Serve takes a Unix or a TCP listener, and returns when that is closed.
func (s *Server) Serve(listener net.Listener) error { return s.grpc.Serve(listener) }

// MarkUnready makes health checks fail, while calls are still served.
func (s *Server) MarkUnready() { s.health.Shutdown() }

// Drain refuses new calls, and returns once ssmd's have ended or ctx has.
func (s *Server) Drain(ctx context.Context) {
	s.MarkUnready()
	go s.grpc.GracefulStop() // it would wait for health watchers too
	for ctx.Err() == nil && s.active.Load() > 0 {
		time.Sleep(5 * time.Millisecond)
	}
}

// Stop closes every connection, after a moment for the last answers to leave.
func (s *Server) Stop() {
	cut := time.AfterFunc(time.Second, s.grpc.Stop)
	s.grpc.GracefulStop()
	cut.Stop()
}

// Idle returns how long no call has been in progress.
func (s *Server) Idle() time.Duration {
	if s.active.Load() > 0 {
		return 0
	}
	return time.Since(*s.lastCall.Load())
}

func (s *Server) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	err = s.intercept(ctx, info.FullMethod, request, func(ctx context.Context) (err error) {
		response, err = handler(ctx, request)
		return err
	})
	return response, err
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

func (s *Server) interceptStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return s.intercept(stream.Context(), info.FullMethod, nil, func(ctx context.Context) error {
		return handler(server, streamWithContext{stream, ctx})
	})
}

// intercept lets no call but a health check past without a known caller, and
// no call of ssmd's without a rule that names its method.
func (s *Server) intercept(ctx context.Context, fullMethod string, request any, handle func(context.Context) error) error {
	if strings.HasPrefix(fullMethod, "/grpc.health.v1.") {
		return handle(ctx)
	}
	c := newCall(ctx, &s.config, path.Base(fullMethod))
	if resolve, ok := request.(*ssmdv1.ResolveTargetRequest); ok && slices.Contains(routedMethods, resolve.GetMethod()) {
		c.judgedAs = resolve.GetMethod()
	}
	if err := c.authenticate(ctx); err != nil {
		return c.finish(err)
	}
	if strings.HasPrefix(fullMethod, "/grpc.reflection.") {
		return handle(ctx)
	}
	s.active.Add(1)
	defer func() {
		s.lastCall.Store(new(time.Now()))
		s.active.Add(-1)
	}()
	if err := c.check(access.Request{}); err != nil {
		return c.finish(err)
	}
	if err := c.caller.Enter(); err != nil {
		return c.finish(&session.Error{Reason: reasonCallerLimit, Cause: err.Error(), Hint: "send fewer requests at once"})
	}
	defer c.caller.Leave()
	return c.finish(handle(context.WithValue(ctx, callKey{}, c)))
}
