package transport

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/fault"
)

// Partitioner places the records of one topic. Its calls never overlap.
type Partitioner[R any] interface {
	// Partition returns one of the layout's partitions.
	Partition(r *R, l *Layout) (int32, error)
}

// BatchListener is a Partitioner that is told, and asked again, when its choice would begin a batch.
type BatchListener interface{ OnNewBatch() }

// Layout is a topic's partitions. It never changes.
type Layout struct {
	// Writable are those of All that have a leader, or all if none has.
	All, Writable []int32
	// Backlog returns how many records are pending for a partition.
	Backlog func(partition int32) int
}

// NewLayout returns the layout of partitions with these leaders.
func NewLayout(leaders []int32, backlog func(partition int32) int) *Layout {
	l := &Layout{Backlog: backlog}
	for i, leader := range leaders {
		partition := int32(i) //nolint:gosec // a count of partitions
		if l.All = append(l.All, partition); leader != core.NoLeader {
			l.Writable = append(l.Writable, partition)
		}
	}
	if l.Writable == nil {
		l.Writable = l.All
	}
	return l
}

// ByJavaHash returns the partition in which Kafka's Java client puts a key, by MurmurHash2. Both clients
// have that only inside a partitioner, which takes a lock and two copies of the record.
//
//nolint:gosec // lengths
func (l *Layout) ByJavaHash(key []byte) int32 {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	hash := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		word := binary.LittleEndian.Uint32(key) * mix
		hash = hash*mix ^ (word^word>>24)*mix
	}
	if len(key) > 0 {
		for i, b := range key {
			hash ^= uint32(b) << (8 * i)
		}
		hash *= mix
	}
	hash = (hash ^ hash>>13) * mix
	return int32((hash ^ hash>>15) & math.MaxInt32 % uint32(len(l.All)))
}

// Chosen returns choices[i], unless a partitioner has chosen what is not there.
func Chosen(choices []int32, i int) (int32, error) {
	if i < 0 || i >= len(choices) {
		return -1, fault.Fatal("kafka_invalid_partition", fmt.Errorf("%w: it chose partition %d of %d", sarama.ErrInvalidPartition, i, len(choices)))
	}
	return choices[i], nil
}
