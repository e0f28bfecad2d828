package producer

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/logqueue"
)

// Option adjusts a sender.
type Option func(*engine.Settings)

// WithLogger sets where failures and stalls are logged. The default is
// [slog.Default]. A writer that blocks does not hold up the sender: up to 256
// lines wait for it, and later ones are counted.
func WithLogger(l *slog.Logger) Option {
	return func(s *engine.Settings) { s.Logger = l }
}

// WithFailureLogLevel caps the level at which the sender logs its failures, for a
// caller that expects them and reports them itself. level is asked at each failure, so
// a [slog.LevelVar] can change it. Stalls are logged as usual.
func WithFailureLogLevel(level slog.Leveler) Option {
	return func(s *engine.Settings) { s.FailureLevel = level }
}

// WithDeliveryTimeout sets how long a record may go unanswered, counted from the
// call to Send, before the sender latches. The default is two minutes.
func WithDeliveryTimeout(d time.Duration) Option {
	return func(s *engine.Settings) { s.DeliveryTimeout = d }
}

// WithMaxBufferedBytes bounds the memory of pending records, at about 600 bytes
// of bookkeeping each. At the limit Send blocks; an empty buffer admits one
// record of any size. The default is 32 MiB.
func WithMaxBufferedBytes(n int) Option {
	return func(s *engine.Settings) { s.MaxBufferedBytes = n }
}

// WithResultCallback has fn called once for each record whose Send returned nil,
// aborted records included. Calls never overlap. A success is reported before
// any barrier passes it, and a failure after it has latched.
//
// fn holds up all results while it runs, so it must not wait for the sender:
// Err, Stats and Barrier are safe; Send, SnapshotState and Close can stall until
// the delivery timeout. A panic in fn latches.
func WithResultCallback(fn func(Result)) Option {
	return func(s *engine.Settings) {
		s.OnResult = nil
		if fn != nil {
			s.OnResult = func(r engine.Result) { fn(Result(r)) }
		}
	}
}

// WithResultObserver is [WithResultCallback] for code that must not displace the
// caller's callback. Any number may be given. They are called in that order, before
// the callback and under the same rules.
func WithResultObserver(fn func(Result)) Option {
	return func(s *engine.Settings) {
		if fn != nil {
			s.Observers = append(s.Observers, func(r engine.Result) { fn(Result(r)) })
		}
	}
}

// WithClassifier has failures judged by c, which knows your own rules: for the
// errors of a token provider or a dialer, say.
func WithClassifier(c *classify.Classifier) Option {
	return func(s *engine.Settings) { s.Classifier = c }
}

// WithoutIdempotence makes Dial turn idempotence off, for brokers that lack it or
// deny it. The promise still holds, but retries and failures may repeat and reorder records.
func WithoutIdempotence() Option {
	return func(s *engine.Settings) { s.NoIdempotence = true }
}

func newSettings(opts []Option) (*engine.Settings, error) {
	s := &engine.Settings{
		Logger:           slog.Default(),
		DeliveryTimeout:  2 * time.Minute,
		MaxBufferedBytes: 32 << 20,
		RenewAfter:       math.MaxInt32,
	}
	for _, opt := range opts {
		opt(s)
	}
	switch {
	case s.Logger == nil:
		return nil, errors.New("WithLogger: the logger is nil")
	case s.DeliveryTimeout <= 0:
		return nil, fmt.Errorf("WithDeliveryTimeout: %v is not positive", s.DeliveryTimeout)
	case s.MaxBufferedBytes <= 0:
		return nil, fmt.Errorf("WithMaxBufferedBytes: %d is not positive", s.MaxBufferedBytes)
	}
	if s.OnResult != nil {
		s.Observers = append(s.Observers, s.OnResult)
	}
	s.Logger = logqueue.Wrap(s.Logger)
	return s, nil
}
