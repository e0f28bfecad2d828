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
	classifier       *classify.Classifier
	deliveryTimeout  time.Duration
	maxBufferedBytes int
	noIdempotence    bool
	durableOnly      bool

	onResult     []func(Result)
	onBadRecord  func(BadRecord) error
	handling     *sync.Mutex // serialises onBadRecord, also among the senders that inherit it
	onWeakTopic  func(WeakTopic)
	guard        func() error
	traceHeaders func(context.Context) []Header

	limitName, noIdempotenceName string
}

// WithLogger sets where failures and stalls are logged. The default is
// [slog.Default]. A writer that blocks does not hold up the sender: up to 256
// lines wait for it, and later ones are counted. The lines about a failure have
// latched=true, so that a host which reports failures itself can leave them out.
func WithLogger(l *slog.Logger) Option {
	return func(s *settings) { s.logger = l }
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
// the delivery timeout. A panic in fn latches. Of several callbacks, all are called, in order.
func WithResultCallback(fn func(Result)) Option {
	return func(s *settings) {
		if fn != nil {
			s.onResult = append(slices.Clip(s.onResult), fn)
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
