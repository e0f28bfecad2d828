package sender

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/producer"
)

func TestCloseWaitsForAcceptedRecordsThroughADroppedConnection(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		arrived, release := f.hold(0)
		f.send(s, single, 0, 50)
		f.await("a batch is at the broker", arrived)
		closed := make(chan error)
		for range 2 {
			go func() { closed <- s.Close(f.ctx) }()
		}
		f.cut()
		release()
		require.NoError(t, <-closed)
		require.NoError(t, <-closed)
		assert.ErrorIs(t, s.Send(f.ctx, numbered(single, 50)), producer.ErrClosed)
		f.requireOnceInOrder(single, 50)
	})
}

func TestCloseFailsTheBarrierThatWaitsOnWithheldAcks(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		arrived, release := f.hold(0)
		f.send(s, single, 0, 3)
		barrier := s.Barrier()
		f.await("a batch is at the broker", arrived)
		require.Error(t, s.Close(ended()))
		release()
		assert.ErrorIs(t, barrier.Wait(f.ctx), pawl.ErrProduceDataFailed)
		assert.NoError(t, f.ctx.Err())
	})
}

func TestCloseAbortsOnTimeAndLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*fixture){
		"frozen":     func(f *fixture) { f.set(frozen) },
		"down":       func(f *fixture) { f.set(down) },
		"retrying":   func(f *fixture) { f.refuse(topic, kerr.NotEnoughReplicas, -1) },
		"leaderless": func(f *fixture) { f.orphan(0); f.orphan(1); f.orphan(2) },
		"deleted":    func(f *fixture) { require.NoError(f.t, f.DeleteTopic(topic)) },
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				const n = 2000 // more than sarama's channels hold
				var heard results
				s := f.dial(client{}, heard.option())
				f.deliver(s, topic, 0, 10)
				fault(f)
				f.send(s, topic, 10, n)

				f.within(1300*time.Millisecond, func() {
					err := s.Close(f.timeout(300 * time.Millisecond))
					assert.ErrorIs(t, err, context.DeadlineExceeded)
					assert.ErrorContains(t, err, "unconfirmed records: 1990")
				})
				f.requireNoSocket()
				f.requireNoGoroutine()
				assert.Equal(t, producer.Stats{Accepted: n, Acknowledged: 10, Aborted: n - 10}, s.Stats())
				for _, r := range heard.byNumber(t, n)[10:] {
					require.ErrorIs(t, r.Err, pawl.ErrProduceDataFailed)
				}
				assert.NotContains(t, f.logged(), "suppressed")
			})
		})
	}
}

func TestCloseBesideSends(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		for range 10 {
			s := f.dial(client{}, producer.WithMaxBufferedBytes(64<<10))
			before := f.stored(topic)
			var senders sync.WaitGroup
			for range 3 {
				senders.Go(func() {
					for i := 0; s.Send(f.ctx, numbered(topic, i)) == nil; i++ {
						_ = s.Barrier()
					}
				})
			}
			f.eventually("records flow", func() bool { return s.Stats().Acknowledged > 0 })
			_ = s.Close(ended()) // nil or not, by chance
			senders.Wait()
			f.eventually("every record has its result", func() bool { return s.Stats().PendingRecords == 0 })
			assert.GreaterOrEqual(t, f.stored(topic)-before, int(s.Stats().Acknowledged))
		}
	})
}

func TestDialEndsWithItsContextAgainstFrozenBrokers(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.set(frozen)
		f.within(1200*time.Millisecond, func() {
			_, err := f.tryDial(f.timeout(200*time.Millisecond), client{})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, err, pawl.ErrProduceDataFailed)
		})
	})
}

func TestDialContextDoesNotBindTheSender(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		s, err := f.tryDial(ctx, client{})
		cancel()
		require.NoError(t, err)
		f.deliver(s, topic, 0, 10)
		require.NoError(t, s.Close(f.ctx))
	})
}

// acceptTokens stands in for OAUTHBEARER, which kfake lacks.
func (f *fixture) acceptTokens() {
	for _, key := range []kmsg.Key{kmsg.SASLHandshake, kmsg.SASLAuthenticate} {
		f.ControlKey(key.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			f.KeepControl()
			return req.ResponseKind(), nil, true
		})
	}
}

// trap is a place in the caller's code that can get stuck, whatever any context says.
type trap struct {
	armed   atomic.Bool
	sprung  chan struct{}
	spring  func()
	release chan struct{}
}

func newTrap(t *testing.T) *trap {
	p := &trap{sprung: make(chan struct{}), release: make(chan struct{})}
	p.spring = sync.OnceFunc(func() { close(p.sprung) })
	t.Cleanup(func() { close(p.release) })
	return p
}

func (p *trap) pass() {
	if p.armed.Load() {
		p.spring()
		<-p.release
	}
}

func TestStuckCallbackHoldsUpNeitherDialNorClose(t *testing.T) {
	t.Parallel()
	for name, through := range map[string]func(*trap) client{
		"token provider": func(p *trap) client {
			return client{token: func() (string, error) { p.pass(); return "token", nil }}
		},
		"dialer": func(p *trap) client {
			return client{dialer: func(network, address string) (net.Conn, error) {
				conn, err := net.Dial(network, address)
				p.pass()
				return conn, err // closed by the engine, however late
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				f.acceptTokens()
				p := newTrap(t)
				s := f.dial(through(p))
				f.deliver(s, topic, 0, 10)
				p.armed.Store(true)
				f.cut()
				f.send(s, topic, 10, 20)
				f.await("the callback is stuck", p.sprung)

				f.within(time.Second, func() { assert.ErrorContains(t, s.Close(ended()), "unconfirmed records: 10") })
				f.within(1200*time.Millisecond, func() {
					_, err := f.tryDial(f.timeout(200*time.Millisecond), through(p))
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				})
				f.requireNoGoroutine("(*trap).pass")
			})
		})
	}
}
