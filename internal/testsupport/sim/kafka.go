package sim

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
)

// Kafka's codes that the model answers with.
const (
	codeUnknown, codeNotLeader, codeTimedOut, codeTooLarge, codeNotEnoughReplicas = -1, 6, 7, 10, 19
	codeDenied, codeOutOfOrder, codeOldEpoch, codeInvalid                         = 29, 45, 47, 87
)

// topic is a model of a topic under the rules that e2e/kafka/broker_test.go shows on Apache Kafka.
type topic struct {
	name         string
	leaders      [partitions]int32
	producers    [partitions]map[int64]*producerState
	forgotten    [partitions]bool // the partition has lost its producers' state, and with it any fence
	stalledUntil time.Duration
}

// producerState is what a partition knows of a producer id.
type producerState struct {
	epoch  int16
	recent [][2]int32 // the first and the next sequence number of its last five batches
}

// outgoing is a record on its way.
type outgoing struct {
	stream *stream
	index  int
	epoch  int // of the attempt that sent it
}

func (w *world) encode(o outgoing) []byte {
	value := binary.BigEndian.AppendUint32([]byte{byte(slices.Index(w.streams, o.stream)), byte(o.index)}, uint32(o.epoch))
	return append(value, make([]byte, w.padding)...)
}

func (w *world) decode(data *batch.Records) (records []outgoing) {
	for _, r := range data.All() {
		_, value, _ := r.Fields()
		records = append(records, outgoing{w.streams[value[0]], int(value[1]), int(binary.BigEndian.Uint32(value[2:]))})
	}
	return records
}

// written is a batch as it is on the wire.
type written struct {
	topic     *topic
	partition int32
	producer  batch.Producer
	records   []outgoing
}

// serve is a broker's handling of a request. A late one comes from a connection that was given up.
func (w *world) serve(broker int32, request []written, late bool) []core.Result {
	results := make([]core.Result, len(request))
	for i, b := range request {
		listedAgain := slices.ContainsFunc(request[i+1:], func(o written) bool { return o.topic == b.topic && o.partition == b.partition })
		code := int16(0)
		switch {
		case listedAgain: // it is dropped, and acknowledged
		case b.topic.leaders[b.partition] != broker:
			code = codeNotLeader
		case w.now < b.topic.stalledUntil, w.fault(failedReply, 15):
			code = codeNotEnoughReplicas
		case w.fault(deniedWrite, 100):
			code = codeDenied
		case w.fault(unclearReply, 15):
			if code = codeUnknown; w.oneIn(2) {
				w.append(b, late)
			}
		default:
			if code = w.append(b, late); code == 0 && w.fault(failedReply, 15) {
				code = pick[int16](w, codeTimedOut, codeNotLeader)
			}
		}
		if results[i] = (core.Result{Answered: true, Code: code}); code == codeNotEnoughReplicas && w.oneIn(8) {
			results[i] = core.Result{} // the response lacks it
		}
	}
	return results
}

// fenceEpoch is the lowest epoch that only a fence has.
const fenceEpoch = 16_001

// append writes a batch, unless the partition refuses it or takes it for a duplicate.
func (w *world) append(b written, late bool) int16 {
	if len(b.records) > w.batchLimit {
		return codeTooLarge
	}
	for _, o := range b.records {
		if o.stream.input[o.index].flaw == invalid {
			return codeInvalid
		}
	}
	states, p := &b.topic.producers[b.partition], b.producer
	if w.fault(forgottenProducer, 30) {
		*states, b.topic.forgotten[b.partition] = nil, true
	}
	if *states == nil {
		*states = map[int64]*producerState{}
	}
	sequences := [2]int32{p.Sequence, p.Sequence + int32(len(b.records))}
	state := (*states)[p.ID]
	fenced := state != nil && state.epoch >= fenceEpoch
	switch {
	case sequences[1] < sequences[0]:
		w.violate("a batch spans the wrap of the sequence numbers")
	case state == nil, p.Epoch > state.epoch && p.Sequence == 0: // without state, any sequence number will do
		(*states)[p.ID] = &producerState{p.Epoch, [][2]int32{sequences}}
	case p.Epoch < state.epoch:
		w.note(refusedByFence)
		return codeOldEpoch
	case p.Epoch == state.epoch && slices.Contains(state.recent, sequences):
		w.note("a duplicate is matched")
		return 0
	case p.Epoch > state.epoch, p.Sequence != state.recent[len(state.recent)-1][1]:
		if !late && !b.topic.forgotten[b.partition] {
			w.violate("producer %d sent sequence number %d out of order", p.ID, p.Sequence)
		}
		return codeOutOfOrder
	default:
		state.recent = append(state.recent[max(len(state.recent)-4, 0):], sequences)
	}
	for _, o := range b.records {
		s := o.stream
		if w.tracing {
			w.logf("Kafka has %s record %d from %+v (late: %v)", s.id, o.index, p, late)
		}
		w.checkArrival(s, o.index)
		s.arrived[o.index] = true
		// A fence goes with the partition's state, and a stream remembers only so many writers that are yet to be fenced.
		unfenceable := (late || o.epoch != s.entry.epoch) && (b.topic.forgotten[b.partition] || s.entry.crowded && !fenced)
		if last := &s.last[s.input[o.index].key]; !unfenceable || o.index >= *last {
			*last = o.index + 1
		}
	}
	return 0
}
