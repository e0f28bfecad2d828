package broker

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// More replies than any client has requests in flight on one connection.
const maxHeldReplies = 64

type network struct {
	delay time.Duration

	mu      sync.Mutex
	changed *sync.Cond
	state   State
	conns   map[*conn]struct{}
}

func newNetwork(delay time.Duration) *network {
	n := &network{delay: delay, state: Up, conns: map[*conn]struct{}{}}
	n.changed = sync.NewCond(&n.mu)
	return n
}

func (n *network) set(state State) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.state = state
	n.changed.Broadcast()
	if state == Down {
		for c := range n.conns {
			_ = c.Conn.Close() // kfake notices, and closes c
		}
	}
}

func (n *network) awaitVoice() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.state == Silent {
		n.changed.Wait()
	}
}

// admit returns nil while the network is down.
func (n *network) admit(raw net.Conn) *conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state == Down {
		return nil
	}
	c := &conn{Conn: raw, network: n, held: make(chan reply, maxHeldReplies), closed: make(chan struct{})}
	n.conns[c] = struct{}{}
	if n.delay > 0 {
		go c.deliver()
	}
	return c
}

type listener struct {
	net.Listener
	network *network
}

func (l listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if c := l.network.admit(raw); c != nil {
			return c, nil
		}
		_ = raw.Close()
	}
}

type conn struct {
	net.Conn
	network *network
	held    chan reply
	closed  chan struct{}
}

type reply struct {
	data []byte
	due  time.Time
}

// Write returns before a delayed reply leaves, because kfake does not start on a
// connection's next request until it has.
func (c *conn) Write(p []byte) (int, error) {
	c.network.awaitVoice()
	if c.network.delay == 0 {
		return c.Conn.Write(p)
	}
	select {
	case c.held <- reply{bytes.Clone(p), time.Now().Add(c.network.delay)}:
		return len(p), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

func (c *conn) deliver() {
	for {
		select {
		case r := <-c.held:
			time.Sleep(time.Until(r.due))
			if _, err := c.Conn.Write(r.data); err != nil {
				_ = c.Close()
			}
		case <-c.closed:
			return
		}
	}
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if _, open := c.network.conns[c]; open {
		delete(c.network.conns, c)
		close(c.closed)
	}
	return c.Conn.Close()
}
