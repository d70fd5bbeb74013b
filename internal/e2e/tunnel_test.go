package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

const (
	viaPort   = ssmdv1.Via_VIA_PORT
	viaRunner = ssmdv1.Via_VIA_RUNNER
)

// hangLimit lets a connection that hangs fail its test, and not the whole run.
const hangLimit = 5 * time.Minute

// noSuchHost has a label too long for DNS, so that no resolver is asked.
var noSuchHost = strings.Repeat("x", 64) + ".invalid"

// serveEach handles a listener's connections until the test ends, and returns its address.
func serveEach(t *testing.T, listener net.Listener, handle func(net.Conn)) string {
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				defer context.AfterFunc(t.Context(), func() { conn.Close() })()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func serveTCP(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return serveEach(t, listener, handle)
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// count answers only after the end of its input.
func count(conn net.Conn) {
	n, err := io.Copy(io.Discard, conn)
	if err == nil {
		fmt.Fprint(conn, n)
	}
}

func echoes(conn net.Conn, sent string) error {
	go func() { _, _ = io.WriteString(conn, sent) }()
	got := make([]byte, len(sent))
	if n, err := io.ReadFull(conn, got); !strings.HasPrefix(sent, string(got[:n])) {
		return errors.New("the echo is wrong")
	} else if err != nil {
		return err
	}
	return nil
}

func dial(t *testing.T, dialer *client.Dialer, address string) *client.Conn {
	t.Helper()
	conn, err := dialer.Dial(t.Context(), address)
	must(t, err)
	t.Cleanup(conn.Reset)
	return conn
}

func runnerDialer(t *testing.T, b *testbed.Bed) *client.Dialer {
	t.Helper()
	testbed.Need(t, "python3")
	dialer := b.Client.Dialer(b.Route)
	dialer.Via = viaRunner
	return dialer
}

func onBothRoutes(t *testing.T, o testbed.Options, test func(*testing.T, *testbed.Bed, *client.Dialer)) {
	t.Helper()
	t.Parallel()
	for name, via := range map[string]ssmdv1.Via{"port": viaPort, "runner": viaRunner} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testbed.New(t, o)
			dialer := runnerDialer(t, b)
			dialer.Via = via
			test(t, b, dialer)
		})
	}
}

func TestTunnelIsANetConn(t *testing.T) {
	onBothRoutes(t, testbed.On(sandbox.Node{KMS: true}), func(t *testing.T, b *testbed.Bed, dialer *client.Dialer) {
		body := noise(1, 300_000)
		transport := &http.Transport{DialContext: dialer.DialContext}
		defer transport.CloseIdleConnections()
		url := mock(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
		for range 2 {
			response, err := (&http.Client{Transport: transport}).Get(url)
			must(t, err)
			got, err := io.ReadAll(response.Body)
			must(t, err, response.Body.Close())
			equal(t, "the body", string(got), body)
		}

		dialing, cancel := context.WithCancel(t.Context())
		conn, err := dialer.DialContext(dialing, "tcp", serveTCP(t, echo))
		cancel()
		must(t, err, conn.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
		_, err = conn.Read(make([]byte, 1))
		equal(t, "a deadline", errors.Is(err, os.ErrDeadlineExceeded), true)
		must(t, conn.SetDeadline(time.Time{}), echoes(conn, body), conn.Close())
		_, err = conn.Read(make([]byte, 1))
		equal(t, "after Close", errors.Is(err, net.ErrClosed), true)

		arrived := make(chan string, 1)
		conn = dial(t, dialer, serveTCP(t, func(conn net.Conn) {
			got, _ := io.ReadAll(conn)
			arrived <- string(got)
		}))
		must(t, second(io.WriteString(conn, body)), conn.Close())
		equal(t, "what was written before Close", <-arrived, body)
		equal(t, "a key only for the runner", b.Succeeded("GenerateDataKey") > 0, dialer.Via == viaRunner)
	})
}

func TestTunnelOutlastsCutsAndIsResetWithItsSession(t *testing.T) {
	onBothRoutes(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed, dialer *client.Dialer) {
		address := serveTCP(t, echo)
		conn := dial(t, dialer, address)
		for i := range 3 {
			cut := time.AfterFunc(30*time.Millisecond, func() { b.Disconnect("", i == 0) })
			must(t, echoes(conn, noise(byte(i), 100_000)))
			cut.Stop()
		}
		fired(t, "cut", b.Counts().Disconnected)
		fired(t, "terminated", b.Terminate(""))
		_, err := io.ReadAll(conn)
		failure(t, err, "CONNECTION_RESET")
		equal(t, "it is ECONNRESET", errors.Is(err, syscall.ECONNRESET), true)
		must(t, echoes(dial(t, dialer, address), "again"))
	})
}

func TestFiveHundredConnections(t *testing.T) {
	onBothRoutes(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed, dialer *client.Dialer) {
		testbed.Heavy(t)
		address := serveTCP(t, echo)
		var group errgroup.Group
		for i := range 500 {
			group.Go(func() error {
				conn, err := dialer.Dial(t.Context(), address)
				if err != nil {
					return err
				}
				t.Cleanup(conn.Reset)
				return echoes(conn, noise(byte(i), 1000))
			})
		}
		must(t, group.Wait())
		equal(t, "sessions", b.Sessions(""), 1)
		b.Expect("echo beside", "beside\n")
	})
}

