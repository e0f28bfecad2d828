// Package pawl holds the error type that every pawl package returns.
//
// pawl writes to Kafka at least once: a stored checkpoint never covers a record
// that Kafka has not acknowledged. Start with package producer for the sender,
// package checkpoint to store positions behind it, and package pipeline to have
// both run and restarted for you.
package pawl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/oneline"
)

// Code says which side of a pipeline failed.
type Code string

// The codes of an [Error].
const (
	// CodeProduceDataFailed means that a record's delivery is unconfirmed. The
	// record may be in Kafka all the same.
	CodeProduceDataFailed Code = "PRODUCE_DATA_FAILED"
	// CodeSourceFailed means that the source could not be read.
	CodeSourceFailed Code = "SOURCE_FAILED"
	// CodeCheckpointFailed means that a position could not be loaded or stored.
	CodeCheckpointFailed Code = "CHECKPOINT_FAILED"
)

// Each sentinel matches, through [errors.Is], every [Error] with its code.
var (
	ErrProduceDataFailed = errors.New(string(CodeProduceDataFailed))
	ErrSourceFailed      = errors.New(string(CodeSourceFailed))
	ErrCheckpointFailed  = errors.New(string(CodeCheckpointFailed))
)

// Error is a failure with its side, its place and its cause. pawl puts no key,
// value or credential into one.
type Error struct {
	Code      Code
	Topic     string // empty if unknown
	Partition int32  // -1 if unknown; without a Topic it means nothing
	Err       error  // the cause
}

// Error is one line that starts with the code, and ends with what to do where that is known.
func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString(string(e.Code))
	if e.Topic != "" {
		fmt.Fprintf(&b, ": topic %q", e.Topic)
		if e.Partition >= 0 {
			fmt.Fprintf(&b, " partition %d", e.Partition)
		}
	}
	if e.Err != nil {
		fmt.Fprintf(&b, ": %s", oneline.Join(fmt.Sprint(e.Err)))
	}
	if advice := e.advice(); advice != "" {
		fmt.Fprintf(&b, " (%s)", advice)
	}
	return b.String()
}

func (e *Error) advice() string {
	v := e.Verdict()
	number, _ := v.KafkaCode()
	switch code, writing := sarama.KError(number), e.Code == CodeProduceDataFailed; {
	case v.Category != classify.Auth:
		return ""
	case code == sarama.ErrUnsupportedSASLMechanism:
		return "AUTH: use a SASL mechanism that the brokers have enabled"
	case code == sarama.ErrIllegalSASLState:
		return "AUTH: if this port takes no SASL login, turn SASL off or use the brokers' SASL port"
	case v.Reason == classify.Authentication:
		return "AUTH: check the credentials"
	case writing && code == sarama.ErrTopicAuthorizationFailed:
		return "AUTH: grant this user Write on the topic"
	case writing && code == sarama.ErrClusterAuthorizationFailed:
		// Kafka answers this to a user who may write to no topic at all.
		return "AUTH: grant this user Write on the topic and, before Kafka 2.8 or on MSK with IAM, " +
			"IdempotentWrite (WriteDataIdempotently) on the cluster"
	default:
		return "AUTH: check this user's permissions"
	}
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error {
	if e == nil {
		return nil
	}
	return e.Err
}

// Is reports whether target is the sentinel of e's code.
func (e *Error) Is(target error) bool {
	if e == nil {
		return false
	}
	switch e.Code {
	case CodeProduceDataFailed:
		return target == ErrProduceDataFailed
	case CodeSourceFailed:
		return target == ErrSourceFailed
	case CodeCheckpointFailed:
		return target == ErrCheckpointFailed
	}
	return false
}

// Verdict says whether the other side refused us, and whether a retry can help.
func (e *Error) Verdict() classify.Verdict {
	v := classify.Classify(e.Err)
	if v.Target == "" {
		v.Target = e.Topic
	}
	return v
}
