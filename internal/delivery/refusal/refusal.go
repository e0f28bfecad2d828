// Package refusal says what a broker's refusal of a batch tells about its records.
package refusal

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
)

// Kind is what a broker refused a batch for.
type Kind uint8

const (
	// None is a failure that no record can have caused: the network, a permission, the clock.
	None Kind = iota
	// Size is a batch that is too large. Each of its records may pass alone.
	Size
	// Content is a batch with at least one record that the topic does not take.
	Content
	// Unexplained is an answer that brokers give both for a record and for their own
	// troubles. It is a record's fault only if it follows that record while others pass.
	Unexplained
)

// Of returns the kind of a sender's failure. A record that the sender refused itself,
// with producer.ErrInvalidRecord, is None: no broker saw it.
func Of(err error) Kind {
	if !errors.Is(err, pawl.ErrProduceDataFailed) {
		return None
	}
	v := classify.Classify(err)
	code, ok := v.KafkaCode()
	if !ok {
		return None
	}
	switch sarama.KError(code) { //nolint:exhaustive // the others go by their verdict
	case sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge:
		return Size
	case sarama.ErrInvalidTimestamp, sarama.ErrInvalidRecord:
		return Content
	case sarama.ErrInvalidMessage, sarama.ErrInvalidRequest, sarama.ErrUnsupportedForMessageFormat, sarama.ErrPolicyViolation:
		return Unexplained
	case sarama.ErrDuplicateSequenceNumber: // the producer's state, though no rule judges it
		return None
	}
	if v.Disposition == classify.Unknown { // UNKNOWN_SERVER_ERROR, or a code newer than pawl
		return Unexplained
	}
	return None
}

// BlamesRecord reports whether v, the verdict on an encoder's error, leaves the record as
// the cause: no rule knows the error, or a service such as a schema registry has refused
// the request for good. An outage, a deadline or a missing file would fail any record.
func BlamesRecord(v classify.Verdict) bool {
	if _, file := errors.AsType[*fs.PathError](v.Err); file || v.Category != classify.Unclassified {
		return false
	}
	return v.Disposition == classify.Fatal || !v.Decided()
}

// NewPartition explains a choice of partition that a new sender may well accept.
func NewPartition(cause error) error {
	return fault.Pin(fmt.Errorf("%w; the topic may have grown since the sender last asked", cause),
		classify.Verdict{Disposition: classify.Retriable, Code: "stale_partitions"})
}

// Clock explains the refusal of a timestamp that was this machine's time a moment ago.
// It is FATAL, since Kafka allows an hour by default, and time services leave so large
// an error to a person.
func Clock(cause error) error {
	return fault.Fatal("clock_skew", fmt.Errorf("%w; the timestamp was this machine's time, so its clock or the broker's is wrong: "+
		"set the clock, or widen the topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms", cause))
}

// Stale explains the refusal of a timestamp that was this machine's time before a long
// wait. The next try gets a new one.
func Stale(cause error) error {
	return fault.Pin(fmt.Errorf("%w; the timestamp was this machine's time when the record was sent: "+
		"either it has waited too long for the topic, or this machine's clock or the broker's is wrong", cause),
		classify.Verdict{Disposition: classify.Retriable, Code: "stale_timestamp"})
}
