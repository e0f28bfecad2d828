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

// isEviction reports whether err says that the member is no longer in its generation.
func isEviction(err error) bool {
	return errors.Is(err, sarama.ErrUnknownMemberId) || errors.Is(err, sarama.ErrIllegalGeneration)
}

// outage measures how long a series of transient errors has lasted.
type outage struct {
	since, last time.Time
	missing     kafkaconn.MissingTopic
}

// add notes an error. It returns a failure once the series has lasted for limit, and until then nil.
// A missing topic gets less time.
func (o *outage) add(err error, limit time.Duration) error {
	o.last = time.Now()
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

// watchErrors handles the errors that sarama only reports on its channel while it keeps
// retrying. It returns when the channel is closed.
func (m *member) watchErrors(errs <-chan error) {
	for err := range errs {
		if m.runCtx.Err() != nil {
			continue // caused by our own disconnecting
		}
		fetch, ok := errors.AsType[*sarama.ConsumerError](err)
		if !ok { // a failed heartbeat ends the session, and consume limits the tries to join again
			if err = m.client.withCause(err); !isTransient(err) {
				m.fail(fmt.Errorf("staying in group %q: %w", m.group, err))
			}
			continue
		}
		m.handleFetchError(partition{fetch.Topic, fetch.Partition}, m.client.withCause(fetch.Err))
	}
}

func (m *member) handleFetchError(p partition, err error) {
	switch outOfRange := errors.Is(err, sarama.ErrOffsetOutOfRange); {
	case outOfRange && m.reset == nil:
		m.failAt(p, fmt.Errorf("%w; records were deleted before group %q read them, or the topic was recreated: "+
			"move the group's offset, or allow a reset", err, m.group))
	case outOfRange || isTransient(err): // with a reset, the session ends and the next one mends it
		m.stalled(p, err)
	default:
		m.failAt(p, fmt.Errorf("fetching: %w", err))
	}
}
