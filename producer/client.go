package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// ErrThrottled is [Stats.LastCause] while a broker has the sender pause for exceeding a
// client quota. It is no failure: the sender slows down to the quota.
var ErrThrottled = errors.New("the brokers throttle this client for exceeding its quota (producer_byte_rate or request_percentage)")

var (
	errThrottled = fault.Unavailable("throttled", ErrThrottled)
	errBarred    = errors.New("the write guard of a sender with a record under way has refused")
	errUnlisted  = fault.Unavailable("incomplete_response", errors.New("its response lacks the partition"))
)

const logThrottleEvery = 5 * time.Minute

// client is the shell around a core: it carries the core's requests over a transport, and gives
// the senders their results. Package core makes the decisions.
type client struct {
	*hub
	*transport.Transport[Record]
	settings   *settings // those of Dial
	producerID int64
	// These are full when some topic's leaders should be looked up, and when its settings should.
	stale, unread chan struct{}
	guarded       atomic.Bool // a sender from Share has a write guard

	// The rest is under mu.
	core            *core.Core
	broken          error // what has failed all senders
	routes          map[string]*route
	underWay        map[*core.Request][]*Sender // with those senders from Share that have a guard
	timer           *time.Timer
	timerAt         core.Time
	nextThrottleLog time.Duration
}

func dial(ctx context.Context, brokers []string, open transport.Opener[Record], s *settings) (_ *client, err error) {
	c := &client{
		hub: newHub(), settings: s, stale: make(chan struct{}, 1), unread: make(chan struct{}, 1), timerAt: core.Never,
		routes: map[string]*route{}, underWay: map[*core.Request][]*Sender{},
	}
	env := transport.Env{Life: c.life, DeliveryTimeout: s.deliveryTimeout, Idempotent: !s.noIdempotence}
	env.Gate = &dialer.Gate{Guard: c.guard, Timeout: env.RequestTimeout(), Refuse: func(err error) {
		if !errors.Is(err, errBarred) {
			c.failAll(err)
		}
	}}
	if c.Transport, err = open(env); err != nil {
		c.end()
		return nil, err
	}
	cfg := c.Batching
	cfg.DeliveryTimeout = s.deliveryTimeout
	if cfg.Producer, err = c.connect(ctx); err != nil {
		c.end()
		go c.run(s, c.Close)
		c.awaitStop(noWait, func() bool { return c.finished }) // only the user's own code, such as a Kerberos login, can take longer
		if refused := c.err(); refused != nil {                // by the gate, which the transport saw only as an abort
			return nil, refused
		}
		return nil, c.Dialer.Explain(ctx, brokers, fmt.Errorf("connecting: %w", err))
	}
	c.client, c.limits, c.producerID, c.core = c, c.Limits, cfg.Producer.ID, core.New(cfg)
	c.timer = time.AfterFunc(core.Never, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.timerAt = core.Never
		c.pump()
	})
	c.running.Go(c.keepLeaders)
	c.running.Go(c.keepSettings)
	go c.run(s, func() { c.timer.Stop(); c.Close() })
	return c, nil
}

// connect reaches a broker and gets a producer id, which brokers withhold for a while after they start.
func (c *client) connect(ctx context.Context) (batch.Producer, error) {
	patience, cancel := context.WithTimeout(ctx, c.settings.deliveryTimeout)
	defer cancel()
	var last atomic.Pointer[error]
	producer, err := usercode.Await(patience, dialer.UserCode, func() (batch.Producer, error) {
		if err := c.Reach(); err != nil || c.settings.noIdempotence {
			return batch.Producer{ID: -1, Epoch: -1, Sequence: -1}, fault.JudgeEOF(c.settings.classifier, err)
		}
		for tries := 1; ; tries++ {
			producer, err := c.ProducerID()
			if err == nil {
				return producer, nil
			}
			if err = c.withoutProducerID(err); c.isFatal(err) || !wait.Sleep(c.life, kafkaconn.Backoff(tries)) {
				return producer, err
			}
			last.Store(&err)
		}
	}, nil)
	if err == nil || patience.Err() == nil {
		return producer, err
	}
	err = cmp.Or(ctx.Err(), fault.Unavailable("connect_timeout", fmt.Errorf("the brokers were not ready within %v", c.settings.deliveryTimeout)))
	if cause := last.Load(); cause != nil {
		err = fmt.Errorf("%w; last seen: %w", err, *cause)
	}
	return producer, err
}

func (c *client) withoutProducerID(err error) error {
	if v := classify.Classify(err); v.Category == classify.Auth || v.Disposition == classify.Retriable {
		return fmt.Errorf("getting a producer ID: %w", err)
	}
	return fmt.Errorf("getting a producer ID: %w; if the brokers do not support idempotence, pass %s", err, c.settings.noIdempotenceName)
}

// err returns what has failed all senders, or nil.
func (c *client) err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.broken
}

// gatherTime is how long a record may wait for those of other senders. Many slow ones would otherwise
// make a request for nearly every record.
const gatherTime = 20 * time.Millisecond

// newSender adds a sender, unless the connections have ended.
func (c *client) newSender(settings *settings) (*Sender, error) {
	c.mu.Lock()
	if c.life.Err() != nil {
		c.mu.Unlock()
		return nil, settings.judge("", -1, cmp.Or(c.err(), fault.Fatal("closed", ErrClosed)))
	}
	defer c.mu.Unlock()
	s := c.add(settings)
	s.flow = core.NewFlow(s.ledger)
	_, s.tally.throttledBefore = c.core.Throttled(c.now())
	if settings != c.settings {
		c.core.Gather(min(gatherTime, c.settings.deliveryTimeout/2))
		c.guarded.CompareAndSwap(false, settings.guard != nil)
	}
	return s, nil
}

