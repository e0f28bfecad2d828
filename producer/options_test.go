package producer_test

import (
	"context"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

// blockedLog has the sender log to a pipe that nobody reads.
func blockedLog(t *testing.T) producer.Option {
	r, w := io.Pipe()
	t.Cleanup(func() { _ = r.Close() })
	return producer.WithLogger(slog.New(slog.NewTextHandler(w, nil)))
}

func TestBlockedLogWriterLeavesTheDeliveryTimeoutOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := mocks.NewProducer(t, blockedLog(t))
		send(t, s, 1)
		start := time.Now()
		requireLatched(t, s.SnapshotState(t.Context()), producer.ErrDeliveryTimeout)
		assert.Equal(t, 2*time.Minute, time.Since(start))
	})
}

func TestBlockedLogWriterHoldsUpNoFailureResultOrClose(t *testing.T) {
	for name, fail := range map[string]func(*producer.Sender, *mocks.Producer){
		"failed records": func(_ *producer.Sender, held *mocks.Producer) { held.Fail(0, io.EOF); held.Fail(1, io.EOF) },
		"refused record": func(s *producer.Sender, _ *mocks.Producer) { _ = s.Send(context.Background(), producer.Record{}) },
		"abort":          func(*producer.Sender, *mocks.Producer) {},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				results := 0
				s, held := mocks.NewProducer(t, blockedLog(t), producer.WithResultCallback(func(producer.Result) { results++ }))
				send(t, s, 3)
				start := time.Now()
				fail(s, held)
				require.Error(t, s.Close(cancelled()))
				assert.Less(t, time.Since(start), time.Second)
				assert.Equal(t, 3, results)
			})
		})
	}
}

func TestEveryResultCallbackIsCalledInOrder(t *testing.T) {
	var heard []string
	as := func(name string) producer.Option {
		return producer.WithResultCallback(func(producer.Result) { heard = append(heard, name) })
	}
	s, held := mocks.NewProducer(t, as("first"), producer.WithResultCallback(nil), as("second"))
	send(t, s, 1)
	held.Ack(0)
	assert.Equal(t, []string{"first", "second"}, heard)
}
