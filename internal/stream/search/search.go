// Package search finds the record for which a broker refuses a batch.
//
// A broker refuses a whole batch for one record's fault, or for the batch's own size, and
// the sender latches. The stream then replays from its checkpoint, and a Search stands
// between the source and the sender. It holds copies of records, and has them sent a batch
// at a time. A refused batch is sent again in halves, on a new sender, down to a record that
// is refused while alone in flight: that one is at fault. Halving always ends, and it needs
// no further replay.
//
// A position that is marked among held records is passed on only when all before it are
// delivered or dead-lettered. Nothing is skipped by its position or its number: the source
// may well give other records when it replays.
//
// The package has no I/O, clock, lock or goroutine. Its caller carries out one Step at a time.
package search

import "slices"

// WindowBytes is how much a search holds before the source has to wait. As much again may
// be on its way.
const WindowBytes = 1 << 20

// Refusal is what a failure says about the records that were sent.
type Refusal uint8

// The kinds of refusal.
const (
	NotRefused Refusal = iota // an outage, a denied login: nothing to search for
	Invalid                   // one of the records is invalid
	TooLarge                  // one of the records, or the batch, is too large
	Unclear                   // a code that may or may not be one record's fault; see trial.go
)

// Plan is what a stream remembers of refused batches from one attempt to the next.
type Plan struct {
	Suspects   uint64 // records that have yet to pass through a search
	TryUnclear bool   // an Unclear refusal is searched too
	BatchLimit int    // if not 0, larger batches have proved too big for good
	// Streak counts the dead letters since a record was last delivered. It outlasts
	// attempts, since each of a slow source's records can cause a replay.
	Streak int
}

// Needed reports whether the next attempt begins with a search.
func (p Plan) Needed() bool { return p.Suspects > 0 || p.BatchLimit > 0 }

// Mark is a position with the number of records behind it.
type Mark struct {
	Position string
	Records  uint64
}

// Item is a held record.
type Item[R any] struct {
	Record R
	Size   int
	Topic  string
	Key    []byte // nil if it has none

	mark *Mark // the last that was made right after it
}

// StepKind says what a Step asks for.
type StepKind uint8

// The kinds of step. Done answers Send, Redial and DeadLetter; the others need no answer.
const (
	Wait       StepKind = iota // nothing, until the source gives more
	Send                       // send Items, and wait for their acknowledgements
	Redial                     // replace the sender, which has latched
	DeadLetter                 // hand Items[0] to the handler; Err says why
	Pass                       // give Mark to the committer; it needs no barrier
	Leave                      // the search is over, and records may go straight to the sender
	Fail                       // the attempt fails with Err
	Dropped                    // the stream is stopping, and what was held is dropped
)

// Step is what the caller is to do next. Items is valid until the next call of Done.
type Step[R any] struct {
	Kind  StepKind
	Items []Item[R]
	Mark  Mark
	Err   error
}

// Outcome is how a step went.
type Outcome struct {
	Err     error
	Refusal Refusal // what Err says
	// Partition is where a lone record was acknowledged or refused, or -1.
	Partition int32
}

// Search is the search of one attempt. R is the caller's copy of a record.
type Search[R any] struct {
	plan Plan

	held  []Item[R] // oldest first; the batches come off its front
	fresh int       // bytes of the records and marks that are in no batch yet
	ready *Mark     // has nothing held before it

	batches []int      // lengths of the batches to send; the last goes first
	refused []tooLarge // the batches refused for their size whose halves are on their way
	trial   *trial
	culprit error // why held[0] is at fault, if it is
	latched bool  // the sender must be replaced

	taken, settled uint64 // records ever held, and delivered or dead-lettered
	deadLetters    uint64
	passed         string // the last position passed on
	// exposed says that no new position has followed the last dead letter, so that a
	// replay would meet that record again.
	exposed bool

	step StepKind // the last that Next gave
	end  *Step[R] // set once the search takes nothing more
	drop bool
}

// tooLarge is a batch that was refused for its size. If all of it passes in smaller
// batches, no record was at fault.
type tooLarge struct {
	size        int
	end         uint64 // settled, once all of it is
	deadLetters uint64 // when it was refused
}

// New returns the search of an attempt that starts at the position from.
func New[R any](plan Plan, from string) *Search[R] { return &Search[R]{plan: plan, passed: from} }

// Plan returns what the next attempt must know.
func (s *Search[R]) Plan() Plan { return s.plan }

// Ended returns the search's last step, if it has been given: Leave, Fail or Dropped.
func (s *Search[R]) Ended() (last Step[R], ended bool) {
	if s.end == nil {
		return Step[R]{}, false
	}
	return *s.end, true
}

// HasRoom reports whether Hold may be called. A search that is about to end takes nothing
// new, or a fast source would keep it going.
func (s *Search[R]) HasRoom() bool {
	return s.end == nil && s.fresh < WindowBytes && (s.plan.Needed() || s.exposed)
}

// Hold adds a record.
func (s *Search[R]) Hold(item Item[R]) {
	s.held = append(s.held, item)
	s.fresh += item.Size
	s.taken++
}

