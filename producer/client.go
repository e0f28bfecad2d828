package producer

import (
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
	"github.com/pawl/pawl/internal/delivery/topics"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/fault"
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
	gate       *dialer.Gate
	producerID int64
	topics     *topics.Cache
	stale      chan struct{} // full when a topic's leaders should be looked up
	guarded    atomic.Bool   // a sender from Share has a write guard

	// The rest is under mu.
	core            *core.Core
	broken          error // what has failed all senders
	flows           map[*core.Flow]*NonTransactionalSender
	routes          map[string]*route
	underWay        map[*core.Request][]*NonTransactionalSender // with those senders from Share that have a guard
	timer           *time.Timer
	timerAt         core.Time
	nextThrottleLog time.Duration
}

func dial(ctx context.Context, brokers []string, open transport.Opener[Record], s *settings) (*client, error) {
	c := &client{
		hub: newHub(), settings: s, stale: make(chan struct{}, 1), timerAt: core.Never,
		flows: map[*core.Flow]*NonTransactionalSender{}, routes: map[string]*route{}, underWay: map[*core.Request][]*NonTransactionalSender{},
	}
	env := transport.Env{Life: c.life, DeliveryTimeout: s.deliveryTimeout, Idempotent: !s.noIdempotence}
	c.gate = &dialer.Gate{Guard: c.guard, Timeout: env.RequestTimeout(), Refuse: func(err error) {
		if !errors.Is(err, errBarred) {
			c.failAll(err)
		}
	}}
	env.Gate = c.gate
	var err error
	if c.Transport, err = open(env); err != nil {
		c.end()
		return nil, err
	}
	producer, err := c.connect(ctx)
	if err != nil {
		c.mu.Lock()
		refused := c.broken // by the gate, which the transport saw only as an abort
		c.end()
		c.mu.Unlock()
		if refused != nil {
			return nil, refused
		}
		return nil, c.Dialer.Explain(ctx, brokers, err)
	}
	cfg := c.Batching
	cfg.Producer, cfg.DeliveryTimeout, cfg.MinLinger = producer, s.deliveryTimeout, min(s.minLinger, s.deliveryTimeout/2)
	c.client, c.limits, c.producerID, c.core = c, c.Limits, producer.ID, core.New(cfg)
	c.topics = topics.Start(c.life, c.describe, min(3*time.Second, s.deliveryTimeout/4), c.foundWeak)
	c.timer = time.AfterFunc(core.Never, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.timerAt = core.Never
		c.pump()
	})
	c.running.Go(c.keepRoutes)
	go c.run(s, func() { c.timer.Stop(); c.Close(); c.topics.Wait() })
	return c, nil
}

// connect reaches a broker and gets a producer id, which brokers withhold for a while after they start.
// After an error, the transport is being closed.
func (c *client) connect(ctx context.Context) (batch.Producer, error) {
	producer := batch.Producer{ID: -1, Epoch: -1, Sequence: -1}
	var cause atomic.Pointer[error]
	connected, closed := make(chan error), make(chan struct{})
	go func() {
		defer close(closed)
		err := fault.JudgeEOF(c.settings.classifier, c.Reach())
		for tries := 1; err == nil && !c.settings.noIdempotence; tries++ {
			if producer, err = c.ProducerID(); err == nil {
				break
			}
			if err = c.withoutProducerID(err); !c.isFatal(err) && wait.Sleep(c.life, kafkaconn.Backoff(tries)) {
				cause.Store(new(err))
				err = nil
			}
		}
		select {
		case connected <- err:
			if err == nil {
				return
			}
		case <-c.life.Done():
		}
		<-c.life.Done()
		c.Close()
	}()
	timer := time.NewTimer(c.settings.deliveryTimeout)
	defer timer.Stop()
	var err error
	select {
	case err = <-connected:
		if err == nil {
			return producer, nil
		}
		cause.Store(nil)
	case <-c.life.Done():
		err = dialer.ErrAborted
	case <-ctx.Done():
		err = ctx.Err()
	case <-timer.C:
		err = fault.Unavailable("connect_timeout", fmt.Errorf("the brokers were not ready within %v", c.settings.deliveryTimeout))
	}
	if last := cause.Load(); last != nil {
		err = fmt.Errorf("%w; last seen: %w", err, *last)
	}
	c.end()
	timer.Reset(stopGrace) // only the user's own code, such as a Kerberos login, can take longer
	select {
	case <-closed:
	case <-timer.C:
	}
	return batch.Producer{}, fmt.Errorf("connecting: %w", err)
}

func (c *client) withoutProducerID(err error) error {
	if v := classify.Classify(err); v.Category == classify.Auth || v.Disposition == classify.Retriable {
		return fmt.Errorf("getting a producer ID: %w", err)
	}
	return fmt.Errorf("getting a producer ID: %w; if the brokers do not support idempotence, pass %s", err, c.settings.noIdempotenceName)
}

// newSender adds a sender, unless the connections have ended.
func (c *client) newSender(settings *settings) (*NonTransactionalSender, error) {
	c.mu.Lock()
	broken := c.broken
	if broken == nil && c.life.Err() == nil {
		defer c.mu.Unlock()
		s := c.add(settings)
		s.flow = core.NewFlow(s.ledger)
		_, s.tally.throttledBefore = c.core.Throttled(c.now())
		if c.flows[s.flow] = s; settings != c.settings && settings.guard != nil {
			c.guarded.Store(true)
		}
		return s, nil
	}
	c.mu.Unlock()
	if broken == nil {
		broken = fault.Fatal("closed", ErrClosed)
	}
	return nil, settings.judge("", -1, broken)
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
	senders := slices.Collect(maps.Keys(c.senders))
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
				if s := c.flows[f]; s.settings != c.settings && s.settings.guard != nil && !slices.Contains(c.underWay[r], s) {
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
			s := c.flows[segment.Flow]
			s.finish(result{
				entry: &segment.Entry, notes: segment.Notes, payload: segment.Payload,
				partition: e.Partition, offset: e.Offset, count: &s.tally.acknowledged,
			})
		case core.Retrying:
			c.retrying(e, trouble)
		case core.Refused, core.Failed:
			s := c.flows[segment.Flow]
			c.running.Go(func() { s.lose(e) }) // one sender's handler must not hold up another's
		}
	}
	c.pump()
	c.wakeAll()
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
	route := c.routes[e.Topic.Name]
	route.cause, route.causeAt = cause, c.clock
	nudge(c.stale)
}

// drop aborts the records of s, which has stopped. The caller holds mu.
func (c *client) drop(s *NonTransactionalSender) {
	delete(c.flows, s.flow)
	errs := map[string]error{}
	for _, segment := range c.core.Drop(s.flow) {
		if errs[segment.Topic] == nil {
			errs[segment.Topic] = cutOff(segment.Topic, s.ledger.Latched())
		}
		s.finish(result{entry: &segment.Entry, notes: segment.Notes, partition: -1, offset: -1, err: errs[segment.Topic], count: &s.tally.aborted})
	}
	c.wakeAll()
}
