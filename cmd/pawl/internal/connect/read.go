package connect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Range is a partition's offsets from From up to, and not including, To.
type Range struct{ From, To int64 }

// Ranges returns the offsets that each of a topic's partitions holds now. Unless since is zero,
// each range begins with the first record whose timestamp is that late.
func (c *Cluster) Ranges(ctx context.Context, topic string, since time.Time) (map[int32]Range, error) {
	client, err := c.Client()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	admin := kadm.NewClient(client)
	var starts kadm.ListedOffsets
	if since.IsZero() {
		starts, err = admin.ListStartOffsets(ctx, topic)
	} else {
		starts, err = admin.ListOffsetsAfterMilli(ctx, since.UnixMilli(), topic)
	}
	ends, endErr := admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(err, endErr, starts.Error(), ends.Error()); err != nil {
		return nil, fmt.Errorf("list the offsets of topic %q: %w", topic, err)
	}
	ranges := map[int32]Range{}
	for partition, end := range ends[topic] {
		ranges[partition] = Range{starts[topic][partition].Offset, end.Offset}
	}
	return ranges, nil
}

// ReadTopic passes fn every record that the topic holds now. It gives up when
// nothing has come for patience.
func (c *Cluster) ReadTopic(ctx context.Context, topic string, patience time.Duration, fn func(*kgo.Record) error) error {
	ranges, err := c.Ranges(ctx, topic, time.Time{})
	if err != nil {
		return err
	}
	return c.ReadRanges(ctx, topic, ranges, patience, fn)
}

// ReadRanges is ReadTopic for a part of each partition. It leaves out transaction markers.
func (c *Cluster) ReadRanges(ctx context.Context, topic string, ranges map[int32]Range, patience time.Duration, fn func(*kgo.Record) error, opts ...kgo.Opt) error {
	unread := map[int32]bool{}
	starts := map[int32]kgo.Offset{}
	for partition, r := range ranges {
		if r.From < r.To {
			unread[partition], starts[partition] = true, kgo.NewOffset().At(r.From)
		}
	}
	// Markers are fetched because the last offset of a range can be one.
	client, err := c.Client(append([]kgo.Opt{
		kgo.KeepControlRecords(), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchMaxBytes(8 << 20), kgo.FetchMaxWait(250 * time.Millisecond),
	}, opts...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts})

	for len(unread) > 0 {
		poll, cancel := context.WithTimeout(ctx, patience)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read topic %q: %w", topic, err)
		}
		for record := range fetches.RecordsAll() {
			end := ranges[record.Partition].To
			if record.Offset >= end-1 && unread[record.Partition] {
				delete(unread, record.Partition)
				client.PauseFetchPartitions(map[string][]int32{topic: {record.Partition}})
			}
			if record.Offset >= end || record.Attrs.IsControl() {
				continue
			}
			if err := fn(record); err != nil {
				return err
			}
		}
	}
	return nil
}
