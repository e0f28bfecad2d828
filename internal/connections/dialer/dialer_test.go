package dialer

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pipeDialer returns a dialer of the near end of one pipe.
type pipeDialer struct {
	Dialer
	near, far net.Conn
	end       context.CancelFunc
}

func newPipeDialer(t *testing.T) *pipeDialer {
	d := new(pipeDialer)
	d.near, d.far = net.Pipe()
	d.Life, d.end = context.WithCancel(t.Context())
	d.Open = func(context.Context, string, string) (net.Conn, error) { return d.near, nil }
	return d
}

func (d *pipeDialer) requireClosed(t *testing.T) {
	_, err := io.Copy(io.Discard, d.far)
	require.NoError(t, err)
}

func TestEndOfLifeCutsConnectionsAndRefusesNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newPipeDialer(t)
		conn, err := d.Dial("tcp", "broker")
		require.NoError(t, err)
		time.AfterFunc(time.Second, d.end)

		_, err = conn.Read(make([]byte, 1))
		assert.ErrorIs(t, err, ErrAborted)
		_, err = conn.Write([]byte("late"))
		assert.ErrorIs(t, err, ErrAborted)
		_, err = d.Dial("tcp", "broker")
		assert.ErrorIs(t, err, ErrAborted)
		d.requireClosed(t)
	})
}

// secured is TLS whose goodbye nobody reads.
type secured struct{ net.Conn }

var _ interface{ NetConn() net.Conn } = (*tls.Conn)(nil)

func (s secured) NetConn() net.Conn { return s.Conn }
func (s secured) Close() error {
	_, _ = s.Write([]byte("goodbye"))
	return s.Conn.Close()
}

func TestEndOfLifeDoesNotWaitForTLSToSayGoodbye(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newPipeDialer(t)
		d.near = secured{d.near}
		conn, err := d.Dial("tcp", "broker")
		require.NoError(t, err)
		d.end()
		_, err = conn.Read(make([]byte, 1))
		assert.ErrorIs(t, err, ErrAborted)
	})
}

func TestConnectionsEndWithAReset(t *testing.T) {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = l.Close() }()
	for _, wrap := range []func(net.Conn) net.Conn{
		func(c net.Conn) net.Conn { return c },
		func(c net.Conn) net.Conn { return secured{c} },
	} {
		d := Dialer{Life: t.Context(), Open: func(ctx context.Context, network, address string) (net.Conn, error) {
			c, err := new(net.Dialer).DialContext(ctx, network, address)
			return wrap(c), err
		}}
		near, err := d.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		far, err := l.Accept()
		require.NoError(t, err)
		require.NoError(t, near.Close())
		_, err = io.ReadAll(far)
		assert.ErrorContains(t, err, "reset")
		require.NoError(t, far.Close())
	}
}

func TestTimeoutClosesTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newPipeDialer(t)
		conn, err := d.Dial("tcp", "broker")
		require.NoError(t, err)
		require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Second)))

		_, err = conn.Read(make([]byte, 1))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		d.requireClosed(t)
	})
}

func TestDialThatIgnoresItsContextIsLeftAndItsConnectionClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newPipeDialer(t)
		d.Open = func(context.Context, string, string) (net.Conn, error) {
			time.Sleep(time.Hour)
			return d.near, nil
		}
		start := time.Now()
		time.AfterFunc(time.Second, d.end)
		_, err := d.Dial("tcp", "broker")
		assert.ErrorIs(t, err, ErrAborted)
		assert.Equal(t, time.Second, time.Since(start))
		d.requireClosed(t)
	})
}
