package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/fault"
)

// ErrInvalidRecord is among the causes when a record is refused for what
// it is: too large, without a legal topic, without a key for a compacted topic, with
// a timestamp that Kafka cannot hold, or failing to encode. A sender from Dial also gives it to
// the one record for which a broker refuses a batch. Its verdict is FATAL.
var ErrInvalidRecord = errors.New("invalid record")

// Record is one record for Kafka.
type Record struct {
	Topic string
	// Key and Value are null when nil, and empty when empty. A null Value is a
	// tombstone.
	Key, Value []byte
	Headers    []Header
	// Timestamp lies between the years 1970 and 2262. Zero means now.
	Timestamp time.Time
	// Partition is read only by a manual partitioner.
	Partition int32
	// Metadata comes back in the record's Result. It is not sent or copied.
	Metadata any
	// Context, if set, is where tracing finds the record's span, in place of the context of
	// Send. Only its values are read: it cancels nothing.
	Context context.Context

	_ [8]byte // a size that is a multiple of 16 is copied faster on amd64, which shows in the relay's speed
}

// Header is one header of a record. Keys may repeat.
type Header struct {
	Key   string
	Value []byte
}

// Result is what became of one accepted record.
type Result struct {
	Metadata  any
	Topic     string
	Partition int32 // -1 if unknown
	// Offset is -1 after a failure. Kafka can acknowledge a retried record
	// without its offset, so never measure progress by it.
	Offset int64
	// Err is nil, or a *pawl.Error. For a record that only shares another's fate, it holds a [*CutOffError].
	Err error
}

// What sarama adds to a record, and to each header, when it checks the size.
const (
	recordOverhead = 36
	headerOverhead = 10
)

const maxTopicLength = 249

// The clients encode a timestamp through its nanoseconds, which wrap silently.
var minTimestamp, maxTimestamp = time.Unix(0, 0), time.Unix(0, math.MaxInt64)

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
	if s.ordinary(&r) != nil {
		return nil
	}
	err := s.check(&r)
	if err == nil {
		err = s.checkForTopic(ctx, &r)
	}
	if err != nil {
		return err
	}
	return nil
}

// roughSize is the size of r as sarama reckons it, which is never too low.
func roughSize(r *Record) int {
	size := recordOverhead + len(r.Key) + len(r.Value)
	for i := range r.Headers { // by index, since copying each header shows in the benchmark
		size += headerOverhead + len(r.Headers[i].Key) + len(r.Headers[i].Value)
	}
	return size
}

// ordinary is the quick way to pass check and checkForTopic. It returns the route of r's topic, or nil,
// which decides nothing. Only a topic that has passed check has a route.
func (s *NonTransactionalSender) ordinary(r *Record) *route {
	route := s.knownRoute(r.Topic)
	if route == nil {
		return nil
	}
	topic, size := route.settings.Load(), roughSize(r)
	if topic != nil && size <= s.limits.RecordBytes && (topic.MaxMessageBytes == 0 || size+batch.HeaderSize <= topic.MaxMessageBytes) &&
		(r.Key != nil || !topic.Compacted) && legalTime(r.Timestamp) {
		return route
	}
	return nil
}

func legalTime(t time.Time) bool {
	return t.IsZero() || !t.Before(minTimestamp) && !t.After(maxTimestamp)
}

// check is the part of Check that needs no broker.
func (s *NonTransactionalSender) check(r *Record) *pawl.Error {
	size := roughSize(r)
	switch {
	case r.Topic == "":
		return invalid("", "no_topic", errors.New("it has no topic"))
	case !legalTopic(r.Topic):
		return invalid(r.Topic[:min(len(r.Topic), maxTopicLength)], "invalid_topic",
			fmt.Errorf("a topic's name has up to %d letters, digits, '.', '_' and '-'", maxTopicLength))
	case size > s.limits.RecordBytes:
		return invalid(r.Topic, "record_too_large",
			fmt.Errorf("it takes %d bytes and %s allows %d; raise that and the topic's max.message.bytes, or send less",
				size, cmp.Or(s.settings.limitName, s.limits.LimitName), s.limits.RecordBytes))
	case !legalTime(r.Timestamp):
		return invalid(r.Topic, "invalid_timestamp",
			fmt.Errorf("its timestamp, in the year %d, is not between 1970 and 2262", r.Timestamp.UTC().Year()))
	case len(r.Headers) > 0 && s.wrapped != nil && s.wrapped.noHeaders:
		// The config is at fault, and not the record.
		return failure(r.Topic, -1, fault.Fatal("headers_unsupported", errors.New("headers need a Config.Version of 0.11 or later")))
	}
	return nil
}

func invalid(topic, code string, why error) *pawl.Error {
	return failure(topic, -1, fault.Fatal(code, fmt.Errorf("%w: %w", ErrInvalidRecord, why)))
}

// inTopic says which bytes a topic's name may have.
var inTopic = func() (legal [256]bool) {
	for _, c := range []byte("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-") {
		legal[c] = true
	}
	return legal
}()

func legalTopic(name string) bool {
	for i := range len(name) {
		if !inTopic[name[i]] {
			return false
		}
	}
	return len(name) <= maxTopicLength && name != "." && name != ".."
}
