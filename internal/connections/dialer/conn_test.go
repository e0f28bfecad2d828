package dialer_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/connections/dialer"
)

func TestGuardKeepsAWriteThatHadToWaitFromEnding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		life, end := context.WithCancelCause(t.Context())
		defer end(nil)
		var expired atomic.Bool
		errExpired := errors.New("expired")
		d := dialer.Dialer{
			Life: life, Open: func(context.Context, string, string) (net.Conn, error) { return ours, nil },
			Gate: &dialer.Gate{Refuse: end, Guard: func() error {
				if expired.Load() {
					return errExpired
				}
				return nil
			}},
		}
		conn, err := d.Dial("tcp", "broker:9092")
		require.NoError(t, err)

		request := bytes.Repeat([]byte("x"), 1<<20)
		go func() {
			_, err := conn.Write(request)
			assert.ErrorIs(t, err, dialer.ErrAborted)
		}()
		synctest.Wait()
		expired.Store(true)
		got, _ := io.ReadAll(theirs)
		assert.Less(t, len(got), len(request))
		assert.ErrorIs(t, context.Cause(life), errExpired)
	})
}

// A request often ends in a zero, and the next begins with one.
func TestNextRequestDoesNotCompleteOneThatTheGuardHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		asked := 0
		d := dialer.Dialer{
			Life: t.Context(), Open: func(context.Context, string, string) (net.Conn, error) { return ours, nil },
			Gate: &dialer.Gate{Refuse: func(error) {}, Guard: func() error { // as for a sender from Share, which stops alone
				if asked++; asked == 2 {
					return errors.New("expired")
				}
				return nil
			}},
		}
		conn, err := d.Dial("tcp", "broker:9092")
		require.NoError(t, err)

		request := bytes.Repeat([]byte("x"), 1<<20)
		go func() {
			for range 2 {
				_, err := conn.Write(request)
				assert.Error(t, err)
			}
			assert.NoError(t, conn.Close())
		}()
		got, _ := io.ReadAll(theirs)
		assert.Less(t, len(got), len(request))
	})
}

// polite is like a TLS connection, whose Close waits up to 5 seconds to say goodbye.
type polite struct{ net.Conn }

func (c polite) NetConn() net.Conn { return c.Conn }

func (c polite) Close() error {
	_ = c.SetWriteDeadline(time.Now().Add(5 * time.Second))
	_, _ = c.Write([]byte("goodbye"))
	return c.Conn.Close()
}

// During that wait, an abort would not reach the socket, and what it holds could still go out.
func TestClosingDoesNotWaitForAFrozenBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, _ := net.Pipe()
		d := dialer.Dialer{Life: t.Context(), Open: func(context.Context, string, string) (net.Conn, error) { return polite{ours}, nil }}
		conn, err := d.Dial("tcp", "broker:9092")
		require.NoError(t, err)
		start := time.Now()
		require.NoError(t, conn.Close())
		assert.Zero(t, time.Since(start))
	})
}

func TestFailingSourceOfCredentialsIsCalledLessAndLess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := dialer.Dialer{Life: t.Context(), Timeout: time.Minute}
		start, errDown := time.Now(), errors.New("down")
		var calls []time.Duration
		fetch := func() (string, error) {
			if calls = append(calls, time.Since(start)); time.Since(start) < 15*time.Second {
				return "", errDown
			}
			return "token", nil
		}
		for {
			if _, err := dialer.Credentials(&c, fetch); !errors.Is(err, errDown) {
				require.NoError(t, err)
				break
			}
		}
		_, err := dialer.Credentials(&c, fetch)
		require.NoError(t, err)
		const ms = time.Millisecond
		assert.Equal(t, []time.Duration{0, 100 * ms, 300 * ms, 700 * ms, 1500 * ms, 3100 * ms, 6300 * ms, 11300 * ms, 16300 * ms, 16300 * ms}, calls)
	})
}