// guard is asked before every write. A socket cannot tell whose records it is given, so none is written
// while a sender that may no longer write has a request under way. That request then fails, and
// the core sends it again without that sender's records.
func (c *client) guard() error {
	if c.settings.guard != nil {
		if err := c.settings.guard(); err != nil {
			return err
		}
	}
	if !c.guarded.Load() {
		return nil
	}
	c.mu.Lock()
	writing := slices.Concat(slices.Collect(maps.Values(c.underWay))...)
	c.mu.Unlock()
	for _, s := range writing {
		if err := s.settings.guard(); err != nil {
			s.failUnlessStopped(s.judge("", -1, err))
			return errBarred
		}
	}
	return nil
}

// isFatal reports whether err would be the same on every attempt.
func (c *client) isFatal(err error) bool {
	return c.settings.classifier.Classify(err).Disposition == classify.Fatal
}

// trouble takes an error of the connections. It fails all senders if no retry can help, and
// returns the cause to show meanwhile.
func (c *client) trouble(err error) error {
	// After an earlier login, this means that a re-authentication went wrong, and not that the port takes no SASL.
	if code, _ := classify.Classify(err).KafkaCode(); sarama.KError(code) == sarama.ErrIllegalSASLState {
		err = fault.Pin(err, classify.Verdict{Disposition: classify.Retriable, Code: "kafka_34_reauthentication"})
	}
	if c.isFatal(err) {
		c.failAll(err)
	}
	return fault.JudgeEOF(c.settings.classifier, err)
}

func (c *client) failAll(cause error) {
	c.mu.Lock()
	if c.life.Err() != nil {
		c.mu.Unlock()
		return
	}
	c.broken = cause
	c.end()
	senders := slices.Collect(maps.Values(c.senders))
	c.mu.Unlock()
	for _, s := range senders {
		s.failUnlessStopped(s.judge("", -1, cause))
	}
}

// pump starts the requests that are due. The caller holds mu.
func (c *client) pump() {
	if c.life.Err() != nil {
		return
	}
	c.readClock()
	for r := c.core.Next(c.clock); r != nil; r = c.core.Next(c.clock) {
		if c.guarded.Load() {
			for f := range r.Flows {
				if s := c.senders[f.Ledger]; s.settings != c.settings && s.settings.guard != nil && !slices.Contains(c.underWay[r], s) {
					c.underWay[r] = append(c.underWay[r], s)
				}
			}
		}
		c.running.Go(func() { c.produce(r) })
	}
	if err := c.core.Err(); err != nil {
		c.running.Go(func() { c.failAll(err) })
	} else if wake := c.core.Wake(); wake < c.timerAt {
		c.timerAt = wake
		c.timer.Reset(wake - c.clock)
	}
}

func (c *client) produce(r *core.Request) {
	response, trouble := c.Produce(r)
	if trouble != nil {
		trouble = c.trouble(trouble)
	}
	c.mu.Lock()
	delete(c.underWay, r)
	c.readClock()
	for _, e := range c.core.Answer(r, response, c.clock, make([]core.Event, 0, len(r.Batches))) {
		switch segment := e.Segment; e.Kind {
		case core.Acknowledged:
			s := c.senders[segment.Flow.Ledger]
			s.finish(result{
				entry: &segment.Entry, notes: segment.Notes, payload: segment.Payload,
				partition: e.Partition, offset: e.Offset, count: &s.tally.Acknowledged,
			})
		case core.Retrying:
			c.retrying(e, trouble)
		case core.Refused, core.Failed:
			s := c.senders[segment.Flow.Ledger]
			c.running.Go(func() { s.lose(e) }) // one sender's handler must not hold up another's
		}
	}
	c.pump()
	c.wake()
	warn := response.Throttle > 0 && c.clock >= c.nextThrottleLog
	if warn {
		c.nextThrottleLog = c.clock + logThrottleEvery
	}
	c.mu.Unlock()
	if warn {
		c.settings.logger.Warn("slowing down to the client quota", "cause", ErrThrottled.Error(), "pause", response.Throttle,
			"advice", "nothing is lost; to send faster, raise the quota of this user or client ID")
	}
}

// retrying notes why a partition is delayed. The caller holds mu.
func (c *client) retrying(e core.Event, cause error) {
	if cause == nil {
		answer := errUnlisted
		if e.Code != 0 {
			answer = c.Error(e.Code)
		}
		cause = fmt.Errorf("the leader of topic %q partition %d asks for a retry: %w", e.Topic.Name, e.Partition, answer)
	}
	c.routes[e.Topic.Name].delay(cause)
}

// drop aborts the records of s, which has stopped. The caller holds mu.
func (c *client) drop(s *NonTransactionalSender) {
	errs := map[string]error{}
	for _, segment := range c.core.Drop(s.flow) {
		if errs[segment.Topic] == nil {
			errs[segment.Topic] = cutOff(segment.Topic, s.ledger.Latched())
		}
		s.finish(result{entry: &segment.Entry, notes: segment.Notes, partition: -1, offset: -1, err: errs[segment.Topic], count: &s.tally.Aborted})
	}
}
