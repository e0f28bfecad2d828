package saramaengine

import (
	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/engine"
)

// partitioner shows the caller's partitioner the caller's own Metadata, and turns
// its panics into failures: on sarama's goroutine they would end the process.
type partitioner struct {
	inner   sarama.Partitioner
	dynamic sarama.DynamicConsistencyPartitioner // inner, if it is one
	err     error                                // a panic, for Partition to return
}

func guardPartitioner(construct sarama.PartitionerConstructor) sarama.PartitionerConstructor {
	return func(topic string) (guarded sarama.Partitioner) {
		p := &partitioner{}
		guarded = p
		defer engine.Partitioner.Catch(&p.err)
		p.inner = construct(topic)
		p.dynamic, _ = p.inner.(sarama.DynamicConsistencyPartitioner)
		return guarded
	}
}

// RequiresConsistency is never called: sarama prefers MessageRequiresConsistency.
func (p *partitioner) RequiresConsistency() bool { return true }

func (p *partitioner) MessageRequiresConsistency(native *sarama.ProducerMessage) bool {
	defer engine.Partitioner.Catch(&p.err)
	if p.dynamic == nil {
		return p.inner.RequiresConsistency()
	}
	defer conceal(native, reveal(native))
	return p.dynamic.MessageRequiresConsistency(native)
}

func (p *partitioner) Partition(native *sarama.ProducerMessage, partitions int32) (int32, error) {
	choice, err := p.choose(native, partitions)
	if p.err != nil {
		return -1, p.err
	}
	return choice, err
}

func (p *partitioner) choose(native *sarama.ProducerMessage, partitions int32) (int32, error) {
	defer engine.Partitioner.Catch(&p.err)
	m := reveal(native)
	defer conceal(native, m)
	choice, err := p.inner.Partition(native, partitions)
	m.partitioned = err == nil && 0 <= choice && choice < partitions
	return choice, err
}

func reveal(native *sarama.ProducerMessage) *message {
	m, _ := native.Metadata.(*message)
	native.Metadata = m.Metadata
	return m
}

func conceal(native *sarama.ProducerMessage, m *message) { native.Metadata = m }
