package sender

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestPartitionThatAResponseLacksIsSentAgain(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		f.answer(func(p *kmsg.ProduceResponseTopicPartition) { p.Partition++ })
		f.deliver(f.dial(client{}), single, 0, 10)
		f.requireOnceInOrder(single, 10)
	})
}

func TestRecordThatWaitsForItsTopicKeepsItsKey(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s, key := f.dial(client{partition: func(key []byte, _ int) int { return int(key[0]) }}), []byte{0}
		for key[0] = range byte(brokers) {
			require.NoError(t, s.Send(f.ctx, producer.Record{Topic: "late", Key: key}))
		}
		f.createTopic("late", brokers, nil)
		require.NoError(t, s.SnapshotState(f.ctx))
		records := f.read("late")
		require.Len(t, records, brokers)
		for _, r := range records {
			assert.EqualValues(t, r.Key[0], r.Partition)
		}
	})
}

func TestNoBarrierPassesBeforeTheCallbackHasReturned(t *testing.T) {
	f := on(t, franzEngine)
	called, release := make(chan struct{}), make(chan struct{})
	s := f.dial(client{}, producer.WithResultCallback(func(producer.Result) { close(called); <-release }))
	f.send(s, single, 0, 1)
	f.await("the callback runs", called)
	assert.ErrorIs(t, s.SnapshotState(ended()), context.Canceled)
	close(release)
	require.NoError(t, s.SnapshotState(f.ctx))
}

// kfake is no judge of a fence's effect, which e2e/kafka tests. It does show when one is written.
func TestOnlyASenderThatEndedInDoubtIsFenced(t *testing.T) {
	t.Parallel()
	type life func(ctx context.Context, f *fixture, store checkpoint.Store, i int) error
	for name, live := range map[string]life{
		"pipeline": func(ctx context.Context, f *fixture, store checkpoint.Store, i int) error {
			j := f.newJob("a", 0, nil, client{})
			j.Store, j.Source.Read = store, func(ctx context.Context, _ string, out *pipeline.Output) error {
				return out.Send(ctx, numbered(single, i))
			}
			return f.newPipeline(j).Run(ctx)
		},
		"checkpoint.Writer": func(ctx context.Context, f *fixture, store checkpoint.Store, i int) error {
			s := f.dial(client{})
			w, err := checkpoint.Open(ctx, store, checkpoint.Stream{ID: "a", Source: "a", Destination: "kfake"}, s)
			require.NoError(f.t, err)
			defer w.Close(f.ctx)
			f.send(s, single, i, i+1)
			return s.Close(ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, store := on(t, franzEngine), mocks.NewStore()
			require.NoError(t, live(f.ctx, f, store, 0))
			require.NoError(t, live(f.ctx, f, store, 1))

			doomed, kill := context.WithCancel(f.ctx)
			defer kill()
			f.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				kill()
				return nil, nil, true // no answer
			})
			require.Error(t, live(doomed, f, store, 2))
			require.NoError(t, live(f.ctx, f, store, 3))
			assert.Equal(t, "[0 1 3 3]", fmt.Sprint(f.values(single)), "the first 3 is the fence")
		})
	}
}
