package sender

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// share returns a sender on the connections of root, which is aborted when the test ends.
func (f *fixture) share(root *producer.Sender, opts ...producer.Option) *producer.Sender {
	f.t.Helper()
	s, err := root.Share(opts...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = s.Close(ended()) })
	return s
}

func TestSlowHandlerHoldsUpOnlyItsOwnSender(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("other", 1, nil) // on the same broker as single
		root, release := f.dial(client{linger: time.Minute}), make(chan struct{})
		defer close(release)
		slow := f.share(root, producer.WithBadRecordHandler(func(producer.BadRecord) error { <-release; return nil }))
		quick := f.share(root, producer.WithBadRecordHandler(func(producer.BadRecord) error { return nil }))
		f.deliver(slow, single, 0, 1)
		f.deliver(quick, "other", 0, 1)

		f.refuse(single, kerr.InvalidRecord, -1)
		f.refuse("other", kerr.InvalidRecord, -1)
		f.send(slow, single, 1, 2)
		f.send(quick, "other", 1, 2) // into the same request
		require.NoError(t, quick.SnapshotState(f.ctx))
		assert.Equal(t, 1, slow.Stats().PendingRecords, "no barrier passes a record before its handler has it")
	})
}

func TestInheritedHandlerIsNeverCalledTwiceAtOnce(t *testing.T) {
	f := on(t, franzEngine)
	var running atomic.Int32
	root := f.dial(client{}, producer.WithBadRecordHandler(func(producer.BadRecord) error {
		defer running.Add(-1)
		assert.EqualValues(t, 1, running.Add(1))
		time.Sleep(tick)
		return nil
	}))
	var sends sync.WaitGroup
	for range 5 {
		s := f.share(root)
		sends.Go(func() { assert.NoError(t, s.Send(f.ctx, producer.Record{Topic: "not legal"})) })
	}
	sends.Wait()
}

func TestShareRefusesOptionsOfTheConnectionsByName(t *testing.T) {
	f := on(t, franzEngine)
	root := f.dial(client{}, producer.WithWeakTopicHandler(func(producer.WeakTopic) {}))
	f.deliver(f.share(f.share(root)), topic, 0, 1)
	for name, opt := range map[string]producer.Option{
		"WithoutIdempotence":   producer.WithoutIdempotence(),
		"WithWeakTopicHandler": producer.WithWeakTopicHandler(func(producer.WeakTopic) {}),
	} {
		_, err := root.Share(opt)
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "invalid_option")
		assert.ErrorContains(t, err, name)
	}
}

func TestDeadLettersDoNotCountAsUnconfirmed(t *testing.T) {
	f := on(t, franzEngine)
	f.refuseBatchesWith("bad", kerr.InvalidRecord)
	f.createTopic("stalled", 1, nil)
	f.refuse("stalled", kerr.NotEnoughReplicas, -1)
	records := []producer.Record{{Topic: single, Value: []byte("bad")}, numbered("stalled", 1), {}}
	j := f.newJob("a", len(records), func(i int) producer.Record { return records[i] }, client{})
	j.keepDeadLetters()
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	j.before = func(ctx context.Context, i int, out *pipeline.Output) error {
		if i < 2 {
			return out.Flush(ctx)
		}
		stop()
		return context.Canceled
	}
	assert.ErrorContains(t, f.newPipeline(j).Run(ctx), "with 1 records unconfirmed")
	assert.Len(t, j.buried, 1)
}

func TestRecordAboveSaramasRequestLimitIsRefusedByName(t *testing.T) {
	defer func(was int32) { sarama.MaxRequestSize = was }(sarama.MaxRequestSize) // so it is not parallel
	sarama.MaxRequestSize = 100_000
	c := newCluster(t)
	s, err := saramaEngine.dial(t.Context(), c.ListenAddrs(), client{})
	require.NoError(t, err)
	defer s.Close(ended())

	size := int(sarama.MaxRequestSize)
	err = s.Check(padded(single, 0, size))
	require.ErrorIs(t, err, producer.ErrInvalidRecord)
	assert.ErrorContains(t, err, "MaxRequestSize")
	for s.Check(padded(single, 0, size)) != nil {
		size -= 10
	}
	require.NoError(t, s.Send(t.Context(), padded(single, 0, size)))
	require.NoError(t, s.Close(t.Context()))
}
