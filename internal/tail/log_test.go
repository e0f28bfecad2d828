package tail

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/testsupport/logtest"
)

func TestNewStreamThatIsRunLaterLeavesOutNoMoreThanWhenItBegan(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".1", "old\n")
		f.Add(live, "a\n")
		f.log = New(f.cfg)
		f.log.NotePast(f.Context())
		assert.Empty(f, f.log.Position())
		f.Rotate("b\n")
		f.expect(f.expect("", "a", "b"))
	})
}

func TestNotingThePastGivesUpOnALogThatCannotBeListed(t *testing.T) {
	inFolder(t, func(f *folder) {
		require.NoError(f, os.Mkdir(f.Path(live), 0o700))
		l := New(f.cfg)
		l.NotePast(f.Context())
		assert.Nil(f, l.past)
	})
}

func TestOnlyASingleFileThatIsNotFollowedMustExistAtTheStart(t *testing.T) {
	inFolder(t, func(f *folder) {
		missing := f.readAll("")
		require.ErrorIs(f, missing.err, fs.ErrNotExist)
		assert.Empty(f, missing.pos)
		f.expect("v1:0:0:0:00000000")

		after := f.follow()
		assert.NotEmpty(f, after(time.Minute).pos)
		assert.Equal(f, 1, strings.Count(f.Logged(), "waiting, and looking again"))
		f.Add(live, "a\n")
		assert.Equal(f, []string{"a"}, after(time.Second).texts)
		after(time.Minute)
		assert.Equal(f, 1, strings.Count(f.Logged(), "waiting, and looking again"))
	})
}

func TestWhatIsNoFileIsWaitedForOnlyWhileFollowing(t *testing.T) {
	inFolder(t, func(f *folder) {
		require.NoError(f, os.Mkdir(f.Path(live), 0o700))
		start := time.Now()
		require.ErrorIs(f, f.readAll("").err, errNotRegular)
		assert.Equal(f, minPatience, time.Since(start))

		after := f.follow()
		after(time.Minute)
		f.Remove(live)
		f.Add(live, "a\n")
		assert.Equal(f, []string{"a"}, after(time.Second).texts)
	})
}

func TestOneOfManyLogsEndsWhenItIsGoneOrHasToMakeRoom(t *testing.T) {
	inFolder(t, func(f *folder) {
		_, crowded := f.asOneOfMany()
		f.log = New(f.cfg)
		f.expect("")
		assert.True(f, f.log.IsGone())
		f.Add(live, "a\n")
		f.expect("", "a")
		assert.False(f, f.log.IsGone())

		f.cfg.Follow, *crowded = true, true
		f.log = New(f.cfg)
		start := time.Now()
		pos := f.expect("", "a")
		assert.InDelta(f, 1.1, time.Since(start).Seconds(), 0.1, "it has a second")
		assert.False(f, f.log.IsGone())

		f.Remove(live)
		start = time.Now()
		f.expect(pos)
		assert.InDelta(f, 31, time.Since(start).Seconds(), 1)
		assert.True(f, f.log.IsGone())
	})
}

func TestHowSoonANewLineIsSeen(t *testing.T) {
	for name, test := range map[string]struct {
		many, absent bool
		quiet, poll  time.Duration
	}{
		"a single file":           {quiet: time.Minute, poll: pollInterval},
		"one of many":             {many: true, quiet: 3 * time.Second, poll: 300 * time.Millisecond},
		"one of many, long idle":  {many: true, quiet: time.Minute, poll: maxPollInterval},
		"a file that is missing":  {absent: true, quiet: 10 * time.Second, poll: pollInterval},
		"one that is long absent": {absent: true, quiet: time.Minute, poll: maxPollInterval},
	} {
		inFolder(t, func(f *folder) {
			if test.many {
				f.asOneOfMany()
			}
			if !test.absent {
				f.Add(live, "")
			}
			var seenAfter []time.Duration
			for _, late := range []time.Duration{1, 1 + test.poll/3, 1 + 2*test.poll/3} { // never at the very instant of a poll
				l, start := New(f.cfg), time.Now()
				l.cfg.Follow = true
				time.AfterFunc(test.quiet+late, func() { f.Add(live, "a\n") })
				require.ErrorIs(f, l.Run(f.Context(), "", stopAt{}), errMore)
				seenAfter = append(seenAfter, time.Since(start)-test.quiet-late)
				if f.Rewrite(live, ""); test.absent {
					f.Remove(live)
				}
			}
			assert.InEpsilon(f, test.poll*8/10, max(seenAfter[0], seenAfter[1], seenAfter[2]), 0.4, name)
		})
	}
}

