package pipeline

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/logqueue"
)

// Option adjusts every stream of a pipeline.
type Option func(*settings)

type settings struct {
	logger                 *slog.Logger
	classifier             *classify.Classifier
	interval, storeTimeout time.Duration
	grace                  time.Duration
	maxRestarts            int
	minBackoff, maxBackoff time.Duration
	healthyRefill          time.Duration
	maxDeadLetters         int
	disposition            func(error, classify.Verdict) classify.Disposition
	onTerminal             func(Status, error)
	standby                bool
	lease                  time.Duration
	holder                 string // this process, as the store names it
}

// WithLogger sets where the pipeline and its senders log. The default is
// [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(s *settings) { s.logger = l } }

// WithClassifier has the failures of sources, senders and stores judged by c.
func WithClassifier(c *classify.Classifier) Option { return func(s *settings) { s.classifier = c } }

// WithCheckpointInterval sets the least time between two commits. The default is
// one second.
func WithCheckpointInterval(d time.Duration) Option { return func(s *settings) { s.interval = d } }

// WithStoreTimeout sets the deadline of each call to a store or to Source.Confirm.
// The default is 10 seconds.
func WithStoreTimeout(d time.Duration) Option { return func(s *settings) { s.storeTimeout = d } }

// WithGracePeriod sets how long a stream may drain and commit after it was
// cancelled or has failed. Aborting what is left takes up to a second more. The
// default is 20 seconds.
func WithGracePeriod(d time.Duration) Option { return func(s *settings) { s.grace = d } }

// WithMaxRestarts sets the restart budget, which is 10 by default. Storing a new
// position that covers a newly delivered or dead-lettered record refills it. With -1 there
// is no limit, and only a FATAL failure ends a stream.
func WithMaxRestarts(n int) Option { return func(s *settings) { s.maxRestarts = n } }

// WithBackoff sets the wait before a restart. It doubles from first up to limit
// while the stream makes no progress, and up to half of it is taken off at random.
// The default is one second, up to one minute.
func WithBackoff(first, limit time.Duration) Option {
	return func(s *settings) { s.minBackoff, s.maxBackoff = first, limit }
}

// WithHealthyRefill sets for how long an attempt must have run, with no record stuck, to refill the
// restart budget without progress. So rare failures do not add up while a source is idle. The default
// is an hour, and 0 turns it off.
func WithHealthyRefill(d time.Duration) Option { return func(s *settings) { s.healthyRefill = d } }

// WithMaxDeadLetters sets how many records in a row, with no good one between
// them, may go to the dead-letter handler. One more stops the stream. The default
// is 100.
func WithMaxDeadLetters(n int) Option { return func(s *settings) { s.maxDeadLetters = n } }

// WithDisposition lets decide overrule whether a failure is FATAL: to retry AUTH
// while a credential rotates, say. It returns v.Disposition to change nothing. It
// is not asked about being fenced, which is always terminal. If it panics, or has not
// answered within the store timeout, the verdict holds.
func WithDisposition(decide func(err error, v classify.Verdict) classify.Disposition) Option {
	return func(s *settings) { s.disposition = decide }
}

// WithTerminalCallback has fn called when a stream has failed for good, while the
// other streams run on. Calls for different streams may overlap. A panic in fn is
// logged, and once Run's context has ended fn has the grace period to return.
func WithTerminalCallback(fn func(Status, error)) Option {
	return func(s *settings) { s.onTerminal = fn }
}

// WithStandby has a stream wait, in [StateStandby], while another process holds it, and take
// over when that process has stopped, crashed or frozen. Without it, a stream is taken at once
// and its writer fenced. Give it to every replica. The streams need a Store.
//
// The holder renews a lease in the store. If it cannot, it stops writing to Kafka before any
// standby may take over, and stands by itself.
func WithStandby() Option { return func(s *settings) { s.standby = true } }

// WithLeaseDuration sets the lease of [WithStandby], which is 10 seconds by default. The holder
// renews it five times in d. A standby takes over about 1.3 d after a crash, and a tenth of d
// after a clean stop. A store that is down for d stops the stream until it is back.
func WithLeaseDuration(d time.Duration) Option { return func(s *settings) { s.lease = d } }

const minLease = 100 * time.Millisecond

func newSettings(opts []Option) (*settings, error) {
	host, _ := os.Hostname() // it is only shown to people
	s := &settings{
		lease: 10 * time.Second, holder: fmt.Sprintf("%s:%d", host, os.Getpid()),
		logger:   slog.Default(),
		interval: time.Second, storeTimeout: 10 * time.Second, grace: 20 * time.Second,
		maxRestarts: 10, minBackoff: time.Second, maxBackoff: time.Minute,
		healthyRefill: time.Hour, maxDeadLetters: 100,
	}
	for _, opt := range opts {
		opt(s)
	}
	switch {
	case s.logger == nil:
		return nil, errors.New("WithLogger: the logger is nil")
	case s.interval < 0:
		return nil, errors.New("WithCheckpointInterval: the interval is negative")
	case s.storeTimeout <= 0:
		return nil, errors.New("WithStoreTimeout: the timeout is not positive")
	case s.grace <= 0:
		return nil, errors.New("WithGracePeriod: the period is not positive")
	case s.maxRestarts < -1:
		return nil, errors.New("WithMaxRestarts: the budget is negative, and only -1 means no limit")
	case s.lease < minLease:
		return nil, fmt.Errorf("WithLeaseDuration: the lease is shorter than %v", minLease)
	case s.minBackoff <= 0 || s.maxBackoff < s.minBackoff:
		return nil, errors.New("WithBackoff: the first wait must be positive, and no longer than the limit")
	case s.healthyRefill < 0:
		return nil, errors.New("WithHealthyRefill: the time is negative")
	case s.maxDeadLetters <= 0:
		return nil, errors.New("WithMaxDeadLetters: the cap is not positive")
	}
	s.logger = logqueue.Wrap(s.logger) // a log writer that blocks must not hold up a stream
	return s, nil
}
