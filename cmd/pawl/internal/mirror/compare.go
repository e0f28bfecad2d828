package mirror

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
)

// errOtherTimestamps says that copies cannot have the timestamps of their originals: the output's
// brokers set their own, or an original has none.
var errOtherTimestamps = errors.New("timestamps cannot be compared")

// comparison looks for the records of a mirror's inputs in its outputs. A copy does not say where
// it came from, so records are matched by their content.
type comparison struct {
	route
	keepPartitions bool
	deadLetter     string
	last, patience time.Duration

	since time.Time // zero for all records
	dead  map[[sha256.Size]byte]bool
}

// deadRecord identifies the record that a dead letter excuses. Its place is not enough: a topic
// that is created again, or another cluster's, has other records at the same offsets.
func deadRecord(at string, r *kgo.Record) [sha256.Size]byte {
	return sha256.Sum256(appendFields(binary.AppendVarint([]byte(at+"\n"), max(-1, r.Timestamp.UnixMilli())), r))
}

func (c *comparison) excuse(l deadletter.Letter) {
	r := kgo.Record{Key: l.Record.Key, Value: l.Record.Value, Timestamp: l.Record.Timestamp}
	for _, h := range l.Record.Headers {
		r.Headers = append(r.Headers, kgo.RecordHeader(h))
	}
	c.dead[deadRecord(l.At, &r)] = true
}

// findings is the result for one output.
type findings struct {
	audit.Report
	partitions []string // by the report's number for an input partition: its locator's name
	excused    int64    // dead letters
	ahead      int64    // the inputs' offsets beyond the group's
}

func (c *comparison) audit(ctx context.Context, inputs []string, output string, offsets kadm.OffsetResponses, withTimestamps bool) (*findings, error) {
	result, tally := &findings{}, audit.New()
	var id []byte
	for _, input := range inputs {
		ranges, err := c.from.Ranges(ctx, input, c.since)
		if err != nil {
			return nil, err
		}
		numbers := map[int32]int32{} // the audit's number for each partition
		for _, p := range slices.Sorted(maps.Keys(ranges)) {
			r, committed := ranges[p], offsets[input][p].At
			result.ahead += max(0, r.To-max(r.From, committed))
			ranges[p] = connect.Range{From: r.From, To: min(r.To, committed)}
			numbers[p] = int32(len(result.partitions))
			result.partitions = append(result.partitions, fmt.Sprintf("%s/%d offset", input, p))
			tally.Checkpoint(numbers[p], math.MaxInt64) // only covered records are read
		}
		err = c.from.ReadRanges(ctx, input, ranges, c.patience, func(r *kgo.Record) error {
			number := numbers[r.Partition]
			switch {
			case r.Timestamp.UnixMilli() < c.since.UnixMilli():
				return nil
			case withTimestamps && r.Timestamp.UnixMilli() < 0:
				return errOtherTimestamps
			case len(c.dead) > 0 && c.dead[deadRecord(pipeline.Locator{Name: result.partitions[number], Number: r.Offset}.String(), r)]:
				result.excused++
				return nil
			}
			id = c.appendContent(id[:0], r, withTimestamps)
			return tally.Sent(audit.Record{ID: id, Partition: number, Position: r.Offset})
		}, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		if err != nil {
			return nil, err
		}
	}

	ranges, err := c.to.Ranges(ctx, output, c.since)
	if err != nil {
		return nil, err
	}
	err = c.to.ReadRanges(ctx, output, ranges, c.patience, func(r *kgo.Record) error {
		const logAppendTime = 1
		if withTimestamps && r.Attrs.TimestampType() == logAppendTime {
			return errOtherTimestamps
		}
		id = c.appendContent(id[:0], r, withTimestamps)
		return tally.Found(audit.Record{ID: id, Partition: r.Partition, Position: r.Offset})
	})
	result.Report = tally.Report()
	return result, err
}

// appendContent appends all that a copy shares with its original.
func (c *comparison) appendContent(id []byte, r *kgo.Record, withTimestamp bool) []byte {
	if withTimestamp {
		id = binary.AppendVarint(id, r.Timestamp.UnixMilli())
	}
	if c.keepPartitions {
		id = binary.AppendVarint(id, int64(r.Partition))
	}
	return appendFields(id, r)
}

// appendFields appends a record's key, value and headers.
func appendFields(id []byte, r *kgo.Record) []byte {
	id = appendNullable(appendNullable(id, r.Key), r.Value)
	for _, h := range r.Headers {
		id = appendNullable(append(binary.AppendVarint(id, int64(len(h.Key))), h.Key...), h.Value)
	}
	return id
}

// appendNullable tells nil from empty, as a tombstone needs.
func appendNullable(id, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(id, -1)
	}
	return append(binary.AppendVarint(id, int64(len(field))), field...)
}
