package sender

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/positions/fence"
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

// A group's member passes the notes of other partitions after each rebalance. If it crashes, its successor
// fences only the ids in its last note, so it must write no copy under another.
func TestSenderFencesExactlyTheIDsInItsLastNote(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var ids []int64
		crashed := func(n int) (notes []string) {
			for range n {
				ids = append(ids, f.dial(client{}).ProducerID())
				notes = append(notes, fmt.Sprintf(`{"writers":[{"producer_id":%d}]}`, ids[len(ids)-1]))
			}
			return notes
		}
		first, second := crashed(2), crashed(fence.MaxWriters-1)
		root, note := f.dial(client{}), ""
		require.NoError(t, pipeline.Run(f.ctx, pipeline.Stream{
			ID:   "a",
			Dial: func(_ context.Context, opts ...producer.Option) (*producer.Sender, error) { return root.Share(opts...) },
			Source: pipeline.Source{OneShot: true, Read: func(ctx context.Context, _ string, out *pipeline.Output) error {
				_, err := out.FenceSenders(first...)
				if err == nil {
					note, err = out.FenceSenders(second...)
				}
				return errors.Join(err, out.Send(ctx, numbered(single, 0)))
			}},
		}))
		var noted, copied []int64
		var log fence.Log
		require.NoError(t, json.Unmarshal([]byte(note), &log))
		log.Apply(func(id int64) { noted = append(noted, id) })
		for _, r := range f.read(single) {
			if r.ProducerID != root.ProducerID() {
				copied = append(copied, r.ProducerID)
			}
		}
		assert.ElementsMatch(t, ids[1:], noted)
		assert.ElementsMatch(t, noted, copied)
	})
}

func TestRebalanceDoesNotKeepAnOldWriterInTheNoteForLonger(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		root := f.dial(client{})
		old := fmt.Sprintf(`{"producer_id":%d,"since":%d}`, root.ProducerID()^1, time.Now().Add(-time.Minute).Unix())
		require.NoError(t, pipeline.Run(f.ctx, pipeline.Stream{
			ID:   "a",
			Dial: func(_ context.Context, opts ...producer.Option) (*producer.Sender, error) { return root.Share(opts...) },
			Source: pipeline.Source{OneShot: true, Read: func(_ context.Context, _ string, out *pipeline.Output) error {
				note := `{"writers":[` + old + `]}`
				for range 2 {
					open, err := out.FenceSenders(note)
					assert.NoError(t, err)
					note = out.ClosingNote(open)
					assert.Contains(t, note, old)
				}
				return nil
			}},
		}))
	})
}
