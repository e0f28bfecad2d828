package pgsource

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pawl/pawl/classify"
)

// prepareTopics has the hook make the topics that are missing, and learns the state of all.
func (v *surveyor) prepareTopics(ctx context.Context, s *survey, starting, firstStart bool) error {
	described := v.describeTopics(ctx, s)
	if described != nil && starting {
		return described
	}
	var tables []*Table
	var topics []string
	for _, c := range s.plan.tables {
		_, exists := v.topics[c.route.Topic]
		if !c.muted && (starting || described == nil && !exists && c.route.Topic != "" && time.Since(v.missing[c.route.Topic].at) > topicRetry) {
			tables, topics = append(tables, c.table), append(topics, c.route.Topic)
		}
	}
	if v.publisher.onTables == nil || len(tables) == 0 && !starting {
		return nil
	}
	failed := v.publisher.format.locked(func() error { return v.publisher.onTables(ctx, tables) })
	if failed != nil && classify.Classify(failed).Disposition == classify.Retriable && !starting {
		return nil // the next look tries again
	}
	if err := v.describeTopics(ctx, s); err != nil || failed != nil && (firstStart || classify.Classify(failed).Disposition == classify.Retriable) {
		return cmp.Or(failed, err)
	}
	explained := false
	for _, topic := range topics {
		if _, exists := v.topics[topic]; failed != nil && !exists && topic != "" {
			v.missing[topic], explained = missingTopic{failed, time.Now()}, true
		} else {
			delete(v.missing, topic)
		}
	}
	if explained {
		return nil
	}
	return failed
}

// describeTopics leaves what was known as it is if Kafka does not answer.
func (v *surveyor) describeTopics(ctx context.Context, s *survey) error {
	var all, keyless []string
	for _, c := range s.tables {
		if c.route.Topic == "" {
			continue
		}
		// A keyless table's records are refused by a compacted topic, and only the longer answer tells.
		if known := v.topics[c.route.Topic]; c.means.Keyless && (known.End == nil || known.Compacted) {
			keyless = append(keyless, c.route.Topic)
		}
		all = append(all, c.route.Topic)
	}
	topics, err := v.publisher.describeTopics(ctx, all, false)
	if err != nil {
		return err
	}
	detailed, err := v.publisher.describeTopics(ctx, keyless, true)
	if err != nil {
		return err
	}
	for name, t := range topics {
		if delete(v.missing, name); v.topics[name].ID == t.ID && v.topics[name].Partitions == t.Partitions {
			topics[name] = v.topics[name]
		}
	}
	maps.Copy(topics, detailed)
	v.topics = topics
	return nil
}

func (c *capture) describeTopics(ctx context.Context, names []string, offsets bool) (map[string]Topic, error) {
	topics := map[string]Topic{}
	if len(names) == 0 {
		return topics, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	slices.Sort(names)
	found, err := c.topics.Describe(ctx, slices.Compact(names), offsets)
	maps.Copy(topics, found)
	return topics, err
}
