package saramaengine

import (
	"context"
	"net"

	"github.com/pawl/pawl/internal/connections/dialer"
)

// orderedDialer keeps sarama from writing past a failure.
//
// sarama has one batch in flight for each partition. When that fails, it hands the errors
// over and sends the next batch, under a new epoch, which a broker accepts. That would race
// with the latch. So each write first meets the goroutine that reads the errors. It comes to
// that meeting only once it has latched those that it has taken, and a latch ends life.
type orderedDialer struct {
	life     context.Context
	inner    netDialer
	caughtUp <-chan struct{} // sent to by the reader of errors
}

type netDialer interface {
	Dial(network, address string) (net.Conn, error)
}

func (d *orderedDialer) Dial(network, address string) (net.Conn, error) {
	c, err := d.inner.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return &orderedConn{c, d}, nil
}

type orderedConn struct {
	net.Conn
	dialer *orderedDialer
}

func (c *orderedConn) Write(p []byte) (int, error) {
	if isProduce(p) {
		select {
		case <-c.dialer.caughtUp:
		case <-c.dialer.life.Done():
		}
		if c.dialer.life.Err() != nil {
			return 0, dialer.ErrAborted
		}
	}
	return c.Conn.Write(p)
}

// isProduce reports whether request, which sarama writes whole, has the API key 0 behind its size.
func isProduce(request []byte) bool { return len(request) >= 6 && request[4] == 0 && request[5] == 0 }
