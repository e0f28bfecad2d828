package group

import (
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/fault"
)

// isTransient reports whether err is of the kind that a restart of a broker, a leader
// move or a rebalance causes. The pipeline decides about any other.
func isTransient(err error) bool {
	switch classify.Classify(err).Disposition {
	case classify.Retriable:
		return true
	case classify.Fatal:
		return false
	default:
		return fault.IsHangUp(err)
	}
}

// isRebalance reports whether err says that the member has to join again.
func isRebalance(err error) bool {
	return errors.Is(err, sarama.ErrUnknownMemberId) || errors.Is(err, sarama.ErrIllegalGeneration) || errors.Is(err, sarama.ErrRebalanceInProgress)
}

// outage measures how long a series of transient errors has lasted.
type outage struct {
	since, last time.Time
	cause       error // the last
	missing     kafkaconn.MissingTopic
}

// add notes an error. It returns a failure once the series has lasted for limit, and until then nil.
// A missing topic gets less time.
func (o *outage) add(err error, limit time.Duration) error {
	o.last, o.cause = time.Now(), err
	if o.since.IsZero() {
		o.since = o.last
	}
	if gone := o.missing.Observe(err, errors.Is(err, sarama.ErrUnknownTopicOrPartition)); gone != nil {
		return gone
	}
	if o.last.Sub(o.since) < limit {
		return nil
	}
	return fault.JudgeEOF(nil, fmt.Errorf("%w; this has lasted for %v", err, limit))
}
