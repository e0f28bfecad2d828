package search

import (
	"bytes"
	"slices"
)

// A code such as UNKNOWN_SERVER_ERROR may be one record's fault, or a partition's, or
// nobody's. A trial tells them apart. It looks among the next held records for a witness:
// one that the same partition accepts. Then it sends the two in turns. The suspect is at
// fault only if it is refused every time and the witness never is. Otherwise the suspect has
// passed, or the attempt fails as it would have without a search.
//
// A witness goes ahead of the suspect, so it must not have the suspect's key. It is sent
// again in its turn.

// schedule is the order of the sends once there is a witness: s is the suspect, and w the
// witness. It has no period, so that a broker that fails every nth request cannot match it.
const schedule = "swwswsswwsswswws"

// maxCandidates bounds the records that are tried as a witness.
const maxCandidates = 256

type trial struct {
	refusal   error
	partition int32
	candidate int // index in held
	turn      int // index in schedule, or -1 until the candidate has proved a witness
}

// next returns the index of the record to send.
func (t *trial) next() int {
	if t.turn >= 0 && schedule[t.turn] == 's' {
		return 0
	}
	return t.candidate
}

func (s *Search[R]) beginTrial(o Outcome) {
	s.trial = &trial{refusal: o.Err, partition: o.Partition, turn: -1}
	s.nextCandidate()
}

// nextCandidate moves on to the next record of the suspect's topic that has another key.
func (s *Search[R]) nextCandidate() {
	t, suspect := s.trial, &s.held[0]
	found := slices.IndexFunc(s.held[t.candidate+1:min(len(s.held), maxCandidates)], func(item Item[R]) bool {
		return item.Topic == suspect.Topic && (suspect.Key == nil || !bytes.Equal(item.Key, suspect.Key))
	})
	if t.candidate += 1 + found; found < 0 || t.partition < 0 {
		s.fail(t.refusal)
	}
}

// tried takes the outcome of one of a trial's sends.
func (s *Search[R]) tried(o Outcome) {
	t := s.trial
	suspect := t.next() == 0
	s.latched = o.Err != nil
	switch {
	case suspect && o.Err == nil:
		s.trial, s.plan.Streak = nil, 0
		s.settleBatch()
	case suspect && o.Refusal == NotRefused:
		s.fail(o.Err)
	case !suspect && o.Err != nil:
		s.fail(t.refusal)
	case t.turn < 0 && o.Partition != t.partition:
		s.nextCandidate()
	case t.turn == len(schedule)-1:
		s.trial, s.culprit = nil, t.refusal
	default:
		t.turn++
	}
}
