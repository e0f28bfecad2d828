package group

import (
	"encoding/binary"
	"slices"
	"sync"
)

// epochs notes which leader wrote the records that a session has read of one partition. An unclean
// election can put other records at the same offsets. So each fetch and each commit names the epoch of
// the record before its offset, and a leader that lacks that record answers where the logs diverge.
type epochs struct {
	mu     sync.Mutex
	starts []epochStart // in the order of their offsets
}

type epochStart struct {
	first int64
	epoch int32
}

// before returns the epoch of the record before next, or unknown.
func (e *epochs) before(next int64) int32 {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, start := range slices.Backward(e.starts) {
		if start.first < next {
			return start.epoch
		}
	}
	return unknown
}

func (e *epochs) note(first int64, epoch int32) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.starts) == 0 || e.starts[len(e.starts)-1].epoch != epoch {
		e.starts = append(e.starts, epochStart{first, epoch})
	}
}

// noteBatches notes the batches that begin below end. The decoded records would not do, since
// they leave out markers and aborted transactions.
func (e *epochs) noteBatches(batches []byte, end int64) {
	const lengthAt, epochAt, magicAt = 8, 12, 16
	for len(batches) > magicAt {
		first, size := int64(binary.BigEndian.Uint64(batches)), epochAt+int64(binary.BigEndian.Uint32(batches[lengthAt:])) //nolint:gosec // signed on the wire
		if first >= end || size > int64(len(batches)) {
			return
		}
		if batches[magicAt] < 2 { // the formats before Kafka 0.11 have none
			e.note(first, unknown)
		} else {
			e.note(first, int32(binary.BigEndian.Uint32(batches[epochAt:]))) //nolint:gosec // signed on the wire
		}
		batches = batches[size:]
	}
}
