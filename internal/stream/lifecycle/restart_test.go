package lifecycle

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
)

func TestBackoffDoublesUntilTheRestartsAreSpent(t *testing.T) {
	s := reads(t, Config{MaxRestarts: 5})
	s.cfg.MaxBackoff, s.cfg.Jitter = 6*time.Second, func(limit time.Duration) time.Duration { return limit }
	for i, seconds := range []int{1, 2, 4, 6, 6} {
		require.Equal(t, "CountFailure Log", s.crash())
		assert.Equal(t, Restarting, s.Status().State)
		s.expectIn(time.Duration(seconds)*time.Second/2, "Dial")
		s.expect("Read", Dialled{})
		assert.EqualValues(t, i+1, s.Status().Restarts)
		assert.Equal(t, 4-i, s.Status().RestartsLeft)
	}
	require.Equal(t, "CountFailure End", s.crash())
	assert.ErrorContains(t, s.outcome.failure, "gave up after 5 restarts")
}

func TestUnlimitedRestartsAreShownAsMinusOne(t *testing.T) {
	s := reads(t, Config{MaxRestarts: -5, HasConfirm: true})
	s.crash()
	assert.Equal(t, -1, s.Status().RestartsLeft)
	s.expectIn(time.Second, "Dial")
	s.play(Dialled{}, Commit{Position: "1", Records: 1}, Confirmed{})
	assert.Equal(t, -1, s.Status().RestartsLeft)
}

func TestOnlyAStoredPositionThatCoversANewRecordIsProgress(t *testing.T) {
	for _, hasStore := range []bool{false, true} {
		s := reads(t, Config{HasStore: hasStore, HasConfirm: !hasStore, MaxRestarts: 3})
		commit := func(position string, records uint64) int {
			if s.play(Commit{Position: position, Records: records}); hasStore {
				s.expect("CommitDone", at(position))
			} else {
				s.expect("CommitDone", Confirmed{})
			}
			return s.Status().RestartsLeft
		}
		s.crash()
		s.expectIn(time.Second, "Dial")
		if s.play(Dialled{}); hasStore {
			s.play(at("0"))
		}
		assert.Equal(t, 2, commit("1", 0))
		assert.Equal(t, 3, commit("2", 1))
		assert.False(t, s.Status().Failing)
	}
}

func TestSaveThatFailedIsProgressOnlyIfItLanded(t *testing.T) {
	for position, want := range map[string]int{"0": 2, "1": 3} {
		s := reads(t, Config{HasStore: true, MaxRestarts: 3})
		s.play(Commit{Position: "1", Records: 1}, StoreAnswered{Err: errDown})
		s.crash()
		s.expectIn(time.Second, "Dial")
		s.expect("Read", Dialled{}, at(position))
		assert.Equal(t, want, s.Status().RestartsLeft)
	}
}

func TestAttemptThatStaysHealthyEarnsItsRestartsBack(t *testing.T) {
	restarted := func() *story {
		s := reads(t, Config{MaxRestarts: 3, HealthyRefill: time.Minute})
		s.crash()
		s.expectIn(time.Second, "Dial")
		s.play(Dialled{}, Tick{Healthy: true})
		return s
	}
	s := restarted()
	s.expectIn(time.Minute, "")
	s.expectIn(time.Second, "")
	assert.Equal(t, 2, s.Status().RestartsLeft)
	s.now = s.Wake()
	s.play(Tick{Healthy: true})
	assert.Equal(t, 3, s.Status().RestartsLeft)
	assert.Equal(t, Never, s.Wake())

	for _, e := range []Event{Failed{Err: errDown}, SourceReturned{}} {
		s = restarted()
		s.play(e)
		s.now += time.Minute
		s.play(Tick{Healthy: true})
		assert.Equal(t, 2, s.Status().RestartsLeft, "after %T", e)
	}
}

func TestOnlyTheFirstSearchIsFree(t *testing.T) {
	s := reads(t, Config{MaxRestarts: 3})
	for _, want := range []string{"CountFailure Log Dial", "CountFailure Log"} {
		s.windDown(SourceReturned{Err: errDown})
		verdict := s.verdict(false)
		verdict.Search = true
		s.expect(want, verdict)
		s.play(Dialled{})
	}
	assert.Equal(t, 2, s.Status().RestartsLeft)
}

