package producer_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = producer.WithLogger(slog.New(slog.DiscardHandler))

func record(i int) producer.Record {
	return producer.Record{Topic: "orders", Key: []byte("secret-key"), Value: fmt.Appendf(nil, "secret-%d", i), Metadata: i}
}

// send sends the records from 0 to n-1.
func send(t *testing.T, s *producer.NonTransactionalSender, n int) {
	t.Helper()
	for i := range n {
		require.NoError(t, s.Send(t.Context(), record(i)))
	}
}

func requireLatched(t *testing.T, err, cause error) {
	t.Helper()
	require.ErrorIs(t, err, pawl.ErrProduceDataFailed)
	require.ErrorIs(t, err, cause)
	require.Regexp(t, "^PRODUCE_DATA_FAILED", err.Error())
	require.NotContains(t, err.Error(), "secret")
}

// background runs call on a goroutine of the bubble until it returns or blocks.
func background(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
