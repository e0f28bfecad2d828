package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/positions/registry"
)

const lease = 100 * time.Second

// heldBy is the answer to a watch that finds another process holding the stream.
func heldBy(version, position string) StoreAnswered {
	return StoreAnswered{Seen: registry.Sighting{Info: registry.Info{Epoch: 1, Position: position}, Version: version, Holder: "other"}}
}

// watches returns a story that has just asked the store who holds the stream.
func watches(t *testing.T) *story {
	t.Helper()
	s := newStory(t, Config{HasStore: true, Lease: lease, MaxRestarts: 5})
	s.expect("watch", Tick{})
	return s
}

// holds returns a story that has found the stream free, and has taken it.
func holds(t *testing.T) *story {
	t.Helper()
	s := watches(t)
	s.expect("Dial", StoreAnswered{Seen: registry.Sighting{Free: true}})
	s.expect("acquire", Dialled{})
	assert.Equal(t, Never, s.WritesUntil())
	s.expect("Log Read", at("0"))
	return s
}

// standsBy returns a story that has seen a holder, and has found that it can dial.
func standsBy(t *testing.T, seen StoreAnswered) *story {
	t.Helper()
	s := watches(t)
	s.expect("Log Dial", seen)
	s.expect("Dispose", Dialled{})
	s.expect("", Disposed{})
	return s
}

func TestStandbyWaitsForTheHoldersLeaseAndAFifth(t *testing.T) {
	for stored, want := range map[time.Duration]time.Duration{0: 120 * time.Second, 25 * time.Second: 30 * time.Second} {
		seen := heldBy("a", "")
		seen.Seen.Lease = stored
		s := standsBy(t, seen)
		start, probes := s.now, 0
		for did := ""; did != "acquire"; {
			s.now = s.Wake()
			require.LessOrEqual(t, s.now-start, want)
			if did = s.play(Tick{}); did == "watch" {
				s.play(seen)
				continue
			}
			require.Equal(t, "Dial watch", did)
			if did = s.play(seen, Dialled{}); did == "Dispose" {
				s.play(Disposed{})
				probes++
			}
		}
		assert.Equal(t, want, s.now-start)
		assert.EqualValues(t, want/probeEvery-1, probes)
	}
}

func TestHolderMayWriteForALeaseFromTheStartOfItsLastRenewal(t *testing.T) {
	s := holds(t)
	s.expectIn(lease/5, "renew")
	began := s.now
	s.now += time.Second
	s.expect("", at("0"))
	assert.Equal(t, began+lease, s.WritesUntil())

	s.expectIn(lease/5-time.Second, "renew")
	s.expect("", StoreAnswered{Err: errDown})
	s.expectIn(lease/10, "renew")
	s.expectIn(began+lease-s.now, "CancelStore CutSender StopReading")
	assert.Zero(t, s.WritesUntil())
	s.expect("", StoreAnswered{Err: errDown})
	require.Equal(t, "CountFailure Log", s.windDown(SourceReturned{Interrupted: true}))
	assert.Equal(t, Standby, s.Status().State)
	assert.True(t, s.Status().Failing)

	s.expectIn(lease/10, "watch")
	mine := heldBy("a", "0")
	mine.Mine = true
	s.expect("Dial", mine)
	assert.False(t, s.Status().Failing)
	assert.Equal(t, 5, s.Status().RestartsLeft)
}

func TestAcquireThatIsAnsweredAfterItsLeaseReadsNothing(t *testing.T) {
	s := watches(t)
	s.play(StoreAnswered{Seen: registry.Sighting{Free: true}}, Dialled{})
	s.now += lease
	s.expect("Log Dispose watch", at("0"))
}

func TestFencedHolderStandsByAndHasNotFailed(t *testing.T) {
	s := holds(t)
	s.expectIn(lease/5, "renew")
	s.expect("CutSender StopReading watch", StoreAnswered{Err: errFenced})
	s.expect("", heldBy("a", "0"))
	require.Equal(t, "Log", s.windDown(SourceReturned{Interrupted: true}))
	assert.False(t, s.Status().Failing)
}

func TestFencedErrorFromTheSourceIsJudged(t *testing.T) {
	assert.Equal(t, "Judge", holds(t).windDown(SourceReturned{Err: errFenced}))
}

func TestBrokenStoreFailsAHolderAndAStandby(t *testing.T) {
	s := holds(t)
	s.expectIn(lease/5, "renew")
	s.expect("StopReading", StoreAnswered{Err: errFatal})

	watches(t).expect("Judge", StoreAnswered{Err: errFatal})

	s = watches(t)
	s.expect("Log Dial", heldBy("a", ""))
	s.expectIn(lease/10, "watch")
	s.expect("Dispose", StoreAnswered{Err: errFatal})
}

func TestStandbyEndsIfItsStreamIsRemoved(t *testing.T) {
	for _, gone := range []registry.Sighting{{Free: true}, {Info: registry.Info{Epoch: 2}, Removed: true}} {
		s := standsBy(t, heldBy("a", ""))
		s.expectIn(lease/10, "watch")
		s.expect("Judge", StoreAnswered{Seen: gone})
		require.ErrorIs(t, s.judging, registry.ErrFenced)

		s = watches(t)
		s.play(StoreAnswered{Seen: gone})
		s.expectIn(lease/10, "watch")
		s.expect("", StoreAnswered{Seen: gone}) // this one has never seen it
	}
}

