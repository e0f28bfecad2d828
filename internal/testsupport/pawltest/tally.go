//go:build unix

package pawltest

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// OutputTopic describes a topic that a Tally can judge: its brokers stamp each
// record with when they wrote it, by the clock that also times the checkpoints.
func OutputTopic(name string, partitions int32) kafkatest.Topic {
	return kafkatest.Topic{Name: name, Partitions: partitions, Configs: map[string]string{"message.timestamp.type": "LogAppendTime"}}
}

// Result is an audit's report, and more.
type Result struct {
	audit.Report
	// Checkpoints is how many were sampled.
	Checkpoints int
	// Late counts the records that were written only after a checkpoint had been
	// seen to cover them. A crash in between would have lost them.
	Late int64
	// Altered counts the records that have a value of the source's under another key. Any other value is Unexpected.
	Altered int64
	// OldAnswers describes each sample of a group's offsets that was behind the one
	// before. If there are no Rewinds, it was only the broker that was out of date.
	OldAnswers []string
}

func (r Result) String() string {
	return fmt.Sprintf("%v; %d checkpoints sampled, %d records written after theirs", r.Report, r.Checkpoints, r.Late)
}

// Tally audits a feed's records against a history and a topic.
type Tally struct {
	// Prepare, if set, sees each record of the topic first. It may change it, and returns false to leave it out.
	Prepare func(*kgo.Record) bool

	audit       *audit.Audit
	checkpoints int
	ahead       map[int32][]sample // those that may cover records yet to be added
	due         []int64            // by number: the Unix millisecond by which it had to be written
	keys        []uint32           // by number: a checksum of its key
}

// NewTally takes the history as it is now.
func NewTally(h *History) *Tally {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := &Tally{audit: audit.New(), ahead: maps.Clone(h.samples)}
	for partition, samples := range t.ahead {
		t.checkpoints += len(samples)
		for _, s := range samples {
			t.audit.Checkpoint(partition, s.position)
		}
	}
	return t
}

// Sent adds a record of the source, whose ID is its value: see [audit.Audit.Sent].
func (t *Tally) Sent(r audit.Record) error {
	n, err := numberOf(r.ID)
	if err != nil {
		return err
	}
	for int64(len(t.due)) <= n {
		t.due, t.keys = append(t.due, math.MaxInt64), append(t.keys, 0)
	}
	t.keys[n] = crc32.ChecksumIEEE(r.Key)
	ahead := t.ahead[r.Partition]
	for len(ahead) > 0 && ahead[0].position < r.Position {
		ahead = ahead[1:]
	}
	if t.ahead[r.Partition] = ahead; len(ahead) > 0 {
		t.due[n] = ahead[0].seen.UnixMilli()
	}
	return t.audit.Sent(r)
}

// Judge reads an [OutputTopic], once every record of the source has been added.
func (t *Tally) Judge(ctx context.Context, c *kafkatest.Cluster, topic string) (Result, error) {
	found, inTime := make([]bool, len(t.due)), make([]bool, len(t.due))
	var altered int64
	err := c.ReadTopic(ctx, topic, func(r *kgo.Record) error {
		if t.Prepare != nil && !t.Prepare(r) {
			return nil
		}
		if n, err := numberOf(r.Value); err == nil && 0 <= n && n < int64(len(t.due)) { // else the audit reports it
			found[n], inTime[n] = true, inTime[n] || r.Timestamp.UnixMilli() <= t.due[n]
			if crc32.ChecksumIEEE(r.Key) != t.keys[n] {
				altered++
			}
		}
		return t.audit.Found(audit.Record{ID: r.Value, Key: r.Key, Partition: r.Partition, Position: r.Offset})
	})
	result := Result{Report: t.audit.Report(), Checkpoints: t.checkpoints, Altered: altered}
	for n := range found {
		if found[n] && !inTime[n] {
			result.Late++
		}
	}
	return result, err
}
