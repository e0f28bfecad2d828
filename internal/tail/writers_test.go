package tail

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/logtest"
)

func TestNameThatAnotherLogCouldHaveNeedsEvidence(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add("app-7.log.gz", logtest.Pack(f, ".gz", "before the stream\n"))
		f.Add(live, "head\na\n")
		pos, after := f.expect("", "head", "a"), f.follow()
		for _, name := range []string{"app-1234567.log", "app-1234567890.log", "app-10.0.0.7.log", "app.2.log", "app2.log", "app.log.31337"} {
			f.Add(name, "head\nof another log\n")
		}
		pos = f.expect(pos)
		f.Add(live, "b\n")
		for n := 8; n < 10; n++ { // as log4j2 does with app-%i.log.gz
			f.Rename(live, fmt.Sprint("app-", n, ".log"))
			f.Compress(fmt.Sprint("app-", n, ".log"), ".gz")
			f.Add(live, fmt.Sprintln(n))
		}
		assert.Equal(f, []string{"head", "a", "b", "8", "9"}, after(time.Minute).texts)
		f.expect(f.expect(pos, "b", "8", "9"))
	})
}

func TestCountersThatRunUpFromBeforeTheStreamHaveNoGap(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add("app-7.log.zip", logtest.Pack(f, ".zip", "before the stream\n"))
		f.Add(live, "a\nb\n")
		pos := f.expect("", "a", "b")
		f.Add(live, "c\n")
		f.Rename(live, "app-8.log")
		f.Compress("app-8.log", ".zip")
		f.Add(live, "d\n")
		f.expect(f.expect(pos, "c", "d"))
	})
}

func TestLookalikeWithTheLogsFirstLineIsNotTakenForIt(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "head\n")
		pos := f.expect("", "head")
		f.Add("app-2.log", "head\nanother log\n")
		f.Remove(live)
		f.expectRefusal(pos, "is gone")
	})
}

func TestLineThatItsWriterHasOpenIsLeftForTheNextRun(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file has a writer")
	}
	inFolder(t, func(f *folder) {
		f.Add(live, "paid 1\npaid 2")
		writer, err := os.OpenFile(f.Path(live), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(f, err)
		pos := f.expect("", "paid 1")
		assert.Contains(f, f.Logged(), "left for the next run")
		f.Rotate("next\n")
		pos = f.expect(pos, "next")
		f.Add(live+".1", "500\npaid 3")
		pos = f.expect(pos, "paid 2500")
		require.NoError(f, writer.Close())
		f.expect(f.expect(pos, "paid 3"))
	})
}

func TestCompressedLineThatItsWriterHasOpenIsLeftToo(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file has a writer")
	}
	inFolder(t, func(f *folder) {
		f.Add(live, logtest.Pack(f, ".gz", "paid 1\npaid 2"))
		writer, err := os.OpenFile(f.Path(live), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(f, err)
		pos := f.expect("", "paid 1")
		f.Add(live, logtest.Pack(f, ".gz", "500"))
		require.NoError(f, writer.Close())
		f.expect(pos, "paid 2500")
	})
}

func TestProgramThatGoesOnInNumberedFilesIsFollowed(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "")
		after := f.follow()
		var want []string
		for _, name := range []string{live, live + ".1", live + ".2"} {
			for range 20 {
				want = append(want, fmt.Sprint(len(want)))
				f.Add(name, want[len(want)-1]+"\n")
				after(500 * time.Millisecond)
			}
			require.Equal(f, want, after(0).texts)
		}
	})
}

func TestRotatedFileThatStaysBusyHoldsUpTheNextOnlyForAWhile(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		after := f.follow()
		f.Rotate("new\n")
		for range 35 {
			f.Add(live+".1", "old\n")
			after(time.Second)
		}
		assert.Contains(f, after(time.Second).texts, "new")
		assert.Len(f, after(0).texts, 37)
	})
}

func TestFinishedFileGetsLateLinesWhileADeletedOneIsRead(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		after := f.follow()
		f.Rotate("b\n")
		after(time.Minute)
		f.Remove(live)
		after(time.Minute)
		f.Add(live+".1", "late\n")
		after(maxLookInterval + time.Second)
		f.Remove(live + ".1")
		f.Add(live, "c\n")
		assert.Equal(f, []string{"a", "b", "late", "c"}, after(time.Minute).texts)
	})
}

