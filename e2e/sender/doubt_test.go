package sender

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

var doubted = checkpoint.Stream{ID: "a", Kind: "test", Source: "a", Destination: "kfake"}

// endInDoubt has a share of root write the stream, and end with a request that the broker has not answered.
func (f *fixture) endInDoubt(store checkpoint.Store, root *producer.Sender) {
	s := f.share(root)
	w, err := checkpoint.Open(f.ctx, store, doubted, s)
	require.NoError(f.t, err)
	arrived, release := f.hold(0)
	defer release()
	f.send(s, single, 0, 1)
	<-arrived
	require.Error(f.t, s.Close(f.timeout(tick)))
	require.NoError(f.t, w.Close(f.ctx))
}

// toFence returns the producer ids that the stream's next writer is to fence.
func (f *fixture) toFence(store checkpoint.Store) (ids []int64) {
	value, _, err := store.Get(f.ctx, doubted.ID)
	require.NoError(f.t, err)
	var entry struct {
		Senders struct {
			Writers []struct {
				ID int64 `json:"producer_id"`
			}
		}
	}
	require.NoError(f.t, json.Unmarshal(value, &entry))
	for _, w := range entry.Senders.Writers {
		ids = append(ids, w.ID)
	}
	return ids
}

// The next writer has the same producer id, and ends cleanly before it has replayed anything.
func TestDoubtOutlastsALaterShareOfTheSameSender(t *testing.T) {
	t.Parallel()
	for name, reopen := range map[string]func(*fixture, checkpoint.Store, *producer.Sender){
		"writer": func(f *fixture, store checkpoint.Store, root *producer.Sender) {
			s := f.share(root)
			w, err := checkpoint.Open(f.ctx, store, doubted, s)
			require.NoError(f.t, err)
			require.NoError(f.t, w.Close(f.ctx))
			require.NoError(f.t, s.Close(f.ctx))
		},
		"pipeline": func(f *fixture, store checkpoint.Store, root *producer.Sender) {
			j := f.newJob("a", 0, nil, client{})
			j.Store = store
			j.Dial = func(_ context.Context, opts ...producer.Option) (*producer.Sender, error) { return root.Share(opts...) }
			_, err := j.run()
			require.NoError(f.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				root, store := f.dial(client{}), mocks.NewStore()
				reopen(f, store, root)
				reopen(f, store, root)
				assert.Empty(t, f.toFence(store), "after clean ends")

				f.endInDoubt(store, root)
				reopen(f, store, root)
				assert.Equal(t, []int64{root.ProducerID()}, f.toFence(store))
			})
		})
	}
}

func TestDoubtInANoteOutlastsALaterShareOfTheSameSender(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		root := f.dial(client{})
		run := func(stored string) (open, closed string) {
			require.NoError(t, pipeline.Run(f.ctx, pipeline.Stream{
				ID:   "a",
				Dial: func(_ context.Context, opts ...producer.Option) (*producer.Sender, error) { return root.Share(opts...) },
				Source: pipeline.Source{OneShot: true, Read: func(_ context.Context, _ string, out *pipeline.Output) (err error) {
					open, err = out.FenceSenders(stored)
					closed = out.ClosingNote(open)
					return err
				}},
			}))
			return open, closed
		}
		open, closed := run("")
		assert.NotContains(t, closed, "producer_id")
		_, closed = run(open) // the first run's closing note was never stored
		assert.Contains(t, closed, "producer_id")
	})
}

// A stream that starts from the beginning replays too.
func TestDoubtOutlastsTheRemovalOfItsStream(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		root, store := f.dial(client{}), mocks.NewStore()
		streams := checkpoint.NewRegistry(store)
		f.endInDoubt(store, root)
		require.NoError(t, streams.Remove(f.ctx, doubted.ID))
		require.NoError(t, streams.Add(f.ctx, doubted, ""))
		require.NoError(t, streams.Remove(f.ctx, doubted.ID))

		w, err := checkpoint.Open(f.ctx, store, doubted, f.dial(client{}))
		require.NoError(t, err)
		require.NoError(t, w.Close(f.ctx))
		assert.Equal(t, []int64{root.ProducerID()}, f.toFence(store))
	})
}