func TestRunnerConnections(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{})
	dialer := runnerDialer(t, b)
	conn := dial(t, dialer, serveTCP(t, count))
	must(t, second(io.WriteString(conn, noise(1, 200_000))), conn.CloseWrite())
	got, err := io.ReadAll(conn)
	must(t, err, conn.Wait())
	equal(t, "the answer to a half-close", string(got), "200000")

	processes := len(b.Processes(testbed.Node))
	stalled := dial(t, dialer, serveTCP(t, func(conn net.Conn) { _, _ = conn.Write(make([]byte, 50<<20)) }))
	deaf := dial(t, dialer, serveTCP(t, func(net.Conn) { <-t.Context().Done() }))
	must(t, deaf.SetWriteDeadline(time.Now().Add(3*time.Second)))
	_, err = deaf.Write(make([]byte, 50<<20))
	equal(t, "a deaf destination pushes back", errors.Is(err, os.ErrDeadlineExceeded), true)
	must(t, echoes(dial(t, dialer, serveTCP(t, echo)), "beside them"))
	equal(t, "processes", len(b.Processes(testbed.Node)), processes)
	n, err := io.Copy(io.Discard, stalled)
	must(t, err)
	equal(t, "the stalled download", n, 50<<20)
	equal(t, "sessions", b.Succeeded("StartSession"), 1)

	resetting := dial(t, dialer, serveTCP(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1)) // any sooner, and the dial might see the reset
		_ = conn.(*net.TCPConn).SetLinger(0)
	}))
	must(t, second(io.WriteString(resetting, "x")))
	_, err = io.ReadAll(resetting)
	failure(t, err, "CONNECTION_RESET")
	seen := make(chan error, 1)
	reader := serveTCP(t, func(conn net.Conn) { seen <- second(io.ReadAll(conn)) })
	for range 100 { // an orderly end must never overtake it
		dial(t, dialer, reader).Reset()
		equal(t, "the destination sees a reset", errors.Is(<-seen, syscall.ECONNRESET), true)
	}

	for address, cause := range map[string]string{"127.0.0.1:1": "refused", noSuchHost + ":80": "not known", "/no/such.sock": "No such file"} {
		contains(t, failure(t, second(dialer.Dial(t.Context(), address)), "DIAL_FAILED").Cause, cause)
	}
	dialer.Timeout = 200 * time.Millisecond
	contains(t, failure(t, second(dialer.Dial(t.Context(), unanswering(t))), "DIAL_FAILED").Cause, "timed out")
	dialer.Route.Runner = sh
	contains(t, failure(t, second(dialer.Dial(t.Context(), "localhost:1")), "UNSUPPORTED").Hint, "--via port")
}

