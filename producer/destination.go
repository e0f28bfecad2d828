package producer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/topics"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// WithWriteGuard has guard asked before every write to every connection, retries
// included. If it returns an error, nothing is written and the sender latches with that
// error. A host that holds a lease can so keep a process that was frozen from writing
// when it wakes. Of several guards, all are asked.
//
// guard is called from many goroutines, and must return at once. A sender from
// [NewNonTransactionalSender] cannot reach its sockets, and asks in Send instead.
func WithWriteGuard(guard func() error) Option {
	return func(s *engine.Settings) {
		if guard == nil {
			return
		}
		earlier := s.Destination.WriteGuard
		s.Destination.WriteGuard = func() error {
			if earlier != nil {
				if err := earlier(); err != nil {
					return err
				}
			}
			return usercode.Func{Name: "the write guard", FatalAs: "callback_panicked"}.Call(guard)
		}
	}
}

// WithDurableTopicsOnly refuses to write to a [WeakTopic], and to a topic whose settings
// the user may not read. The first Send to a topic then waits for those settings, and
// the failure is FATAL. Without this option a weak topic only gets a warning.
// It needs a sender from Dial, and topics that exist already.
func WithDurableTopicsOnly() Option {
	return func(s *engine.Settings) { s.Destination.DurableOnly = true }
}

// WeakTopic is a topic where the failure of one broker can lose acknowledged records: it
// has one replica, or min.insync.replicas is 1, or it allows unclean leader election.
type WeakTopic struct {
	Topic  string `json:"topic"`
	Reason string `json:"reason"` // for people, such as "min.insync.replicas is 1"
}

// WeakTopics returns the weak ones among the topics that the sender has been given, by
// name. It never blocks. Without the DescribeConfigs permission on a topic, the sender
// sees only its number of replicas.
func (s *NonTransactionalSender) WeakTopics() []WeakTopic {
	var weak []WeakTopic
	reasons := s.settings.Destination.Topics.Weak()
	for _, topic := range slices.Sorted(maps.Keys(reasons)) {
		weak = append(weak, WeakTopic{Topic: topic, Reason: reasons[topic]})
	}
	return weak
}

// ClusterID returns the id of the cluster that Dial reached. The sender asks each new
// connection for its id before it writes a record there, and latches if it is another.
//
// It is empty for a sender from [NewNonTransactionalSender], for a Config.Version before
// 0.11, and for brokers that give none.
func (s *NonTransactionalSender) ClusterID() string { return s.settings.Destination.Gate.ClusterID() }

// newGate returns the gate for the engine's connections.
func (s *NonTransactionalSender) newGate(life context.Context) *dialer.Gate {
	d := &s.settings.Destination
	gate := &dialer.Gate{Guard: d.WriteGuard, Timeout: s.settings.RequestTimeout(), Refuse: func(err error) {
		if life.Err() == nil {
			s.fail(s.judge("", -1, err))
			s.stop() // the latch does not, while the engine is starting
		}
	}}
	if d.ClusterID != "" {
		_ = gate.Bind(d.ClusterID) // the first always binds
	}
	return gate
}

// awaitDurable waits until the brokers have shown that topic is not weak. It also returns
// nil once ctx or the sender has ended, either of which turns the record away.
func (s *NonTransactionalSender) awaitDurable(ctx context.Context, topic string) *pawl.Error {
	const pause = kafkaconn.MaxBackoff
	cache := s.settings.Destination.Topics
	if cache == nil {
		return failure(topic, -1, fault.Fatal("invalid_option", errors.New("WithDurableTopicsOnly needs a Config.Version of 0.11 or later")))
	}
	var missing kafkaconn.MissingTopic
	known := cache.Known(topic)
	for start := s.now(); ; {
		if decided, err := durability(topic, known); decided {
			return err
		}
		cause := errors.New("no answer from the brokers")
		if known != nil {
			cause = known.Err
			code, _ := classify.Classify(cause).KafkaCode()
			if gone := missing.Observe(cause, sarama.KError(code) == sarama.ErrUnknownTopicOrPartition); gone != nil {
				return s.judge(topic, -1, gone)
			}
			wait.Sleep(ctx, pause)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.stopping:
			return nil
		default:
		}
		if s.now()-start >= s.settings.DeliveryTimeout {
			return failure(topic, -1, fault.Unavailable("delivery_timeout", fmt.Errorf(
				"%w: the topic's settings could not be read within %v; last seen: %w", ErrDeliveryTimeout, s.settings.DeliveryTimeout, cause)))
		}
		if known = cache.Recent(ctx, topic, pause/2); known == nil {
			wait.Sleep(ctx, pause)
		}
	}
}

