package pipeline_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// ticking sends a numbered record to topic after each pause, for ever.
func ticking(topic string, pause time.Duration) readFunc {
	return func(ctx context.Context, from string, out *pipeline.Output) error {
		for i, _ := strconv.Atoi(from); ; i++ {
			r := numbered(i)
			r.Topic = topic
			if err := out.Send(ctx, r); err != nil {
				return err
			}
			_ = out.Mark(strconv.Itoa(i + 1))
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return nil
			}
		}
	}
}

// share runs the streams s0, s1 and so on, which write to topics of those names through one
// SharedSender. A mock cannot be shared, so each gets a sender of its own: e2e/sender tests the sharing.
// Each commit is checked against the promise.
func (r *rig) share(opts []producer.Option, pauses ...time.Duration) (stop func() error) {
	stop = r.startDynamic()
	r.Dial, r.Shared = nil, pipeline.NewSharedSender(func(ctx context.Context, first ...producer.Option) (*producer.Sender, error) {
		return r.cluster.Dial(ctx, append(first, opts...)...)
	})
	for i, pause := range pauses {
		id := fmt.Sprint("s", i)
		r.ID, r.Source.Confirm = id, func(_ context.Context, position string) error {
			n, _ := strconv.Atoi(position)
			r.mu.Lock()
			defer r.mu.Unlock()
			assert.GreaterOrEqual(r.t, r.delivered(id)+len(r.dead), n)
			return nil
		}
		r.add(ticking(id, pause))
	}
	return stop
}

// delivered counts the distinct records of topic.
func (r *rig) delivered(topic string) int {
	found := map[int]bool{}
	for _, record := range r.cluster.Records() {
		if record.Topic == topic {
			found[number(record)] = true
		}
	}
	return len(found)
}

func (r *rig) restarts() (counts []uint64) {
	for _, st := range r.pipeline.Status() {
		counts = append(counts, st.Restarts)
	}
	return counts
}

func TestOnlyTheStreamAtFaultPays(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		var broken atomic.Bool
		r.cluster.FailRecords(func(record producer.Record) error {
			if broken.Load() && record.Topic == "s1" {
				return sarama.ErrNotEnoughReplicas
			}
			return nil
		})
		stop := r.share(nil, time.Second, time.Second, time.Second)
		broken.Store(true)
		time.Sleep(20 * time.Second)
		st := r.pipeline.Status()
		assert.True(t, st[1].Failing && !st[0].Failing)
		assert.GreaterOrEqual(t, r.delivered("s0"), 19)

		broken.Store(false)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, []uint64{0, st[1].Restarts + 1, 0}, r.restarts())
		assert.Equal(t, context.Canceled, stop())
	})
}

func TestBadRecordOnASharedSenderIsSearchedForAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.cluster.FailRecords(func(record producer.Record) error {
			if record.Topic == "s0" && number(record) == 3 {
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		stop := r.share(nil, time.Second, time.Second)
		time.Sleep(time.Minute)
		assert.Equal(t, []uint64{1, 0}, r.restarts())
		assert.Equal(t, context.Canceled, stop())
		assert.Equal(t, []int{3}, r.dead)
	})
}

func TestFencedStreamsRecordsAreCutOutOfASharedSender(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.cluster.FailRecords(func(producer.Record) error { time.Sleep(100 * time.Millisecond); return nil })
		stop := r.share([]producer.Option{producer.WithMaxBufferedBytes(20_000)}, 0, time.Second)
		require.NoError(t, checkpoint.NewRegistry(r.store).Remove(t.Context(), "s0"))
		r.reaches(pipeline.StateFailed)
		synctest.Wait()
		before := r.delivered("s0")
		time.Sleep(time.Minute)

		assert.LessOrEqual(t, r.delivered("s0"), before+1, "but for the one in flight")
		assert.Equal(t, []uint64{0, 0}, r.restarts())
		assert.Greater(t, r.delivered("s1"), 50)
		assert.ErrorIs(t, stop(), checkpoint.ErrFenced)
	})
}
