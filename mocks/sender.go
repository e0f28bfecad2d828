package mocks

import (
	"context"
	"io"
	"log/slog"
	"sync"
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
	out := &testOutput{to: t.Output()}
	logger := producer.WithLogger(slog.New(slog.NewTextHandler(out, nil)))
	var over <-chan struct{}
	if patience == 0 {
		over = t.Context().Done() // only the test itself answers
	}
	sender, err := wrap(standIn{p, lateAnswers, over}, append([]producer.Option{logger}, opts...))
	t.Cleanup(func() {
		defer out.close()
		if err == nil {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			_ = sender.Close(ctx) // a test that cares closes it itself
		}
	})
	if err != nil {
		t.Fatalf("mocks: %v", err)
	}
	return sender
}

// testOutput drops the lines that come after the test has ended, which would panic.
type testOutput struct {
	mu sync.Mutex
	to io.Writer
}

func (o *testOutput) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(line)
}

func (o *testOutput) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.to = io.Discard
}
