package lifecycle

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
)

// Without a store, only the machine remembers which senders the next must fence.
func TestStreamWithoutAStoreFencesOnlyASenderThatEndedInDoubt(t *testing.T) {
	for inDoubt, want := range map[bool][]int64{false: nil, true: {7}} {
		m, failure := New(Config{Grace: time.Second, MaxRestarts: 1, Jitter: func(time.Duration) time.Duration { return 0 }}), errors.New("it has failed")
		for _, e := range []Event{
			Tick{}, Dialled{ProducerID: 7}, SourceReturned{Err: failure}, Drained{}, SenderClosed{},
			Disposed{InDoubt: inDoubt}, Judged{Failure: &pawl.Error{Err: failure}},
		} {
			m.Step(0, e)
		}
		actions := m.Step(0, Dialled{ProducerID: 8})
		require.Len(t, actions, 1)
		read, ok := actions[0].(Read)
		require.True(t, ok)
		var fenced []int64
		read.Fence.Apply(func(id int64) { fenced = append(fenced, id) })
		assert.Equal(t, want, fenced)
	}
}

func TestInputIsNotFinishedIfItsLastRecordsWereCutOff(t *testing.T) {
	cutOff := fault.SendCancelled("", context.Canceled)
	m := New(Config{Grace: time.Second})
	for _, e := range []Event{Tick{}, Dialled{}, SourceReturned{}, Cancelled{}, Drained{Err: cutOff}, SenderClosed{}, Disposed{}} {
		m.Step(0, e)
	}
	assert.Equal(t, Stopped, m.Status().State)
}

func TestFailureCutsUnmarkedRecordsOnlyIfTheyWillBeSentAgain(t *testing.T) {
	for _, oneShot := range []bool{false, true} {
		m := New(Config{Grace: time.Second, OneShot: oneShot})
		for _, e := range []Event{Tick{}, Dialled{}, SourceReturned{Err: errors.New("it has failed")}} {
			m.Step(0, e)
		}
		if actions := m.Step(0, Drained{}); oneShot {
			assert.NotContains(t, actions, Abort{}, "nothing will send those records again")
		} else {
			assert.Contains(t, actions, Abort{})
		}
	}
}

// The new sender must be in the store before it writes, or nobody could fence it.
func TestLateAnswerToASaveOpensNoAttempt(t *testing.T) {
	m, failure := New(Config{HasStore: true, Grace: time.Second, MaxRestarts: 1, Jitter: func(time.Duration) time.Duration { return 0 }}), errors.New("it has failed")
	for _, e := range []Event{
		Tick{}, Dialled{ProducerID: 7}, StoreAnswered{}, Commit{Position: "1"}, SourceReturned{Err: failure}, Drained{}, SenderClosed{},
		Disposed{}, Judged{Failure: &pawl.Error{Err: failure}}, Dialled{ProducerID: 8},
	} {
		m.Step(0, e)
	}
	actions := m.Step(0, StoreAnswered{})
	require.Len(t, actions, 1)
	use, _ := actions[0].(UseStore)
	assert.Equal(t, OpSettle, use.Op)
}

// A replay that was stopped may not have reached every partition, so the next sender must fence again.
func TestOnlyTheEndOfTheInputEndsTheFences(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		m := New(Config{HasStore: true, Grace: time.Second})
		for _, e := range []Event{Tick{}, Dialled{}, StoreAnswered{}, SourceReturned{Interrupted: stopped}, Drained{}, SenderClosed{}} {
			m.Step(0, e)
		}
		actions := m.Step(0, Disposed{})
		require.Len(t, actions, 1)
		use, _ := actions[0].(UseStore)
		assert.Equal(t, OpRelease, use.Op)
		assert.Equal(t, !stopped, use.Finished)
	}
}
