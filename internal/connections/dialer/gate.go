package dialer

import (
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/connections/wire"
)

// Gate decides whether a sender's connections may be written to. It sits beneath the
// client, since a client opens connections and retries requests without asking.
type Gate struct {
	// Guard, if set, is asked before every write.
	Guard func() error
	// Refuse hears why a write was refused. It must end the dialer's Life.
	Refuse func(error)
	// Timeout bounds the wait for a broker to name its cluster. Zero means that no
	// broker is asked, which is for those older than Kafka 0.11.
	Timeout time.Duration

	mu        sync.Mutex
	bound     bool
	clusterID string
}

// ClusterID returns the id that every connection must show, or "" before the first.
func (g *Gate) ClusterID() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.clusterID
}

// bind ties the gate to the first cluster id that it is given, and refuses any other.
func (g *Gate) bind(id string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.bound {
		g.bound, g.clusterID = true, id
	}
	if id != g.clusterID {
		return kafkaconn.ClusterChanged(g.clusterID, id)
	}
	return nil
}

// gated is a connection behind a gate. It carries Kafka's protocol: any TLS is beneath
// it. Both clients write whole requests, one at a time.
type gated struct {
	net.Conn
	gate       *Gate
	address    string
	identified bool
}

func (c *gated) Write(p []byte) (int, error) {
	// Until its first request after the login a client waits for no response, so the
	// connection can be borrowed.
	if !c.identified && c.gate.Timeout > 0 && wire.FollowsLogin(p) {
		if err := c.identify(); err != nil {
			_ = c.Close() // the response may still come, and the client would take it for its own
			return 0, err
		}
		c.identified = true
	}
	return c.Conn.Write(p)
}

func (c *gated) identify() error {
	if err := c.SetReadDeadline(time.Now().Add(c.gate.Timeout)); err != nil {
		return err
	}
	id, err := wire.ClusterID(c.Conn)
	if err != nil {
		return err
	}
	if err := c.gate.bind(id); err != nil {
		c.gate.Refuse(fmt.Errorf("broker %s: %w", c.address, err))
		return ErrAborted
	}
	return c.SetReadDeadline(time.Time{})
}

// longWrite is the size from which a write is likely to wait for the network.
const longWrite = 32 << 10

// guarded is a connection that asks its gate's Guard before every write.
type guarded struct {
	net.Conn
	gate *Gate
}

// Write holds back the last byte of a long request and asks again. The process may have
// been frozen while it waited, and a broker acts only on a request that is whole.
func (c *guarded) Write(p []byte) (int, error) {
	if len(p) < longWrite {
		return c.write(p)
	}
	n, err := c.write(p[:len(p)-1])
	if err != nil {
		return n, err
	}
	last, err := c.write(p[n:])
	return n + last, err
}

func (c *guarded) write(p []byte) (int, error) {
	if err := c.gate.Guard(); err != nil {
		c.gate.Refuse(err)
		return 0, ErrAborted
	}
	return c.Conn.Write(p)
}

// wrap puts c, a connection to address, behind g, which may be nil.
func (g *Gate) wrap(c net.Conn, address string) net.Conn {
	if g == nil {
		return c
	}
	if g.Guard != nil {
		c = &guarded{c, g}
	}
	return &gated{Conn: c, gate: g, address: address}
}
