// Package refusal says what a broker's refusal of a batch tells about its records.
package refusal

import (
	"errors"
	"io/fs"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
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