func TestFileThatIsSeenAndThenDeletedIsSentOrALoss(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Add(live, "b\n")
		f.Rename(live, live+"-20260101")
		f.Add(live+"-20260102", "c\n")
		f.Add(live, "d\n")
		r := f.read(pos, false, func(run) {
			if f.Has(live + "-20260102") {
				f.Remove(live + "-20260102")
			}
		})
		require.Equal(f, []string{"b", "c", "d"}, r.texts, "it was held open")
		f.expectRefusal(r.positions[0], "last seen as app.log-20260102")
	})
}

func TestFirstStartSaysWhatItLeavesOut(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".2.gz", logtest.Pack(f, ".gz", "oldest\n"))
		f.Add(live+".1", "older\n")
		f.Add(live, "a\n")
		f.expect(f.expect("", "a"))
		assert.Equal(f, 1, strings.Count(f.Logged(), `count=2 newest="[app.log.2.gz app.log.1]"`), f.Logged())
	})
}

func TestPowerCutThatTakesSentLinesNeedsNoHelp(t *testing.T) {
	kept := strings.Repeat("a line that is on the disk\n", 200)
	for name, rest := range map[string]string{"shorter": "", "NULs": strings.Repeat("\x00", 14)} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live, kept+"cached\nunsent\n")
				pos := f.readAll("").positions[200]
				f.Rewrite(live, kept+rest+"after\n")
				r := f.readAll(pos)
				require.NoError(f, r.err)
				assert.Equal(f, "after", r.texts[len(r.texts)-1])
				assert.Contains(f, f.Logged(), "as after a power cut")
			})
		})
	}
}

func TestHalfCompressedFileThatLogrotateShiftsAfterACrashIsNoLoss(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "")
		pos, text := f.expect(""), strings.Repeat("a line that was being compressed\n", 6000)
		f.Add(live, text)
		f.Rename(live, live+".1-2026013110.backup")
		packed := logtest.Pack(f, ".gz", text)
		f.Add(live+".2.gz", packed[:len(packed)-100])
		f.Add(live+".1", "b\n")
		f.Add(live, "c\n")
		r := f.readAll(pos)
		require.NoError(f, r.err)
		assert.Equal(f, []string{"b", "c"}, r.texts[len(r.texts)-2:])
		f.expect(r.pos)
	})
}

func TestSpaceThatAWriterHasSetAsideIsReadOnceItIsFilled(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb"+strings.Repeat("\x00", 1<<20))
		after := f.follow()
		writer, err := os.OpenFile(f.Path(live), os.O_WRONLY, 0)
		require.NoError(f, err)
		defer writer.Close()
		_, err = writer.WriteAt([]byte("c\nd\n"), 3)
		require.NoError(f, err)
		f.Touch(live)
		assert.Equal(f, []string{"a", "bc", "d"}, after(time.Minute).texts)
	})
}

func TestFileThatIsRewrittenSlowlyIsKnownOnceItIsWhole(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\nc\n")
		after := f.follow()
		f.Replace(live, "a\n")
		after(time.Second)
		f.Add(live, "b\nc\nd\n")
		assert.Equal(f, []string{"a", "b", "c", "d"}, after(time.Minute).texts)
	})
}

func TestRotatedFileThatIsRewrittenToTheSameSizeIsSent(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".1", "older\n")
		f.Add(live, "")
		pos := f.expect("")
		f.Rewrite(live+".1", "newer\n")
		f.expect(pos, "newer")
	})
}

func TestEditThatKeepsTheStampIsNotReadPast(t *testing.T) {
	for _, lines := range []int{2, headBytes} {
		inFolder(t, func(f *folder) {
			f.Add(live, strings.Repeat("a\n", lines)+"unsent\n")
			pos, err := Before(f.Context(), f.cfg.Path, int64(lines)+1)
			require.NoError(f, err)
			before, err := os.Stat(f.Path(live))
			require.NoError(f, err)
			f.Rewrite(live, strings.Repeat("b\n", lines)+"others\n")
			require.NoError(f, os.Chtimes(f.Path(live), before.ModTime(), before.ModTime()))
			f.expectRefusal(pos, "replaced or edited")
		})
	}
}

