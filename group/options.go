package group

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/ordered"
)

// Edge is one end of a partition.
type Edge uint8

// The ends of a partition.
const (
	Oldest Edge = iota + 1 // the first record that Kafka still has
	Newest                 // the next record to be written, or the first of an open transaction
)

// Option adjusts a source.
type Option func(*settings)

type settings struct {
	cfg    *sarama.Config
	log    *slog.Logger
	start  Edge
	reset  *Edge // nil: an offset out of range is a failure
	outage time.Duration

	destination       func(ctx context.Context, topic string) (string, error) // may be nil
	discover          func(context.Context) ([]string, error)                 // may be nil
	discoveryInterval time.Duration
	credentials       func(*sarama.Config) // may be nil

	workers *int          // nil: one call at a time for each partition
	pool    *ordered.Pool // nil if workers is
}

// WithConfig sets the consumer's TLS, SASL, timeouts, fetch sizes and balance
// strategy. The source works on a copy, in which it turns off automatic commits and
// topic creation, and reads committed. Consumer.Offsets.Initial and
// Consumer.Group.ResetInvalidOffsets have no effect, because sarama's defaults for
// them skip records: see [WithStart] and [WithReset].
//
// Retry backoffs that are left at sarama's 2 s become 250 ms. A cooperative balance strategy
// is refused, and so is Consumer.Fetch.Max, because sarama skips a batch that is larger.
func WithConfig(cfg *sarama.Config) Option { return func(s *settings) { s.cfg = cfg } }

// WithCredentials has update called whenever the source makes a client, which it does at least once
// for each attempt. It gets a copy of the config, in which it may replace Net.TLS and Net.SASL.
// sarama keeps those for a client's life, so this lets a restart use a new PLAIN password.
func WithCredentials(update func(*sarama.Config)) Option {
	return func(s *settings) { s.credentials = update }
}

// WithLogger sets where the source logs. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(s *settings) { s.log = l } }

// WithStart sets where a partition is first read if the group has no offset for it.
// The default is Oldest. The offset is committed before anything is read, so that a
// restart does not choose a later one. Newest does not apply to a partition that is added
// to a topic which the group reads, or to a topic that is discovered while the source runs.
func WithStart(at Edge) Option { return func(s *settings) { s.start = at } }

// WithReset moves an offset that is out of range, or whose topic was deleted and created
// again, to one end of its partition, and logs a warning. That accepts the loss of the records
// which Kafka deleted before they were read, and with Newest also of those that it still has.
func WithReset(to Edge) Option { return func(s *settings) { s.reset = &to } }

// WithOutageTimeout sets how long joining the group, fetching a partition or
// committing may keep failing, for a reason that can pass, before the attempt
// fails. The default is 2 minutes.
func WithOutageTimeout(d time.Duration) Option { return func(s *settings) { s.outage = d } }

// WithWorkers runs up to n calls of the transform at once, however few partitions the member
// has. Messages with the same key never run at once, and run in their partition's order. Records
// are still sent in the order of their partition's messages. Use it for a transform that waits,
// such as one that calls a service.
//
// A member holds up to four unsent results for each worker. One call that hangs holds back its
// partition, and can reduce the others to one call at a time.
func WithWorkers(n int) Option { return func(s *settings) { s.workers = &n } }

// WithDestination binds the group's offsets to where the records go. name returns a lasting name
// for the destination of an input topic, such as a cluster's id and an output topic, in up to
// 512 bytes. It is called whenever the member joins, and its error counts as a failure to join.
//
// The name is stored with each offset. A member that gives another name, or none, fails with
// [ErrOtherDestination] before it reads anything; it would otherwise take a share of the
// records away from the first destination. Offsets that have no name yet are adopted.
func WithDestination(name func(ctx context.Context, topic string) (string, error)) Option {
	return func(s *settings) { s.destination = name }
}

// WithDiscovery reads the topics that list returns, beside any that were given to [NewSource].
// list is called at the start of each attempt, and then at every interval. When its answer
// changes, the member drains and joins again. An error at the start fails the attempt. A later
// one shows in the stream's status while list is retried, unless it is FATAL. See also
// [ErrTopicsLeftOut].
func WithDiscovery(interval time.Duration, list func(context.Context) ([]string, error)) Option {
	return func(s *settings) { s.discoveryInterval, s.discover = interval, list }
}

