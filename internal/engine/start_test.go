package engine

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/classify"
)

func TestCheckBrokers(t *testing.T) {
	assert.NoError(t, CheckBrokers([]string{"kafka:9092", "[::1]:9093"}))
	assert.ErrorContains(t, CheckBrokers(nil), "no broker")
	for _, address := range []string{"", "kafka", "kafka:", "kafka:65536", "a:1,b:2", "kafka://user:secret@host"} {
		assert.EqualError(t, CheckBrokers([]string{"kafka:9092", address}), "broker address 2 of 2 is not host:port")
	}
}

func TestStartEndsWithItsContextOrTheDeliveryTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cause := &Settings{DeliveryTimeout: time.Minute}, errors.New("the coordinator is loading")
		lastCause := func() error { return cause }

		err := AwaitStart(t.Context(), s, nil, lastCause)
		assert.ErrorIs(t, err, cause)
		assert.Equal(t, "connect_timeout", classify.Classify(err).Code)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err = AwaitStart(ctx, s, nil, lastCause)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, cause)
	})
}

func TestBackoffGrowsToItsLimit(t *testing.T) {
	assert.Equal(t, 10*time.Millisecond, Backoff(1))
	assert.Equal(t, 160*time.Millisecond, Backoff(5))
	assert.Equal(t, MaxBackoff, Backoff(6))
	assert.Equal(t, MaxBackoff, Backoff(math.MaxInt))
}
