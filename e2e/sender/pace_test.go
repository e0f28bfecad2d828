package sender

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

// link is a client's way to the brokers. Both clients write each request whole.
type link struct {
	net.Conn
	before func(request []byte) error
}

func (l link) Write(p []byte) (int, error) {
	if err := l.before(p); err != nil {
		_ = l.Close()
		return 0, err
	}
	return l.Conn.Write(p)
}

// through returns a dialer that shows each request to before. An error cuts the connection.
func through(before func(request []byte) error) dialerFunc {
	return func(network, address string) (net.Conn, error) {
		c, err := net.Dial(network, address)
		if err != nil {
			return nil, err
		}
		return link{c, before}, nil
	}
}

// onBroker0 creates a topic whose partitions all have one leader, and so share requests.
func (f *fixture) onBroker0(name string, partitions int32) {
	f.createTopic(name, partitions, nil)
	for p := range partitions {
		require.NoError(f.t, f.MoveTopicPartition(name, p, 0))
	}
}

func keyed(topic string, i, size int) producer.Record {
	r := padded(topic, i, size)
	r.Key = numbered(topic, i).Key
	return r
}

func TestSlowLinkKeepsLittlePending(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n, size, bytesPerSecond = 1500, 4000, 2 << 20
		f.onBroker0("wide", 48)
		var wire sync.Mutex
		s := f.dial(client{dialer: through(func(request []byte) error {
			wire.Lock()
			defer wire.Unlock()
			time.Sleep(time.Duration(len(request)) * time.Second / bytesPerSecond)
			return nil
		})})
		most := 0
		for i := range n {
			require.NoError(t, s.Send(f.ctx, keyed("wide", i, size)))
			most = max(most, s.Stats().PendingRecords)
		}
		require.NoError(t, s.Close(f.ctx))
		assert.Less(t, most*size, bytesPerSecond, "a second's worth is enough to keep the link busy")
		f.requireOnceInOrder("wide", n)
	})
}

func TestRequestsFitABrokerThatHangsUpOnLargeOnes(t *testing.T) {
	t.Parallel()
	for name, partitions := range map[string]int32{"one batch": 1, "many batches": 48} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				const n, size, limit = 2000, 10_470, 1_046_528 // 100 records are just over the limit
				f.onBroker0("hub", partitions)
				s := f.dial(client{dialer: through(func(request []byte) error {
					if len(request) <= limit {
						return nil
					}
					assert.Fail(t, "a request is too large", "%d bytes", len(request))
					return io.EOF
				})}, producer.WithDeliveryTimeout(patience))
				_, release := f.hold(0) // so that a backlog forms
				for i := range n {
					require.NoError(t, s.Send(f.ctx, keyed("hub", i, size)))
				}
				release()
				require.NoError(t, s.Close(f.ctx))
				f.requireOnceInOrder("hub", n)
			})
		})
	}
}

func TestStuckPartitionMayFillTheBufferWhileOthersGoOn(t *testing.T) {
	eachEngine(t, stuckPartition)
}

func stuckPartition(t *testing.T, f *fixture) {
	const n, size = 100, 30_000 // more than the window
	s := f.dial(client{manual: true})
	stuck := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{1}, Err: kerr.NotEnoughReplicas, Count: -1})
	for i := range 2 * n {
		r := padded(topic, i, size)
		r.Partition = int32(i % 2)
		require.NoError(t, s.Send(f.ctx, r))
	}
	f.eventually("the other partition has its records", func() bool { return s.Stats().Acknowledged == n })
	stuck.Remove()
	require.NoError(t, s.Close(f.ctx))
}

// throttleNext has the next write stored nowhere, and answered with a pause.
func (f *fixture) throttleNext(pause time.Duration) {
	f.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		asked, resp := req.(*kmsg.ProduceRequest).Topics[0], req.ResponseKind().(*kmsg.ProduceResponse)
		resp.ThrottleMillis = int32(pause.Milliseconds())
		resp.Topics = []kmsg.ProduceResponseTopic{{
			Topic: asked.Topic, TopicID: asked.TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{kmsg.NewProduceResponseTopicPartition()},
		}}
		return resp, nil, true
	})
}

func TestQuotaIsNamedAndHoldsUpNoClose(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.throttleNext(time.Hour)
		f.deliver(s, single, 0, 1)
		f.send(s, single, 1, 10)
		time.Sleep(10 * tick) // nothing shows that the client has begun to wait

		stats := s.Stats()
		assert.True(t, stats.Throttled)
		assert.Positive(t, stats.ThrottledTime)
		assert.Less(t, stats.ThrottledTime, patience)
		assert.ErrorIs(t, stats.LastCause, producer.ErrThrottled)
		f.within(time.Second, func() { assert.ErrorIs(t, s.Close(ended()), context.Canceled) })
		assert.Len(t, f.log.With("producer_byte_rate"), 1)
	})
}

func TestDeliveryTimeoutUnderAQuotaNamesIt(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{}, producer.WithDeliveryTimeout(3*time.Second))
		f.throttleNext(time.Hour)
		f.deliver(s, single, 0, 1)
		err := f.attempt(s, numbered(single, 1))
		requireFailure(t, err, classify.SourceRead, classify.Retriable, "delivery_timeout")
		assert.ErrorIs(t, err, producer.ErrThrottled)
		assert.Empty(t, f.log.With("stalled"))
	})
}

func TestDeadlineThatEndsAPauseLeavesNoHole(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		f.deliver(s, single, 0, 1)
		_, release := f.hold(0)
		n := 1
		for ; ; n++ {
			taken, err := s.TrySend(padded(single, n, 10_000))
			require.NoError(t, err)
			if !taken {
				break
			}
		}
		assert.Less(t, n, 100, "the buffer is far from full")
		require.NoError(t, s.Send(f.timeout(50*tick), padded(single, n, 10_000)))
		release()
		require.NoError(t, s.WaitForRoom(f.ctx))
		require.NoError(t, s.SnapshotState(f.ctx))
		f.requireOnceInOrder(single, n+1)
	})
}

func TestBatchesFitATightTopic(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]client{"plain": {}, "compressed": {gzip: true}} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				const n = 1000
				f.createTopic("tight", 1, map[string]string{"max.message.bytes": "2000"})
				s := f.dial(c)
				for i := range n {
					require.NoError(t, s.Send(f.ctx, numbered("tight", i)))
					require.NoError(t, s.Send(f.ctx, numbered(single, i)))
				}
				require.NoError(t, s.Close(f.ctx))
				f.requireOnceInOrder("tight", n)
			})
		})
	}
}