// HoldMark keeps m behind the held records. After Fail or Dropped it is never passed on.
func (s *Search[R]) HoldMark(m Mark) {
	if len(s.held) == 0 {
		s.ready = &m
		return
	}
	last := &s.held[len(s.held)-1]
	if last.mark != nil {
		s.fresh -= len(last.mark.Position)
	}
	last.mark = &m
	s.fresh += len(m.Position)
}

// Taken returns how many records were ever held, for Settled.
func (s *Search[R]) Taken() uint64 { return s.taken }

// Settled reports whether that many records are delivered or dead-lettered, and the marks
// among them given out.
func (s *Search[R]) Settled(taken uint64) bool { return s.settled >= taken && s.ready == nil }

// Drop ends the search once the step under way is done. No stored position covers a held
// record, so the next run reads it again.
func (s *Search[R]) Drop() { s.drop = true }

// Next returns the next step.
func (s *Search[R]) Next() Step[R] {
	step := s.choose()
	if s.step = step.Kind; step.Kind >= Leave {
		s.end = &step
	}
	return step
}

func (s *Search[R]) choose() Step[R] {
	switch {
	case s.end != nil:
		return *s.end
	case s.ready != nil:
		m := *s.ready
		if s.ready = nil; m.Position != s.passed {
			s.passed, s.exposed = m.Position, false
		}
		return Step[R]{Kind: Pass, Mark: m}
	case s.drop:
		return Step[R]{Kind: Dropped}
	case s.culprit != nil:
		return Step[R]{Kind: DeadLetter, Items: s.held[:1], Err: s.culprit}
	case s.latched:
		return Step[R]{Kind: Redial}
	case s.trial != nil:
		return s.trialStep()
	case len(s.held) > 0:
		return Step[R]{Kind: Send, Items: s.nextBatch()}
	case s.plan.Needed() || s.exposed:
		return Step[R]{Kind: Wait}
	}
	return Step[R]{Kind: Leave}
}

func (s *Search[R]) nextBatch() []Item[R] {
	if len(s.batches) == 0 {
		s.batches, s.fresh = append(s.batches, len(s.held)), 0
	}
	for s.plan.BatchLimit > 0 && len(s.batch()) > 1 && size(s.batch()) > s.plan.BatchLimit {
		s.halve()
	}
	return s.batch()
}

func (s *Search[R]) batch() []Item[R] { return s.held[:s.batches[len(s.batches)-1]] }

func (s *Search[R]) halve() {
	last := len(s.batches) - 1
	n := s.batches[last]
	s.batches = append(s.batches[:last], n-n/2, n/2)
}

func size[R any](items []Item[R]) (bytes int) {
	for i := range items {
		bytes += items[i].Size
	}
	return bytes
}

// Done takes the outcome of the last step.
func (s *Search[R]) Done(o Outcome) {
	switch {
	case s.step == Send && s.trial != nil:
		s.tried(o)
	case s.step == Send && o.Err != nil:
		s.sendFailed(o)
	case s.step == Redial && o.Err != nil && s.drop: // the stop may have cut it short
	case o.Err != nil:
		s.fail(o.Err)
	case s.step == Send:
		s.plan.Streak = 0
		s.settleBatch()
	case s.step == DeadLetter:
		s.culprit, s.exposed = nil, true
		s.deadLetters++
		s.plan.Streak++
		s.settleBatch()
	case s.step == Redial:
		s.latched = false
	}
}

func (s *Search[R]) fail(err error) { s.end = &Step[R]{Kind: Fail, Err: err} }

func (s *Search[R]) sendFailed(o Outcome) {
	batch := s.batch()
	s.latched = true
	switch {
	case o.Refusal == NotRefused, o.Refusal == Unclear && !s.plan.TryUnclear:
		s.fail(o.Err)
	case len(batch) > 1:
		if o.Refusal == TooLarge {
			s.refused = append(s.refused, tooLarge{size(batch), s.settled + uint64(len(batch)), s.deadLetters})
		}
		s.halve()
	case o.Refusal == Unclear:
		s.beginTrial(o)
	default:
		s.culprit = o.Err
	}
}

// settleBatch lets go of the batch in front, which is delivered or dead-lettered.
func (s *Search[R]) settleBatch() {
	batch := s.batch()
	for _, item := range slices.Backward(batch) {
		if item.mark != nil {
			s.ready = item.mark
			break
		}
	}
	n := uint64(len(batch))
	clear(batch)
	s.held, s.batches = s.held[n:], s.batches[:len(s.batches)-1]
	s.settled += n
	s.plan.Suspects -= min(s.plan.Suspects, n)
	s.plan.TryUnclear = s.plan.TryUnclear && (s.plan.Suspects > 0 || len(s.held) > 0)

	for last := len(s.refused) - 1; last >= 0 && s.refused[last].end <= s.settled; last-- {
		if r := s.refused[last]; r.deadLetters == s.deadLetters && (s.plan.BatchLimit == 0 || r.size/2 < s.plan.BatchLimit) {
			s.plan.BatchLimit = r.size / 2
		}
		s.refused = s.refused[:last]
	}
}
