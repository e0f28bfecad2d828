package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/offsetmeta"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// lookPause is the pause between two looks at the topics.
func (s *settings) lookPause() time.Duration { return max(min(5*time.Second, s.outage/4), retryPause) }

// watchLayout follows the partitions' leaders, and ends the session if a topic has changed.
//
// Fetches go by a topic's name, so they go on at the old offset if it is created again. The session's
// commits carry the old id, so the next session finds out in any case. Added partitions are for the
// group's leader to notice: only its joining again starts a rebalance.
func (s *session) watchLayout() {
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(s.assignment.topics), maps.Keys(s.assignment.planned)))))
	for wait.Sleep(s.readCtx, retryPause/2) {
		select {
		case <-s.needsLayout:
		case <-time.After(s.lookPause()):
		case <-s.readCtx.Done():
		}
		topics, err := describe(s.readCtx, s.client.Request, names)
		if err != nil {
			continue // fetches and heartbeats report an outage
		}
		for name, topic := range topics {
			planned, leads := s.assignment.planned[name]
			if !offsetmeta.SameTopic(topic.id, s.bindings[name].TopicID) || leads && len(topic.leaders) > len(planned.leaders) {
				s.stopReading()
			}
		}
		s.layout.Store(&topics)
	}
}

// measureLag counts the offsets that the session has yet to read. It asks for the partitions' ends,
// since a stalled sender stops the fetches that would tell.
func (s *session) measureLag() {
	for wait.Sleep(s.readCtx, s.lookPause()) {
		ends, err := s.listOffsets(s.readCtx, *s.layout.Load(), s.assignment.partitions, bounds[Newest])
		if err != nil {
			continue // the last figure stays, and the fetches report the error
		}
		var lag int64
		for _, o := range s.offsets() {
			lag += max(0, ends[o.partition]-o.next)
		}
		s.lag.Store(lag)
	}
}

// findTopics decides which topics the member's next session reads.
func (m *member) findTopics(ctx context.Context) error {
	topics := slices.Clone(m.givenTopics)
	if m.discover != nil {
		found, err := m.discoverTopics(ctx)
		topics = append(topics, found...)
		if (err != nil || len(topics) == 0) && m.start == Newest && m.source.firstLayout == nil && m.source.beforeWait == nil {
			m.source.beforeWait, _ = describe(ctx, m.client.Request, nil) // if that fails too, the next attempt asks again
		}
		if err != nil {
			return err
		}
	}
	if len(topics) == 0 {
		return fault.Unavailable("no_topics", errors.New("there is no topic to read"))
	}
	slices.Sort(topics)
	m.topics = slices.Compact(topics)
	return nil
}

// discoverTopics calls the user's function, and keeps its error for the status.
func (m *member) discoverTopics(ctx context.Context) ([]string, error) {
	found, err := usercode.Await(ctx, usercode.Func{Name: "the function of WithDiscovery"},
		func() ([]string, error) { return m.discover(ctx) }, nil)
	switch {
	case err == nil:
		m.retrying.discovery.Store(nil)
	case errors.Is(err, ErrTopicsLeftOut):
		if before := m.retrying.discovery.Swap(&err); before == nil || (*before).Error() != err.Error() {
			m.log.Warn("reading only some of the topics", "error", err.Error())
		}
	default:
		err = fmt.Errorf("finding the topics to read: %w", err)
		if ctx.Err() == nil {
			m.retrying.discovery.Store(&err)
		}
		return nil, err
	}
	return found, checkTopics(found)
}

// watchDiscovery ends the session if there are other topics to read. It asks early after an error, so
// that the status soon shows when that has passed, and when a topic is gone, which may no longer be wanted.
func (s *session) watchDiscovery() {
	for due := time.Now().Add(s.discoveryInterval); s.discover != nil && wait.Sleep(s.readCtx, min(s.lookPause(), time.Until(due))); {
		if time.Now().Before(due) && s.retrying.discovery.Load() == nil && s.layout.Load().check(s.assignment.topics) == nil {
			continue
		}
		switch err := s.findTopics(s.readCtx); {
		case s.readCtx.Err() != nil:
		case err != nil && classify.Classify(err).Disposition == classify.Fatal:
			s.fail(noPartition, err)
		case err != nil:
			s.log.Warn("cannot look for new topics; reading the same ones", "error", err.Error())
		case !slices.Equal(s.topics, s.assignment.topics):
			s.stopReading()
		}
		due = time.Now().Add(s.discoveryInterval)
	}
}

const topicLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

func checkTopics(topics []string) error {
	for _, topic := range topics {
		if topic == "" || strings.Trim(topic, topicLetters) != "" {
			return fault.Fatal("invalid_option", fmt.Errorf("topic %q: a topic's name consists of letters, digits, '.', '_' and '-'", topic))
		}
	}
	return nil
}
