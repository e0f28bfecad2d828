package producer

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var small = Record{Topic: "t", Value: make([]byte, 100)}

// ackOldest acknowledges the oldest pending record, and reports whether there was one.
func (e *instant) ackOldest(s *Sender) bool {
	s.mu.Lock()
	oldest := s.ledger.Oldest()
	s.mu.Unlock()
	if oldest != nil {
		e.sink.Acked(oldest.Item, 0, 0)
	}
	return oldest != nil
}

// fill calls TrySend until it is turned down, and returns how many records were taken.
func fill(t *testing.T, s *Sender) (n int) {
	for ; ; n++ {
		taken, err := s.TrySend(small)
		require.NoError(t, err)
		if !taken {
			return n
		}
	}
}

func TestABusySendAndAPollingTrySendBothGetRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &instant{hold: true, paced: true}
		s := e.sender(t)
		window := fill(t, s)
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			for ctx.Err() == nil {
				assert.NoError(t, s.Send(ctx, small))
			}
		}()
		polled := 0
		for range window / 2 {
			synctest.Wait()
			e.ackOldest(s)
			synctest.Wait()
			polled += fill(t, s)
		}
		synctest.Wait()
		stop()
		assert.Greater(t, polled, window/8)
		assert.Greater(t, int(s.Stats().Accepted)-window-polled, window/8, "by Send")
		for e.ackOldest(s) {
			synctest.Wait()
		}
	})
}

func TestASourceThatIsTurnedDownAtEachRecordSeldomEndsTheLinger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &instant{hold: true, paced: true}
		s := e.sender(t)
		window := fill(t, s)
		assert.Equal(t, 1, e.flushes)
		for range window - 1 {
			e.ackOldest(s)
			fill(t, s)
		}
		assert.InDelta(t, 8, e.flushes, 1)
		for e.ackOldest(s) {
			synctest.Wait()
		}
	})
}
