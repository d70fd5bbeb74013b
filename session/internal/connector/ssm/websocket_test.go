package ssm

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/gorilla/websocket"

	"github.com/ssmd/ssmd/session/internal/connector"
)

func TestLastMessageOutlastsAHangUp(t *testing.T) {
	hungUp := make(chan struct{})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(hungUp)
		conn, err := (&websocket.Upgrader{}).Upgrade(w, r, nil)
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		if _, _, err := conn.ReadMessage(); err != nil {
			t.Error(err)
		}
		if err := conn.WriteMessage(websocket.BinaryMessage, []byte("last")); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	c := answering(answer{})
	c.config.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
		transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	})
	ticket := connector.Ticket{URL: strings.Replace(server.URL, "https", "wss", 1)}
	socket, err := c.Dial(t.Context(), ticket, []byte("hello"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()

	<-hungUp
	for err == nil {
		err = socket.Write([]byte("too late"))
	}
	if !connector.HungUp(err) {
		t.Errorf("%v is not taken for a hang-up", err)
	}
	if message, err := socket.Read(); string(message) != "last" {
		t.Errorf("the first read: %q, %v", message, err)
	}
	if message, err := socket.Read(); err == nil {
		t.Errorf("the second read: %q, and no error", message)
	}
}
