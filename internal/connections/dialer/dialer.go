// Package dialer opens connections that can be cut all at once.
package dialer

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/pawl/pawl/internal/usercode"
)

// ErrAborted is what a client's connections answer once the engine's life has ended.
var ErrAborted = errors.New("the sender has stopped")

// UserCode describes the user's functions that a client calls in order to connect.
var UserCode = usercode.Func{Name: "a dialer or a source of credentials", FatalAs: "callback_panicked"}

// DialFunc opens a connection.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Dialer opens connections that end with Life. Kafka clients cannot recall a
// request, so closing their sockets is the only abort that works.
type Dialer struct {
	Life context.Context
	Open DialFunc
	// Gate, if set, stands between the client and every connection. Open must then do any TLS.
	Gate *Gate
}

// Dial is DialContext for a client that has no contexts.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(d.Life, network, address)
}

// DialContext returns as soon as ctx or Life ends, even if Open ignores that.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if d.Life.Err() != nil {
		return nil, ErrAborted
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.Life, cancel)()

	raw, err := usercode.Await(ctx, UserCode,
		func() (net.Conn, error) { return d.Open(ctx, network, address) },
		func(late net.Conn) { _ = late.Close() })
	if err != nil {
		return nil, d.failed(err)
	}
	resetOnClose(raw)
	return d.Gate.wrap(&conn{Conn: raw, dialer: d, release: context.AfterFunc(d.Life, func() { cut(raw) })}, address), nil
}

// resetOnClose has c end with a TCP reset, also when the process is killed. After an
// orderly end, the kernel would still send what it holds, and the broker would go on to
// the requests that wait behind a slow one. They could land after the replay.
func resetOnClose(c net.Conn) {
	if tcp, ok := socket(c).(interface{ SetLinger(seconds int) error }); ok {
		_ = tcp.SetLinger(0) // the connection works without it
	}
}

// cut closes c beneath any TLS, whose goodbye could wait for a frozen broker.
func cut(c net.Conn) {
	_ = socket(c).Close()
	_ = c.Close()
}

// socket returns the connection beneath c's TLS, or c.
func socket(c net.Conn) net.Conn {
	if secured, ok := c.(interface{ NetConn() net.Conn }); ok {
		return secured.NetConn()
	}
	return c
}

func (d *Dialer) failed(err error) error {
	if d.Life.Err() != nil {
		return ErrAborted
	}
	return err
}

type conn struct {
	net.Conn
	dialer  *Dialer
	release func() bool
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.check(err)
}

func (c *conn) Write(p []byte) (int, error) {
	// The socket is closed on another goroutine, which may not have run yet.
	if c.dialer.Life.Err() != nil {
		return 0, ErrAborted
	}
	n, err := c.Conn.Write(p)
	return n, c.check(err)
}

func (c *conn) check(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// sarama would wait on the same silent socket twice more.
		_ = c.Close()
	}
	return c.dialer.failed(err)
}

func (c *conn) Close() error {
	c.release()
	return c.Conn.Close()
}
