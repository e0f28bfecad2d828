package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/topics"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
)

// currentFor is how long a topic's settings count as current enough to refuse a record.
// Whoever has just raised a limit must not see records refused under the old one.
const currentFor = time.Second

// admit returns the route of r's topic, which is nil for a wrapped producer, or the failure for
// which r must be refused. It waits for the settings of a topic that is new to the sender.
func (s *NonTransactionalSender) admit(ctx context.Context, r *Record) (*route, *pawl.Error) {
	route := s.ordinary(r)
	if route != nil && !s.settings.durableOnly {
		return route, nil
	}
	if err := s.check(r); err != nil {
		return nil, err
	}
	if s.wrapped != nil {
		if guard := s.settings.guard; guard != nil { // it has no sockets to watch
			if err := guard(); err != nil {
				return nil, s.judge(r.Topic, -1, err)
			}
		}
		return nil, nil
	}
	if route = s.route(r.Topic); s.settings.durableOnly {
		if err := s.awaitDurable(ctx, r.Topic); err != nil {
			return nil, err
		}
	}
	return route, s.checkForTopic(ctx, r)
}

// undecided reports whether admit would have to wait for the topic's settings, and asks for them.
func (s *NonTransactionalSender) undecided(r *Record) bool {
	if !s.settings.durableOnly || s.check(r) != nil {
		return false
	}
	decided, _ := s.durability(noWait, r.Topic)
	return !decided
}

// noWait is a context that has ended.
var noWait = func() context.Context {
	ctx, end := context.WithCancel(context.Background())
	end()
	return ctx
}()

// checkForTopic refuses r if its topic's settings make it certain that a broker would.
func (s *NonTransactionalSender) checkForTopic(ctx context.Context, r *Record) *pawl.Error {
	if s.client == nil {
		return nil
	}
	if known := s.route(r.Topic).settings.Load(); known != nil && s.misfit(r, known) == nil {
		return nil
	}
	// The settings are a help, and not worth a Send that fails for its deadline.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	if current := s.client.topics.Recent(ctx, r.Topic, currentFor); current != nil && current.Err == nil {
		return s.misfit(r, current)
	}
	return nil
}

func (s *NonTransactionalSender) misfit(r *Record, topic *topics.Settings) *pawl.Error {
	if topic.Compacted && r.Key == nil {
		return invalid(r.Topic, "key_required", foreseen{
			"it has no key, and this topic needs keys because it is compacted", s.client.Error(int16(sarama.ErrInvalidRecord)),
		})
	}
	if limit := topic.MaxMessageBytes; limit > 0 && !s.limits.Compresses && roughSize(r)+batch.HeaderSize > limit {
		if size := batch.Alone(batch.Body(r.Key, r.Value, r.Headers)); size > limit {
			return invalid(r.Topic, "record_too_large", foreseen{
				fmt.Sprintf("it takes %d bytes and the topic's max.message.bytes allows %d; raise that, or send less", size, limit),
				s.client.Error(int16(sarama.ErrMessageSizeTooLarge)),
			})
		}
	}
	return nil
}

// foreseen is a refusal that a broker would have made. It matches the client's error for
// that, so a caller's errors.Is does not depend on who refused.
type foreseen struct {
	why    string
	answer error
}

func (f foreseen) Error() string { return f.why }
func (f foreseen) Unwrap() error { return f.answer }

// awaitDurable waits until the brokers have shown that topic is not weak. It also returns
// nil once ctx or the sender has ended, either of which turns the record away.
func (s *NonTransactionalSender) awaitDurable(ctx context.Context, topic string) *pawl.Error {
	for {
		if decided, err := s.durability(ctx, topic); decided {
			return err
		}
		select {
		case <-s.stopping:
			return nil
		default:
		}
		if !wait.Sleep(ctx, kafkaconn.MaxBackoff) {
			return nil
		}
	}
}

// durability reports whether it is settled that topic may be written to under
// WithDurableTopicsOnly, and the failure if it may not. It waits for one lookup at most.
func (s *NonTransactionalSender) durability(ctx context.Context, topic string) (decided bool, err *pawl.Error) {
	cache := s.client.topics
	known := cache.Known(topic)
	var current *topics.Settings
	if known == nil || !known.Read {
		current = cache.Recent(ctx, topic, currentFor)
		known = cmp.Or(current, known, &topics.Settings{Err: errors.New("no answer from the brokers")})
	}
	switch {
	case known.Weakness != "":
		return true, failure(topic, -1, fault.Fatal("weak_topic", fmt.Errorf(
			"only durable topics are allowed, and %s: %s", known.Weakness, topics.Advice)))
	case known.Denied():
		return true, failure(topic, -1, fault.Fatal("weak_topic", fmt.Errorf(
			"only durable topics are allowed, and its settings cannot be read: %w; grant this user DescribeConfigs on the topic", known.Err)))
	case known.Read:
		return true, nil
	case current != nil && current.Missing != nil: // it may have been created since an older answer
		return true, s.judge(topic, -1, current.Missing)
	case cache.Age(topic) >= s.settings.deliveryTimeout:
		return true, failure(topic, -1, fault.Unavailable("delivery_timeout", fmt.Errorf(
			"%w: the topic's settings could not be read within %v; last seen: %w", ErrDeliveryTimeout, s.settings.deliveryTimeout, known.Err)))
	}
	return false, nil
}
