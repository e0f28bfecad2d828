package pipeline

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDefaultsAreTheDocumentedOnes(t *testing.T) {
	s, err := newSettings(nil)
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{time.Second, 10 * time.Second, 20 * time.Second, 10 * time.Second},
		[]time.Duration{s.interval, s.storeTimeout, s.grace, s.lease})
}

func TestEachOptionTakesItsLeastValueAndNoLess(t *testing.T) {
	for name, option := range map[string]func(less time.Duration) Option{
		"WithCheckpointInterval": func(less time.Duration) Option { return WithCheckpointInterval(-less) },
		"WithStoreTimeout":       func(less time.Duration) Option { return WithStoreTimeout(1 - less) },
		"WithGracePeriod":        func(less time.Duration) Option { return WithGracePeriod(1 - less) },
		"WithMaxRestarts":        func(less time.Duration) Option { return WithMaxRestarts(-1 - int(less)) },
		"WithLeaseDuration":      func(less time.Duration) Option { return WithLeaseDuration(100*time.Millisecond - less) },
		"must be positive":       func(less time.Duration) Option { return WithBackoff(1-less, 1) },
		"than the limit":         func(less time.Duration) Option { return WithBackoff(2, 2-less) },
		"WithHealthyRefill":      func(less time.Duration) Option { return WithHealthyRefill(-less) },
		"WithMaxDeadLetters":     func(less time.Duration) Option { return WithMaxDeadLetters(1 - int(less)) },
	} {
		_, err := newSettings([]Option{option(0)})
		require.NoError(t, err, name)
		_, err = newSettings([]Option{option(1)})
		require.ErrorContains(t, err, name)
	}
}
