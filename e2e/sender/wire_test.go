package sender

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// condition is how a broker treats its sockets.
type condition int

const (
	healthy condition = iota
	down              // closes every connection at once
	frozen            // reads every request and answers none
	mute              // serves requests, and closes the connection instead of answering
)

// port is a broker's listener, with its faults.
type port struct {
	net.Listener
	mu        sync.Mutex
	condition condition
	sockets   map[*socket]struct{}
	accepted  int
}

func (p *port) Accept() (net.Conn, error) {
	for {
		conn, err := p.Listener.Accept()
		if err != nil {
			return nil, err
		}
		s := &socket{Conn: conn, port: p}
		p.mu.Lock()
		p.accepted++
		p.sockets[s] = struct{}{}
		p.mu.Unlock()
		if !p.is(down) {
			return s, nil
		}
		_ = s.Close()
	}
}

func (p *port) is(c condition) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.condition == c
}

// set changes the condition. Leaving frozen is a restart: what was read is gone.
func (p *port) set(c condition) {
	p.mu.Lock()
	was := p.condition
	p.condition = c
	p.mu.Unlock()
	if c == down || was == frozen {
		p.cut()
	}
}

func (p *port) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.sockets {
		_ = s.Conn.Close()
	}
	clear(p.sockets)
}

func (p *port) count() (open, accepted int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.sockets), p.accepted
}

type socket struct {
	net.Conn
	port *port
}

func (s *socket) Read(b []byte) (int, error) {
	n, err := s.Conn.Read(b)
	if err == nil && s.port.is(frozen) {
		_, _ = io.Copy(io.Discard, s.Conn)
		n, err = 0, io.EOF
	}
	if err != nil {
		_ = s.Close()
	}
	return n, err
}

func (s *socket) Write(b []byte) (int, error) {
	if s.port.is(mute) {
		_ = s.Close()
	}
	return s.Conn.Write(b)
}

func (s *socket) Close() error {
	s.port.mu.Lock()
	delete(s.port.sockets, s)
	s.port.mu.Unlock()
	return s.Conn.Close()
}

// closedPort returns an address that refuses connections. It is the near end of a
// connection, so no other process can start listening there.
func closedPort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}).Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}
