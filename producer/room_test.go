package producer_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func requireTaken(t *testing.T, want bool, s *producer.Sender, r producer.Record) {
	t.Helper()
	taken, err := s.TrySend(r)
	require.NoError(t, err)
	require.Equal(t, want, taken)
}

func TestTrySendAndWaitForRoomLeaveNoHole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, producer.WithMaxBufferedBytes(1))
		require.NoError(t, s.WaitForRoom(cancelled()))
		requireTaken(t, true, s, record(0))
		requireTaken(t, false, s, record(1))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, s.WaitForRoom(ctx), context.DeadlineExceeded)
		require.NoError(t, s.Err())

		waiting := background(func() error { return s.WaitForRoom(t.Context()) })
		held.Ack(0)
		require.NoError(t, <-waiting)
		requireTaken(t, true, s, record(1))
		held.Ack(1)
		require.NoError(t, s.SnapshotState(t.Context()))
		assert.Equal(t, []producer.Record{record(0), record(1)}, held.Acknowledged())
	})
}

func TestRoomWaitsUntilTheRecordThatWasTurnedDownFits(t *testing.T) {
	s, held := mocks.NewProducer(t, producer.WithMaxBufferedBytes(5000))
	send(t, s, 4)
	large := producer.Record{Topic: "orders", Value: make([]byte, 3000)}
	requireTaken(t, false, s, large)
	room := s.Room()
	held.Ack(0)
	assert.False(t, isClosed(room))
	held.Ack(1)
	assert.True(t, isClosed(room))
	requireTaken(t, true, s, large)
}

func TestTrySendDoesNotOvertakeABlockedSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, held := mocks.NewProducer(t, producer.WithMaxBufferedBytes(2000))
		send(t, s, 1)
		blocked := background(func() error { return s.Send(t.Context(), producer.Record{Topic: "orders", Value: make([]byte, 1500)}) })
		requireTaken(t, false, s, record(1))
		held.Ack(0)
		require.NoError(t, <-blocked)
	})
}

func TestEndOfASenderEndsTheWaitForRoom(t *testing.T) {
	for cause, end := range map[error]func(*producer.Sender, *mocks.Producer){
		io.EOF:                    func(_ *producer.Sender, held *mocks.Producer) { held.Fail(0, io.EOF) },
		producer.ErrSendCancelled: func(s *producer.Sender, _ *mocks.Producer) { _ = s.Send(cancelled(), record(1)) },
		producer.ErrInvalidRecord: func(s *producer.Sender, _ *mocks.Producer) { _, _ = s.TrySend(producer.Record{}) },
		producer.ErrClosed: func(s *producer.Sender, _ *mocks.Producer) {
			background(func() error { return s.Close(context.Background()) })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, held := mocks.NewProducer(t, quiet, producer.WithMaxBufferedBytes(1))
			send(t, s, 1)
			room := s.Room()
			require.False(t, isClosed(room))
			end(s, held)
			require.True(t, isClosed(room))
			taken, err := s.TrySend(record(1))
			require.False(t, taken)
			require.Error(t, err)
			requireLatched(t, s.SnapshotState(t.Context()), cause)
		})
	}
}
