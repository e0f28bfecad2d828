package sender

import (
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

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

// latchDelay is the time between a client's failure and the latch. A busy machine has some too.
const latchDelay = 300 * time.Millisecond

// failAfter delivers some records, calls breakNext, and sends on in small batches until
// the sender has latched, which it is slow to do. It returns the failure.
func (f *fixture) failAfter(delivered int, c client, breakNext func()) error {
	delay := sync.OnceFunc(func() { time.Sleep(latchDelay) })
	slow := classify.New(classify.WithSourceRule(func(error, classify.Evidence) (classify.Verdict, bool) {
		delay()
		return classify.Verdict{}, false
	}))
	s := f.dial(c, producer.WithClassifier(slow))
	f.deliver(s, single, 0, delivered)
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
		for _, code := range []*kerr.Error{kerr.UnknownServerError, kerr.TopicAuthorizationFailed, kerr.OutOfOrderSequenceNumber, kerr.DuplicateSequenceNumber} {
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
