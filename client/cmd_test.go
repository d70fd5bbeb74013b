package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// fakeDaemon plays one side of an Exec call, after its start.
type fakeDaemon struct {
	ssmdv1.UnimplementedSsmdServiceServer
	play func(exchange) error
}

type exchange struct{ ssmdv1.SsmdService_ExecServer }

func (d fakeDaemon) Exec(stream ssmdv1.SsmdService_ExecServer) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	_ = stream.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_Started{Started: &ssmdv1.Session{Id: "s"}}})
	return d.play(exchange{stream})
}

func (e exchange) stdout(data []byte) error {
	return e.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_Stdout{Stdout: data}})
}

func (e exchange) exit(status int64) error {
	return e.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_Exit{Exit: &ssmdv1.Exit{Status: status}}})
}

// takeStdin returns at the end of stdin.
func (e exchange) takeStdin(onData func([]byte)) error {
	for taken := 0; ; {
		in, err := e.Recv()
		if err != nil || in.GetCloseStdin() {
			return err
		}
		taken += len(in.GetStdin())
		onData(in.GetStdin())
		_ = e.Send(&ssmdv1.ExecResponse{Message: &ssmdv1.ExecResponse_StdinTaken{StdinTaken: uint64(taken)}})
	}
}

// against runs in virtual time, so a stall is a deadlock that fails at once.
func against(t *testing.T, play func(exchange) error, test func(*testing.T, *Client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(64<<10), grpc.NewServer()
		ssmdv1.RegisterSsmdServiceServer(server, fakeDaemon{play: play})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn, err := grpc.NewClient("passthrough:///fake", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(streamWindow),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		must(t, err)
		defer conn.Close()
		test(t, &Client{conn: conn, rpc: ssmdv1.NewSsmdServiceClient(conn)})
	})
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestStdinFlowsBeforeWait(t *testing.T) {
	cat := func(e exchange) error {
		return errors.Join(e.takeStdin(func(data []byte) { _ = e.stdout(data) }), e.exit(0))
	}
	against(t, cat, func(t *testing.T, c *Client) {
		var stdout bytes.Buffer
		reader, stdin := io.Pipe()
		cmd := c.Shell(t.Context(), Route{}, "cat")
		cmd.Stdin, cmd.Stdout = reader, &stdout
		must(t, cmd.Start())
		data := bytes.Repeat([]byte("four MiB"), 1<<19)
		_, err := stdin.Write(data)
		must(t, err, stdin.Close(), cmd.Wait())
		if !bytes.Equal(stdout.Bytes(), data) {
			t.Errorf("%d bytes came back", stdout.Len())
		}
	})
}

func TestUnreadOutputHoldsUpNoStdin(t *testing.T) {
	var taken atomic.Int64
	play := func(e exchange) error {
		return errors.Join(e.stdout([]byte("x")), e.takeStdin(func(data []byte) { taken.Add(int64(len(data))) }), e.exit(0))
	}
	against(t, play, func(t *testing.T, c *Client) {
		reader, stdout := io.Pipe()
		cmd := c.Shell(t.Context(), Route{}, "wc")
		cmd.Stdin, cmd.Stdout = bytes.NewReader(make([]byte, 16<<20)), stdout
		must(t, cmd.Start())
		synctest.Wait()
		if taken.Load() != 16<<20 {
			t.Errorf("stdin stalls at %d", taken.Load())
		}
		_, err := reader.Read(make([]byte, 1))
		must(t, err, cmd.Wait())
	})
}

func TestWritersMayBeSetAfterStartAndOutputIsBounded(t *testing.T) {
	var sent atomic.Int64
	flood := func(e exchange) error { // as a daemon that knows no window
		for range 256 {
			_ = e.stdout(make([]byte, 64<<10))
			sent.Add(64 << 10)
		}
		return e.exit(3)
	}
	against(t, flood, func(t *testing.T, c *Client) {
		cmd := c.Shell(t.Context(), Route{}, "flood")
		must(t, cmd.Start())
		synctest.Wait()
		if sent.Load() > 3<<20 {
			t.Errorf("%d bytes are held", sent.Load())
		}
		var stdout bytes.Buffer
		cmd.Stdout = &stdout
		if err := cmd.Wait(); err == nil || err.Error() != "exit status 3" || stdout.Len() != 16<<20 {
			t.Errorf("%d bytes, and %v", stdout.Len(), err)
		}
	})
}

func TestEveryEndHasAReason(t *testing.T) {
	hang := func(e exchange) error {
		_ = e.stdout([]byte("x"))
		<-e.Context().Done()
		return nil
	}
	classified, _ := status.New(codes.Aborted, "lost").WithDetails(&ssmdv1.Failure{Reason: "SESSION_LOST", MayHaveStarted: true})
	_, closedPipe := io.Pipe()
	closedPipe.Close()
	for name, c := range map[string]struct {
		play    func(exchange) error
		prepare func(*Cmd, context.CancelFunc)
	}{
		"SESSION_LOST":           {play: func(exchange) error { return classified.Err() }},
		"DAEMON_LOST, no result": {play: func(exchange) error { return nil }},
		"DAEMON_LOST, a proxy":   {play: func(exchange) error { return status.Error(codes.Unavailable, "reset") }},
		"LOCAL_FILE, stdin":      {hang, func(cmd *Cmd, _ context.CancelFunc) { cmd.Stdin = iotest.ErrReader(io.ErrNoProgress) }},
		"LOCAL_FILE, stdout":     {hang, func(cmd *Cmd, _ context.CancelFunc) { cmd.Stdout = closedPipe }},
		"CANCELLED":              {hang, func(cmd *Cmd, cancel context.CancelFunc) { cmd.Stdout = cancelling(cancel) }},
	} {
		against(t, c.play, func(t *testing.T, daemon *Client) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			cmd := daemon.Shell(ctx, Route{}, "true")
			if c.prepare != nil {
				c.prepare(cmd, cancel)
			}
			reason, _, _ := strings.Cut(name, ",")
			err := cmd.Run()
			if e, ok := errors.AsType[*Error](err); !ok || e.Reason != reason || !e.MayHaveStarted {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}

type cancelling context.CancelFunc

func (cancel cancelling) Write(data []byte) (int, error) {
	cancel()
	return len(data), nil
}
