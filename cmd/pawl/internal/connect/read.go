package connect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ReadTopic passes fn every record that the topic holds now. It gives up when
// nothing has come for patience.
func (c *Cluster) ReadTopic(ctx context.Context, topic string, patience time.Duration, fn func(*kgo.Record) error) error {
	return c.ReadTopicFrom(ctx, topic, nil, patience, fn)
}

// ReadTopicFrom is ReadTopic from an offset in each partition. A partition whose offset is
// absent, or has been deleted, is read from its oldest record.
func (c *Cluster) ReadTopicFrom(ctx context.Context, topic string, from map[int32]int64, patience time.Duration, fn func(*kgo.Record) error) error {
	// The last offset of a partition can be a transaction's marker.
	client, err := c.Client(kgo.KeepControlRecords(), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchMaxBytes(8<<20), kgo.FetchMaxWait(250*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := unreadPartitions(ctx, client, topic)
	if err != nil {
		return fmt.Errorf("list the offsets of topic %q: %w", topic, err)
	}
	starts := map[int32]kgo.Offset{}
	for partition, end := range ends {
		switch next, resumed := from[partition]; {
		case !resumed:
			starts[partition] = kgo.NewOffset().AtStart()
		case next < end:
			starts[partition] = kgo.NewOffset().At(next)
		default:
			delete(ends, partition)
		}
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts})

	for len(ends) > 0 {
		poll, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read topic %q: %w", topic, err)
		}
		for record := range fetches.RecordsAll() {
			if record.Offset >= ends[record.Partition]-1 {
				delete(ends, record.Partition)
			}
			if err := fn(record); err != nil {
				return err
			}
		}
	}
	return nil
}

// unreadPartitions returns the end offset of each partition that has records.
func unreadPartitions(ctx context.Context, client *kgo.Client, topic string) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	admin := kadm.NewClient(client)
	starts, startErr := admin.ListStartOffsets(ctx, topic)
	listed, endErr := admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(startErr, endErr, starts.Error(), listed.Error()); err != nil {
		return nil, err
	}
	ends := map[int32]int64{}
	for partition, end := range listed[topic] {
		if end.Offset > starts[topic][partition].Offset {
			ends[partition] = end.Offset
		}
	}
	return ends, nil
}
