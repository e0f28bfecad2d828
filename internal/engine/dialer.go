package engine

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/pawl/pawl/internal/fault"
)

// ErrAborted is what a client's connections answer once the engine's life has ended.
var ErrAborted = errors.New("the sender has stopped")

// DialFunc opens a connection.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Dialer opens connections that end with Life. Kafka clients cannot recall a
// request, so closing their sockets is the only abort that works.
type Dialer struct {
	Life context.Context
	Open DialFunc
	// Report hears of connections that fail while Life lasts.
	Report func(error)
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

	raw, err := Await(ctx,
		func() (net.Conn, error) { return d.Open(ctx, network, address) },
		func(late net.Conn) { _ = late.Close() })
	if err != nil {
		return nil, d.failed(err)
	}
	resetOnClose(raw)
	return &conn{Conn: raw, dialer: d, release: context.AfterFunc(d.Life, func() { cut(raw) })}, nil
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
	if !errors.Is(err, net.ErrClosed) && !errors.Is(err, context.Canceled) {
		d.Report(err)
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

// Await runs call, which may ignore contexts, and waits for it until ctx ends.
// An abandoned call keeps its goroutine until it returns; discard, if not nil,
// then gets what it made. A panic there, which nobody else could recover, is FATAL.
func Await[T any](ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		value, err := recovering(call)
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

func recovering[T any](call func() (T, error)) (value T, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fault.Fatal("callback_panicked", fault.Panicked("a dialer or a source of credentials", p))
		}
	}()
	return call()
}
