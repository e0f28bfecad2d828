package sender

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
)

func TestLoginThatANewConnectionHealsIsRiddenOut(t *testing.T) {
	t.Parallel()
	for code, message := range map[*kerr.Error]string{
		kerr.SaslAuthenticationFailed: "[446c81dc]: Session too short",
		kerr.IllegalSaslState:         "",
	} {
		t.Run(code.Message, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				s := f.dial(client{password: password})
				f.deliver(s, topic, 0, 30)
				var logins atomic.Int32
				f.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
					if f.KeepControl(); logins.Add(1) > 8 {
						return nil, nil, false
					}
					resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
					resp.ErrorCode, resp.ErrorMessage = code.Code, &message
					return resp, nil, true
				})
				f.cut()
				f.deliver(s, topic, 30, 60)
				assert.Greater(t, logins.Load(), int32(8))
				assert.Equal(t, 60, f.stored(topic))
			}, withLogin...)
		})
	}
}

func TestPolicyViolationMayPass(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.refuse(single, kerr.PolicyViolation, 1)
		requireFailure(t, f.attempt(f.dial(client{}), numbered(single, 0)), classify.SourceRead, classify.Retriable, "kafka_44")
	})
}

func TestFailingTokenProviderIsSpared(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		// kfake lacks OAUTHBEARER, so this accepts any token in its place.
		f.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.KeepControl()
			return req.ResponseKind(), nil, true
		})
		f.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.KeepControl()
			return req.ResponseKind(), nil, true
		})
		var down atomic.Bool
		var failed atomic.Int32
		s := f.dial(client{token: func() (string, error) {
			if down.Load() {
				failed.Add(1)
				return "", errors.New("the token service is down")
			}
			return "token", nil
		}})
		f.deliver(s, topic, 0, 30)

		down.Store(true)
		f.cut()
		f.send(s, topic, 30, 60)
		start := time.Now()
		time.Sleep(3 * time.Second)
		down.Store(false)
		// Each connection may ask once before the first failure is known, and then the pauses double.
		assert.LessOrEqual(t, int(failed.Load()), 12+int(time.Since(start).Seconds()))
		t.Log(failed.Load(), "calls in", time.Since(start))
		require.NoError(t, s.SnapshotState(f.ctx))
		f.requireOnceInOrder(topic, 60)
	})
}

func TestWrongPortIsFatalOnlyIfNoAddressCanWork(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		_, err := f.tryDial(f.ctx, client{})
		assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)
		assert.ErrorContains(t, err, "turn SASL on")

		down, err := new(net.ListenConfig).Listen(f.ctx, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, down.Close())
		_, err = f.engine.dial(f.ctx, append(f.ListenAddrs(), down.Addr().String()), client{})
		assert.NotEqual(t, classify.Fatal, classify.Classify(err).Disposition, "%v", err)
		assert.ErrorContains(t, err, "turn SASL on")
	}, withLogin...)
}

func TestWebServerIsNoBroker(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		web := httptest.NewUnstartedServer(http.NotFoundHandler())
		web.Config.ConnState = func(c net.Conn, state http.ConnState) {
			if state == http.StateNew { // Go's server would wait for the end of a line
				_, _ = c.Write([]byte("HTTP/1.1 400 Bad Request\r\n\r\n"))
			}
		}
		web.Start()
		defer web.Close()
		_, err := f.engine.dial(f.ctx, []string{web.Listener.Addr().String()}, client{})
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "not_a_broker")
	})
}

func TestWrongClockMakesNoDeadLetter(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.refuse(single, kerr.InvalidTimestamp, -1)
		j := f.newJob("a", 50, to(single), client{})
		j.keepDeadLetters()
		_, err := j.run()

		requireFailure(t, err, classify.Unclassified, classify.Fatal, "clock_skew")
		assert.Empty(t, j.buried)
		assert.Zero(t, j.stored())
	})
}
