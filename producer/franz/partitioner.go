package franz

import (
	"slices"

	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/producer"
)

// partitioner asks one of franz-go's. It is also the kgo.TopicBackupIter that this may want.
type partitioner struct {
	inner    kgo.TopicPartitioner
	byBackup kgo.TopicBackupPartitioner // inner, if it is one
	record   kgo.Record

	layout *transport.Layout
	left   []int32 // the choices that Next has yet to give
}

type batchListener struct {
	*partitioner
	kgo.TopicPartitionerOnNewBatch
}

func newPartitioner(inner kgo.TopicPartitioner) transport.Partitioner[producer.Record] {
	p := &partitioner{inner: inner}
	p.byBackup, _ = inner.(kgo.TopicBackupPartitioner)
	if listener, ok := inner.(kgo.TopicPartitionerOnNewBatch); ok {
		return batchListener{p, listener}
	}
	return p
}

func (p *partitioner) Partition(r *producer.Record, l *transport.Layout) (int32, error) {
	k := &p.record
	k.Topic, k.Key, k.Value, k.Timestamp, k.Partition, k.Context = r.Topic, r.Key, r.Value, r.Timestamp, r.Partition, r.Context
	k.Headers = slices.Grow(k.Headers[:0], len(r.Headers))[:len(r.Headers)]
	for i := range r.Headers {
		k.Headers[i].Key, k.Headers[i].Value = r.Headers[i].Key, r.Headers[i].Value
	}
	choices := l.All
	if len(l.Writable) < len(choices) && !p.inner.RequiresConsistency(k) {
		choices = l.Writable
	}
	if p.byBackup == nil {
		return transport.Chosen(choices, p.inner.Partition(k, len(choices)))
	}
	p.layout, p.left = l, choices
	return transport.Chosen(choices, p.byBackup.PartitionByBackup(k, len(choices), p))
}

func (p *partitioner) Rem() int { return len(p.left) }

func (p *partitioner) Next() (index int, records int64) {
	index = len(p.left) - 1
	records, p.left = int64(p.layout.Backlog(p.left[index])), p.left[:index]
	return index, records
}

var (
	hookCode       = usercode.Func{Name: "a hook", FatalAs: "callback_panicked"}
	compressorCode = usercode.Func{Name: "the compressor", FatalAs: "callback_panicked"}
)

// recordHooks returns what calls c's hooks for single records, or nil if it has none. They get a copy.
func recordHooks(c *kgo.Client) func(context.Context, producer.Record) (producer.Record, transport.Done, error) {
	before, after := hooks[kgo.HookProduceRecordBuffered](c), hooks[kgo.HookProduceRecordUnbuffered](c)
	if len(before)+len(after) == 0 {
		return nil
	}
	return func(ctx context.Context, r producer.Record) (_ producer.Record, done transport.Done, err error) {
		defer hookCode.Catch(&err)
		k := &kgo.Record{
			Topic: r.Topic, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Timestamp: r.Timestamp, Partition: r.Partition,
			Context: context.WithoutCancel(ctx),
		}
		for _, h := range r.Headers {
			k.Headers = append(k.Headers, kgo.RecordHeader{Key: h.Key, Value: bytes.Clone(h.Value)})
		}
		for _, hook := range before {
			hook.OnProduceRecordBuffered(k)
		}
		r.Topic, r.Key, r.Value, r.Timestamp, r.Partition, r.Context, r.Headers = k.Topic, k.Key, k.Value, k.Timestamp, k.Partition, k.Context, nil
		for _, h := range k.Headers {
			r.Headers = append(r.Headers, producer.Header(h))
		}
		if len(after) == 0 {
			return r, nil, nil
		}
		return r, func(partition int32, offset int64, err error) {
			k.Partition, k.Offset = partition, offset
			for _, hook := range after {
				hook.OnProduceRecordUnbuffered(k, err)
			}
		}, nil
	}
}
