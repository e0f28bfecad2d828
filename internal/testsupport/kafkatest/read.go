//go:build unix

package kafkatest

import (
	"context"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// endOffsets returns the high watermarks of the partitions that this broker
// leads, and -1 for the others.
func (n *node) endOffsets(ctx context.Context, topic string) ([]int64, error) {
	partitions, err := n.partitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	ends := make([]int64, len(partitions))
	led := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, p := range partitions {
		ends[p.Partition] = -1
		switch {
		case p.Leader < 0:
			return nil, kerr.LeaderNotAvailable
		case p.Leader == n.id:
			led.Partitions = append(led.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: p.LeaderEpoch, Timestamp: -1})
		}
	}
	if len(led.Partitions) == 0 {
		return ends, nil
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = append(req.Topics, led)
	resp, err := req.RequestWith(ctx, n)
	if err != nil {
		return nil, err
	}
	for _, p := range resp.Topics[0].Partitions {
		if err := answer(p.ErrorCode, nil); err != nil {
			return nil, err
		}
		ends[p.Partition] = p.Offset
	}
	return ends, nil
}

// EndOffsets returns each partition's high watermark. It waits for the topic to
// exist and for its partitions to have running leaders.
func (c *Cluster) EndOffsets(ctx context.Context, topic string) (map[int32]int64, error) {
	ends := map[int32]int64{}
	err := c.anywhere(ctx, "list the end offsets of "+topic, func(ctx context.Context, n *node) error {
		partitions, err := n.partitions(ctx, topic)
		if err != nil {
			return err
		}
		nodes, err := c.serving()
		if err != nil {
			return err
		}
		clear(ends)
		for _, n := range nodes {
			led, err := n.endOffsets(ctx, topic)
			if err != nil {
				return err
			}
			for p, end := range led {
				if end >= 0 {
					ends[int32(p)] = end
				}
			}
		}
		if len(ends) < len(partitions) {
			return kerr.LeaderNotAvailable
		}
		return nil
	})
	return ends, err
}

// ReadTopic passes each the records that the topic held when it was called, every
// partition's in order, and stops at the first error. It streams, so the topic
// may be of any size.
func (c *Cluster) ReadTopic(ctx context.Context, topic string, each func(*kgo.Record) error) error {
	ends, err := c.EndOffsets(ctx, topic)
	if err != nil {
		return err
	}
	maps.DeleteFunc(ends, func(_ int32, end int64) bool { return end == 0 })
	if len(ends) == 0 {
		return nil
	}
	nodes, err := c.serving()
	if err != nil {
		return fmt.Errorf("kafkatest: read %s: %w", topic, err)
	}
	// A transaction's marker can hold the last offset, so markers are fetched too.
	client, err := kgo.NewClient(kgo.SeedBrokers(nodes[0].addrs[Plaintext]), kgo.ConsumeTopics(topic),
		kgo.KeepControlRecords(), kgo.FetchMaxBytes(8<<20))
	if err != nil {
		return fmt.Errorf("kafkatest: read %s: %w", topic, err)
	}
	defer client.Close()

	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("kafkatest: read %s up to %v: %w", topic, ends, err)
		}
		for r := range fetches.RecordsAll() {
			end := ends[r.Partition]
			if r.Offset+1 >= end {
				delete(ends, r.Partition)
			}
			if r.Offset >= end || r.Attrs.IsControl() {
				continue
			}
			if err := each(r); err != nil {
				return err
			}
		}
	}
	return nil
}
