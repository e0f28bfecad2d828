package checkpoint

import "time"

// Option adjusts a [Writer] or a [Registry].
type Option func(*settings)

type settings struct {
	interval     time.Duration
	storeTimeout time.Duration
}

func newSettings(opts []Option) settings {
	s := settings{interval: time.Second, storeTimeout: 10 * time.Second}
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// WithInterval sets the least time between two commits of a [Writer], apart from
// those that Flush and Close ask for. The default is one second. Zero commits as
// fast as the store allows.
func WithInterval(d time.Duration) Option {
	return func(s *settings) { s.interval = d }
}

// WithStoreTimeout sets the deadline of each call to the store, locking
// included. The default is 10 seconds.
func WithStoreTimeout(d time.Duration) Option {
	return func(s *settings) { s.storeTimeout = d }
}
