package sim

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/stream/search"
)

// searcher carries out the steps of the real search. Its records are indexes into the input.
type searcher struct {
	*attempt
	core *search.Search[int]

	active   bool // records go through it
	over     bool
	redials  bool // a dial is under way
	stuck    bool // the handler is running
	unsent   []search.Item[int]
	sending  bool
	sentLast int
	barrier  commit.Barrier
}

func (s *searcher) ended() (bool, error) {
	last, ended := s.core.Ended()
	if last.Kind == search.Dropped {
		return true, fault.SendCancelled("", context.Canceled)
	}
	return ended, last.Err
}

func (s *searcher) hold(i int) (bool, error) {
	if ended, err := s.ended(); ended || !s.core.HasRoom() {
		return false, err
	}
	// A window takes about ten records.
	s.core.Hold(search.Item[int]{Record: i, Size: search.WindowBytes / 10, Topic: s.stream.id, Key: []byte{byte(s.stream.input[i].key)}})
	return true, nil
}

func (s *searcher) settled() (bool, error) {
	if s.core.Settled(s.core.Taken()) {
		return true, nil
	}
	if ended, err := s.ended(); ended || !s.aborted {
		return ended, err
	}
	return true, fault.Wrap(pawl.CodeProduceDataFailed, fmt.Errorf("stopped waiting: %w", context.Canceled))
}

func (s *searcher) drop() {
	if s.core.Drop(); s.redials {
		s.redialled(context.Canceled)
	}
}

func (s *searcher) redialled(err error) {
	if s.redials {
		s.redials = false
		if err != nil {
			err = fault.WithCode(pawl.CodeProduceDataFailed, err)
		}
		s.core.Done(search.Outcome{Err: err})
	}
}

func (s *searcher) advance() {
	for !s.over && !s.aborted && !s.redials && !s.stuck && (!s.sending || s.advanceSend()) {
		switch step := s.core.Next(); step.Kind {
		case search.Wait:
			return
		case search.Pass:
			_ = s.commit(step.Mark, commit.Passed)
		case search.Send:
			s.sending, s.unsent, s.barrier = true, step.Items, nil
		case search.Redial:
			_ = s.sender.cut()
			s.redials = true
			s.dial(s.redialled)
			if s.w.now < s.w.calmAt { // only a fault makes it hang
				s.p.after(lifecycle.DialTimeout, func() { s.redialled(errOutage) })
			}
		case search.DeadLetter:
			s.stuck = true
			s.deadLetter(step.Items[0].Record, func(err error) {
				s.stuck = false
				s.core.Done(search.Outcome{Err: err})
			})
		case search.Leave:
			s.over, s.active = true, false
		case search.Fail:
			s.over = true
			s.report(lifecycle.Failed{Err: step.Err})
		case search.Dropped:
			s.over = true
		}
	}
}

// advanceSend reports whether the batch has its outcome.
func (s *searcher) advanceSend() bool {
	var err error
	for len(s.unsent) > 0 && err == nil {
		var taken bool
		if taken, err = s.sender.offer(s.outgoing(s.unsent[0].Record)); !taken && err == nil {
			return false
		}
		s.sentLast, s.unsent = s.unsent[0].Record, s.unsent[1:]
	}
	if err == nil {
		if s.barrier == nil {
			s.barrier = s.sender.barrier()
		}
		var decided bool
		if decided, err = outcome(s.barrier); !decided {
			return false
		}
	}
	result := search.Outcome{Err: err, Refusal: refusalOf(err), Partition: s.stream.input[s.sentLast].partition()}
	if failure, ok := errors.AsType[*pawl.Error](err); ok {
		result.Partition = failure.Partition
	}
	s.sending = false
	s.core.Done(result)
	return true
}
