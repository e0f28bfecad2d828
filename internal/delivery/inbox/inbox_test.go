package inbox

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/envelope"
)

func TestInboxKeepsOrderAndNeverHoldsUpAPush(t *testing.T) {
	life, end := context.WithCancel(t.Context())
	defer end()
	in, taken := New(), make(chan *envelope.Envelope)
	go in.Feed(life, func(e *envelope.Envelope, _ time.Time) bool {
		taken <- e
		return true
	})
	pushed := make([]envelope.Envelope, 3*clockEvery)
	for i := range pushed {
		in.Push(&pushed[i])
	}
	for i := range pushed {
		require.Same(t, &pushed[i], <-taken, "envelope %d", i)
	}
}

func TestGatheringHoldsBackOnlyATrickle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, fed := NewGathering(time.Second, 400), make(chan struct{})
		go in.Feed(t.Context(), func(*envelope.Envelope, time.Time) bool {
			fed <- struct{}{}
			return true
		})
		delay := func(cost int) time.Duration {
			start, e := time.Now(), new(envelope.Envelope)
			e.Cost = cost
			in.Push(e)
			<-fed
			return time.Since(start)
		}
		require.Zero(t, delay(1), "the first after a quiet time")
		require.Equal(t, time.Second, delay(99))
		require.Zero(t, delay(100), "a quarter of the buffer")
	})
}

func TestThenFollowsWhatWasPushedAndEndsAGathering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, events := NewGathering(time.Hour, 400), make(chan string)
		go in.Feed(t.Context(), func(*envelope.Envelope, time.Time) bool {
			events <- "put"
			return true
		})
		start := time.Now()
		for range 2 {
			in.Push(new(envelope.Envelope))
			in.Then(func() { events <- "then" })
			require.Equal(t, []string{"put", "then"}, []string{<-events, <-events})
			synctest.Wait()
		}
		require.Zero(t, time.Since(start))
	})
}