func TestDialThatFailsOrHangsFailsTheAttempt(t *testing.T) {
	s := newStory(t, Config{MaxRestarts: 2})
	s.expect("Dispose", Tick{}, Dialled{Err: errDown})
	s.expect("Judge", Disposed{})
	require.ErrorIs(t, s.judging, pawl.ErrProduceDataFailed)
	s.play(s.verdict(false))
	s.expectIn(time.Second, "Dial")
	s.expect("", Failed{Err: errDown}, Commit{Position: "1"}, SourceReturned{})
	s.expectIn(5*time.Minute, "Dispose")
	s.expect("", Dialled{})
	s.expect("Judge", Disposed{})
	require.ErrorContains(t, s.judging, "did not return within 5m")
}

func TestCancelledStreamFailsOnlyIfItHadReadOrTheFailureIsFinal(t *testing.T) {
	for fatal, want := range map[bool]State{false: Stopped, true: Terminal} {
		s := newStory(t, Config{MaxRestarts: 1})
		s.play(Tick{}, Dialled{Err: errDown}, Cancelled{}, Disposed{})
		s.play(s.verdict(fatal))
		assert.Equal(t, want, s.Status().State)
	}
	s := reads(t, Config{MaxRestarts: 1})
	s.play(Failed{Err: errDown}, Cancelled{})
	s.crash()
	assert.Equal(t, Terminal, s.Status().State)
}

func TestHowAnAttemptEnds(t *testing.T) {
	var (
		cut     = fault.SendCancelled("", context.Canceled)
		refused = fault.Wrap(pawl.CodeSourceFailed, sarama.ErrTopicAuthorizationFailed)
		other   = errors.New("in the driver's own words")
	)
	for name, test := range map[string]struct {
		before   []Event
		returned SourceReturned
		state    State // if there is no failure
		failure  error
	}{
		"finished":                        {nil, SourceReturned{}, Finished, nil},
		"failed":                          {nil, SourceReturned{Err: other}, "", other},
		"the first failure counts":        {[]Event{Failed{errDown}, Failed{other}}, SourceReturned{Err: other, Interrupted: true}, "", errDown},
		"a record was left out":           {[]Event{Failed{cut}}, SourceReturned{}, "", cut},
		"and then another":                {[]Event{Failed{cut}, Failed{fault.SendCancelled("t", context.Canceled)}}, SourceReturned{}, "", cut},
		"a cancellation that is not ours": {[]Event{Failed{context.Canceled}}, SourceReturned{Err: other}, "", context.Canceled},
		"and the source says so":          {[]Event{Failed{cut}}, SourceReturned{Err: other, Echo: true, Interrupted: true}, "", cut},
		"or passes the error on":          {[]Event{Failed{cut}}, SourceReturned{Err: fault.SendCancelled("t", context.DeadlineExceeded)}, "", cut},
		"or has a failure of its own":     {[]Event{Failed{cut}}, SourceReturned{Err: other}, "", other},
		"left out, and then cancelled":    {[]Event{Failed{cut}, Cancelled{}}, SourceReturned{}, "", cut},
		"stopped":                         {[]Event{Cancelled{}}, SourceReturned{Interrupted: true}, Stopped, nil},
		"stopped in a send":               {[]Event{Cancelled{}, Failed{cut}}, SourceReturned{Err: cut, Interrupted: true}, Stopped, nil},
		"stopped, with a driver's error":  {[]Event{Cancelled{}}, SourceReturned{Err: other, Interrupted: true}, Stopped, nil},
		"stopped, with a closed file":     {[]Event{Cancelled{}}, SourceReturned{Err: fs.ErrPermission, Interrupted: true}, Stopped, nil},
		"stopped, but refused for good":   {[]Event{Cancelled{}}, SourceReturned{Err: refused, Interrupted: true}, "", refused},
		"finished as it was cancelled":    {[]Event{Cancelled{}}, SourceReturned{}, Finished, nil},
	} {
		s := reads(t, Config{})
		s.play(test.before...)
		s.windDown(test.returned)
		if assert.Equal(t, test.failure, s.judging, name); test.failure == nil {
			assert.Equal(t, test.state, s.Status().State, name)
		}
	}
}

