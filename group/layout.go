package group

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// layout is what the brokers say about some topics, by name.
type layout map[string]topicLayout

type topicLayout struct {
	id      string           // as Kafka's tools print it, or empty before Kafka 2.8
	leaders map[int32]leader // of every partition
	err     error
}

// leader is a broker's id, which is negative if the partition has no leader, and the leader's epoch.
type leader struct{ broker, epoch int32 }

func (t topicLayout) numbers() []int32 { return slices.Sorted(maps.Keys(t.leaders)) }

func (l layout) has(p partition) bool {
	_, known := l[p.topic].leaders[p.number]
	return known
}

func (l layout) partitions() (all []partition) {
	for _, name := range slices.Sorted(maps.Keys(l)) {
		for _, number := range l[name].numbers() {
			all = append(all, partition{name, number})
		}
	}
	return all
}

// digest changes when a topic or a partition comes or goes. It is stored with offsets.
func (l layout) digest() string {
	sum := fnv.New64a()
	for _, name := range slices.Sorted(maps.Keys(l)) {
		fmt.Fprintln(sum, name, l[name].id, len(l[name].leaders))
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// leaderOf says why if p has no leader.
func (l layout) leaderOf(p partition) (leader, error) {
	topic := l[p.topic]
	if at, known := topic.leaders[p.number]; known && at.broker >= 0 {
		return at, nil
	}
	return leader{}, cmp.Or(topic.err, error(sarama.ErrLeaderNotAvailable))
}

// check returns the first error of the named topics.
func (l layout) check(names []string) (err error) {
	for _, name := range names {
		err = cmp.Or(err, l[name].err)
	}
	return err
}

// describe looks topics up, or with nil all that there are. It returns every one of them, if only with its error.
func describe(ctx context.Context, send transport, names []string) (layout, error) {
	request, topics := &kmsg.MetadataRequest{}, layout{}
	if names != nil {
		request.Topics = []kmsg.MetadataRequestTopic{}
	}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		topics[name] = topicLayout{err: sarama.ErrIncompleteResponse}
	}
	response, err := ask[*kmsg.MetadataResponse](ctx, send, request)
	if err != nil {
		return nil, err
	}
	for _, t := range response.Topics {
		name, topic := *cmp.Or(t.Topic, new("")), topicLayout{leaders: map[int32]leader{}}
		if err := codeError(t.ErrorCode); err != nil {
			topic.err = fmt.Errorf("topic %q: %w", name, err)
		}
		if t.TopicID != [16]byte{} {
			topic.id = base64.RawURLEncoding.EncodeToString(t.TopicID[:])
		}
		for _, p := range t.Partitions {
			topic.leaders[p.Partition] = leader{p.Leader, p.LeaderEpoch}
		}
		topics[name] = topic
	}
	return topics, nil
}

// bound is an end of a partition, as a ListOffsets request names it.
type bound struct {
	timestamp int64
	isolation sarama.IsolationLevel
}

var (
	// Read committed, the newest offset is where the first open transaction begins.
	bounds        = map[Edge]bound{Oldest: {sarama.OffsetOldest, sarama.ReadCommitted}, Newest: {sarama.OffsetNewest, sarama.ReadCommitted}}
	highWaterMark = bound{sarama.OffsetNewest, sarama.ReadUncommitted}
)

// listOffsets returns one end of each of the partitions that have a leader.
func (m *member) listOffsets(ctx context.Context, topics layout, partitions []partition, which bound) (map[partition]int64, error) {
	led, ends := map[int32][]partition{}, map[partition]int64{}
	for _, p := range partitions {
		if at, err := topics.leaderOf(p); err == nil {
			led[at.broker] = append(led[at.broker], p)
		}
	}
	for broker, partitions := range led {
		request := kmsg.NewPtrListOffsetsRequest()
		request.IsolationLevel = int8(which.isolation)
		for topic, partitions := range byTopic(partitions) {
			t := kmsg.ListOffsetsRequestTopic{Topic: topic}
			for _, p := range partitions {
				t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.number, Timestamp: which.timestamp, CurrentLeaderEpoch: unknown})
			}
			request.Topics = append(request.Topics, t)
		}
		response, err := ask[*kmsg.ListOffsetsResponse](ctx, m.client.Broker(int(broker)).RetriableRequest, request)
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if err = cmp.Or(err, codeError(p.ErrorCode)); err == nil && p.Offset >= 0 {
					ends[partition{t.Topic, p.Partition}] = p.Offset
				}
			}
		}
		for _, p := range partitions {
			if _, answered := ends[p]; !answered {
				return nil, fmt.Errorf("finding the ends of %s: %w", p, cmp.Or(err, sarama.ErrIncompleteResponse))
			}
		}
	}
	return ends, nil
}
