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

// A witness is looked for among maxCandidates records, and no further once maxRefused of them
// have been refused too.
const maxCandidates, maxRefused = 256, 8

type trial struct {
	refusal   error
	partition int32
	candidate int   // index in held of the last record that was tried as a witness
	refused   []int // the suspect and the candidates that were refused; their keys have to wait
	turn      int   // index in schedule, or -1 until the candidate has proved a witness
}

func (s *Search[R]) beginTrial(o Outcome) {
	s.trial = &trial{refusal: o.Err, partition: o.Partition, refused: []int{0}, turn: -1}
}

func (t *trial) suspectsTurn() bool { return t.turn >= 0 && schedule[t.turn] == 's' }

func (s *Search[R]) trialStep() Step[R] {
	switch t := s.trial; {
	case t.suspectsTurn():
		return Step[R]{Kind: Send, Items: s.held[:1]}
	case t.turn >= 0 || t.partition >= 0 && len(t.refused) <= maxRefused && s.nextCandidate():
		return Step[R]{Kind: Send, Items: s.held[t.candidate:][:1]}
	default:
		return Step[R]{Kind: Fail, Err: t.refusal}
	}
}

// nextCandidate moves on to the next record of the suspect's topic that may go ahead, if there is one.
func (s *Search[R]) nextCandidate() bool {
	t := s.trial
	for t.candidate++; t.candidate < min(len(s.held), maxCandidates); t.candidate++ {
		item := &s.held[t.candidate]
		waits := item.Key != nil && slices.ContainsFunc(t.refused, func(i int) bool { return bytes.Equal(s.held[i].Key, item.Key) })
		if item.Topic == s.held[0].Topic && !waits {
			return true
		}
	}
	return false
}

// tried takes the outcome of one of a trial's sends.
func (s *Search[R]) tried(o Outcome) {
	t := s.trial
	s.latched = o.Err != nil
	switch {
	case o.Err != nil && o.Refusal == NotRefused:
		s.fail(o.Err)
	case t.suspectsTurn() && o.Err == nil:
		s.trial, s.plan.Streak = nil, 0
		s.settleBatch()
	case t.turn < 0 && o.Err != nil:
		t.refused = append(t.refused, t.candidate)
	case t.turn < 0 && o.Partition != t.partition:
	case !t.suspectsTurn() && o.Err != nil:
		s.fail(t.refusal)
	case t.turn == len(schedule)-1:
		s.trial, s.culprit = nil, t.refusal
	default:
		t.turn++
	}
}
