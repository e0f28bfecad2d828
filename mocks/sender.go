package mocks

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/IBM/sarama"
	saramamocks "github.com/IBM/sarama/mocks"

	"github.com/pawl/pawl/producer"
)

// NewSender returns a sender on sarama's mock producer, and that mock, on which
// to set one expectation for each record. The sender is closed when the test ends.
func NewSender(t testing.TB, opts ...producer.Option) (*producer.NonTransactionalSender, *saramamocks.AsyncProducer) {
	t.Helper()
	mock := saramamocks.NewAsyncProducer(t, producer.NewConfig())
	// Records on their way must reach the mock, or it reports unmet expectations.
	return adopt(t, mock, time.Second, opts), mock
}

// adopt returns a sender on p that logs to the test, and is closed when the test ends, within patience.
func adopt(t testing.TB, p sarama.AsyncProducer, patience time.Duration, opts []producer.Option) *producer.NonTransactionalSender {
	t.Helper()
	logger := producer.WithLogger(slog.New(slog.NewTextHandler(t.Output(), nil)))
	sender, err := producer.NewNonTransactionalSender(p, producer.NewConfig(), append([]producer.Option{logger}, opts...)...)
	if err != nil {
		p.AsyncClose()
		t.Fatalf("mocks: %v", err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_ = sender.Close(ctx) // a test that cares closes it itself
	})
	return sender
}
