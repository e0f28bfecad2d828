package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// ErrBadMessage marks an error of a [Transform] as the fault of the message itself.
// The message goes to the stream's dead-letter handler; without one, the stream
// stops for good.
var ErrBadMessage = errors.New("bad message")

// ErrTopicsLeftOut marks an error that the function of [WithDiscovery] returns beside its topics.
// It says that there are more, which cannot be read for now. The member reads those that were
// returned. Its stream shows the error, and is not ready, until a later call returns none.
var ErrTopicsLeftOut = errors.New("some topics are left out")

// Transform makes the records for one message. With none, the message is filtered
// out, and its offset still advances. Calls are serial within a partition and
// concurrent across partitions, unless [WithWorkers] is given. After a failure a message
// can come again.
//
// ctx ends when the member loses the partition or stops. Transform must then
// return soon; its result is dropped, and the message is read again.
//
// An error that matches [ErrBadMessage] rejects the message. Any other error, or a
// panic, fails the attempt, and is classified to decide about a restart. Errors are
// logged, so keep keys and values out of them.
type Transform func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error)

// Copy returns a record for topic with m's key, value, headers and timestamp. It
// shares their bytes. A tombstone stays a tombstone.
func Copy(m *sarama.ConsumerMessage, topic string) producer.Record {
	r := producer.Record{Topic: topic, Key: m.Key, Value: m.Value, Partition: m.Partition}
	if !m.Timestamp.Before(time.Unix(0, 0)) { // Kafka's -1 means that it has none
		r.Timestamp = m.Timestamp
	}
	if len(m.Headers) > 0 {
		r.Headers = make([]producer.Header, len(m.Headers))
		for i, h := range m.Headers {
			r.Headers[i] = producer.Header{Key: string(h.Key), Value: h.Value}
		}
	}
	return r
}

// source holds what all of a stream's attempts share.
type source struct {
	*settings

	busy     atomic.Bool            // Read is running
	sessions atomic.Uint64          // how many have begun
	current  atomic.Pointer[member] // the member of the last Read

	// The rest belongs to the Read that is running.
	firstLayout layout            // what the brokers first said about the topics; nil until then
	beforeWait  layout            // until then, every topic that there was when a discovery first gave none
	topicIDs    map[string]string // each topic's id when a session last began to read it
}

// NewSource returns a source that reads topics as a member of the named group. It
// checks its arguments and connects to nothing. The source is one member, so it
// serves one stream at a time; leave that stream's Store nil.
//
// Input is read committed. A new group starts from the oldest record, and an offset
// that is out of range stops the stream for good, unless options say otherwise.
func NewSource(brokers []string, group string, topics []string, transform Transform, opts ...Option) (pipeline.Source, error) {
	return newSource(&settings{brokers: slices.Clone(brokers), group: group, givenTopics: slices.Clone(topics), transform: transform}, opts)
}

// NewMirror is [NewSource] with a transform that returns the [Copy] of each message, for the topic
// that outputOf names for its input. It is faster, since it allocates nothing for a message.
func NewMirror(brokers []string, group string, topics []string, outputOf func(input string) string, opts ...Option) (pipeline.Source, error) {
	s := &settings{brokers: slices.Clone(brokers), group: group, givenTopics: slices.Clone(topics), outputOf: outputOf}
	if outputOf != nil {
		s.transform = func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
			return []producer.Record{Copy(m, outputOf(m.Topic))}, nil
		}
	}
	return newSource(s, opts)
}

func newSource(given *settings, opts []Option) (pipeline.Source, error) {
	s := &source{settings: given, topicIDs: map[string]string{}}
	if err := s.apply(opts); err != nil {
		return pipeline.Source{}, fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("invalid_option", err))
	}
	return pipeline.Source{
		Kind: "kafka", Identity: fmt.Sprintf("group %q", s.group),
		Read: s.read, Confirm: s.confirm,
	}, nil
}

// read ignores the position that it is given: the group knows where to resume.
func (s *source) read(ctx context.Context, _ string, out *pipeline.Output) error {
	if s.busy.Swap(true) {
		return fault.Fatal("invalid_option", errors.New("two streams share one group source; call NewSource for each"))
	}
	defer s.busy.Store(false)
	m := newMember(ctx, s, out)
	s.current.Store(m)
	return m.run()
}

func (s *source) confirm(ctx context.Context, text string) error {
	p, err := parsePosition(text)
	if err != nil {
		return fault.Fatal("invalid_position", err)
	}
	if m := s.current.Load(); m != nil {
		if latest := m.latest.Load(); latest != nil && latest.assignment.membership == p.membership {
			return latest.commit(ctx, p, text)
		}
	}
	return pipeline.ErrSkipPosition
}
