package producer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/logqueue"
)

// Option adjusts a sender.
type Option func(*settings)

type settings struct {
	logger           *slog.Logger
	failureLevel     slog.Leveler
	classifier       *classify.Classifier
	deliveryTimeout  time.Duration
	maxBufferedBytes int
	minLinger        time.Duration
	noIdempotence    bool
	durableOnly      bool

	onResult     func(Result)
	observers    []func(Result)
	onBadRecord  func(BadRecord) error
	handling     *sync.Mutex // serialises onBadRecord, also among the senders that inherit it
	onWeakTopic  func(WeakTopic)
	guard        func() error
	traceHeaders func(context.Context) []Header

	limitName, noIdempotenceName string
}

// WithLogger sets where failures and stalls are logged. The default is
// [slog.Default]. A writer that blocks does not hold up the sender: up to 256
// lines wait for it, and later ones are counted.
func WithLogger(l *slog.Logger) Option {
	return func(s *settings) { s.logger = l }
}

// WithFailureLogLevel caps the level at which the sender logs its failures, for a
// caller that expects them and reports them itself. level is asked at each failure, so
// a [slog.LevelVar] can change it. Stalls are logged as usual.
func WithFailureLogLevel(level slog.Leveler) Option {
	return func(s *settings) { s.failureLevel = level }
}

// WithDeliveryTimeout sets how long a record may go unanswered, counted from the
// call to Send, before the sender latches. The default is two minutes.
func WithDeliveryTimeout(d time.Duration) Option {
	return func(s *settings) { s.deliveryTimeout = d }
}

// WithMaxBufferedBytes bounds the size of the pending records, with their
// bookkeeping. At the limit Send blocks; an empty buffer admits one
// record of any size. The default is 32 MiB.
func WithMaxBufferedBytes(n int) Option {
	return func(s *settings) { s.maxBufferedBytes = n }
}

// WithResultCallback has fn called once for each record whose Send returned nil,
// aborted records included. Calls never overlap. A success is reported before
// any barrier passes it, and a failure after it has latched.
//
// fn holds up all results while it runs, so it must not wait for the sender:
// Err, Stats and Barrier are safe; Send, SnapshotState and Close can stall until
// the delivery timeout. A panic in fn latches.
func WithResultCallback(fn func(Result)) Option {
	return func(s *settings) { s.onResult = fn }
}

// WithResultObserver is [WithResultCallback] for code that must not displace the
// caller's callback. Any number may be given. They are called in that order, before
// the callback and under the same rules.
func WithResultObserver(fn func(Result)) Option {
	return func(s *settings) {
		if fn != nil {
			s.observers = append(slices.Clip(s.observers), fn)
		}
	}
}

// WithClassifier has failures judged by c, which knows your own rules: for the
// errors of a token provider or a dialer, say.
func WithClassifier(c *classify.Classifier) Option {
	return func(s *settings) { s.classifier = c }
}

// WithoutIdempotence makes Dial turn idempotence off, for brokers that lack it or
// deny it. The promise still holds, but retries and failures may repeat and reorder records.
func WithoutIdempotence() Option {
	return func(s *settings) { s.noIdempotence = true }
}

// WithMinLinger has a sender from Dial let a record wait for at least d for others, whatever its
// client's linger is. A heavy load, or a wait for a barrier, still sends it at once.
func WithMinLinger(d time.Duration) Option { return func(s *settings) { s.minLinger = d } }

// WithSettingNames says what errors call the limit on a record's size and [WithoutIdempotence],
// for a program whose users set those under other names, such as flags.
func WithSettingNames(recordLimit, noIdempotence string) Option {
	return func(s *settings) { s.limitName, s.noIdempotenceName = recordLimit, noIdempotence }
}

func newSettings(opts []Option) (*settings, error) {
	s := settings{logger: slog.Default(), deliveryTimeout: 2 * time.Minute, maxBufferedBytes: 32 << 20, noIdempotenceName: "producer.WithoutIdempotence"}
	return s.with(opts)
}

// with returns a copy of s to which opts are applied.
func (s settings) with(opts []Option) (*settings, error) {
	for _, opt := range opts {
		opt(&s)
	}
	if err := s.check(); err != nil {
		return nil, failure("", -1, fault.Fatal("invalid_option", err))
	}
	s.logger = logqueue.Wrap(s.logger)
	return &s, nil
}

func (s *settings) check() error {
	switch {
	case s.logger == nil:
		return errors.New("WithLogger: the logger is nil")
	case s.deliveryTimeout <= 0:
		return fmt.Errorf("WithDeliveryTimeout: %v is not positive", s.deliveryTimeout)
	case s.maxBufferedBytes <= 0:
		return fmt.Errorf("WithMaxBufferedBytes: %d is not positive", s.maxBufferedBytes)
	}
	return nil
}
