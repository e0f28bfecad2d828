package franz

import (
	"context"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/fault"
)

// placement is what the partitioner made of a record. It travels as the record's
// context, the one field in which a partitioner can leave something.
type placement struct {
	values context.Context // the record's, for hooks; nil unless it is pending
	chosen bool            // the record's Partition is the partitioner's choice
	err    error           // why there is no choice
}

type placementKey struct{}

func (*placement) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*placement) Done() <-chan struct{}       { return nil }
func (*placement) Err() error                  { return nil }

func (p *placement) Value(key any) any {
	if key == (placementKey{}) {
		return p
	}
	if p.values != nil {
		return p.values.Value(key)
	}
	return nil
}

// placementOf looks through the contexts that hooks have put on top. If one has
// replaced ours, a failure only says less.
func placementOf(r *kgo.Record) *placement {
	if p, ok := r.Context.(*placement); ok {
		return p
	}
	if p, ok := r.Context.Value(placementKey{}).(*placement); ok {
		return p
	}
	return new(placement)
}

// guardedPartitioner turns the panics of the caller's partitioner into failures.
// They would leave franz-go's locks held or, on its own goroutine, end the process.
type guardedPartitioner struct {
	inner kgo.Partitioner
	halt  func() // called before a record fails
}

func (g guardedPartitioner) ForTopic(topic string) (guarded kgo.TopicPartitioner) {
	p := &topicPartitioner{halt: g.halt}
	guarded = p
	defer engine.Partitioner.Catch(&p.err)
	p.inner = g.inner.ForTopic(topic)
	p.byBackup, _ = p.inner.(kgo.TopicBackupPartitioner)
	// franz-go holds its lock for longer if this method exists.
	if listener, ok := p.inner.(kgo.TopicPartitionerOnNewBatch); ok {
		guarded = batchListener{p, listener}
	}
	return guarded
}

// topicPartitioner is called under a lock of franz-go's.
type topicPartitioner struct {
	inner    kgo.TopicPartitioner
	byBackup kgo.TopicBackupPartitioner // inner, if it is one
	halt     func()
	err      error // a panic, which fails every record from then on
}

func (p *topicPartitioner) RequiresConsistency(r *kgo.Record) bool {
	defer engine.Partitioner.Catch(&p.err)
	return p.inner.RequiresConsistency(r)
}

// Partition is never called: franz-go prefers PartitionByBackup.
func (p *topicPartitioner) Partition(*kgo.Record, int) int { return -1 }

func (p *topicPartitioner) PartitionByBackup(r *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	choice, at := p.choose(r, n, backup), placementOf(r)
	switch {
	case p.err != nil:
		at.err = p.err
	case choice < 0 || choice >= n:
		at.err = fault.Fatal("kafka_invalid_partition", fmt.Errorf("%w: it chose partition %d of %d", sarama.ErrInvalidPartition, choice, n))
	default:
		at.chosen = true
		return choice
	}
	p.halt()
	return -1 // franz-go fails the record
}

func (p *topicPartitioner) choose(r *kgo.Record, n int, backup kgo.TopicBackupIter) int {
	defer engine.Partitioner.Catch(&p.err)
	if p.byBackup != nil {
		return p.byBackup.PartitionByBackup(r, n, backup)
	}
	return p.inner.Partition(r, n)
}

type batchListener struct {
	*topicPartitioner
	listener kgo.TopicPartitionerOnNewBatch
}

func (l batchListener) OnNewBatch() {
	defer engine.Partitioner.Catch(&l.err)
	l.listener.OnNewBatch()
}