func newSettings(opts []Option) (*settings, error) {
	s := &settings{log: slog.Default(), start: Oldest, outage: 2 * time.Minute}
	for _, opt := range opts {
		opt(s)
	}
	switch {
	case s.log == nil:
		return nil, errors.New("WithLogger: the logger is nil")
	case s.start != Oldest && s.start != Newest:
		return nil, errors.New("WithStart: the edge is neither Oldest nor Newest")
	case s.reset != nil && *s.reset != Oldest && *s.reset != Newest:
		return nil, errors.New("WithReset: the edge is neither Oldest nor Newest")
	case s.outage <= 0:
		return nil, errors.New("WithOutageTimeout: the timeout is not positive")
	case s.discover != nil && s.discoveryInterval <= 0:
		return nil, errors.New("WithDiscovery: the interval is not positive")
	case s.workers != nil && (*s.workers < 1 || *s.workers > ordered.MaxWorkers):
		return nil, fmt.Errorf("WithWorkers: the number must be between 1 and %d", ordered.MaxWorkers)
	case s.cfg == nil:
		s.cfg = sarama.NewConfig()
	}
	if s.workers != nil {
		s.pool = ordered.NewPool(*s.workers, transformName)
	}
	s.cfg = safeConfig(*s.cfg)
	return s, checkConfig(s.cfg)
}

const (
	// retryPause replaces sarama's backoff of two seconds, which every leader move would cost.
	retryPause    = 250 * time.Millisecond
	saramaBackoff = 2 * time.Second

	// sarama drops the errors that its channel has no room for.
	minChannelBuffer = 16
)

func safeConfig(cfg sarama.Config) *sarama.Config {
	c := &cfg.Consumer
	c.Return.Errors = true
	c.IsolationLevel = sarama.ReadCommitted
	c.Offsets.AutoCommit.Enable = false
	c.Offsets.Initial = sarama.OffsetOldest
	c.Group.ResetInvalidOffsets = false
	for _, backoff := range []*time.Duration{&c.Retry.Backoff, &c.Group.Rebalance.Retry.Backoff} {
		if *backoff == saramaBackoff {
			*backoff = retryPause
		}
	}
	cfg.ChannelBufferSize = max(cfg.ChannelBufferSize, minChannelBuffer)
	cfg.Metadata.AllowAutoTopicCreation = false
	cfg.Metadata.Full = false
	if cfg.Net.SASL.Mechanism == sarama.SASLTypeOAuth {
		cfg.Net.SASL.Version = sarama.SASLHandshakeV1 // or each connection writes this, in a race
	}
	return &cfg
}

func checkConfig(cfg *sarama.Config) error {
	rebalance := &cfg.Consumer.Group.Rebalance
	for _, strategy := range append([]sarama.BalanceStrategy{rebalance.Strategy}, rebalance.GroupStrategies...) { //nolint:staticcheck // sarama still obeys the old field
		// Kafka checks a commit's generation and not who owns the partition, and under
		// these a member carries on into a generation in which it may have lost it.
		if s, ok := strategy.(sarama.RebalanceProtocolBalanceStrategy); ok && slices.Contains(s.SupportedProtocols(), sarama.RebalanceProtocolCooperative) {
			return fmt.Errorf("the balance strategy %q is cooperative, which is not supported: use range, roundrobin or sticky", s.Name())
		}
	}
	switch {
	case cfg.Consumer.Fetch.Max != 0:
		return sarama.ConfigurationError("Consumer.Fetch.Max must be 0: sarama skips a batch that is larger")
	case cfg.Net.Proxy.Enable && cfg.Net.Proxy.Dialer == nil:
		return sarama.ConfigurationError("Net.Proxy.Dialer must be set when Net.Proxy.Enable is")
	}
	return cfg.Validate()
}

// drainTimeout is how long a member may drain in a rebalance: the rebalance timeout, less the
// heartbeat interval that can pass before the member learns of it.
func (s *settings) drainTimeout() time.Duration {
	g := &s.cfg.Consumer.Group
	return max(g.Rebalance.Timeout-g.Heartbeat.Interval, g.Rebalance.Timeout/2)
}
