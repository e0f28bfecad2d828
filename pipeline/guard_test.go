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
		g := writeGuard{wallClock: time.Now}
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

func TestSuspendedMachineMayNotWritePastItsLeaseThoughItsMonotonicClockStoodStill(t *testing.T) {
	var suspended time.Duration
	g := writeGuard{wallClock: func() time.Time { return time.Now().Round(0).Add(suspended) }}
	born := time.Now()
	g.setLease(born, born, time.Hour)
	assert.NoError(t, g.check())
	suspended = time.Hour
	assert.ErrorIs(t, g.check(), lifecycle.ErrLeaseExpired)
}

func TestWriteGuardFollowsEachRenewalUntilItIsForbidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := writeGuard{wallClock: time.Now}
		born := time.Now()
		g.setLease(born, born, time.Minute)
		g.setLease(born, born, time.Hour)
		time.Sleep(time.Minute)
		assert.NoError(t, g.check())
		g.setLease(born, born, 0)
		assert.ErrorIs(t, g.check(), lifecycle.ErrLeaseExpired, "the stream is lost")

		g.forbid(errOutputClosed)
		g.forbid(lifecycle.ErrLeaseExpired)
		assert.Equal(t, errOutputClosed, g.check())
	})
}
