package producer_test

import (
	"fmt"
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	saramamocks "github.com/IBM/sarama/mocks"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

func TestUnsafeConfigIsRefusedByItsField(t *testing.T) {
	for field, spoil := range map[string]func(*sarama.Config){
		"Producer.RequiredAcks": func(c *sarama.Config) {
			c.Producer.RequiredAcks, c.Producer.Idempotent = sarama.WaitForLocal, false
		},
		"Producer.Return.Successes":        func(c *sarama.Config) { c.Producer.Return.Successes = false },
		"Producer.Return.Errors":           func(c *sarama.Config) { c.Producer.Return.Errors = false },
		"Producer.Transaction.ID":          func(c *sarama.Config) { c.Producer.Transaction.ID = "tx" },
		"Producer.Flush.Frequency must be": func(c *sarama.Config) { c.Producer.Flush.Messages = 100 },
		"below the delivery timeout":       func(c *sarama.Config) { c.Producer.Flush.Frequency = time.Hour },
		"Producer.Retry.Max":               func(c *sarama.Config) { c.Producer.Retry.Max = math.MaxInt32 },
		"Producer.MaxMessageBytes":         func(c *sarama.Config) { c.Producer.MaxMessageBytes = 0 },
	} {
		mock := saramamocks.NewAsyncProducer(t, nil)
		cfg := producer.NewConfig()
		spoil(cfg)

		_, err := producer.NewNonTransactionalSender(mock, cfg)
		assert.ErrorContains(t, err, field)
		assert.ErrorIs(t, err, pawl.ErrProduceDataFailed, field)
		assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition, field)
		assert.NoError(t, mock.Close(), "the producer is still the caller's")
	}
}

func TestBadArgumentsAreRefusedByName(t *testing.T) {
	seed := []string{"127.0.0.1:1"} // never reached
	for name, opt := range map[string]producer.Option{
		"WithLogger":           producer.WithLogger(nil),
		"WithDeliveryTimeout":  producer.WithDeliveryTimeout(0),
		"WithMaxBufferedBytes": producer.WithMaxBufferedBytes(-1),
	} {
		_, err := producer.Dial(t.Context(), seed, nil, opt)
		assert.ErrorContains(t, err, name)
	}
	_, err := producer.Dial(t.Context(), nil, nil)
	assert.ErrorContains(t, err, "no broker")
	_, err = producer.NewNonTransactionalSender(nil, producer.NewConfig())
	assert.ErrorContains(t, err, "the producer is nil")

	cfg := producer.NewConfig()
	cfg.Producer.Transaction.ID = "tx"
	_, err = producer.Dial(t.Context(), seed, cfg)
	assert.ErrorContains(t, err, "Producer.Transaction.ID")
}

// complaints collects what sarama's mock would fail the test with.
type complaints chan string

func (c complaints) Errorf(format string, args ...any) { c <- fmt.Sprintf(format, args...) }

func adoptMock(t *testing.T) (*producer.NonTransactionalSender, *saramamocks.AsyncProducer) {
	t.Helper()
	mock := saramamocks.NewAsyncProducer(make(complaints, 10), producer.NewConfig())
	s, err := producer.NewNonTransactionalSender(mock, producer.NewConfig(), quiet)
	require.NoError(t, err)
	return s, mock
}

func TestFailureAndSuccessForOneMessageIsAFailure(t *testing.T) {
	for range 200 {
		s, mock := adoptMock(t)
		mock.ExpectInputWithCheckerFunctionAndSucceed(func([]byte) error { return io.ErrShortWrite })
		send(t, s, 1)

		requireLatched(t, s.SnapshotState(t.Context()), io.ErrShortWrite)
		require.Error(t, s.Close(t.Context()))
		require.Equal(t, producer.Stats{Accepted: 1, Failed: 1}, s.Stats())
	}
}

func TestResultChannelsThatCloseWithRecordsPendingLatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, mock := adoptMock(t)
		send(t, s, 1) // with no expectation, it gets no result
		synctest.Wait()
		start := time.Now()
		require.NoError(t, mock.Close())

		assert.ErrorContains(t, s.SnapshotState(t.Context()), "closed while the sender was using it")
		assert.ErrorContains(t, s.Close(t.Context()), "unconfirmed records: 1")
		assert.Less(t, time.Since(start), time.Second)
	})
}
