package pipeline

import (
	"context"
	"errors"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

// A broker refuses a whole batch for one record's fault, or for the batch's own
// size, and the sender latches. The stream then replays from its checkpoint, and a
// search stands between the source and the sender. It holds copies of a window of
// records, and sends them. If they are refused, it dials again and sends each half,
// and so on down to a record that is refused while alone in flight: that one is at
// fault. Halving always ends, and it needs no further replay.
//
// A position that is marked among held records reaches the committer only when all
// before it are delivered or dead-lettered. Nothing is skipped by its position or
// its number: the source may well give other records when it replays.

// searchPlan is what a stream remembers of refused batches across attempts.
type searchPlan struct {
	suspects   uint64 // records yet to pass through a search
	batchLimit int    // if not 0, larger windows have proved too big for good
	fruitless  bool   // nothing was stored since the last search began
}

// begin plans a search, and reports whether it is free of the restart budget.
func (p *searchPlan) begin(suspects uint64) (free bool) {
	free, p.fruitless, p.suspects = !p.fruitless, true, suspects
	return free
}

func (p *searchPlan) needed() bool { return p.suspects > 0 || p.batchLimit > 0 }

// refusal reports whether err says that records were refused for what they are,
// and whether for their size.
func refusal(err error) (refused, tooBig bool) {
	if !errors.Is(err, pawl.ErrProduceDataFailed) {
		return false, false
	}
	switch classify.Classify(err).Code {
	case "kafka_10", "kafka_18":
		return true, true
	case "kafka_32", "kafka_87":
		return true, false
	case "dead_letter_failed":
		return false, false
	}
	return errors.Is(err, producer.ErrInvalidRecord), false // an interceptor's doing
}

// isBatchRefusal reports whether err calls for a search.
func isBatchRefusal(err error) bool {
	_, known := errors.AsType[blamed](err)
	refused, _ := refusal(err)
	return refused && !known
}

// deliver gets each record of a window acknowledged or dead-lettered, in order. It
// reports whether one was dead-lettered.
func (s *search) deliver(window []heldRecord) (buried bool, err error) {
	size, tooBig := sizeOf(window), false
	if limit := s.plan.batchLimit; len(window) == 1 || limit == 0 || size <= limit {
		if err = s.sendAll(window); err == nil {
			return false, s.pass(window)
		}
		var refused bool
		if refused, tooBig = refusal(err); !refused {
			return false, err
		}
		if len(window) == 1 {
			return true, s.buryAlone(window, err)
		}
		if err = s.redial(); err != nil {
			return false, err
		}
	}
	for _, half := range [][]heldRecord{window[:len(window)/2], window[len(window)/2:]} {
		found, err := s.deliver(half)
		if err != nil {
			return false, err
		}
		buried = buried || found
	}
	if limit := s.plan.batchLimit; tooBig && !buried && (limit == 0 || size/2 < limit) {
		s.plan.batchLimit = size / 2
		s.log.Warn("batches were too big for the topic, and stay smaller from now on; "+
			"for full speed, lower the client's batch limit to the topic's max.message.bytes", "bytes", size/2)
	}
	return buried, nil
}

func (s *search) sendAll(window []heldRecord) error {
	sender := s.sender.Load()
	for i := range window {
		if err := sender.Send(s.work, window[i].record); err != nil {
			return err
		}
	}
	return sender.SnapshotState(s.work)
}

func (s *search) buryAlone(alone []heldRecord, why error) error {
	streak := s.refusals.next(s.board.read().Sender.Acknowledged)
	if err := s.bury(DeadLetter{Record: alone[0].record, At: alone[0].at, Err: why}, streak); err != nil {
		return err
	}
	s.exposed = true
	if err := s.redial(); err != nil {
		return err
	}
	return s.pass(alone)
}

// pass commits the last position that was marked among records that are now safe.
func (s *search) pass(safe []heldRecord) error {
	s.plan.suspects -= min(s.plan.suspects, uint64(len(safe)))
	for i := len(safe) - 1; i >= 0; i-- {
		if mark := safe[i].mark; mark != nil {
			return s.passMark(mark)
		}
	}
	return nil
}

func (s *search) passMark(m *heldMark) error {
	if m.position != s.reached {
		s.reached, s.exposed = m.position, false
	}
	return s.commit(m.position, m.records)
}

// redial replaces a sender that has latched.
func (s *search) redial() error {
	abort(s.sender.Load())
	// A stream that has been fenced, even during the dial, must not write again.
	if s.committer.Err() == nil {
		if err := s.dial(s.work); err != nil {
			return err
		}
	}
	return s.committer.Err()
}

// abort closes a sender without waiting for its records.
func abort(sender *producer.NonTransactionalSender) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = sender.Close(ctx) // its failure is known
}
