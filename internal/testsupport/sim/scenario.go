package sim

import (
	"fmt"
	"time"
)

type faultKind uint8

const (
	failedReply faultKind = iota
	lostReply
	lateReply
	lateRequest
	unclearReply
	deniedWrite
	stalledTopic
	movedLeader
	forgottenProducer
	throttled
	failedDial
	hungDial
	failedStore
	lostStoreReply
	lateStoreReply
	lateStoreWrite
	storeOutage
	failedSource
	hungSource
	failedConfirm
	hungConfirm
	failedHandler
	hungHandler
	crash
	freeze
	cancellation
	secondProcess
	deniedProcess
	faultKinds
)

var faultNames = [faultKinds]string{
	"Kafka refuses a request", "Kafka's reply is lost", "Kafka's reply is late", "a dead connection's request lands late",
	"Kafka answers with an unknown error", "Kafka denies a write", "a topic stalls", "a leader moves",
	"a partition forgets its producers", "a quota asks for a pause", "a dial fails", "a dial hangs",
	"the store fails", "the store's reply is lost", "the store's reply is late", "a store write lands after its timeout", "a process loses the store",
	"the source fails", "the source hangs", "Confirm fails", "Confirm hangs", "the handler fails", "the handler hangs",
	"a process crashes", "a process freezes", "a process is cancelled", "a second process starts", "a process with a wrong password starts",
}

// scenario is what a seed chooses before the run.
type scenario struct {
	streams []*stream
	topics  []*topic
	faults  uint32 // a bit for each kind; leaving kinds out lets the others meet more often
	calmAt  time.Duration

	standby, shared bool
	padding         int // bytes in each record
	maxRestarts     int
	interval, grace time.Duration
	buffer          int // records that a sender holds
	batchLimit      int // records that the topic takes at once
}

// flaw is what is wrong with a record.
type flaw uint8

const (
	good       flaw = iota
	invalid         // Kafka refuses its batch, and says why
	unreadable      // the source rejects it
)

type record struct {
	key  int
	flaw flaw
}

const partitions = 2

func (r record) partition() int32 { return int32(r.key % partitions) }

// stream is one input with its topic and its entry in the store. The position n covers the records
// below n.
type stream struct {
	id         string
	input      []record
	markEvery  int
	pace       time.Duration // the most that the source takes for a record
	steady     bool          // the pace is the same in every attempt
	endless    bool          // the source waits at the end of its input
	hasConfirm bool
	hasSlot    bool

	slot    *source // whose connection holds it
	topic   *topic
	arrived []bool
	last    [4]int // for each key, one more than its last record
	entry   entry
	// safe says of each record whether its acknowledgement has reached a sender, or it is a dead letter.
	safe []bool
}

func pick[T any](w *world, options ...T) T { return options[w.rng.IntN(len(options))] }

func (w *world) populate() {
	w.scenario = scenario{
		faults: w.rng.Uint32() & pick(w, w.rng.Uint32(), 1<<32-1), calmAt: w.between(0, pick(w, 3*time.Second, 15*time.Second, 40*time.Second)),
		standby: w.oneIn(3), shared: w.oneIn(4), maxRestarts: pick(w, -1, 10, 10, 3),
		interval: pick(w, 0, 50*time.Millisecond, time.Second), grace: pick(w, 10*time.Millisecond, 2*time.Second, 20*time.Second),
		buffer: pick(w, 1, 4, 100), batchLimit: pick(w, 3, 100, 100, 100), padding: pick(w, 0, 0, 0, 12_000),
	}
	w.logf("scenario: %+v", w.scenario)
	streams := 1
	if w.shared {
		streams += 1 + w.rng.IntN(2)
	}
	for i := range streams {
		w.streams = append(w.streams, w.newStream(fmt.Sprint("s", i)))
	}
	w.startProcess(false)
	if w.standby {
		w.after(w.between(0, time.Second), func() { w.startProcess(false) })
	}
	w.after(0, w.disturb)
}

func (w *world) pace() time.Duration {
	return pick(w, 0, 100*time.Microsecond, 20*time.Millisecond, 2*time.Second)
}

func (w *world) newStream(id string) *stream {
	s := &stream{
		id: id, input: make([]record, 4+w.rng.IntN(16)), markEvery: pick(w, 1, 1, 3, 100), endless: w.oneIn(2), hasConfirm: w.oneIn(2),
		pace: w.pace(), entry: entry{writers: map[int]string{}},
	}
	if len(w.topics) == 0 || w.oneIn(2) {
		w.topics = append(w.topics, &topic{name: id, leaders: [partitions]int32{0, pick[int32](w, 0, 1)}})
	}
	s.topic = w.topics[len(w.topics)-1]
	s.steady, s.hasSlot = w.oneIn(2), s.hasConfirm && w.oneIn(2)
	flawed := w.oneIn(2)
	for i := range s.input {
		if s.input[i].key = w.rng.IntN(4); flawed && w.oneIn(8) {
			s.input[i].flaw = pick(w, invalid, invalid, unreadable)
		}
	}
	s.safe, s.arrived = make([]bool, len(s.input)), make([]bool, len(s.input))
	w.logf("stream %s: input %v, a mark every %d, endless %v", id, s.input, s.markEvery, s.endless)
	return s
}

// disturb brings the faults that belong to no call, at random times.
func (w *world) disturb() {
	if w.calm() {
		return
	}
	w.after(w.between(0, pick(w, 5*time.Millisecond, 300*time.Millisecond, 3*time.Second, 8*time.Second)), w.disturb)
	if live := w.live(); len(live) > 0 {
		w.strike(pick(w, live...))
	}
}

// strike may bring a fault that belongs to no call on p. It is also called between p's steps.
func (w *world) strike(p *process) {
	switch {
	case w.fault(crash, 12):
		p.crash()
		w.replace(p)
	case w.fault(freeze, 4):
		p.frozenUntil = max(p.frozenUntil, w.now+w.between(0, 25*time.Second))
		w.logf("%s is frozen until %v", p.name, p.frozenUntil)
	case w.fault(cancellation, 8):
		p.cancel()
	case w.fault(storeOutage, 10):
		p.storeDownUntil = w.now + w.between(0, 25*time.Second)
	case w.fault(stalledTopic, 10):
		pick(w, w.streams...).topic.stalledUntil = w.now + w.between(0, 25*time.Second)
	case w.fault(movedLeader, 4):
		pick(w, w.topics...).leaders[w.rng.IntN(partitions)] ^= 1
	case len(w.live()) < 3 && w.fault(secondProcess, 10):
		w.startProcess(false)
	case w.fault(deniedProcess, 10):
		w.startProcess(true)
	}
}

func (w *world) live() (live []*process) {
	for _, p := range w.processes {
		if !p.dead && !p.denied {
			live = append(live, p)
		}
	}
	return live
}

// replace does what a process supervisor would once p has ended.
func (w *world) replace(p *process) {
	w.after(w.between(0, 2*time.Second), func() {
		if live := len(w.live()); !p.denied && (live == 0 || w.standby && live == 1) {
			w.startProcess(false)
		}
	})
}
