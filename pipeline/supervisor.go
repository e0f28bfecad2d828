package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/wait"
)

// supervisor runs one stream's attempts, one after the other.
type supervisor struct {
	Stream
	*settings
	log   *slog.Logger
	board board // also holds the position and the restart budget

	// lease is acquired once, so that a restart cannot fence a newer writer.
	lease     *registry.Lease
	confirmed string // the last position that the source has been told of
	inDoubt   string // a position whose commit failed, and would be progress if it landed

	plan     searchPlan
	refusals refusals
	burying  chan struct{} // full while the dead-letter handler runs
}

func newSupervisor(stream Stream, settings *settings) *supervisor {
	s := &supervisor{Stream: stream, settings: settings, log: settings.logger.With("stream", stream.ID)}
	s.board.status = Status{Stream: stream.ID, State: StateStarting, RestartsLeft: settings.maxRestarts}
	s.burying = make(chan struct{}, 1)
	return s
}

// run returns the stream's terminal failure, or nil if it finished or was stopped.
func (s *supervisor) run(ctx context.Context) error {
	for {
		end := s.attempt(ctx)
		if end.err == nil {
			s.setState(end.state)
			return nil
		}
		failure := s.judge(end.err)
		s.board.countFailure(failure)

		pause, terminal := s.decide(ctx, failure, end)
		if terminal != nil {
			return s.terminate(terminal)
		}
		if !wait.Sleep(ctx, pause) {
			s.setState(StateStopped)
			return nil
		}
		s.board.update(func(st *Status) { st.Restarts++ })
	}
}

// decide returns the wait before the next attempt, or the terminal failure.
func (s *supervisor) decide(ctx context.Context, failure *pawl.Error, end ending) (time.Duration, *pawl.Error) {
	if end.stuck != nil && !errors.Is(failure, end.stuck) {
		return 0, remark(failure, end.stuck.Error())
	}
	if s.Source.OneShot || end.stuck != nil || ctx.Err() != nil {
		return 0, failure
	}
	search := end.suspects > 0
	if search && s.plan.begin(end.suspects) {
		s.setState(StateRestarting)
		s.log.Warn("a broker refused a batch; replaying in smaller ones to find the cause", "error", failure.Error())
		return 0, nil
	}
	if !search && s.isTerminal(failure) {
		return 0, failure
	}

	var left int
	s.board.update(func(st *Status) {
		if left = st.RestartsLeft; left > 0 {
			st.RestartsLeft, st.State = left-1, StateRestarting
		}
	})
	if left == 0 {
		return 0, remark(failure, fmt.Sprintf("gave up after %d restarts without progress", s.maxRestarts))
	}
	wait := s.backoff(s.maxRestarts - left)
	s.log.Warn("stream failed; restarting from its checkpoint",
		"in", wait.Round(time.Millisecond), "restarts_left", left-1, "verdict", failure.Verdict(), "error", failure.Error())
	return wait, nil
}

// remark returns failure with a reason why no restart follows.
func remark(failure *pawl.Error, reason string) *pawl.Error {
	longer := *failure
	longer.Err = fault.Pin(fmt.Errorf("%w; %s", failure.Err, reason), failure.Verdict())
	return &longer
}

func (s *supervisor) isTerminal(failure *pawl.Error) bool {
	v := failure.Verdict()
	if s.disposition != nil && !errors.Is(failure, checkpoint.ErrFenced) {
		v.Disposition = s.disposition(failure, v)
	}
	return v.Disposition == classify.Fatal
}

// backoff returns the wait after spent restarts without progress.
func (s *supervisor) backoff(spent int) time.Duration {
	d := s.minBackoff
	for ; spent > 0 && d < s.maxBackoff; spent-- {
		d += min(d, s.maxBackoff-d)
	}
	return d - rand.N(d/2+1) //nolint:gosec // jitter
}

// judge returns err as a *pawl.Error under the user's classifier. An error without
// a code is the source's.
func (s *supervisor) judge(err error) *pawl.Error {
	judged := *withCode(pawl.CodeSourceFailed, err)
	judged.Err = fault.Judge(s.classifier, judged.Err)
	return &judged
}

// withCode returns err itself if it is a *pawl.Error, and otherwise under code.
func withCode(code pawl.Code, err error) *pawl.Error {
	if e, ok := err.(*pawl.Error); ok && e != nil { //nolint:errorlint // a wrapper's text must not be lost
		return e
	}
	return fault.Wrap(code, err)
}

func (s *supervisor) terminate(failure *pawl.Error) error {
	s.board.update(func(st *Status) { st.State, st.LastFailure = StateFailed, failure })
	st := s.board.read()
	s.log.Error("stream failed for good", "position", fmt.Sprintf("%.256s", st.Position),
		"code", failure.Code, "verdict", failure.Verdict(), "error", failure.Error())
	if s.onTerminal != nil {
		s.onTerminal(st, failure)
	}
	return failure
}

func (s *supervisor) setState(state State) {
	s.board.update(func(st *Status) { st.State = state })
}

// refill restores the restart budget, and with it the shortest backoff.
func (s *supervisor) refill() {
	s.board.update(func(st *Status) { st.RestartsLeft, st.Failing = s.maxRestarts, false })
}
