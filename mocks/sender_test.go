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
