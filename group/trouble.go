package group

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/engine"
	"github.com/pawl/pawl/internal/fault"
)

// mayPass reports whether err is of the kind that a restart of a broker, a leader
// move or a rebalance causes. Anything else is for the supervisor to judge.
func mayPass(err error) bool {
	switch classify.Classify(err).Disposition {
	case classify.Retriable:
		return true
	case classify.Fatal:
		return false
	default:
		return isHangUp(err)
	}
}

// isHangUp reports whether err is a lost connection, as sarama passes it on.
func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed)
}

// isEviction reports whether err says that the group has moved on without us.
func isEviction(err error) bool {
	return errors.Is(err, sarama.ErrUnknownMemberId) || errors.Is(err, sarama.ErrIllegalGeneration)
}

// outage times a run of errors that may pass.
type outage struct {
	since, last time.Time
	missing     time.Time // since when the error has been a missing topic, if it is
}

// add returns the failure once the run has lasted for limit, and until then nil.
// A missing topic gets less time.
func (o *outage) add(err error, limit time.Duration) error {
	o.last = time.Now()
	if o.since.IsZero() {
		o.since = o.last
	}
	switch {
	case !errors.Is(err, sarama.ErrUnknownTopicOrPartition):
		o.missing = time.Time{}
	case o.missing.IsZero():
		o.missing = o.last
	case o.last.Sub(o.missing) >= engine.MissingTopicTimeout:
		return engine.MissingTopic(err)
	}
	if o.last.Sub(o.since) < limit {
		return nil
	}
	return unavailable(fmt.Errorf("%w; this has lasted for %v", err, limit))
}

// unavailable gives the verdict of a lost connection to an EOF, which has none.
func unavailable(err error) error {
	if isHangUp(err) && classify.Classify(err).Disposition == classify.Unknown {
		return fault.Unavailable("eof", err)
	}
	return err
}

// watch judges the errors that sarama reports only on its channel, and keeps
// retrying. It returns when that is closed.
func (m *member) watch(errs <-chan error) {
	for err := range errs {
		if m.running.Err() != nil {
			continue // the echo of our own cut
		}
		fetch, ok := errors.AsType[*sarama.ConsumerError](err)
		if !ok { // a heartbeat's: the session ends, and joining again is timed
			if err = m.client.explain(err); !mayPass(err) {
				m.fail(fmt.Errorf("staying in group %q: %w", m.group, err))
			}
			continue
		}
		m.judgeFetch(partition{fetch.Topic, fetch.Partition}, m.client.explain(fetch.Err))
	}
}

func (m *member) judgeFetch(p partition, err error) {
	switch outOfRange := errors.Is(err, sarama.ErrOffsetOutOfRange); {
	case outOfRange && m.reset == nil:
		m.failAt(p, fmt.Errorf("%w; records were deleted before group %q read them, or the topic was recreated: "+
			"move the group's offset, or allow a reset", err, m.group))
	case outOfRange || mayPass(err): // with a reset, the session ends and the next one mends it
		m.stalled(p, err)
	default:
		m.failAt(p, fmt.Errorf("fetching: %w", err))
	}
}
