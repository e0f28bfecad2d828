package producer

import (
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/refusal"
)

// aMoment is how near a timestamp must be to this machine's time to count as that time.
const aMoment = 5 * time.Second

// hasOwnTime reports whether r's timestamp is part of its content, and not the time of sending.
func hasOwnTime(r *Record) bool {
	return !r.Timestamp.IsZero() && time.Since(r.Timestamp).Abs() > aMoment
}

// metadataAge is the age from which a sender's list of partitions may be out of date.
const metadataAge = 30 * time.Second

// blame returns the cause of e's failure, with what the sender knows and the client does not.
func (s *NonTransactionalSender) blame(e *envelope.Envelope, cause error) error {
	switch code, _ := classify.Classify(cause).KafkaCode(); {
	case sarama.KError(code) == sarama.ErrInvalidTimestamp:
		return s.blameTimestamp(e, cause)
	case sarama.KError(code) == sarama.ErrInvalidRecord:
		return fmt.Errorf("%w; if the topic is compacted, every record needs a key", cause)
	case errors.Is(cause, sarama.ErrInvalidPartition) && s.now() > metadataAge:
		return refusal.NewPartition(cause)
	}
	return s.settings.AfterLogin(cause)
}

// blameTimestamp names the clock if no record of e's batch can have had a timestamp of
// its own. A broker refuses the whole batch for one of them.
func (s *NonTransactionalSender) blameTimestamp(e *envelope.Envelope, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledger.Latched() != nil {
		return cause // its batch may be partly settled, and the first failure has said it all
	}
	for other := range s.ledger.AllPending() {
		if other.Item.OwnTime && other.Item.Topic == e.Topic {
			return cause
		}
	}
	if s.now()-e.Since > aMoment {
		return refusal.Stale(cause)
	}
	return refusal.Clock(cause)
}