// refusing is a sink that takes no line.
type refusing struct{ noSink }

var errRefused = errors.New("the line is refused")

func (refusing) Line(*Line) error { return errRefused }

func TestFirstLineMayBeMendedAfterItWasRefused(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "bad\nb\n")
		l := New(f.cfg)
		require.ErrorIs(f, l.Run(f.Context(), "", refusing{}), errRefused)
		l.ForgetLinesAhead()
		f.Replace(live, "a\nb\n")
		pos := f.expect(l.Position(), "a", "b")

		f.Add(live, "bad\n")
		require.ErrorIs(f, l.Run(f.Context(), pos, refusing{}), errRefused)
		l.ForgetLinesAhead()
		f.Replace(live, "x\ny\nz\n")
		f.expectRefusal(l.Position(), "was replaced or edited")
	})
}

func TestFileThatMayBeAnotherLogsIsWarnedOfOnceIfNothingSendsIt(t *testing.T) {
	for name, test := range map[string]struct {
		text, matched string
		want          int
	}{
		"with lines":         {"b\n", "", 1},
		"empty":              {"", "", 0},
		"one of the set":     {"b\n", live + ".31337", 0},
		"not one of the set": {"b\n", "other", 1},
	} {
		inFolder(t, func(f *folder) {
			if test.matched != "" {
				f.asOneOfMany()
				f.cfg.Set.Matches = func(path string) bool { return path == f.Path(test.matched) }
			}
			f.Add(live, "a\n")
			after := f.follow()
			f.Add(live+".31337.tmp", test.text)
			assert.Equal(f, []string{"a"}, after(time.Minute).texts)
			assert.Equal(f, test.want, strings.Count(f.Logged(), "may be another log's"), name)
		})
	}
}

func TestDamagedFileIsNoLossOnlyIfAnotherRotatedOneHasAllOfIt(t *testing.T) {
	var text strings.Builder
	for i := range 3000 {
		text.WriteString(strconv.Itoa(i*7919) + "\n")
	}
	for name, test := range map[string]struct {
		other, otherText string
		loss             bool
	}{
		"a whole copy":  {live + ".1", text.String(), false},
		"other lines":   {live + ".1", "b\n", true},
		"the live file": {live, text.String(), true},
	} {
		inFolder(t, func(f *folder) {
			f.Add(live, "a\n")
			pos := f.expect("", "a")
			f.Rename(live, live+".3")
			packed := logtest.Pack(f, ".gz", text.String())
			f.Add(live+".2.gz", packed[:len(packed)*9/10])
			f.Add(live+".1", "")
			f.Add(test.other, test.otherText)
			f.Add(live, "z\n")
			f.Add(live+".0", "y\n")
			assert.Equal(f, test.loss, errors.Is(f.readAll(pos).err, ErrChanged), name)
		})
	}
}

func TestOnlySoManyFilesOfABacklogAreHeldOpen(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.cfg.Keep = func(string) bool { return true }
		for i := 2 * maxOpenFiles; i > 0; i-- {
			f.Add(live+"."+strconv.Itoa(i), strconv.Itoa(i)+"\n")
		}
		f.Add(live, "0\n")
		l, open := New(f.cfg), 0
		defer l.close()
		require.NoError(f, l.look(f.Context()))
		for _, e := range l.table.named {
			if e.handle != nil {
				open++
			}
		}
		assert.Equal(f, maxOpenFiles+1, open, "and the live one")
	})
}

func TestLaterAttemptKnowsHowMuchAnEarlierOneReadBeyondItsPosition(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\n")
		f.log = New(f.cfg)
		pos := f.expect("", "a", "b")
		f.Add(live, "c\nd\n")
		f.expect(pos, "c", "d")
		require.NoError(f, f.log.load(pos))
		assert.EqualValues(f, len("c\nd\n"), f.log.Unread())
		assert.Empty(f, f.log.Position(), "it has not looked yet")
		assert.EqualValues(f, len("a\nb"), f.log.table.latest().Known.Size)

		for _, another := range []func(*row){func(r *row) { r.ID++ }, func(r *row) { r.Number++ }} {
			f.expect(pos, "c", "d")
			another(f.log.table.latest())
			require.NoError(f, f.log.load(pos))
			assert.Zero(f, f.log.Unread(), "it had read another file")
		}
	})
}

