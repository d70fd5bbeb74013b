package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/creack/pty"
	"github.com/gorilla/websocket"

	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	"github.com/ssmd/ssmd/protocol"
)

// proxyTo leads every CONNECT to the sandbox, whatever host it names.
func proxyTo(t *testing.T, box *sandbox.Sandbox) (address string, tunnels *atomic.Int64) {
	t.Helper()
	tunnels = &atomic.Int64{}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		far, err := net.Dial("tcp", strings.TrimPrefix(box.URL(), "https://"))
		if err != nil {
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		tunnels.Add(1)
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(far, near)
			far.Close()
		}()
		_, _ = io.Copy(near, far)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL, tunnels
}

func TestOfficialPluginGetsAShell(t *testing.T) {
	t.Parallel()
	plugin := testbed.Need(t, "session-manager-plugin")
	for name, withKMS := range map[string]bool{"plain": false, "KMS": true} {
		t.Run(name, func(t *testing.T) {
			o := testbed.On(sandbox.Node{KMS: withKMS})
			o.Sandbox.UnsignedDial = true // as plugins before 1.2.764 dial
			u := testbed.NewUser(t, o)
			started, err := ssm.NewFromConfig(testbed.AWS(t, u.Sandbox, u.Keys())).StartSession(t.Context(), &ssm.StartSessionInput{Target: new(testbed.Node)})
			must(t, err)
			response, _ := json.Marshal(started)
			proxy, _ := proxyTo(t, u.Sandbox) // the plugin takes no endpoint for KMS
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			cmd := exec.CommandContext(ctx, plugin, string(response), sandbox.Region, "StartSession", "", `{"Target":"node"}`, u.URL())
			u.Env = append(u.Env, "HTTPS_PROXY="+proxy, "NO_PROXY=", "no_proxy=", "SSL_CERT_FILE="+u.CAFile())
			cmd.Env, cmd.Dir = u.Env, u.Home
			terminal, err := pty.Start(cmd)
			must(t, err)
			defer terminal.Close()
			testbed.AwaitText(t, terminal, "Starting session")
			_, err = io.WriteString(terminal, "echo $((6*7))x; exit\n")
			must(t, err)
			testbed.AwaitText(t, terminal, "42x")
			testbed.AwaitText(t, terminal, "Exiting session")
			must(t, cmd.Wait())
			equal(t, "a data key was made", u.Succeeded("GenerateDataKey") == 1, withKMS)
		})
	}
}

// naiveSession is a client that types at will.
type naiveSession struct {
	t       *testing.T
	conn    *websocket.Conn
	channel *protocol.Channel
	kms     *kms.Client
	screen  string
}

func openNaively(t *testing.T, node sandbox.Node) (*naiveSession, *sandbox.Sandbox) {
	t.Helper()
	o := testbed.On(node)
	o.Sandbox.UnsignedDial, o.Leftovers = true, true
	box := testbed.NewSandbox(t, o)
	cfg := testbed.AWS(t, box, box.Keys())
	started, err := ssm.NewFromConfig(cfg).StartSession(t.Context(), &ssm.StartSessionInput{Target: new(testbed.Node)})
	must(t, err)
	dialer := websocket.Dialer{TLSClientConfig: cfg.HTTPClient.(interface{ GetTransport() *http.Transport }).GetTransport().TLSClientConfig}
	conn, response, err := dialer.Dial(*started.StreamUrl, nil)
	must(t, err)
	response.Body.Close()
	t.Cleanup(func() { conn.Close() })
	s := &naiveSession{t: t, conn: conn, kms: kms.NewFromConfig(cfg), channel: protocol.NewChannel(protocol.Config{SessionID: *started.SessionId, TargetID: testbed.Node})}
	must(t, conn.SetReadDeadline(time.Now().Add(time.Minute)), conn.WriteMessage(websocket.TextMessage, s.channel.OpenMessage(*started.TokenValue)))
	return s, box
}

func (s *naiveSession) until(done func() bool) {
	s.t.Helper()
	for {
		for _, message := range s.channel.Outgoing(time.Now()) {
			must(s.t, s.conn.WriteMessage(websocket.BinaryMessage, message))
		}
		if done() {
			return
		}
		_, message, err := s.conn.ReadMessage()
		must(s.t, err)
		got, err := s.channel.Receive(time.Now(), message)
		must(s.t, err)
		s.screen += string(got.Output)
		if got.KeyRequest != nil {
			key, err := s.kms.GenerateDataKey(s.t.Context(), &kms.GenerateDataKeyInput{KeyId: &got.KeyRequest.KeyID, NumberOfBytes: new(int32(64)), EncryptionContext: got.KeyRequest.Context})
			must(s.t, err)
			must(s.t, s.channel.SetKey(key.Plaintext, key.CiphertextBlob))
		}
	}
}

func TestOldAgentLosesALineTypedAtHandshakeComplete(t *testing.T) {
	t.Parallel()
	s, box := openNaively(t, sandbox.Node{KMS: true, Version: sandbox.OldAgent, TerminalDelay: time.Second})
	s.channel.Write([]byte("echo first\n")) // it leaves at handshake-complete
	s.until(func() bool { return s.screen != "" })
	s.channel.Write([]byte("echo $((1+1))nd\n"))
	s.until(func() bool { return strings.Contains(s.screen, "2nd") })
	if _, unacked := s.channel.Deadline(); strings.Contains(s.screen, "first") || unacked {
		t.Errorf("the line was not acknowledged and lost: %q", s.screen)
	}
	equal(t, "discarded", box.Counts().Discarded, 1)
}

func TestAgentDamagesText(t *testing.T) {
	t.Parallel()
	s, _ := openNaively(t, sandbox.Node{})
	s.channel.Write([]byte(`printf '<a\357\277\275b\377c>....\n'` + "\n"))
	s.until(func() bool { return strings.Contains(s.screen, ">....\r\n") })
	contains(t, s.screen, "<a\xefb\xffc>")
}

func TestProxyCarriesTheAPIAndTheWebsocket(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.Options{})
	proxy, tunnels := proxyTo(t, u.Sandbox)
	endpoint, _ := url.Parse(u.URL())
	u.UseHost("LOCALHOST:" + endpoint.Port()) // Go exempts only the lower-case name from proxies
	u.Env = append(u.Env, "HTTPS_PROXY="+proxy, "NO_PROXY=", "no_proxy=", "AWS_ENDPOINT_URL=https://LOCALHOST:"+endpoint.Port())
	u.Expect("ssmd exec node echo ok", "ok\n")
	equal(t, "tunnels", tunnels.Load(), 2)

	u.Env = append(u.Env, "AWS_CA_BUNDLE=")
	u.Refused("ssmd exec node true", "AWS_UNREACHABLE", "AWS_CA_BUNDLE")
}
