package lifecycle

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// abortedAt returns a machine whose source has just had its waits aborted, and the time.
func abortedAt(t *testing.T) (*Machine, Time) {
	t.Helper()
	m := New(Config{Grace: time.Second})
	m.Step(0, Tick{})
	m.Step(0, Dialled{})
	m.Step(0, Failed{Err: errors.New("the sender has failed")})
	require.Contains(t, m.Step(time.Second, Tick{}), Abort{})
	return m, time.Second
}

func TestSourceIsNotStuckBecauseTheProcessWasFrozen(t *testing.T) {
	for _, freeze := range []time.Duration{sourceTimeout, time.Hour} {
		m, now := abortedAt(t)
		assert.Empty(t, m.Step(now+freeze, Tick{}), "the timer may run before the source does")
		assert.Contains(t, m.Step(now+freeze, SourceReturned{Interrupted: true}), Drain{})
		assert.NoError(t, m.attempt.stuck)
	}
}

func TestSourceIsStuckOnceItHasHadItsTimeToReturn(t *testing.T) {
	m, aborted := abortedAt(t)
	now := aborted
	for m.attempt.stuck == nil {
		now = m.Wake()
		require.NotEqual(t, Never, now)
		m.Step(now, Tick{})
	}
	assert.Equal(t, sourceTimeout, now-aborted)
}
