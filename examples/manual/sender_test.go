package manual

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

type order struct {
	ID, JSON []byte
	Cursor   string
}

var orders = []order{{[]byte("a"), []byte("{}"), "1"}, {[]byte("b"), []byte("{}"), "2"}, {[]byte("c"), []byte("{}"), "3"}}

func ordersAfter(cursor string) (rest []order) {
	for _, o := range orders {
		if o.Cursor > cursor {
			rest = append(rest, o)
		}
	}
	return rest
}

func sendOrders(ctx context.Context, brokers []string, savePosition func(context.Context) error) error {
	sender, err := producer.Dial(ctx, brokers, nil)
	if err != nil {
		return err
	}
	defer sender.Close(context.WithoutCancel(ctx)) // drains even after a cancellation

	for _, order := range orders {
		if err := sender.Send(ctx, producer.Record{Topic: "orders", Key: order.ID, Value: order.JSON}); err != nil {
			return err
		}
	}
	if err := sender.SnapshotState(ctx); err != nil {
		return err // PRODUCE_DATA_FAILED. Its verdict says AUTH or SOURCE_READ, and whether a retry can help.
	}
	return savePosition(ctx) // Kafka has every record above
}

func TestPositionIsSavedBehindTheRecords(t *testing.T) {
	k := newKafka(t)
	var atSave int
	require.NoError(t, sendOrders(t.Context(), k.brokers, func(context.Context) error {
		atSave = k.count("orders")
		return nil
	}))
	assert.Equal(t, len(orders), atSave)
}

type event struct {
	Record     producer.Record
	Checkpoint int
}

func runSink(ctx context.Context, sender *producer.Sender, events <-chan event, report func(int, error)) error {
	var waits sync.WaitGroup
	defer waits.Wait()
	for event := range events {
		if event.Checkpoint != 0 {
			barrier := sender.Barrier() // here, before the next record is sent
			waits.Go(func() { report(event.Checkpoint, barrier.Wait(ctx)) })
		} else if err := sender.Send(ctx, event.Record); err != nil {
			return err
		}
	}
	return sender.SnapshotState(ctx)
}

func TestHostHearsOfEachCheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, held := mocks.NewProducer(t)
		events, record := make(chan event, 4), event{Record: producer.Record{Topic: "orders"}}
		for _, e := range []event{record, {Checkpoint: 1}, record, {Checkpoint: 2}} {
			events <- e
		}
		close(events)
		var reported [3]error
		done := make(chan error)
		go func() { done <- runSink(t.Context(), sender, events, func(id int, err error) { reported[id] = err }) }()
		synctest.Wait()
		held.Ack(0)
		held.Fail(1, sarama.ErrNotEnoughReplicas)
		assert.ErrorIs(t, <-done, pawl.ErrProduceDataFailed)
		assert.NoError(t, reported[1])
		assert.ErrorIs(t, reported[2], pawl.ErrProduceDataFailed)
	})
}

func sendWithoutBlocking(sender *producer.Sender, record producer.Record, heartbeat *time.Ticker, beat func()) error {
	for {
		if taken, err := sender.TrySend(record); taken || err != nil {
			return err
		}
		select {
		case <-sender.Room():
		case <-heartbeat.C:
			beat() // the record is still ours, and the sender is unharmed
		}
	}
}

func TestHostBeatsWhileTheBufferIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, held := mocks.NewProducer(t, producer.WithMaxBufferedBytes(1000))
		heartbeat, record := time.NewTicker(time.Second), producer.Record{Topic: "orders", Value: make([]byte, 1000)}
		require.NoError(t, sender.Send(t.Context(), record))
		require.NoError(t, sendWithoutBlocking(sender, record, heartbeat, func() { held.Ack(0) }))
		held.Ack(1)
		assert.Len(t, held.Acknowledged(), 2)
	})
}

func writeCheckpoints(ctx context.Context, store checkpoint.Store, sender *producer.Sender) error {
	stream := checkpoint.Stream{ID: "orders", Source: "shop.orders", Destination: "main/orders"}
	writer, err := checkpoint.Open(ctx, store, stream, sender) // adds the stream if it is new
	if err != nil {
		return err
	}
	for _, order := range ordersAfter(writer.Position()) {
		if err = sender.Send(ctx, producer.Record{Topic: "orders", Value: order.JSON}); err != nil {
			break
		}
		if err = writer.Mark(order.Cursor); err != nil {
			break
		}
	}
	ctx = context.WithoutCancel(ctx) // so that a cancelled run still drains and commits
	return errors.Join(err, writer.Close(ctx), sender.Close(ctx))
}

func TestSecondWriterResumes(t *testing.T) {
	store, err := filestore.Open(t.TempDir())
	require.NoError(t, err)
	cluster := mocks.NewCluster()
	for range 2 {
		sender, err := cluster.Dial(t.Context())
		require.NoError(t, err)
		require.NoError(t, writeCheckpoints(t.Context(), store, sender))
		assert.Len(t, cluster.Records(), len(orders))
	}
}

func TestPipelineOnFranz(t *testing.T) {
	k := newKafka(t)
	brokers, stream := k.brokers, orderStream(nil)
	stream.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
		return franz.Dial(ctx, brokers, []kgo.Opt{kgo.ClientID("shop")}, opts...)
	}
	require.NoError(t, pipeline.Run(t.Context(), stream))
	assert.Equal(t, len(orders), k.count("orders"))
}

func TestVerdictOfARefusal(t *testing.T) {
	sender, mock := mocks.NewSender(t)
	mock.ExpectInputAndFail(sarama.ErrTopicAuthorizationFailed)

	require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "orders"}))
	err := sender.SnapshotState(t.Context())
	require.ErrorIs(t, err, pawl.ErrProduceDataFailed)

	var retry bool
	if failure, ok := errors.AsType[*pawl.Error](err); ok {
		verdict := failure.Verdict() // such as AUTH/authorization FATAL (kafka_29 at orders)
		slog.Error("sending failed", "code", failure.Code, "verdict", verdict)
		retry = verdict.Disposition != classify.Fatal
	}
	assert.False(t, retry)
	assert.Equal(t, "AUTH/authorization FATAL (kafka_29 at orders)", classify.Classify(err).String())
}

func wrapProducer(brokers []string, cfg *sarama.Config) (*producer.Sender, error) {
	async, err := sarama.NewAsyncProducer(brokers, cfg) // cfg starts from producer.NewConfig
	if err != nil {
		return nil, err
	}
	return producer.NewNonTransactionalSender(async, cfg)
}

func TestOwnProducerIsWrapped(t *testing.T) {
	k := newKafka(t)
	sender, err := wrapProducer(k.brokers, producer.NewConfig())
	require.NoError(t, err)
	require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "orders"}))
	require.NoError(t, sender.Close(t.Context()))
	assert.Equal(t, 1, k.count("orders"))
}
