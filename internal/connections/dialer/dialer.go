// Package dialer stands beneath a Kafka client, which opens connections and retries requests without
// asking, and cannot recall a request. Its connections can be cut all at once, can be held to one
// cluster and to a guard, and can tell why a first attempt has failed.
package dialer

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// ErrAborted is what a client's connections answer once their dialer's life has ended.
var ErrAborted = errors.New("the sender has stopped")

// UserCode describes the user's functions that a client calls in order to connect.
var UserCode = usercode.Func{Name: "a dialer or a source of credentials", FatalAs: "callback_panicked"}

// Dialer is how one client connects.
type Dialer struct {
	// Life ends the connections, and every wait for the user's code.
	Life context.Context
	// Open connects beneath any TLS. Nil means a net.Dialer.
	Open func(ctx context.Context, network, address string) (net.Conn, error)
	// TLS is nil for plain text. Unless it names a server, that is the address's host.
	TLS *tls.Config
	// Timeout bounds the net.Dialer, and the TLS handshake.
	Timeout time.Duration
	// SASL says that the client logs in.
	SASL bool
	// Gate, if set, decides whether the connections may be written to.
	Gate *Gate

	mu          sync.Mutex // guards the rest, which is about the source of credentials
	lastFailure error      // nil while the source works
	pause       time.Duration
	nextFetch   time.Time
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

	opened, err := usercode.Await(ctx, UserCode, func() (net.Conn, error) { return d.open(ctx, network, address) }, cut)
	if err != nil {
		return nil, d.failed(err)
	}
	// The connection ends with a TCP reset, also when the process is killed. After an orderly end, the kernel
	// would still send what it holds, and the broker would go on to the requests that wait behind a slow one.
	if tcp, ok := socket(opened).(interface{ SetLinger(seconds int) error }); ok {
		_ = tcp.SetLinger(0) // the connection works without it
	}
	return &conn{Conn: opened, dialer: d, address: address, release: context.AfterFunc(d.Life, func() { cut(opened) })}, nil
}

func (d *Dialer) open(ctx context.Context, network, address string) (net.Conn, error) {
	open := d.Open
	if open == nil {
		open = (&net.Dialer{Timeout: d.Timeout}).DialContext
	}
	raw, err := open(ctx, network, address)
	if err != nil || d.TLS == nil {
		return raw, err
	}
	cfg := d.TLS.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(address) // open has reported a bad address
	}
	if d.TLS.VerifyConnection != nil {
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			state.ServerName = cfg.ServerName // crypto/tls leaves out an IP address
			return d.TLS.VerifyConnection(state)
		}
	}
	secured := tls.Client(raw, cfg)
	_ = raw.SetDeadline(time.Now().Add(d.Timeout)) // a proxy's connection may have no deadlines
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	_ = raw.SetDeadline(time.Time{})
	return secured, nil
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
	if err != nil && d.Life.Err() != nil {
		return ErrAborted
	}
	return err
}

// The pause after a source of credentials has failed doubles from the first to the last.
const firstPause, lastPause = 100 * time.Millisecond, 5 * time.Second

// Credentials returns what fetch does, or as soon as d's life ends. A client asks for every connection
// that it tries, which would add to a token service's troubles. So while fetch fails, one caller goes in
// each pause. The others get the last failure, after a short wait that slows the client's own retries.
func Credentials[T any](d *Dialer, fetch func() (T, error)) (value T, err error) {
	d.mu.Lock()
	left, failure := time.Until(d.nextFetch), d.lastFailure
	if failure != nil && left <= 0 {
		d.pause = min(2*d.pause, lastPause, d.Timeout/2)
		d.nextFetch = time.Now().Add(d.pause)
	}
	d.mu.Unlock()
	if failure != nil && left > 0 {
		wait.Sleep(d.Life, min(left, kafkaconn.MaxBackoff))
		return value, d.failed(failure)
	}
	value, err = usercode.Await(d.Life, UserCode, fetch, nil)
	d.mu.Lock()
	defer d.mu.Unlock()
	if failure == nil {
		d.pause = firstPause
	}
	d.lastFailure, d.nextFetch = err, time.Now().Add(d.pause)
	return value, err
}