func TestFileThatIsRotatedAndDeletedDuringABacklogIsSent(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, strings.Repeat("a\n", 3000))
		r := f.read("", false, func(r run) {
			switch len(r.texts) {
			case 1:
				f.Rotate("b\n")
				time.Sleep(2 * minLookInterval)
			case 2999:
				f.Replace(live, "c\n")
			}
		})
		require.NoError(f, r.err)
		assert.Equal(f, []string{"a", "b", "c"}, r.texts[2999:])
	})
}

// A listing is not taken at one instant. Here a file gets a new name after the names have been read.
func TestFileThatMovesDuringAListingIsNotPassedOver(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Rename(live, live+"-20260101")
		f.Add(live+"-20260102.tmp", "b\n")
		f.Add(live, "c\n")
		f.cfg.Set = &Set{Matches: func(string) bool { // called for each file that is listed
			if f.Has(live + "-20260102.tmp") {
				f.Rename(live+"-20260102.tmp", live+"-20260102")
			}
			return false
		}, IsCrowded: func() bool { return false }}
		f.cfg.RotationWait = 0
		f.expect(pos, "b", "c")
	})
}

func TestLargeFolderIsListedOnceForItsLogs(t *testing.T) {
	inFolder(t, func(f *folder) {
		for n := range 2 * smallFolder {
			f.Add(fmt.Sprint("log", n), "")
		}
		list := func(prefix string) []string {
			names, err := f.cfg.Names.startingWith(f.Dir, prefix)
			require.NoError(f, err)
			return names
		}
		assert.Same(f, &list("log0")[0], &list("log")[0])
		f.Add("new", "")
		assert.Equal(f, []string{"new"}, list("n"))

		before, err := os.Stat(f.Dir)
		require.NoError(f, err)
		f.Rename("new", "now")
		require.NoError(f, os.Chtimes(f.Dir, before.ModTime(), before.ModTime()))
		time.Sleep(minListingAge)
		assert.Equal(f, []string{"now"}, list("n"), "a change within one tick of the folder's time")
	})
}

func TestPositionStaysSmallAmongThousandsOfRotatedFiles(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "")
		pos, count := f.expect(""), maxFinishedRows+100
		for n := range count {
			f.Add(time.Unix(int64(n)*3600, 0).UTC().Format("app.log-2006010215"), fmt.Sprintln(n))
		}
		f.Touch(live)
		log := New(f.cfg)
		require.NoError(f, log.Run(f.Context(), pos, noSink{}))
		assert.EqualValues(f, count, log.table.Numbered)
		assert.NotZero(f, log.table.Forgotten)
		assert.Less(f, len(log.Position()), 700<<10)
		f.Rotate("new\n")
		f.expect(log.Position(), "new")
	})
}

func TestLineThatIsBegunJustBeforeItsFileIsLeftIsNotSentInPart(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file has a writer")
	}
	inFolder(t, func(f *folder) {
		f.cfg.RotationWait = 0
		f.Add(live+".1", "older\n")
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		writer, err := os.OpenFile(f.Path(live), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(f, err)
		defer writer.Close()
		f.Rotate("b\n")
		f.Add(live+".2", "late\n")
		var once sync.Once
		r := f.read(pos, false, func(run) { once.Do(func() { _, err = writer.WriteString("paid 2") }) })
		require.NoError(f, errors.Join(err, r.err))
		assert.Equal(f, []string{"late", "b"}, r.texts)

		_, err = writer.WriteString("500\n")
		require.NoError(f, err)
		f.expect(r.pos, "paid 2500")
	})
}

func TestRunThatEndsSendsWhatWasWrittenWhileItRan(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\n")
		var once sync.Once
		r := f.read("", false, func(r run) {
			if len(r.texts) > 0 {
				once.Do(func() { f.Rotate("c\n") })
			}
		})
		require.NoError(f, r.err)
		assert.Equal(f, []string{"a", "b", "c"}, r.texts)
	})
}
