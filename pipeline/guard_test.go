package pipeline

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/stream/lifecycle"
)

func TestFrozenProcessMayNotWritePastItsLeaseThoughNoTimerHasFired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g writeGuard
		born := time.Now()
		g.setLease(born, born, lifecycle.Never)
		time.Sleep(time.Hour)
		assert.NoError(t, g.check())

		g.setLease(born, time.Now(), time.Hour+10*time.Second)
		time.Sleep(10*time.Second - 1)
		assert.NoError(t, g.check())
		time.Sleep(time.Nanosecond)
		assert.ErrorIs(t, g.check(), lifecycle.ErrLeaseExpired)
	})
}
