package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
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

// settings never change once NewSource has returned.
type settings struct {
	brokers     []string
	group       string
	givenTopics []string
	transform   Transform
	outputOf    func(string) string // nil unless the transform only copies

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

// WithConfig sets the consumer's dialer, TLS, SASL, timeouts, fetch sizes, rack, interceptors, static
// membership and balance strategy. The source works on a copy. It always reads committed, commits
// and retries by its own rules, and creates no topics. Consumer.Offsets.Initial and
// Consumer.Group.ResetInvalidOffsets have no effect, because sarama's defaults for them skip
// records: see [WithStart] and [WithReset].
//
// A cooperative balance strategy is refused, and so is Consumer.Fetch.Max, because a batch that is
// larger would have to be skipped.
func WithConfig(cfg *sarama.Config) Option { return func(s *settings) { s.cfg = cfg } }

// WithCredentials has update called for each new connection, so that it can use a new password or
// certificate. It gets a copy of the config, in which it may replace Net.TLS and Net.SASL. Calls may be concurrent.
func WithCredentials(update func(*sarama.Config)) Option {
	return func(s *settings) { s.credentials = update }
}

// WithLogger sets where the source logs. The default is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(s *settings) { s.log = l } }

// WithStart sets where a new group begins. The default is Oldest. The offset is committed before
// anything is read, so that a restart does not choose a later one. Newest applies only to the
// partitions with which the group begins. A topic or a partition that comes later is read from its
// oldest record, whether or not a member was running then.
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

// apply applies the options, and checks the result.
func (s *settings) apply(opts []Option) error {
	s.log, s.start, s.outage = slog.Default(), Oldest, 2*time.Minute
	for _, opt := range opts {
		opt(s)
	}
	switch {
	case s.group == "":
		return errors.New("the group has no name")
	case len(s.givenTopics) == 0 && s.discover == nil:
		return errors.New("no topic to read was given")
	case s.transform == nil:
		return errors.New("the transform is nil")
	case s.log == nil:
		return errors.New("WithLogger: the logger is nil")
	case s.start != Oldest && s.start != Newest:
		return errors.New("WithStart: the edge is neither Oldest nor Newest")
	case s.reset != nil && *s.reset != Oldest && *s.reset != Newest:
		return errors.New("WithReset: the edge is neither Oldest nor Newest")
	case s.outage <= 0:
		return errors.New("WithOutageTimeout: the timeout is not positive")
	case s.discover != nil && s.discoveryInterval <= 0:
		return errors.New("WithDiscovery: the interval is not positive")
	case s.workers != nil && (*s.workers < 1 || *s.workers > ordered.MaxWorkers):
		return fmt.Errorf("WithWorkers: the number must be between 1 and %d", ordered.MaxWorkers)
	case s.workers != nil:
		s.pool = ordered.NewPool(*s.workers, theTransform.Name)
	}
	s.log, s.cfg = s.log.With("group", s.group), new(*cmp.Or(s.cfg, sarama.NewConfig()))
	return cmp.Or(checkTopics(s.givenTopics), kafkaconn.CheckBrokers(s.brokers), adjustConfig(s.cfg))
}

// retryPause is the pause before a request that has failed is tried again.
const retryPause = 250 * time.Millisecond

func adjustConfig(cfg *sarama.Config) error {
	cfg.Consumer.IsolationLevel = sarama.ReadCommitted
	rebalance := &cfg.Consumer.Group.Rebalance
	if only := rebalance.Strategy; only != nil { //nolint:staticcheck // sarama still obeys the old field
		rebalance.GroupStrategies = []sarama.BalanceStrategy{only}
	}
	for _, strategy := range rebalance.GroupStrategies {
		// Kafka checks a commit's generation and not who owns the partition, and under
		// these a member carries on into a generation in which it may have lost it.
		if s, ok := strategy.(sarama.RebalanceProtocolBalanceStrategy); ok && slices.Contains(s.SupportedProtocols(), sarama.RebalanceProtocolCooperative) {
			return fmt.Errorf("the balance strategy %q is cooperative, which is not supported: use range, roundrobin or sticky", s.Name())
		}
	}
	switch {
	case cfg.Consumer.Fetch.Max != 0:
		return sarama.ConfigurationError("Consumer.Fetch.Max must be 0: a batch that is larger would have to be skipped")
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
