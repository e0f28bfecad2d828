package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/positions/registry"
)

func TestSourceHearsOfAPositionOnlyOnceItIsStored(t *testing.T) {
	s := reads(t, Config{HasStore: true, HasConfirm: true})
	assert.Equal(t, Never, s.Wake())
	assert.Equal(t, Never, s.WritesUntil())
	s.expect("CommitDone", Commit{Position: "0"})
	s.expect("save(1)", Commit{Position: "1"})
	s.expect("Confirm(1)", at("1"))
	s.expect("", Tick{})
	s.expect("CommitDone", Confirmed{})
	s.expect("CommitDone", Commit{Position: "1"})
	s.expect("", Confirmed{})

	s.expect("save(2)", Commit{Position: "2"})
	s.expect("CommitDone(error) StopReading", StoreAnswered{Err: errDown})
	assert.Equal(t, "1", s.Status().Position)
}

func TestSourceWithoutConfirmHearsNothing(t *testing.T) {
	s := reads(t, Config{HasStore: true, MaxRestarts: 1})
	s.expect("CommitDone", Commit{Position: "1"}, at("1"))
	s.crash()
	s.expectIn(time.Second, "Dial")
	s.expect("settle", Dialled{})
	s.expect("Read", at("1"))
	assert.Equal(t, Never, s.Wake())
}

func TestWithoutAStoreOnlyAConfirmThatWorkedIsACommit(t *testing.T) {
	for name, test := range map[string]struct {
		answer         Confirmed
		want, position string
	}{
		"done":    {Confirmed{}, "CommitDone", "1"},
		"skipped": {Confirmed{Skipped: true}, "CommitDone", ""},
		"failed":  {Confirmed{Err: errDown}, "CommitDone(error) StopReading", ""},
	} {
		s := reads(t, Config{HasConfirm: true})
		s.expect("Confirm(1)", Commit{Position: "1"})
		s.expect(test.want, test.answer)
		assert.Equal(t, test.position, s.Status().Position, name)
	}
}

// unconfirmed returns a story whose second attempt begins from a position that the source has not heard of.
func unconfirmed(t *testing.T) *story {
	t.Helper()
	s := reads(t, Config{HasStore: true, HasConfirm: true, MaxRestarts: 1})
	s.expect("save(1)", Commit{Position: "1"})
	s.expect("CancelStore Dispose", SourceReturned{Err: errDown}, Drained{}, SenderClosed{})
	s.expect("", StoreAnswered{Err: errFatal})
	s.expect("Judge", Disposed{})
	s.play(s.verdict(false))
	s.expectIn(time.Second, "Dial")
	s.expect("Read", Dialled{}, at("1"))
	return s
}

func TestSourceIsRemindedOfAPositionThatLandedLate(t *testing.T) {
	s := unconfirmed(t)
	for _, seconds := range []int{1, 2, 4, 8} {
		s.expectIn(time.Duration(seconds)*time.Second, "Confirm(1)")
		s.expect("", Confirmed{Err: errDown})
	}
	s.expectIn(16*time.Second, "Confirm(1)")
	s.expect("Log", Confirmed{Err: errDown})
	s.expectIn(30*time.Second, "Confirm(1)")
	s.expect("", Confirmed{})
	assert.Equal(t, Never, s.Wake())
}

func TestSourceThatIsStoppingIsNotReminded(t *testing.T) {
	for _, e := range []Event{Cancelled{}, SourceReturned{}} {
		s := unconfirmed(t)
		s.now += time.Second / 2
		s.play(e)
		s.now += time.Second / 2
		s.expect("", Tick{})
	}
}

func TestFencedWriterStopsAtOnceAndForGood(t *testing.T) {
	for want, events := range map[string][]Event{
		"CutSender StopReading":                   {Lost{Err: errFenced}},
		"CutSender StopReading CommitDone(error)": {Commit{Position: "1"}, StoreAnswered{Err: errFenced}},
	} {
		s := reads(t, Config{HasStore: true, MaxRestarts: -1})
		s.expect(want, events...)
		s.expect("CommitDone(error)", Commit{Position: "2"})
		require.Equal(t, "Judge", s.windDown(SourceReturned{Interrupted: true}))
		s.expect("CountFailure End", s.verdict(false))
		assert.Equal(t, Terminal, s.Status().State)
	}
}

