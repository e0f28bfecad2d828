package mocks_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestProducerAnswersInAnyOrderAndTheSenderKnowsAtOnce(t *testing.T) {
	sender, held := mocks.NewProducer(t, producer.WithLogger(slog.New(slog.DiscardHandler)))
	records := []producer.Record{{Topic: "a"}, {Topic: "b"}, {Topic: "c"}}
	for _, r := range records {
		require.NoError(t, sender.Send(t.Context(), r))
	}
	held.Ack(2, 0)
	assert.Equal(t, uint64(2), sender.Stats().Acknowledged)
	held.Fail(1, io.EOF)

	assert.ErrorIs(t, sender.Err(), io.EOF)
	assert.Equal(t, []producer.Record{records[2], records[0]}, held.Acknowledged())
	assert.Equal(t, records[1], held.Record(1))
}

// fatalities hands on what a mock would end the test with.
type fatalities struct {
	testing.TB
	said chan string
}

func (f fatalities) Fatalf(format string, args ...any) {
	f.said <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestProducerFailsATestThatMisusesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tb := fatalities{t, make(chan string)}
		sender, held := mocks.NewProducer(tb)
		require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t"}))

		go held.Ack(1)
		assert.Contains(t, <-tb.said, "record 1 was never sent")
		go held.Ack(0, 0)
		assert.Contains(t, <-tb.said, "record 0 has had its answer")
	})
}

func ExampleCluster() {
	ctx, cluster := context.Background(), mocks.NewCluster()
	for _, value := range []string{"before", "after"} { // as across a restart
		sender, err := cluster.Dial(ctx)
		if err != nil {
			log.Fatal(err)
		}
		_ = sender.Send(ctx, producer.Record{Topic: "orders", Value: []byte(value)})
		if err := sender.Close(ctx); err != nil {
			log.Fatal(err)
		}
	}
	for _, r := range cluster.Records() {
		fmt.Println(string(r.Value))
	}
	// Output:
	// before
	// after
}

func TestProducerStopsWhenItsSenderLatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, held := mocks.NewProducer(t)
		for range 4 {
			require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t"}))
		}
		held.Fail(0, io.EOF)
		held.Ack(2) // answers that were on their way still count
		time.Sleep(time.Second)
		assert.Equal(t, producer.Stats{Accepted: 4, Failed: 1, Acknowledged: 1, Aborted: 2}, sender.Stats())
		held.Ack(3) // too late, and harmless
		assert.EqualValues(t, 1, sender.Stats().Acknowledged)
	})
}

func TestSaramasMockGetsEveryAcceptedRecordThoughTheFirstFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 1000 // more than the mock's channel holds
		sender, mock := mocks.NewSender(t)
		sent := make(chan struct{})
		mock.ExpectInputWithCheckerFunctionAndFail(func([]byte) error { <-sent; return nil }, io.EOF)
		for range n - 1 {
			mock.ExpectInputAndSucceed()
		}
		for range n {
			require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "t", Value: []byte("v")}))
		}
		close(sent)
		assert.ErrorIs(t, sender.Close(t.Context()), io.EOF)
		assert.EqualValues(t, n-1, sender.Stats().Acknowledged)
	})
}

func TestClusterKeepsItsOwnCopiesAndNothingBehindAFailure(t *testing.T) {
	const n, failing = 1000, 900
	cluster := mocks.NewCluster()
	cluster.FailRecords(func(r producer.Record) error {
		if r.Metadata == failing {
			return io.EOF
		}
		return nil
	})
	sender, err := cluster.Dial(t.Context(), producer.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	numbered := func(i int) producer.Record {
		text := fmt.Append(nil, i)
		return producer.Record{Topic: "t", Key: text, Value: text, Headers: []producer.Header{{Key: string(text), Value: text}}, Metadata: i}
	}
	for i := range n {
		_ = sender.Send(t.Context(), numbered(i))
		if i < failing {
			require.NoError(t, sender.SnapshotState(t.Context())) // so that the sender reuses its memory
		}
	}
	require.ErrorIs(t, sender.Close(t.Context()), io.EOF)
	require.Len(t, cluster.Records(), failing)
	for i, r := range cluster.Records() {
		require.Equal(t, numbered(i), r)
	}
}

func TestClusterAsksTheWriteGuard(t *testing.T) {
	cluster := mocks.NewCluster()
	sender, err := cluster.Dial(t.Context(), producer.WithLogger(slog.New(slog.DiscardHandler)),
		producer.WithWriteGuard(func() error { return io.ErrClosedPipe }))
	require.NoError(t, err)
	assert.ErrorIs(t, sender.Send(t.Context(), producer.Record{Topic: "t"}), io.ErrClosedPipe)
	assert.ErrorIs(t, sender.Close(t.Context()), io.ErrClosedPipe)
	assert.Empty(t, cluster.Records())
}
