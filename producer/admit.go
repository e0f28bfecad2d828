package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
)

// Check returns the error with which Send would refuse r for what it is, without
// latching. It does not run interceptors.
//
// A sender from Dial also knows its topics' settings, if the user may read them: it
// refuses a record that exceeds max.message.bytes, unless the client compresses, and one
// without a key for a compacted topic. Check and Send wait for these settings, for 3
// seconds at most, at a topic's first record and before they refuse one on their account.
func (s *NonTransactionalSender) Check(r Record) error {
	return s.CheckContext(context.Background(), r)
}

// CheckContext is Check, but waits no longer than ctx lasts. It then checks what it can without the brokers.
func (s *NonTransactionalSender) CheckContext(ctx context.Context, r Record) error {
	if _, err := s.admit(ctx, &r); err != nil {
		return err
	}
	return nil
}

// admit returns the route of r's topic, which is nil for a wrapped producer, or the failure for which r must be refused.
func (s *NonTransactionalSender) admit(ctx context.Context, r *Record) (*route, *pawl.Error) {
	route, size := s.knownRoute(r.Topic), roughSize(r)
	if err := s.check(r, size, route != nil); err != nil || s.client == nil {
		return nil, err
	}
	if route != nil {
		if known := route.settings.Load(); known != nil && s.misfit(r, size, known) == nil {
			return route, nil
		}
	}
	route = s.route(r.Topic)
	// The settings are a help, and not worth a Send that fails for its deadline.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	if known := route.settings.Load(); known == nil || s.misfit(r, size, known) != nil {
		if current := route.current(ctx); current != nil && current.err == nil {
			return route, s.misfit(r, size, current)
		}
	}
	return route, nil
}

// roughSize is the size of r as sarama reckons it, which is never too low.
func roughSize(r *Record) int {
	const recordOverhead, headerOverhead = 36, 10
	size := recordOverhead + len(r.Key) + len(r.Value)
	for i := range r.Headers { // by index, since copying each header shows in the benchmark
		size += headerOverhead + len(r.Headers[i].Key) + len(r.Headers[i].Value)
	}
	return size
}

const maxTopicLength = 249

// The clients encode a timestamp through its nanoseconds, which wrap silently.
var minTimestamp, maxTimestamp = time.Unix(0, 0), time.Unix(0, math.MaxInt64)

// check is the part of Check that needs no broker. size is r's roughSize.
func (s *NonTransactionalSender) check(r *Record, size int, knownTopic bool) *pawl.Error {
	switch {
	case r.Topic == "":
		return invalid("", "no_topic", errors.New("it has no topic"))
	case !knownTopic && !legalTopic(r.Topic):
		return invalid(r.Topic[:min(len(r.Topic), maxTopicLength)], "invalid_topic",
			fmt.Errorf("a topic's name has up to %d letters, digits, '.', '_' and '-'", maxTopicLength))
	case size > s.limits.RecordBytes:
		return invalid(r.Topic, "record_too_large",
			fmt.Errorf("it takes %d bytes and %s allows %d; raise that and the topic's max.message.bytes, or send less",
				size, cmp.Or(s.settings.limitName, s.limits.LimitName), s.limits.RecordBytes))
	case !r.Timestamp.IsZero() && (r.Timestamp.Before(minTimestamp) || r.Timestamp.After(maxTimestamp)):
		return invalid(r.Topic, "invalid_timestamp",
			fmt.Errorf("its timestamp, in the year %d, is not between 1970 and 2262", r.Timestamp.UTC().Year()))
	case len(r.Headers) > 0 && s.wrapped != nil && s.wrapped.noHeaders:
		// The config is at fault, and not the record.
		return failure(r.Topic, -1, fault.Fatal("headers_unsupported", errors.New("headers need a Config.Version of 0.11 or later")))
	}
	return nil
}

func legalTopic(name string) bool {
	illegal := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune("._-", c)
	}
	return len(name) <= maxTopicLength && name != "." && name != ".." && !strings.ContainsFunc(name, illegal)
}

// misfit refuses r if its topic's settings make it certain that a broker would.
func (s *NonTransactionalSender) misfit(r *Record, size int, topic *topicSettings) *pawl.Error {
	if topic.compacted && r.Key == nil {
		return invalid(r.Topic, "key_required", foreseen{
			"it has no key, and this topic needs keys because it is compacted", s.client.Error(int16(sarama.ErrInvalidRecord)),
		})
	}
	if limit := topic.maxBytes; limit > 0 && size+batch.HeaderSize > limit && !s.limits.Compresses {
		if size := batch.Alone(batch.Body(r.Key, r.Value, r.Headers)); size > limit {
			return invalid(r.Topic, "record_too_large", foreseen{
				fmt.Sprintf("it takes %d bytes and the topic's max.message.bytes allows %d; raise that, or send less", size, limit),
				s.client.Error(int16(sarama.ErrMessageSizeTooLarge)),
			})
		}
	}
	return nil
}

func invalid(topic, code string, why error) *pawl.Error {
	return failure(topic, -1, fault.Fatal(code, fmt.Errorf("%w: %w", ErrInvalidRecord, why)))
}

// foreseen is a refusal that a broker would have made. It matches the client's error for
// that, so a caller's errors.Is does not depend on who refused.
type foreseen struct {
	why    string
	answer error
}

func (f foreseen) Error() string { return f.why }
func (f foreseen) Unwrap() error { return f.answer }

// awaitDurable returns nil once the brokers have shown that r's topic is not weak. It returns
// errNoRoom if ctx ends first.
func (s *NonTransactionalSender) awaitDurable(ctx context.Context, r *route) error {
	for name := r.topic.Name; ; {
		known, current := r.settings.Load(), (*topicSettings)(nil)
		if known == nil || !known.read {
			current = r.current(ctx)
			known = cmp.Or(current, known, &topicSettings{err: errors.New("no answer from the brokers")})
		}
		switch {
		case known.weakness != "":
			return s.refuse(failure(name, -1, fault.Fatal("weak_topic", fmt.Errorf(
				"only durable topics are allowed, and %s: %s", known.weakness, weakTopicAdvice))))
		case known.denied:
			return s.refuse(failure(name, -1, fault.Fatal("weak_topic", fmt.Errorf(
				"only durable topics are allowed, and its settings cannot be read: %w; grant this user DescribeConfigs on the topic", known.err))))
		case known.read:
			return nil
		case current != nil && current.missing != nil: // it may have been created since an older answer
			return s.refuse(s.judge(name, -1, current.missing))
		case s.now()-r.since >= s.settings.deliveryTimeout:
			return s.refuse(failure(name, -1, fault.Unavailable("delivery_timeout", fmt.Errorf(
				"%w: the topic's settings could not be read within %v; last seen: %w", ErrDeliveryTimeout, s.settings.deliveryTimeout, known.err))))
		}
		if err := s.refusal(name); err != nil {
			return err
		}
		if !wait.Sleep(ctx, kafkaconn.MaxBackoff) {
			s.mu.Lock()
			s.unready = true
			s.mu.Unlock()
			return errNoRoom
		}
	}
}
