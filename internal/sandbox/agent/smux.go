package agent

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"

	"github.com/xtaci/smux"

	"github.com/ssmd/ssmd/protocol"
)

// smuxPort is the agent's end of the socket behind which its smux server runs.
type smuxPort struct {
	noScreen
	net.Conn
	// frames stands for the socket's buffer, in which small frames come together.
	frames chan []byte
	rest   []byte
}

func (s *Session) serveSmux(dial func() (net.Conn, error)) (Terminal, error) {
	config := smux.DefaultConfig()
	config.KeepAliveDisabled = s.config.Version.dropsKeepAlive() && s.clientVersion.from(1, 2, 332)
	ours, theirs := net.Pipe()
	server, err := smux.Server(theirs, config)
	if err != nil {
		return nil, err
	}
	port := &smuxPort{Conn: ours, frames: make(chan []byte, 64)}
	s.done.Go(func() { port.fill(s.ctx) })
	s.done.Go(func() {
		defer server.Close()
		s.acceptStreams(server, dial)
	})
	context.AfterFunc(s.ctx, func() { _ = server.Close() })
	return port, nil
}

// acceptStreams dials for one stream at a time.
func (s *Session) acceptStreams(server *smux.Session, dial func() (net.Conn, error)) {
	for {
		stream, err := server.AcceptStream()
		if err != nil {
			return
		}
		conn, err := dial()
		if err != nil {
			s.out.send(protocol.PayloadFlag, binary.BigEndian.AppendUint32(nil, flagConnectError))
			_ = stream.Close()
			continue
		}
		stop := context.AfterFunc(s.ctx, func() { _ = conn.Close() })
		s.done.Go(func() { copyAndClose(stream, conn) })
		s.done.Go(func() {
			defer stop()
			copyAndClose(conn, stream)
		})
	}
}

// copyAndClose ends both directions with one.
func copyAndClose(to io.WriteCloser, from io.Reader) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

func (p *smuxPort) fill(ctx context.Context) {
	defer close(p.frames)
	buffer := make([]byte, 4<<10)
	for {
		n, err := p.Conn.Read(buffer)
		if err != nil {
			return
		}
		select {
		case p.frames <- bytes.Clone(buffer[:n]):
		case <-ctx.Done():
			return
		}
	}
}

func (p *smuxPort) Read(buffer []byte) (n int, err error) {
	for n < len(buffer) {
		if len(p.rest) == 0 && n > 0 && len(p.frames) == 0 {
			break
		}
		if len(p.rest) == 0 {
			var open bool
			p.rest, open = <-p.frames
			if !open {
				return n, io.EOF
			}
		}
		copied := copy(buffer[n:], p.rest)
		p.rest = p.rest[copied:]
		n += copied
	}
	return n, nil
}
