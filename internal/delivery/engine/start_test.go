package engine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/classify"
)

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
