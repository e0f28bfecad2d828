package dialer

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
)

// Gate decides whether a sender's connections may be written to.
type Gate struct {
	// Guard is asked before every write.
	Guard func() error
	// Refuse hears why a write was refused.
	Refuse func(error)
	// Timeout bounds the wait for a broker to name its cluster.
	Timeout time.Duration

	clusterID atomic.Pointer[string] // of the first connection
}

// ClusterID returns the id that every connection must show, or "" before the first.
func (g *Gate) ClusterID() string {
	if id := g.clusterID.Load(); id != nil {
		return *id
	}
	return ""
}

// conn carries Kafka's protocol: any TLS is beneath it. Both clients write whole requests, one at a time.
type conn struct {
	net.Conn
	dialer     *Dialer
	address    string
	release    func() bool // from the dialer's life
	identified bool
}

// longWrite is the size from which a write is likely to wait for the network.
const longWrite = 32 << 10

// Write ends the connection if it fails. Part of a request may be out, and sarama would send the next
// one behind it, whose first bytes would complete it.
func (c *conn) Write(p []byte) (n int, err error) {
	defer func() {
		if err != nil {
			_ = c.Close()
		}
	}()
	if c.dialer.Gate == nil {
		return c.write(p)
	}
	// Until its first request after the login a client waits for no response, so the connection can be borrowed.
	if !c.identified && followsLogin(p) {
		c.identified = true
		if err := c.identify(); err != nil {
			return 0, err
		}
	}
	if len(p) < longWrite {
		return c.write(p)
	}
	// The guard is asked again before the last byte. The process may have been frozen while it
	// waited, and a broker acts only on a request that is whole.
	n, err = c.write(p[:len(p)-1])
	if err != nil {
		return n, err
	}
	last, err := c.write(p[n:])
	return n + last, err
}

func (c *conn) write(p []byte) (int, error) {
	if c.dialer.Life.Err() != nil { // the socket is closed on another goroutine, which may not have run yet
		return 0, ErrAborted
	}
	if gate := c.dialer.Gate; gate != nil {
		if err := gate.Guard(); err != nil {
			gate.Refuse(err)
			return 0, ErrAborted
		}
	}
	n, err := c.Conn.Write(p)
	return n, c.dialer.failed(err)
}

// identify refuses a broker of another cluster than the gate's first connection has found.
func (c *conn) identify() error {
	gate := c.dialer.Gate
	if err := c.SetReadDeadline(time.Now().Add(gate.Timeout)); err != nil {
		return err
	}
	id, err := clusterID(c)
	if err != nil {
		return err
	}
	if gate.clusterID.CompareAndSwap(nil, &id); id != gate.ClusterID() {
		gate.Refuse(fmt.Errorf("broker %s: %w", c.address, kafkaconn.ClusterChanged(gate.ClusterID(), id)))
		return ErrAborted
	}
	return c.SetReadDeadline(time.Time{})
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = c.Close() // sarama would wait on the same silent socket twice more
	}
	return n, c.dialer.failed(err)
}

func (c *conn) Close() error {
	c.release()
	cut(c.Conn)
	return nil
}
