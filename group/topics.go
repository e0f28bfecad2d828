package group

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/offsetmeta"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/internal/wait"
)

// topicInfo is what the brokers say about a topic.
type topicInfo struct {
	id         string // as Kafka's tools print it, or empty before Kafka 2.8
	partitions []int32
}

// describe looks topics up.
func (c *coordinator) describe(ctx context.Context, names []string) (map[string]topicInfo, error) {
	topics := map[string]topicInfo{}
	return topics, c.request(ctx, func(b *sarama.Broker) error {
		response, err := b.GetMetadata(sarama.NewMetadataRequest(c.source.cfg.Version, names))
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			if topic.Err != sarama.ErrNoError {
				return fmt.Errorf("topic %q: %w", topic.Name, topic.Err)
			}
			var info topicInfo
			if topic.Uuid != (sarama.Uuid{}) {
				info.id = base64.RawURLEncoding.EncodeToString(topic.Uuid[:])
			}
			for _, p := range topic.Partitions {
				info.partitions = append(info.partitions, p.ID)
			}
			topics[topic.Name] = info
		}
		if len(topics) != len(names) {
			return sarama.ErrIncompleteResponse
		}
		return nil
	})
}

// watchTopics ends the session if one of its topics has changed.
//
// If a topic is deleted and created again, sarama would go on at the old offset, since it fetches by
// name. The session's commits carry the old id, so the next session finds out in any case. Added
// partitions sarama would notice by itself, but only after ten minutes.
func (s *session) watchTopics() {
	assigned := map[string]int{}
	for _, name := range s.topics {
		if partitions, err := s.client.Partitions(name); err == nil { // from the cache that the assignment used
			assigned[name] = len(partitions)
		}
	}
	for wait.Sleep(s.readCtx, s.probePause()) {
		topics, err := s.coordinator.describe(s.readCtx, s.topics)
		if errors.Is(err, sarama.ErrUnknownTopicOrPartition) && s.discover != nil {
			s.rediscover() // a deleted topic may no longer be wanted
		}
		if err != nil {
			continue // fetches and heartbeats report an outage
		}
		for name, topic := range topics {
			if !offsetmeta.SameTopic(topic.id, s.bindings[name].TopicID) || len(topic.partitions) > assigned[name] {
				s.stopReading()
			}
		}
	}
}

// findTopics decides which topics the member's next session reads.
func (m *member) findTopics(ctx context.Context) ([]string, error) {
	topics := slices.Clone(m.givenTopics)
	if m.discover != nil {
		found, err := m.discoverTopics(ctx)
		if err != nil {
			return nil, err
		}
		topics = append(topics, found...)
	}
	if len(topics) == 0 {
		return nil, fault.Unavailable("no_topics", errors.New("there is no topic to read"))
	}
	slices.Sort(topics)
	topics = slices.Compact(topics)
	m.nextTopics.Store(&topics)
	m.firstTopics.CompareAndSwap(nil, &topics)
	return topics, nil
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

// discoveryRetry is the longest pause after an error, so that the status soon shows when it has passed.
const discoveryRetry = 5 * time.Second

func (s *session) watchDiscovery() {
	for s.discover != nil {
		pause := s.discoveryInterval
		if s.retrying.discovery.Load() != nil {
			pause = min(pause, discoveryRetry)
		}
		if !wait.Sleep(s.readCtx, pause) {
			return
		}
		s.rediscover()
	}
}

// rediscover ends the session if there are other topics to read.
func (s *session) rediscover() {
	s.discovering.Lock()
	defer s.discovering.Unlock()
	switch topics, err := s.findTopics(s.readCtx); {
	case s.readCtx.Err() != nil:
	case err != nil && classify.Classify(err).Disposition == classify.Fatal:
		s.fail(err)
	case err != nil:
		s.log.Warn("cannot look for new topics; reading the same ones", "error", err.Error())
	case !slices.Equal(topics, s.topics):
		s.stopReading()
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
