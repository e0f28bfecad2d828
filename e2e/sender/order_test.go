package sender

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/saramaengine"
	"github.com/pawl/pawl/producer"
)

// latchDelay is the time between a client's failure and the latch. A busy machine has some too.
const latchDelay = 300 * time.Millisecond

// slowSink is slow to hear of the first failure.
type slowSink struct {
	engine.Sink
	once *sync.Once
}

func (s slowSink) Failed(e *envelope.Envelope, partition int32, err error) {
	s.once.Do(func() { time.Sleep(latchDelay) })
	s.Sink.Failed(e, partition, err)
}

// failAfter delivers some records, calls breakNext, and sends on in small batches until
// the sender has latched, which it is slow to do. It returns the failure.
func (f *fixture) failAfter(delivered int, c client, breakNext func()) error {
	const decoy = "decoy"
	f.createTopic(decoy, 1, nil)
	inCallback := make(chan struct{})
	s := f.dial(c,
		func(s *engine.Settings) { // franz.Dial replaces this
			s.Open = func(ctx, life context.Context, s *engine.Settings, sink engine.Sink) (engine.Engine, error) {
				return saramaengine.Dial(f.ListenAddrs(), c.saramaConfig())(ctx, life, s, slowSink{sink, new(sync.Once)})
			}
		},
		producer.WithResultCallback(func(r producer.Result) { // franz-go's failures wait behind this
			if r.Topic == decoy {
				close(inCallback)
				time.Sleep(latchDelay)
			}
		}))
	f.deliver(s, single, 0, delivered)
	require.NoError(f.t, s.Send(f.ctx, numbered(decoy, 0)))
	f.await("the callback runs", inCallback)
	if f.engine.name == saramaEngine.name {
		require.NoError(f.t, s.SnapshotState(f.ctx))
	}
	breakNext()
	for i := delivered; s.Send(f.ctx, numbered(single, i)) == nil; i++ {
		time.Sleep(time.Millisecond)
	}
	require.NoError(f.t, f.ctx.Err())
	require.Error(f.t, s.Close(f.ctx))
	return s.Err()
}

func TestNothingLandsBehindAFailedBatch(t *testing.T) {
	t.Parallel()
	// With no batch stored, a broker has no state for the producer, and takes any sequence number.
	for _, before := range []int{0, 5} {
		for _, code := range []*kerr.Error{kerr.UnknownServerError, kerr.InvalidRecord, kerr.OutOfOrderSequenceNumber} {
			t.Run(fmt.Sprint(code.Message, " after ", before), func(t *testing.T) {
				eachEngine(t, func(t *testing.T, f *fixture) {
					err := f.failAfter(before, client{}, func() { f.refuse(single, code, 1) })
					assert.True(t, f.engine.has(err, code), "%v", err)
					assert.Equal(t, before, f.stored(single))
				})
			})
		}
	}
}

func TestNothingLandsBehindARecordThatThePartitionerFails(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		err := f.failAfter(5, client{partition: func(key []byte, n int) int {
			if string(key) == "5" {
				return n
			}
			return 0
		}}, func() {})
		assert.ErrorContains(t, err, "partition")
		assert.Equal(t, 5, f.stored(single))
	})
}

func TestRecordsFirstArriveInOrderThroughManyLatches(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const latches = 20
		var requests atomic.Int64
		f.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			if requests.Add(1)%11 == 0 {
				f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnknownServerError, Count: 1})
			}
			return nil, nil, false
		})
		for next := 0; requests.Load() < 11*latches; {
			s := f.dial(client{maxBytes: 2000})
			for i := next; s.Send(f.ctx, numbered(single, i)) == nil; {
				i++
			}
			require.NoError(t, f.ctx.Err())
			require.Error(t, s.Close(f.ctx))
			next += int(s.Stats().Acknowledged) / 2 // a checkpoint that lags
		}
		unseen := 0
		for _, value := range f.values(single) {
			i, err := strconv.Atoi(value)
			require.NoError(t, err)
			require.LessOrEqual(t, i, unseen, "it has overtaken a record that was never stored")
			unseen = max(unseen, i+1)
		}
		assert.Positive(t, unseen)
	})
}
