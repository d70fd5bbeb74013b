package session

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/gorilla/websocket"

	"github.com/ssmd/ssmd/phases"
	"github.com/ssmd/ssmd/protocol"
)

// emptySHA256 is the hash of the upgrade request's body.
const emptySHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

var writeBuffers sync.Pool

// link is one websocket of a session.
type link struct {
	conn     *websocket.Conn
	opened   time.Time
	heard    atomic.Int64 // since opened
	pingedAt time.Time
}

func (s *session) dial(t ticket) (*link, *Error) {
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	id := s.request.Identity
	header, err := id.signUpgrade(ctx, t.url)
	if err != nil {
		return nil, id.Explain("signing the websocket request", "", err)
	}
	conn, response, err := id.dialer().DialContext(ctx, t.url, header)
	if response != nil {
		defer response.Body.Close()
	}
	switch {
	case err != nil && response != nil:
		body, _ := io.ReadAll(response.Body) // the dialer keeps at most 1 KiB
		said := strings.TrimSpace(response.Status + " " + phases.Printable(string(body)))
		if response.StatusCode == http.StatusForbidden {
			return nil, &Error{
				Reason: AccessDenied, Cause: fmt.Sprintf("%s is denied ssmmessages:OpenDataChannel; the answer is %q", id.config.Label, said),
				Hint: "allow ssmmessages:OpenDataChannel in the identity's IAM policy, and websockets in any proxy",
			}
		}
		return nil, &Error{Reason: WebsocketFailed, Cause: fmt.Sprintf("the websocket was refused with %q", said), Hint: "check that any proxy passes websockets"}
	case err != nil && isBareDenial(err):
		return nil, id.Explain("ssmmessages:OpenDataChannel", "session "+s.id, err)
	case err != nil:
		return nil, unreachable(WebsocketFailed, "the websocket to ssmmessages", err)
	}

	l := &link{conn: conn, opened: time.Now()}
	conn.SetReadLimit(protocol.MaxMessageSize)
	conn.SetPongHandler(func(string) error {
		l.hear()
		return nil
	})
	if err := l.write(websocket.TextMessage, s.channel.OpenMessage(t.token)); err != nil {
		l.close()
		return nil, unreachable(WebsocketFailed, "the websocket's first message", err)
	}
	return l, nil
}

// signUpgrade signs a bare GET, as the official plugin does: no websocket header is covered.
func (id *Identity) signUpgrade(ctx context.Context, streamURL string) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, streamURL, nil)
	if err != nil {
		return nil, err
	}
	if request.URL.Query().Has("X-Amz-Signature") {
		return http.Header{}, nil
	}
	credentials, err := id.config.AWS.Credentials.Retrieve(ctx)
	if err == nil {
		err = v4.NewSigner().SignHTTP(ctx, credentials, request, emptySHA256, "ssmmessages", id.config.AWS.Region, time.Now())
	}
	return request.Header, err
}

// dialer takes the proxy and the trusted certificates from the SDK's HTTP client.
func (id *Identity) dialer() *websocket.Dialer {
	client, ok := id.config.AWS.HTTPClient.(*awshttp.BuildableClient)
	if !ok {
		client = awshttp.NewBuildableClient()
	}
	transport := client.GetTransport()
	trust := transport.TLSClientConfig.Clone()
	if trust != nil {
		trust.NextProtos = nil
	}
	proxyWantsTLS := false
	return &websocket.Dialer{
		TLSClientConfig: trust, WriteBufferPool: &writeBuffers,
		// The library knows no https:// proxy, which is an http:// one behind TLS.
		Proxy: func(request *http.Request) (proxy *url.URL, err error) {
			if transport.Proxy != nil {
				proxy, err = transport.Proxy(request)
			}
			if proxy != nil && proxy.Scheme == "https" {
				proxy, proxyWantsTLS = new(*proxy), true
				if proxy.Scheme = "http"; proxy.Port() == "" {
					proxy.Host += ":443"
				}
			}
			return proxy, err
		},
		NetDialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if proxyWantsTLS {
				return (&tls.Dialer{Config: trust}).DialContext(ctx, network, address)
			}
			return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address)
		},
	}
}

func (l *link) write(kind int, message []byte) error {
	if err := l.conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	return l.conn.WriteMessage(kind, message)
}

func (l *link) hear() { l.heard.Store(int64(time.Since(l.opened))) }

// watch pings a quiet socket and closes one that does not answer. It returns
// when to call it again.
func (l *link) watch(now time.Time, busy bool) time.Time {
	heard := l.opened.Add(time.Duration(l.heard.Load()))
	quiet := idlePingInterval
	if busy {
		quiet = busyPingInterval
	}
	switch {
	case l.pingedAt.After(heard) && now.Sub(l.pingedAt) >= pongTimeout:
		l.close()
		return time.Time{}
	case l.pingedAt.After(heard):
	case now.Sub(heard) < quiet:
		return heard.Add(quiet)
	default:
		l.pingedAt = now
		if l.write(websocket.PingMessage, []byte("keepalive")) != nil {
			l.close()
		}
	}
	return l.pingedAt.Add(pongTimeout)
}

// close does not say goodbye in TLS, which could wait on a dead socket.
func (l *link) close() {
	conn := l.conn.NetConn()
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}