func TestStandbyThatCannotReadTheStoreSaysSoOnce(t *testing.T) {
	s := standsBy(t, heldBy("a", ""))
	for _, want := range []string{"CountFailure Log", ""} {
		s.expectIn(lease/10, "watch")
		s.expect(want, StoreAnswered{Err: errDown})
	}
	s.expectIn(lease/10, "Dial watch")
	s.play(Dialled{}, Disposed{})
	assert.True(t, s.Status().Failing)
	s.expect("", heldBy("a", ""))
	assert.False(t, s.Status().Failing)
}

func TestStandbyThatCannotDialBacksOffAndSpendsNoRestart(t *testing.T) {
	s := watches(t)
	s.play(heldBy("a", ""))
	failProbe := func() {
		s.expect("Judge", Dialled{Err: errDown}, Disposed{})
		s.expect("CountFailure Log", s.verdict(false))
	}
	for _, seconds := range []int{1, 2, 4} {
		failProbe()
		s.expectIn(time.Duration(seconds)*time.Second, "Dial")
	}
	failProbe()
	s.expectIn(3*time.Second, "watch")
	s.expect("", heldBy("b", "1"))
	assert.True(t, s.Status().Failing, "the holder's progress does not cure it")
	s.expectIn(5*time.Second, "Dial")
	s.expect("Log Dispose", Dialled{})
	assert.False(t, s.Status().Failing)
	assert.Equal(t, 5, s.Status().RestartsLeft)
}

func TestTakeoverEndsAStandbysTrouble(t *testing.T) {
	s := watches(t)
	s.play(StoreAnswered{Seen: registry.Sighting{Free: true}}, Dialled{Err: errDown}, Disposed{})
	s.play(s.verdict(false))
	s.expectIn(time.Second, "Dial")
	s.expect("acquire", Dialled{})
	assert.True(t, s.Status().Failing)
	s.play(at("0"))
	assert.False(t, s.Status().Failing)
}

func TestStandbyThatWasTooSlowWatchesAgain(t *testing.T) {
	s := watches(t)
	s.expect("Dispose", StoreAnswered{Seen: registry.Sighting{Free: true}}, Dialled{}, StoreAnswered{Err: registry.ErrChanged})
	s.expect("", Disposed{})
	s.expectIn(lease/10, "watch")
}

// givesWay returns a story whose holder has failed three times, has let go of the stream, and watches it.
func givesWay(t *testing.T) *story {
	t.Helper()
	s := holds(t)
	for _, seconds := range []int{1, 2} {
		require.Equal(t, "CountFailure Log", s.crash())
		s.expectIn(time.Duration(seconds)*time.Second, "Dial")
		s.expect("renew", Dialled{})
		s.expect("Read", at("0"))
	}
	require.Equal(t, "CountFailure Log Log release", s.crash())
	s.expect("watch", StoreAnswered{})
	return s
}

func TestHolderThatKeepsFailingLetsStandbysGoFirst(t *testing.T) {
	s := givesWay(t)
	released := StoreAnswered{Mine: true, Seen: registry.Sighting{Info: registry.Info{Epoch: 1, Position: "1"}, Free: true}}
	for range 4 {
		s.expect("", released)
		s.expectIn(lease/10, "watch")
	}
	s.expect("", released)
	s.expectIn(lease/10, "Dial watch")
	s.expect("Log Read", released, Dialled{}, StoreAnswered{Mine: true})
	assert.True(t, s.Status().Failing)
	assert.Equal(t, 2, s.Status().RestartsLeft)
}

func TestAnotherHoldersProgressEarnsTheRestartsBack(t *testing.T) {
	for position, want := range map[string]int{"0": 2, "1": 5} {
		s := givesWay(t)
		s.expect("Log", heldBy("a", position))
		assert.Equal(t, want, s.Status().RestartsLeft)
		assert.Equal(t, want == 2, s.Status().Failing)
		s.expectIn(lease/10, "watch")
		s.expect("Dial", StoreAnswered{Seen: registry.Sighting{Info: registry.Info{Epoch: 2}, Free: true}}) // its own backoff is over
	}
}

func TestCancelledStandbyDoesNotWaitForTheStore(t *testing.T) {
	s := watches(t)
	s.expect("CancelStore", Cancelled{})
	s.expect("End", StoreAnswered{Err: errFatal})
	assert.Equal(t, Stopped, s.Status().State)
}

// The new sender must be in the store before it writes, or nobody could fence it.
func TestAnswerToAnEarlierRenewalOpensNoAttempt(t *testing.T) {
	s := holds(t)
	s.expectIn(lease/5, "renew")
	s.crash()
	s.expectIn(time.Second, "Dial")
	s.expect("", Dialled{})
	s.expect("renew", at("0"))
	s.expect("Read", at("0"))
}

func TestCommitWaitsForARenewalWhateverItsAnswer(t *testing.T) {
	for _, renewal := range []StoreAnswered{at("0"), {Err: errDown}} {
		s := holds(t)
		s.crash()
		s.expectIn(time.Second, "Dial")
		s.expect("Read", Dialled{}, at("0"))
		s.expectIn(lease/5, "renew")
		s.expect("", Commit{Position: "1", Records: 1})
		s.expect("save(1)", renewal)
		s.expect("CommitDone", at("1"))
		assert.Equal(t, 5, s.Status().RestartsLeft)
	}
}

func TestHolderWhoseLeaseRanOutDoesNotStandByOnABrokenStore(t *testing.T) {
	s := holds(t)
	s.now += lease
	s.expect("CutSender StopReading watch", Tick{})
	s.play(StoreAnswered{Err: errFatal})
	assert.Equal(t, "Judge", s.windDown(SourceReturned{Interrupted: true}))
}
