package producer_test

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	saramamocks "github.com/IBM/sarama/mocks"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/multierr"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestAcknowledgedSendsCheckpoint(t *testing.T) {
	s, mock := mocks.NewSender(t)
	mock.ExpectInputAndSucceed().ExpectInputAndSucceed()
	send(t, s, 2)

	require.NoError(t, s.SnapshotState(t.Context()))
	assert.Equal(t, producer.Stats{Accepted: 2, Acknowledged: 2}, s.Stats())
	assert.NoError(t, s.Close(t.Context()))
	assert.False(t, isClosed(s.Failed()))
}

func TestFailedSendFailsSnapshotStateWithItsCauseAndVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, mock := mocks.NewSender(t, quiet)
		mock.ExpectInputAndFail(sarama.ErrTopicAuthorizationFailed)
		send(t, s, 1)

		err := s.SnapshotState(t.Context())
		requireLatched(t, err, sarama.ErrTopicAuthorizationFailed)
		assert.Equal(t, "AUTH/authorization FATAL (kafka_29 at orders)", classify.Classify(err).String())
	})
}

func TestLatchRejectsLaterRecordsAndIsNeverCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, mock := mocks.NewSender(t, quiet)
		mock.ExpectInputAndFail(sarama.ErrNotEnoughReplicas)
		send(t, s, 1)
		<-s.Failed()

		for range 2 {
			requireLatched(t, s.Err(), sarama.ErrNotEnoughReplicas)
			requireLatched(t, s.Send(t.Context(), record(1)), sarama.ErrNotEnoughReplicas)
			requireLatched(t, s.Send(t.Context(), producer.Record{}), sarama.ErrNotEnoughReplicas)
			requireLatched(t, s.SnapshotState(t.Context()), sarama.ErrNotEnoughReplicas)
			requireLatched(t, s.Close(t.Context()), sarama.ErrNotEnoughReplicas)
		}
		assert.Equal(t, producer.Stats{Accepted: 1, Failed: 1}, s.Stats())
	})
}

func TestFirstCauseIsKeptAndLaterOnesAreLoggedAsSuppressed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Log
		s, mock := mocks.NewSender(t, producer.WithLogger(log.Logger()))
		bothSent := make(chan struct{})
		mock.ExpectInputWithMessageCheckerFunctionAndFail(func(*sarama.ProducerMessage) error {
			<-bothSent
			return nil
		}, sarama.ErrNotEnoughReplicas)
		mock.ExpectInputAndFail(sarama.ErrTopicAuthorizationFailed)
		send(t, s, 2)
		earlier := s.Barrier()
		close(bothSent)
		synctest.Wait()

		for _, err := range []error{s.Err(), s.SnapshotState(t.Context()), earlier.Wait(t.Context())} {
			requireLatched(t, err, sarama.ErrNotEnoughReplicas)
			assert.NotErrorIs(t, err, sarama.ErrTopicAuthorizationFailed)
		}
		require.Len(t, log.With("has latched"), 1)
		assert.Contains(t, log.With("has latched")[0], "verdict.category=SOURCE_READ")
		require.Len(t, log.With("suppressed"), 1)
		assert.Contains(t, log.With("suppressed")[0], "verdict.category=AUTH")
		assert.Empty(t, log.With("secret"))
	})
}

func TestManySuppressedFailuresAreCountedAndCloseJoinsAFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Log
		// Only a producer that was taken over goes on failing records long after the latch.
		mock := saramamocks.NewAsyncProducer(make(complaints, 10), producer.NewConfig())
		s, err := producer.NewNonTransactionalSender(mock, producer.NewConfig(), producer.WithLogger(log.Logger()))
		require.NoError(t, err)
		turn := make(chan struct{})
		awaitTurn := func(*sarama.ProducerMessage) error { <-turn; return nil }
		for i := range 32 {
			mock.ExpectInputWithMessageCheckerFunctionAndFail(awaitTurn, fmt.Errorf("cause %d", i/2))
		}
		send(t, s, 41)
		for range 31 {
			turn <- struct{}{}
		}
		synctest.Wait()
		assert.Len(t, log.With("suppressed"), 10)
		time.Sleep(11 * time.Second)
		assert.Len(t, log.With("count=20"), 1)

		turn <- struct{}{}
		synctest.Wait()
		errs := multierr.Errors(s.Close(cancelled()))
		assert.Len(t, log.With("count=1 "), 1, "what is not yet counted is logged at the end")
		assert.Len(t, log.With("suppressed"), 12, "aborted records are not logged")
		require.Len(t, errs, 6)
		for i := range 5 {
			assert.ErrorContains(t, errs[i], fmt.Sprintf("cause %d", i))
		}
		assert.EqualError(t, errs[5], "unconfirmed records: 41")
		assert.Equal(t, producer.Stats{Accepted: 41, Failed: 32, Aborted: 9}, s.Stats())
	})
}