func TestErrorOfASourceThatWasStoppedIsReportedUnlessItOnlySaysSo(t *testing.T) {
	for _, e := range []SourceReturned{{}, {Err: context.Canceled, Echo: true}, {Err: fault.SendCancelled("", context.Canceled)}} {
		e.Interrupted = true
		reads(t, Config{}).expect("Drain", Cancelled{}, e)
	}
	reads(t, Config{}).expect("Drain", Failed{Err: errDown}, Cancelled{}, SourceReturned{Err: errDown, Interrupted: true})
	reads(t, Config{}).expect("Log Drain", Cancelled{}, SourceReturned{Err: errDown, Interrupted: true})
}

func TestOpenReservationIsNoEndOfTheInput(t *testing.T) {
	s := reads(t, Config{})
	assert.Contains(t, s.Step(s.now, SourceReturned{Reserved: true}), Drain{})
	s.expect("Judge", Drained{}, SenderClosed{}, Disposed{})
	assert.Contains(t, reads(t, Config{}).Step(s.now, SourceReturned{}), Drain{Finished: true})

	s = reads(t, Config{})
	s.play(Failed{Err: errDown})
	assert.Contains(t, s.Step(s.now, SourceReturned{}), Drain{})
}

func TestFailureWhileTheSenderClosesCounts(t *testing.T) {
	for _, events := range [][]Event{{Failed{Err: errDown}, SenderClosed{}}, {SenderClosed{Err: errDown}}, {Lost{Err: errDown}, SenderClosed{}}} {
		s := reads(t, Config{HasStore: true})
		s.expect("CloseSender", SourceReturned{}, Drained{})
		s.play(events...)
		s.expect("Judge", Disposed{})
	}
}

func TestRecordsBehindTheLastMarkAreWarnedOf(t *testing.T) {
	for _, test := range []struct {
		cfg      Config
		returned SourceReturned
		unmarked uint64
		want     string
	}{
		{Config{}, SourceReturned{}, 1, "Log End"},
		{Config{}, SourceReturned{}, 0, "End"},
		{Config{OneShot: true}, SourceReturned{}, 1, "End"},
		{Config{}, SourceReturned{Interrupted: true}, 1, "End"},
	} {
		reads(t, test.cfg).expect(test.want, test.returned, Drained{}, SenderClosed{}, Disposed{Unmarked: test.unmarked})
	}
}

func TestGracePeriodThatRunsOutIsNoCleanStop(t *testing.T) {
	cut := fault.SendCancelled("", context.Canceled)
	late := fault.Wrap(pawl.CodeProduceDataFailed, context.Canceled)
	for _, events := range [][]Event{
		{Failed{Err: cut}, Drained{Err: late}, Failed{Err: cut}, SenderClosed{Unconfirmed: 3}},
		{Drained{Err: fault.Wrap(pawl.CodeCheckpointFailed, context.Canceled)}, SenderClosed{Err: late, Unconfirmed: 3}},
	} {
		s := reads(t, Config{})
		s.play(Cancelled{}, SourceReturned{Interrupted: true})
		s.expectIn(time.Second, "Abort")
		assert.Equal(t, Never, s.Wake())
		s.play(events...)
		s.expect("Judge", Disposed{})
		require.ErrorContains(t, s.judging, "ended with 3 records unconfirmed")
		require.ErrorIs(t, s.judging, pawl.ErrProduceDataFailed)
		require.NotErrorIs(t, s.judging, context.Canceled)
	}
}

func TestNoRestartFollowsWhileTheUsersCodeStillRuns(t *testing.T) {
	for _, first := range []error{nil, errDown} {
		s := reads(t, Config{MaxRestarts: -1})
		s.expect("Judge", SourceReturned{Err: first}, Drained{}, SenderClosed{}, Disposed{HandlerStuck: true})
		s.expect("CountFailure End", s.verdict(false))
		assert.ErrorContains(t, s.outcome.failure, "DeadLetter did not return")
	}
}