// unanswering returns the address of a listener whose backlog is full.
func unanswering(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	raw, err := listener.(*net.TCPListener).SyscallConn()
	must(t, err, raw.Control(func(fd uintptr) { must(t, syscall.Listen(int(fd), 0)) }))
	first, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { first.Close() })
	return listener.Addr().String()
}

func withConnection(address string, use func(net.Conn) error) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(hangLimit)); err != nil {
		return err
	}
	return use(conn)
}

func reach(address string) error {
	return withConnection(address, func(conn net.Conn) error { return echoes(conn, "hello") })
}

func reachable(address string) bool { return reach(address) == nil }

func TestListenerOutlastsItsSessionAndEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{})
	dialer := runnerDialer(t, b)
	listener, err := dialer.Listen(t.Context(), "tcp", "localhost:0")
	must(t, err)
	address := serveEach(t, listener, echo)
	var group errgroup.Group
	for range 100 {
		group.Go(func() error { return reach(address) })
	}
	must(t, group.Wait())
	contains(t, failure(t, second(dialer.Listen(t.Context(), "tcp", address)), "LISTEN_FAILED").Cause, "in use")

	open, err := net.Dial("tcp", address)
	must(t, err)
	defer open.Close()
	must(t, echoes(open, "before"), second(b.Client.CloseSessions(t.Context(), b.Route, false)))
	eventually(t, "it moves on from a retired session", func() bool { return b.Sessions("") == 2 && reachable(address) })
	must(t, echoes(open, "after"))
	fired(t, "terminated", b.Terminate(""))
	equal(t, "the node's client sees a reset", errors.Is(second(io.ReadAll(open)), syscall.ECONNRESET), true)
	eventually(t, "it moves on from a lost session", func() bool { return reachable(address) })

	must(t, listener.Close())
	eventually(t, "the port is free", func() bool { return second(net.Dial("tcp", address)) != nil })
}

func TestSocketsAreOpenedAsTheirUser(t *testing.T) {
	t.Parallel()
	for name, node := range map[string]sandbox.Node{
		"plain": {Isolated: true}, "logging": withSudoers("Defaults log_input, log_output, requiretty"),
		"Python 3.6": {Isolated: true, Path: strings.TrimSuffix(os.Getenv("SSMD_TEST_PYTHON36"), "/python3") + ":/usr/bin:/bin"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if node.Path != "" {
				testbed.NeedSetting(t, "SSMD_TEST_PYTHON36")
			}
			b := testbed.New(t, testbed.On(node))
			dialer, path := runnerDialer(t, b), testbed.Dir(t)+"/app's.sock"
			asApp := *dialer
			asApp.User = "app"
			listener, err := asApp.Listen(t.Context(), "unix", path)
			must(t, err)
			serveEach(t, listener, echo)
			b.Expect(`stat -c '%U %a' "`+path+`"`, "app 600\n")
			contains(t, failure(t, second(dialer.Dial(t.Context(), path)), "DIAL_FAILED").Cause, "Permission denied")
			for range 3 {
				must(t, echoes(dial(t, &asApp, path), "as app"))
			}
			asApp.User = "nobody-here"
			contains(t, failure(t, second(asApp.Dial(t.Context(), path)), "DIAL_FAILED").Cause, "sudo")

			asApp.User = "root"
			privileged, err := asApp.Listen(t.Context(), "tcp", "127.0.0.1:0")
			must(t, err)
			equal(t, "root's listener", reachable(serveEach(t, privileged, echo)), true)

			must(t, second(b.Client.CloseSessions(t.Context(), b.Route, true)))
			eventually(t, "the path is removed", func() bool { return second(os.Stat(path)) != nil })
		})
	}
}
