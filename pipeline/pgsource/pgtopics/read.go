package pgtopics

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/producer"
)

// A read sends its own fetch requests. The client's consumer says nothing when it passes offsets
// that hold no record, so a read through it could not tell that it has ended. It also decompresses
// whole responses, which for events with their schemas are a hundred times their size.

const (
	fetchBytes      = 4 << 20
	fetchWaitMillis = 200
	// emptyFetches is how often a leader must answer with nothing before the rest of a range counts as
	// compacted away. It also does so when a read from tiered storage takes too long.
	emptyFetches = 3
)

func (c *cluster) read(ctx context.Context, topic string, from, to []int64, visit func(int32, int64, *producer.Record) error) error {
	if len(from) != len(to) {
		return fmt.Errorf("read topic %s back: %d first offsets do not go with %d ends", topic, len(from), len(to))
	}
	ctx, cancel := context.WithCancel(ctx)
	batches := make(chan []*kgo.Record, 1)
	var fetchErr error // may be read once batches is closed
	go func() {
		defer close(batches)
		f := fetcher{cluster: c, topic: topic, batches: batches}
		for p := 0; p < len(from) && fetchErr == nil; p++ {
			fetchErr = f.partition(ctx, int32(p), from[p], to[p])
		}
	}()
	defer func() {
		cancel()
		for range batches { //nolint:revive // it waits for the goroutine
		}
	}()

	var record producer.Record
	for batch := range batches {
		for _, r := range batch {
			if r.Offset >= to[r.Partition] {
				break
			}
			record = producer.Record{Topic: topic, Key: r.Key, Value: r.Value, Headers: record.Headers[:0], Timestamp: r.Timestamp, Partition: r.Partition}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, producer.Header(h))
			}
			if err := visit(r.Partition, r.Offset, &record); err != nil {
				return err
			}
		}
	}
	return fetchErr
}

// fetcher fetches and decodes one topic's batches, while the caller of read visits earlier ones.
type fetcher struct {
	*cluster
	topic   string
	batches chan<- []*kgo.Record
	id      [16]byte        // the topic's when the read began
	leaders map[int32]int32 // nil if they must be looked up
}

func (f *fetcher) partition(ctx context.Context, partition int32, offset, end int64) error {
	for empty := 0; offset < end && empty < emptyFetches; {
		var reply *kmsg.FetchResponseTopicPartition
		err := retry(ctx, func() (err error) {
			if reply, err = f.fetch(ctx, partition, offset, end); err != nil {
				f.leaders = nil
			}
			return err
		})
		if err != nil {
			return err
		}
		next, err := f.decode(ctx, reply, max(offset, reply.LogStartOffset), end)
		if err != nil {
			return err
		}
		if empty++; next > offset {
			offset, empty = next, 0
		}
	}
	return nil
}

func (f *fetcher) findLeaders(ctx context.Context) error {
	found, err := f.metadata(ctx, f.topic)
	if err != nil {
		return err
	}
	topic, exists := found[f.topic]
	if !exists || f.id != [16]byte{} && f.id != topic.TopicID {
		return unavailable(fmt.Errorf("read topic %s back: %w", f.topic, errChanged))
	}
	f.id, f.leaders = topic.TopicID, map[int32]int32{}
	for _, p := range topic.Partitions {
		if p.Leader >= 0 {
			f.leaders[p.Partition] = p.Leader
		}
	}
	return nil
}

// fetch returns the batches from offset on. If retention has removed that offset, the reply has only LogStartOffset.
func (f *fetcher) fetch(ctx context.Context, partition int32, offset, end int64) (*kmsg.FetchResponseTopicPartition, error) {
	if f.leaders == nil {
		if err := f.findLeaders(ctx); err != nil {
			return nil, err
		}
	}
	leader, led := f.leaders[partition]
	if !led {
		return nil, kafkaError(f.topic, kerr.LeaderNotAvailable.Code)
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, offset, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 1, fetchBytes, fetchWaitMillis
	request.Topics = []kmsg.FetchRequestTopic{{Topic: f.topic, TopicID: f.id, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	reply, err := request.RequestWith(ctx, f.client.Broker(int(leader)))
	switch {
	case err != nil:
		return nil, fmt.Errorf("read topic %s back: %w", f.topic, err)
	case reply.ErrorCode != 0:
		return nil, kafkaError(f.topic, reply.ErrorCode)
	case len(reply.Topics) == 0 || len(reply.Topics[0].Partitions) == 0: // as a broker answers over a quota
		return nil, kafkaError(f.topic, kerr.ThrottlingQuotaExceeded.Code)
	}
	answer := &reply.Topics[0].Partitions[0]
	switch {
	case answer.ErrorCode == kerr.OffsetOutOfRange.Code: // such a reply may lack the offsets
		return f.skipExpired(ctx, partition, offset)
	case answer.ErrorCode == 0 && len(answer.RecordBatches) == 0 && answer.HighWatermark < end: // a new leader's may lag
		return nil, kafkaError(f.topic, kerr.OffsetNotAvailable.Code)
	}
	return answer, kafkaError(f.topic, answer.ErrorCode)
}

func (f *fetcher) skipExpired(ctx context.Context, partition int32, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	topics, err := f.describe(ctx, []string{f.topic}, true)
	if err != nil {
		return nil, err
	}
	if now := topics[f.topic]; now.ID == f.id && int(partition) < len(now.Start) && now.Start[partition] > offset {
		return &kmsg.FetchResponseTopicPartition{Partition: partition, LogStartOffset: now.Start[partition]}, nil
	}
	return nil, unavailable(fmt.Errorf("read topic %s back: %w", f.topic, errChanged))
}

// decode passes on a reply's batches, one at a time, and returns the offset to fetch next.
func (f *fetcher) decode(ctx context.Context, reply *kmsg.FetchResponseTopicPartition, offset, end int64) (int64, error) {
	const lengthAt, headerBytes = 8, 12 // each batch begins with its offset, and the length of the rest
	for rest := reply.RecordBatches; len(rest) > headerBytes && offset < end; {
		size := headerBytes + int64(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > int64(len(rest)) { // the broker cuts the last batch off at fetchBytes
			break
		}
		reply.RecordBatches, rest = rest[:size], rest[size:]
		var batch kgo.FetchPartition
		batch, offset = kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset, Topic: f.topic, Partition: reply.Partition}, reply, f.decompressor, nil)
		if batch.Err != nil {
			return 0, fmt.Errorf("read topic %s back, in partition %d at offset %d: %w", f.topic, reply.Partition, offset, batch.Err)
		}
		select {
		case f.batches <- batch.Records:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return offset, nil
}
