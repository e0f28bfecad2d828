package group

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/producer"
)

// stored is a batch of a log that a test makes up.
type stored struct {
	first, last int64
	epoch       int32
	millis      int64
	kept        []int64 // the offsets that compaction has left
}

func (s stored) encode() []byte {
	batch := kmsg.RecordBatch{
		FirstOffset: s.first, LastOffsetDelta: int32(s.last - s.first), PartitionLeaderEpoch: s.epoch, Magic: 2,
		FirstTimestamp: s.millis, MaxTimestamp: s.millis, ProducerID: -1, NumRecords: int32(len(s.kept)),
	}
	for _, offset := range s.kept {
		r := kmsg.Record{OffsetDelta: int32(offset - s.first), Value: []byte(value(s.epoch, offset))}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		batch.Records = r.AppendTo(batch.Records)
	}
	wire := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(wire[8:], uint32(len(wire)-12))
	binary.BigEndian.PutUint32(wire[17:], crc32.Checksum(wire[21:], crc32.MakeTable(crc32.Castagnoli)))
	return wire
}

// serve answers a member's fetches for partition 0 from a log, as Kafka does. Each answer has
// one batch, and all but the last byte of the next.
func (w *world) serve(batches ...stored) *atomic.Pointer[[]stored] {
	var log atomic.Pointer[[]stored]
	log.Store(&batches)
	w.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		fetch := r.(*kmsg.FetchRequest)
		if len(fetch.Topics) == 0 || fetch.Topics[0].Topic != input {
			return nil, nil, false
		}
		time.Sleep(time.Millisecond)
		answer := kmsg.FetchResponseTopic{Topic: input}
		for _, p := range fetch.Topics[0].Partitions {
			block := kmsg.NewFetchResponseTopicPartition()
			if block.Partition = p.Partition; p.Partition == 0 {
				fill(&block, p, *log.Load())
			}
			answer.Partitions = append(answer.Partitions, block)
		}
		response := r.ResponseKind().(*kmsg.FetchResponse)
		response.Topics = append(response.Topics, answer)
		return response, nil, true
	})
	return &log
}

func fill(block *kmsg.FetchResponseTopicPartition, p kmsg.FetchRequestTopicPartition, log []stored) {
	var common kmsg.FetchResponseTopicPartitionDivergingEpoch
	for _, batch := range log {
		if batch.epoch <= p.LastFetchedEpoch {
			common.Epoch, common.EndOffset = batch.epoch, batch.last+1
		}
	}
	if p.LastFetchedEpoch >= 0 && (common.Epoch < p.LastFetchedEpoch || common.EndOffset < p.FetchOffset) {
		block.DivergingEpoch = common
	} else if i := slices.IndexFunc(log, func(s stored) bool { return s.last >= p.FetchOffset }); i >= 0 {
		if block.RecordBatches = log[i].encode(); i+1 < len(log) {
			next := log[i+1].encode()
			block.RecordBatches = append(block.RecordBatches, next[:len(next)-1]...)
		}
	}
}

func TestGapsEmptyBatchesAndBatchesThatAreCutOff(t *testing.T) {
	w := newWorld(t)
	w.serve(stored{0, 4, 1, -1, []int64{1, 3}}, stored{9, 11, 2, -1, nil}, stored{12, 13, 2, -1, []int64{12, 13}}, stored{20, 24, 5, -1, []int64{20}})
	m := w.join(spec{})
	m.untilCommitted([partitions]int64{25})
	m.stop()
	assert.Equal(t, map[string]int{"1@1": 1, "1@3": 1, "2@12": 1, "2@13": 1, "5@20": 1}, w.found(output))
	assert.Len(t, m.log.With("joined the group"), 1)
}

func TestUncleanElectionSkipsNothing(t *testing.T) {
	t.Parallel()
	common := stored{0, 1, 1, -1, []int64{0, 1}}
	for name, c := range map[string]struct {
		lostEpoch int32
		restart   bool
	}{"running": {1, false}, "stopped": {1, true}, "a whole epoch": {2, true}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			log := w.serve(common, stored{2, 3, c.lostEpoch, -1, []int64{2, 3}})
			m := w.join(spec{})
			m.untilCommitted([partitions]int64{4})
			if c.restart {
				m.stop()
			}
			log.Store(&[]stored{common, {2, 4, 3, -1, []int64{2, 3, 4}}})
			if c.restart {
				m = w.join(spec{})
			}
			m.untilCommitted([partitions]int64{5})
			other := w.join(spec{}) // a later session must not go back again
			other.untilLogged("joined the group", 1)
			other.stop()
			m.untilLogged("joined the group", 4)
			m.stop()
			assert.Equal(t, map[string]int{"1@0": 1, "1@1": 1, value(c.lostEpoch, 2): 1, value(c.lostEpoch, 3): 1, "3@2": 1, "3@3": 1, "3@4": 1}, w.found(output))
			assert.Len(t, m.log.With("unclean leader election"), 1)
		})
	}
}

func TestTimestampsAreKeptAsTheyAre(t *testing.T) {
	w := newWorld(t)
	const millis, micros = 1_700_000_000_123, 1_700_000_000_123_456
	w.serve(stored{0, 0, 0, -1, []int64{0}}, stored{1, 1, 0, millis, []int64{1}}, stored{2, 2, 0, micros, []int64{2}})
	var seen sync.Map
	m := w.join(spec{transform: func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		seen.Store(m.Offset, m.Timestamp)
		return nil, nil
	}})
	m.untilCommitted([partitions]int64{3})
	m.stop()
	for offset, want := range []time.Time{{}, time.UnixMilli(millis), time.UnixMilli(micros)} {
		got, ok := seen.Load(int64(offset))
		require.True(t, ok)
		assert.Equal(t, want, got)
	}
}