// durability reports whether known, which may be nil, settles that topic may be written
// to under WithDurableTopicsOnly, and the failure if it may not.
func durability(topic string, known *topics.Settings) (decided bool, err *pawl.Error) {
	switch {
	case known == nil:
		return false, nil
	case known.Weakness != "":
		return true, failure(topic, -1, fault.Fatal("weak_topic", fmt.Errorf(
			"only durable topics are allowed, and %s: %s", known.Weakness, topics.Advice)))
	case known.Denied():
		return true, failure(topic, -1, fault.Fatal("weak_topic", fmt.Errorf(
			"only durable topics are allowed, and its settings cannot be read: %w; grant this user DescribeConfigs on the topic", known.Err)))
	}
	return known.Read, nil
}

// currentFor is how long a topic's settings count as current enough to refuse a record.
// Whoever has just raised a limit must not see records refused under the old one.
const currentFor = time.Second

// admit returns the failure for which Send must refuse r, if any. It waits for the
// settings of a topic that is new to the sender.
func (s *NonTransactionalSender) admit(ctx context.Context, r *Record) *pawl.Error {
	if err := s.check(r); err != nil {
		return err
	}
	d := &s.settings.Destination
	if d.WriteGuard != nil && !s.traits.Owned {
		if err := d.WriteGuard(); err != nil {
			return s.judge(r.Topic, -1, err)
		}
	}
	if d.DurableOnly {
		if err := s.awaitDurable(ctx, r.Topic); err != nil {
			return err
		}
	}
	return s.checkForTopic(ctx, r)
}

// admitNow is admit for a caller that must not wait. It reports false while the topic's
// settings, which it has asked for, stand in the way of an answer.
func (s *NonTransactionalSender) admitNow(r *Record) (ready bool, err *pawl.Error) {
	if d := &s.settings.Destination; d.DurableOnly && d.Topics != nil && legalTopic(r.Topic) {
		if decided, _ := durability(r.Topic, d.Topics.Known(r.Topic)); !decided {
			return false, s.check(r)
		}
	}
	ended, end := context.WithCancel(context.Background())
	end()
	return true, s.admit(ended, r)
}

// checkForTopic refuses r if its topic's settings make it certain that a broker would.
func (s *NonTransactionalSender) checkForTopic(ctx context.Context, r *Record) *pawl.Error {
	cache := s.settings.Destination.Topics
	if cache == nil {
		return nil
	}
	if known := cache.Known(r.Topic); known != nil && s.misfit(r, known) == nil {
		return nil
	}
	// The settings are a help, and not worth a Send that fails for its deadline.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	if current := cache.Recent(ctx, r.Topic, currentFor); current != nil && current.Err == nil {
		return s.misfit(r, current)
	}
	return nil
}

func (s *NonTransactionalSender) misfit(r *Record, topic *topics.Settings) *pawl.Error {
	d := &s.settings.Destination
	if d.Rewrites {
		return nil
	}
	if topic.Compacted && r.Key == nil {
		return invalid(r.Topic, "key_required", errors.New("it has no key, and this topic needs keys because it is compacted"))
	}
	if limit := topic.MaxMessageBytes; limit > 0 && !d.Compresses {
		if size := batchSize(r); size > limit {
			return invalid(r.Topic, "record_too_large",
				fmt.Errorf("it takes %d bytes and the topic's max.message.bytes allows %d; raise that, or send less", size, limit))
		}
	}
	return nil
}