func TestStreamThatStartsAtTheEndSendsOnlyWhatIsAdded(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.cfg.StartAtEnd = true
		f.Add(live, "a\nb\n")
		start := f.expect("")
		f.Add(live, "c\n")
		pos := f.expect(start, "c")
		assert.Empty(f, f.Logged())
		f.Replace(live, "a\nb\nx\ny\n")
		f.expectRefusal(pos, "was replaced or edited")
	})
}

func TestRowKnowsItsWholeHeadWhileLinesThatAreLeftOutPass(t *testing.T) {
	r, known := &row{From: 6, Known: digest{Size: 4}}, []int64{}
	for offset := int64(2); offset <= 8; offset += 2 {
		new(table).advance(r, lines.Place{Line: offset / 2, Offset: offset})
		_, resumable := r.place()
		assert.Equal(t, offset >= 4, resumable)
		known = append(known, r.Known.Size)
	}
	assert.Equal(t, []int64{4, 4, 6, 8}, known)
	_, resumable := (&row{Offset: 4, Known: digest{Size: 4}}).place()
	assert.False(t, resumable, "its line's number is not known")
}

func TestCopyThatLacksTheLastLinesRepeatsNone(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\nc\n")
		after := f.follow()
		f.Add(live, "d\n")
		after(time.Second)
		f.Add(live+".1", f.Content(live))
		f.Add(live, "e\n")
		after(time.Second)
		f.Rewrite(live, "f\n")
		assert.Equal(f, []string{"a", "b", "c", "d", "e", "f"}, after(time.Minute).texts)
	})
}

func TestLateLineOfARotatedFileIsSeenAtTheNextPoll(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		after := f.follow()
		f.Rotate("")
		after(time.Minute)
		f.Add(live+".1", "b\n")
		assert.Equal(f, []string{"a", "b"}, after(2*pollInterval).texts)
	})
}

func TestIdleLogIsListedOnlyNowAndThen(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".1", "")
		f.Add(live, "a\n")
		var waits atomic.Int64
		go f.read("", true, func(run) { waits.Add(1) })
		time.Sleep(time.Minute)
		before := waits.Load()
		time.Sleep(10 * maxLookInterval)
		assert.InDelta(f, 10, waits.Load()-before, 1)
	})
}

func TestLastLineThatWasThereAtTheStartIsLeftOutThoughItsNewlineComesLater(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.cfg.StartAtEnd = true
		f.Add(live, "a\nb")
		start := f.expect("")
		f.Add(live, "\nc\n")
		f.expect(start, "c")
	})
}

func TestLongRotatedFileThatIsGoneWithLinesUnsentIsALoss(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Add(live, strings.Repeat(strings.Repeat("b", 1000)+"\n", 6))
		f.Rotate("c\n")
		pos = f.readAll(pos).positions[4]
		f.Rotate("d\n")
		f.Remove(live + ".2")
		f.expectRefusal(pos, "the rest of it")
	})
}

func TestLookThatFindsAChangeCountsOnlyIfNothingMovesMeanwhile(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.asOneOfMany()
		f.Add(live, "a\n")
		l := New(f.cfg)
		defer l.close()
		require.NoError(f, l.look(f.Context()))
		f.Rotate("b\n")
		l.cfg.Set.IsCrowded = func() bool { f.Rotate("c\n"); return false } // it is asked after the listing
		require.ErrorIs(f, l.look(f.Context()), errMoved)
		l.cfg.Set.IsCrowded = func() bool { f.Add(live+".3", "d\n"); return false }
		require.ErrorIs(f, l.look(f.Context()), errMoved)
	})
}

func TestRunForgetsADeletedFileOnlyWhileThereIsALiveOne(t *testing.T) {
	for removed, remembered := range map[string]int{live + ".1": 1, live + ".1 " + live: 2} {
		inFolder(t, func(f *folder) {
			away, _ := f.asOneOfMany()
			pos := f.finishOne("a\nb\n")
			for name := range strings.FieldsSeq(removed) {
				f.Remove(name)
			}
			*away = true
			stored, err := parsePosition(f.expect(pos))
			require.NoError(f, err)
			assert.Len(f, stored.rows, remembered)
		})
	}
}
