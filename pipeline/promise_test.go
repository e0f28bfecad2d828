package pipeline_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// The streams send bursts at the same instant, so their records race with the barriers that the
// first of them cause. Each acknowledgement takes long enough for an early commit to show.
func TestSharedSenderCommitsNoRecordThatRacedWithABarrier(t *testing.T) {
	const streams, bursts, burst = 4, 400, 16
	inBubble(t, func(t *testing.T, r *rig) {
		var stored [streams]atomic.Int64
		r.cluster.FailRecords(func(record producer.Record) error {
			time.Sleep(10 * time.Millisecond)
			stream, _ := strconv.Atoi(record.Topic)
			stored[stream].Add(1)
			return nil
		})
		stop := r.startDynamic(pipeline.WithCheckpointInterval(time.Millisecond))
		r.Dial, r.Shared = nil, pipeline.NewSharedSender(r.cluster.Dial)
		var early atomic.Int64
		for stream := range streams {
			r.ID, r.Store = fmt.Sprint("s", stream), nil
			r.Source.Confirm = func(_ context.Context, position string) error {
				if n, _ := strconv.ParseInt(position, 10, 64); n > stored[stream].Load() {
					early.Add(1)
				}
				return nil
			}
			r.add(countOf(bursts*burst, 1, func(i int) producer.Record {
				if i%burst == 0 {
					time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
				}
				return producer.Record{Topic: strconv.Itoa(stream), Value: []byte("x")}
			}))
		}
		time.Sleep(2 * bursts * time.Second)
		assert.Equal(t, context.Canceled, stop())
		for stream := range stored {
			assert.Equal(t, int64(bursts*burst), stored[stream].Load())
		}
		assert.Zero(t, early.Load(), "commits that covered an unacknowledged record")
	})
}

func TestNothingFromASharedSenderLandsBehindAStreamsReplay(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var held atomic.Bool
		r.cluster.FailRecords(func(producer.Record) error {
			if held.CompareAndSwap(false, true) {
				time.Sleep(800 * time.Millisecond)
			}
			return nil
		})
		r.Dial, r.Shared = nil, pipeline.NewSharedSender(r.cluster.Dial)
		attempts := 0
		require.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			if attempts++; attempts > 1 {
				return count(2, 1)(ctx, from, out)
			}
			assert.NoError(t, out.Send(ctx, numbered(0)))
			time.Sleep(100 * time.Millisecond) // the record is on its way
			return errOdd
		}, pipeline.WithBackoff(time.Millisecond, time.Millisecond)))

		time.Sleep(time.Minute)
		records := r.cluster.Records()
		assert.Equal(t, 1, number(records[len(records)-1]), "the key ends on its newest value")
	})
}

func TestStandbyWaitsOutTheHoldersLeaseAndNotItsOwn(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		second, way := r.rival(), &partitioned{Store: r.store}
		r.Store = way
		defer r.replica(thenIdle(count(1, 1)), pipeline.WithLeaseDuration(time.Minute))()
		defer second.replica(thenIdle(count(1, 1)), pipeline.WithLeaseDuration(time.Second))()
		time.Sleep(10 * time.Minute)
		assert.Equal(t, uint64(1), r.info().Epoch, "the holder renews less often than the standby would")

		way.cut.Store(true)
		second.reaches(pipeline.StateRunning)
		assert.False(t, r.status().Holding, "the old holder may still write")
		way.cut.Store(false)
	})
}

func TestSourceMayReuseItsBuffersWhileABadRecordIsFound(t *testing.T) {
	const records, bad = 20, 7
	text := func(r producer.Record) string { return fmt.Sprintf("%s %s %s", r.Key, r.Value, r.Headers[0].Value) }
	inBubble(t, func(t *testing.T, r *rig) {
		r.cluster.FailRecords(func(record producer.Record) error {
			if time.Sleep(time.Millisecond); number(record) == bad {
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		var dead []string
		r.Source.Confirm, r.DeadLetter = nil, func(_ context.Context, d pipeline.DeadLetter) error {
			dead = append(dead, text(d.Record))
			return nil
		}
		buffer, headers := make([]byte, 2), make([]producer.Header, 1)
		require.NoError(t, r.run(countOf(records, records, func(i int) producer.Record {
			headers[0] = producer.Header{Key: "n", Value: fmt.Appendf(buffer[:0], "%02d", i)}
			return producer.Record{Topic: "orders", Key: buffer, Value: buffer, Headers: headers}
		})))

		want, got := map[string]bool{}, map[string]bool{}
		for i := range records {
			if i != bad {
				want[fmt.Sprintf("%02d %02d %02d", i, i, i)] = true
			}
		}
		for _, record := range r.cluster.Records() {
			got[text(record)] = true
		}
		assert.Equal(t, want, got)
		assert.Equal(t, []string{"07 07 07"}, dead)
	})
}

// pausingContext holds up the first call that asks it anything, as the scheduler might.
type pausingContext struct {
	context.Context
	pause func()
}

func (c pausingContext) Err() error            { c.pause(); return c.Context.Err() }
func (c pausingContext) Done() <-chan struct{} { c.pause(); return c.Context.Done() }

func TestSendThatOutlivesItsAttemptDoesNotFailTheNext(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		late := make(chan error, 1)
		attempts := 0
		require.NoError(t, r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
			if attempts++; attempts > 1 {
				time.Sleep(2 * time.Minute)
				return count(2, 1)(ctx, from, out)
			}
			slow := pausingContext{context.Background(), sync.OnceFunc(func() { time.Sleep(time.Minute) })}
			go func() { late <- out.Send(slow, numbered(9)) }()
			time.Sleep(time.Millisecond)
			return errOdd
		}))
		assert.Error(t, <-late)
		assert.Equal(t, 2, attempts)
		assert.Len(t, r.cluster.Records(), 2)
	})
}
