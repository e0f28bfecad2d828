package sim

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

var (
	errSource  = errors.New("the source's connection broke")
	errHandler = fault.Unavailable("dead_letter_failed", errors.New("the dead-letter handler failed"))
)

// source is one call of Read.
type source struct {
	*attempt
	pace      time.Duration
	next      int
	connected bool // Confirm needs this
	working   bool // it is busy with something of its own, and notices nothing
	returned  bool
	flushing  *uint64
}

func newSource(a *attempt, from string) *source {
	s := &source{attempt: a, pace: a.stream.pace}
	if !a.stream.steady {
		s.pace = a.w.pace()
	}
	s.next, _ = strconv.Atoi(from)
	s.work(pick(a.w, 0, 0, 0, 1500*time.Millisecond), s.connect)
	return s
}

// work takes d, and then runs done.
func (s *source) work(d time.Duration, done func()) {
	s.working = true
	s.p.after(d, func() {
		if s.working = false; !s.returned {
			done()
		}
	})
}

func (s *source) interrupted() bool { return s.stopped || s.p.cancelled }

func (s *source) finish(err error) {
	s.releaseSlot()
	s.returned, s.refusal = true, cmp.Or(s.refusal, errClosed)
	s.report(lifecycle.SourceReturned{Err: err, Interrupted: s.interrupted(), Echo: errors.Is(err, context.Canceled)})
}

func (s *source) advance() {
	switch {
	case s.returned:
	case s.interrupted() && s.w.fault(hungSource, 30):
		s.returned = true
	case s.interrupted():
		s.stop()
	case s.working:
	case s.next < len(s.stream.input):
		s.handle()
	case !s.stream.endless:
		s.flushAndFinish()
	}
}

// stop returns in one of the ways that sources have.
func (s *source) stop() {
	if s.w.oneIn(3) && s.refusal == nil { // it was about to send
		err := fault.SendCancelled("", context.Canceled)
		s.sender.hole(err)
		s.finish(s.dropped(err))
		return
	}
	s.finish(pick(s.w, nil, context.Canceled, errSource))
}

func (s *source) handle() {
	if s.refusal != nil {
		s.finish(pick(s.w, s.refusal, nil)) // a source may ignore errors
		return
	}
	if s.stream.input[s.next].flaw == unreadable {
		s.working = true
		s.deadLetter(s.next, func(err error) {
			if s.working = false; !s.returned && s.dropped(err) == nil {
				s.sent()
			}
		})
		return
	}
	taken, err := s.sender.offer(s.outgoing(s.next))
	if s.dropped(err) != nil {
		s.finish(err)
	} else if taken {
		s.sent()
	}
}

func (a *attempt) outgoing(i int) outgoing { return outgoing{a.stream, i, a.epoch} }

func (s *source) sent() {
	s.handled++
	if s.next++; s.next%s.stream.markEvery == 0 || s.next == len(s.stream.input) {
		_ = s.mark(commit.Mark{Position: strconv.Itoa(s.next), Records: s.handled}) // the next send has its error
	}
	s.work(s.w.between(0, s.pace), func() {
		if s.w.fault(failedSource, 10) {
			s.work(s.w.between(0, pick(s.w, 0, 5*time.Second)), func() { s.finish(errSource) })
		}
	})
}

// flushAndFinish ends the input. A source with Confirm waits for it first, as its connection is needed.
func (s *source) flushAndFinish() {
	if !s.stream.hasConfirm || s.refusal != nil {
		s.finish(nil)
		return
	}
	if s.flushing == nil {
		s.offerStart()
		s.flushing = new(s.committer.Flush())
	}
	if err := s.committer.Err(); err != nil || s.committer.Reached(*s.flushing) {
		s.finish(s.dropped(err))
	}
}

// deadLetter calls the handler.
func (a *attempt) deadLetter(i int, done func(error)) {
	if err := a.guard(); err != nil {
		done(fault.WithCode(pawl.CodeProduceDataFailed, err))
		return
	}
	a.w.checkDeadLetter(a.stream, i)
	took := a.w.between(0, 20*time.Millisecond)
	if a.w.fault(hungHandler, 8) {
		took = a.w.between(0, time.Minute)
	}
	a.p.after(took, func() {
		if a.w.fault(failedHandler, 4) {
			done(fault.Wrap(pawl.CodeProduceDataFailed, errHandler))
			return
		}
		a.stream.safe[i] = true
		done(nil)
	})
}