func TestStoreThatIsBrokenEndsTheStreamUnlessTheUserOverrulesThat(t *testing.T) {
	for fatal, want := range map[bool]string{true: "CountFailure release", false: "CountFailure Log"} {
		s := reads(t, Config{HasStore: true, MaxRestarts: 1})
		s.expect("StopReading", Lost{Err: errFatal})
		s.windDown(SourceReturned{Interrupted: true})
		s.expect(want, s.verdict(fatal))
	}
}

func TestBrokenStoreIsJudgedThoughAnotherFailureCameFirst(t *testing.T) {
	s := reads(t, Config{HasStore: true, MaxRestarts: 1})
	s.play(Failed{Err: errDown}, Lost{Err: errFatal})
	assert.Equal(t, "CountFailure Log Judge", s.crash())
	assert.Equal(t, errFatal, s.judging)
}

func TestFailureToOpenFailsTheAttempt(t *testing.T) {
	s := newStory(t, Config{HasStore: true})
	s.expect("acquire", Tick{}, Dialled{})
	s.expect("", Lost{Err: errFenced})
	s.expect("Dispose", StoreAnswered{Err: errDown})
	s.expect("Judge", Disposed{})
}

func TestStreamThatIsCancelledWhileItOpensReadsNothing(t *testing.T) {
	s := newStory(t, Config{HasStore: true})
	s.expect("CancelStore Dispose", Tick{}, Dialled{}, Cancelled{})
	s.expect("", at("0"))
	s.expect("release", Disposed{})
	s.expect("End", StoreAnswered{})
	s.expect("", Tick{})
	assert.Equal(t, Stopped, s.Status().State)
}

func TestTakingAStreamFromALiveProcessIsWarnedOf(t *testing.T) {
	newStory(t, Config{HasStore: true}).expect("Log Read", Tick{}, Dialled{}, StoreAnswered{Seen: registry.Sighting{Alive: true}})
}

func TestReleaseIsGivenASecond(t *testing.T) {
	s := reads(t, Config{HasStore: true})
	require.Equal(t, "release", s.windDown(SourceReturned{}))
	s.expectIn(time.Second, "CancelStore")
	s.expect("End", StoreAnswered{Err: errDown})
	assert.Equal(t, Finished, s.Status().State)
}

// Taking the stream again could fence a newer writer.
func TestStreamWithoutStandbysNeverLetsGoBetweenAttempts(t *testing.T) {
	s := reads(t, Config{HasStore: true, MaxRestarts: -1})
	for range 2 * giveWayAfter {
		require.Equal(t, "CountFailure Log", s.crash())
		s.expectIn(s.Wake()-s.now, "Dial")
		s.expect("settle", Dialled{})
		s.expect("Read", at("0"))
	}
}

func TestDialThatFailsDoesNotEndTheDoubtAboutASharedSender(t *testing.T) {
	s := newStory(t, Config{MaxRestarts: -1})
	s.play(Tick{})
	for _, attempt := range [][]Event{
		{Dialled{ProducerID: 7}, SourceReturned{Err: errDown}, Drained{}, SenderClosed{}, Disposed{InDoubt: true}},
		{Dialled{Err: errDown}, Disposed{}},
		{Dialled{ProducerID: 7}, SourceReturned{Err: errDown}, Drained{}, SenderClosed{}, Disposed{}},
	} {
		s.expect("Judge", attempt...)
		s.play(s.verdict(false))
		s.expectIn(s.Wake()-s.now, "Dial")
	}
	read, _ := s.Step(s.now, Dialled{ProducerID: 8, At: time.Unix(1, 0)})[0].(Read)
	assert.True(t, read.Fence.Lists(7))
}