func TestBarrierTakenAsTheLastRecordFailsAlwaysFails(t *testing.T) {
	for round := range 3000 {
		cluster := mocks.NewCluster()
		cluster.FailRecords(func(producer.Record) error { return sarama.ErrNotEnoughReplicas })
		s, err := cluster.Dial(t.Context(), quiet)
		require.NoError(t, err)
		send(t, s, 1)
		var racers sync.WaitGroup
		racers.Go(func() { assert.Error(t, s.SnapshotState(t.Context()), "round %d", round) })
		for s.Stats().PendingRecords > 0 {
			time.Sleep(0)
		}
		require.Error(t, s.Err(), "round %d: the record was settled before the latch was set", round)
		racers.Wait()
		require.Error(t, s.Close(t.Context()))
	}
}

func TestFailureIsLatchedBeforeItsRecordStopsBeingPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s *producer.NonTransactionalSender
		var latched error
		s, held := mocks.NewProducer(t, quiet, producer.WithResultCallback(func(producer.Result) { latched = s.Err() }))
		send(t, s, 1)
		b := s.Barrier()
		held.Fail(0, io.ErrClosedPipe)

		requireLatched(t, latched, io.ErrClosedPipe)
		requireLatched(t, b.Wait(t.Context()), io.ErrClosedPipe)
	})
}

func TestEOFFromTheClientIsALostConnection(t *testing.T) {
	s, held := mocks.NewProducer(t, quiet)
	send(t, s, 1)
	held.Fail(0, io.EOF)

	v := classify.Classify(s.Err())
	assert.Equal(t, classify.SourceRead, v.Category)
	assert.Equal(t, classify.Retriable, v.Disposition)
}

func TestUsersRulesGiveTheVerdict(t *testing.T) {
	sealed := errors.New("vault sealed")
	c := classify.New(classify.WithSourceRule(func(err error, _ classify.Evidence) (classify.Verdict, bool) {
		return classify.Verdict{Category: classify.Auth, Disposition: classify.Fatal, Code: "sealed"}, errors.Is(err, sealed)
	}))
	s, held := mocks.NewProducer(t, quiet, producer.WithClassifier(c))
	send(t, s, 1)
	held.Fail(0, sealed)

	requireLatched(t, s.Err(), sealed)
	assert.Equal(t, "sealed", classify.Classify(s.Err()).Code)
}

func TestUnansweredRecordWarnsAndThenLatchesWithNobodyCalling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Log
		s, held := mocks.NewProducer(t, producer.WithLogger(log.Logger()))
		time.Sleep(time.Hour) // idle time does not count
		send(t, s, 2)
		held.Ack(1)
		start := time.Now()

		time.Sleep(6 * time.Second)
		assert.Len(t, log.With("stalled"), 1)
		assert.Equal(t, 6*time.Second, s.Stats().OldestPendingAge)
		assert.Equal(t, "orders", s.Stats().OldestPendingTopic)

		<-s.Failed()
		assert.Equal(t, 2*time.Minute, time.Since(start))
		requireLatched(t, s.Err(), producer.ErrDeliveryTimeout)
		assert.Equal(t, "SOURCE_READ RETRIABLE (delivery_timeout at orders)", classify.Classify(s.Err()).String())
	})
}

func TestEndOfAStallIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Log
		s, held := mocks.NewProducer(t, producer.WithLogger(log.Logger()))
		send(t, s, 1)
		time.Sleep(30 * time.Second)
		held.Ack(0)
		time.Sleep(time.Second)

		assert.Len(t, log.With("stalled"), 3)
		assert.Len(t, log.With("resumed"), 1)
		assert.NoError(t, s.Close(t.Context()))
	})
}
