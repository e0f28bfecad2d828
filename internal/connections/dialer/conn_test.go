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
