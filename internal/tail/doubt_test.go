package tail

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/testsupport/logtest"
)

func TestHoursAndDaysAreNoCounters(t *testing.T) {
	for _, suffixes := range [][]string{{"14", "15", "16"}, {"23", "00", "01"}, {"31", "01", "02"}, {"02", "05", "11"}} {
		for _, step := range []int{1, 3} {
			inFolder(t, func(f *folder) {
				f.Add(live, "first\n")
				pos, after := f.expect("", "first"), f.follow()
				for i, suffix := range suffixes {
					f.Rename(live, live+"."+suffix)
					f.Add(live, suffix+"\n")
					after(10 * time.Second)
					if (i+1)%step == 0 {
						pos = f.expect(pos, suffixes[i+1-step:i+1]...)
					}
				}
				assert.Equal(f, suffixes, after(0).texts[1:])
			})
		}
	}
}

func TestGapAmongManyCountersIsALoss(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		for n := 12; n > 0; n-- {
			f.Rename(live, fmt.Sprint(live, ".", n))
			f.Add(live, fmt.Sprintln(n))
		}
		f.Remove(live + ".11")
		f.expectRefusal(pos, "numbered 11")
	})
}

func TestSentFileInAnUnreadableCompressionIsKnownByItsTime(t *testing.T) {
	for _, seenRotated := range []bool{true, false} {
		inFolder(t, func(f *folder) {
			f.Add(live, "a\n")
			pos := f.expect("", "a")
			if f.Rotate(""); seenRotated {
				pos = f.expect(pos)
			}
			f.Compress(live+".1", ".xz")
			pos = f.expect(f.expect(pos))
			f.Add(live, "b\n")
			pos = f.expect(pos, "b")

			f.Add(live, "unsent\n")
			f.Rotate("")
			f.Compress(live+".1", ".xz")
			f.expectRefusal(pos, "Not sent")
		})
	}
}

func TestLinesSeenAheadOfLine0AreALossWhenTheyAreGone(t *testing.T) {
	for name, change := range map[string]func(*folder, string, string){"replaced": (*folder).Replace, "rewritten": (*folder).Rewrite} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live, "head\na\n")
				pos, err := Before(f.Context(), f.cfg.Path, 1)
				require.NoError(f, err)

				change(f, live, "head\na\nb\n")
				f.expect(pos, "head", "a", "b")
				change(f, live, "head\nother\n")
				f.expectRefusal(pos, "Not sent: all of it, 7 bytes")
				f.cfg.AcceptLoss = true
				f.expect(f.expect(pos, "head", "other"))
				assert.EqualValues(f, 1, f.losses.Load())
			})
		})
	}
}

func TestLinesThatAnEarlierAttemptSawInAnEmptyFileCountAsUnsent(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.log = New(f.cfg)
		f.Add(live, "")
		pos := f.expect("")
		f.Add(live, "a\n")
		f.expect(pos, "a") // and Kafka never acknowledges it
		f.Replace(live, "b\n")
		f.expectRefusal(pos, "all of it")
	})
}

func TestHeaderSkipsNoFileByANameOfUncertainOrder(t *testing.T) {
	for _, names := range [][2]string{{"app-31-07-2026.log", "app-01-08-2026.log"}, {live + "-31072026", live + "-01082026"}, {live + ".14", live + ".15"}} {
		inFolder(t, func(f *folder) {
			f.Add(live, "a\nb\n")
			header := f.readAll("").ids[1]
			f.Rename(live, names[0])
			f.Add(names[1], "c\n")
			f.Add(names[0], "late\n")
			f.Add(live, "d\n")
			f.expect(header, "late", "c", "d")
		})
	}
}

// rsync carries no rename over. It replaces each file in turn, the live one first.
func TestFolderThatRsyncKeepsUp(t *testing.T) {
	for _, pause := range []time.Duration{0, 300 * time.Millisecond, 5 * time.Second} {
		t.Run(pause.String(), func(t *testing.T) {
			inFolder(t, func(f *folder) {
				const remote = "remote/" + live
				f.Add(remote, "0\n")
				f.Add(live, "0\n")
				want, after := []string{"0"}, f.follow()
				for n := range 4 {
					want = append(want, fmt.Sprint("old ", n), fmt.Sprint("new ", n))
					f.Add(remote, fmt.Sprintln("old", n))
					f.Shift(remote, 9)
					f.Rename(remote, remote+".1")
					f.Add(remote, fmt.Sprintln("new", n))
					entries, err := os.ReadDir(f.Path("remote"))
					require.NoError(f, err)
					for _, entry := range entries {
						info, err := entry.Info()
						require.NoError(f, err)
						f.Rewrite("temporary", f.Content("remote/"+entry.Name()))
						require.NoError(f, os.Chtimes(f.Path("temporary"), info.ModTime(), info.ModTime()))
						if f.Rename("temporary", entry.Name()); pause > 0 {
							after(pause)
						}
					}
					got := after(time.Minute)
					require.Subset(f, got.texts, want, "%v", got.err)
					if pause < time.Second {
						require.Equal(f, want, got.texts)
					}
				}
			})
		})
	}
}

func TestNewFileThatStartsLikeAFinishedOneIsSent(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "head\n")
		pos := f.expect("", "head")
		f.Rotate("a\nb\n")
		pos = f.expect(pos, "a", "b")
		f.Add(live+".2.gz", logtest.Pack(f, ".gz", "head\nmore\n"))
		f.Remove(live + ".1")
		f.expect(pos, "head", "more")
	})
}

// A waiting file may have no row in the position, and is then found again only if it is newer than the forgotten ones.
func TestForgettingStopsShortOfAFileThatWaits(t *testing.T) {
	table := &table{rows: []*row{{Number: unnumbered, stamp: stamp{Modified: 10}}}}
	for n := range maxFinishedRows + 1 {
		table.rows = append(table.rows, &row{finished: true, stamp: stamp{Modified: instant(n + 1)}})
	}
	table.forgetOldest()
	assert.EqualValues(t, 9, table.Forgotten)
}

func TestMissingFileIsNoLossWhileAnotherCannotBeOpened(t *testing.T) {
	now := time.Now()
	table := &table{listing: listing{live: &entry{}}, rows: []*row{
		{Offset: 1, Known: digest{Size: 1}, Unread: 5, watch: watch{troubled: now}},
		{Number: unnumbered, watch: watch{file: &entry{}, trouble: fs.ErrPermission, troubled: now}},
	}}
	assert.Equal(t, step{wait, table.rows[1], fs.ErrPermission}, planner{table, &Config{Follow: true}, now.Add(time.Hour)}.next())
}

func TestDeletedFileKeepsItsTurnWhileItsWriterGoesOn(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".1", "older\n")
		f.Add(live, "a\n")
		writer, err := os.OpenFile(f.Path(live), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(f, err)
		defer writer.Close()
		f.cfg.Set = &Set{Matches: func(string) bool { return false }, IsAway: func() bool { return false }, IsCrowded: func() bool { return true }}
		after := f.follow()
		f.Remove(live)
		after(10 * time.Second)
		_, err = writer.WriteString("b\n")
		require.NoError(f, err)
		assert.Equal(f, []string{"a", "b"}, after(time.Minute).texts)
	})
}

func TestLaterAttemptTrustsOnlyWhatItHasRead(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.log = New(f.cfg)
		text := strings.Repeat("a line of the log\n", headBytes/8)
		f.Add(live, "first\n"+text)
		pos := f.readAll("").pos
		f.Add(live, "more\n")
		f.expect(pos, "more")
		f.Rewrite(live, "other\n"+text+"more\nand more\n")
		f.expectRefusal(pos, "replaced or edited")
	})
}

func TestCompressedCounterComesFirstThoughItsTimeIsNewer(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\n")
		pos := f.expect("", "a", "b")
		f.Rotate("c\n")
		f.Rotate("d\n")
		f.Rotate("e\n")
		f.Compress(live+".2", ".gz")
		f.Touch(live + ".2.gz")
		f.expect(pos, "c", "d", "e")
	})
}

func TestCopyOfAFileThatThePositionLeavesOutIsSent(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\nc\n")
		pos := f.readAll("").positions[1]
		f.Rotate("d\ne\n")
		f.Rotate("f\n")
		f.Rename(live+".2", "elsewhere")
		var once sync.Once
		r := f.read(pos, false, func(run) { once.Do(func() { f.Compress(live+".1", ".gz") }) })
		require.ErrorIs(f, r.err, ErrChanged)

		f.Rename("elsewhere", live+".2")
		f.expect(r.pos, "c", "d", "e", "f")
	})
}

func TestTruncationJustAfterTheLastWholeLineWasReadNeedsNoHelp(t *testing.T) {
	for text, isLoss := range map[string]bool{"a\nb\nhalf a li": false, "a\nb\n" + strings.Repeat("more\n", lines.BufferSize): true} {
		inFolder(t, func(f *folder) {
			f.Add(live, text)
			var once sync.Once
			var last string
			r := f.read("", false, func(r run) {
				if len(r.texts) > 0 {
					once.Do(func() { f.Rewrite(live, "c\n") })
					last = r.texts[len(r.texts)-1]
				}
			})
			if isLoss {
				require.ErrorIs(f, r.err, ErrChanged)
				return
			}
			require.NoError(f, r.err)
			assert.Equal(f, "c", last)
			assert.Contains(f, f.Logged(), "truncated")
		})
	}
}

// failing is a Sink that refuses every line.
type failing struct {
	noSink
	err error
}

func (s failing) Line(*Line) error { return s.err }

func TestErrorOfTheSinkIsNeverTakenForOneOfTheFile(t *testing.T) {
	for _, cause := range []error{syscall.ESTALE, fs.ErrPermission, io.EOF, lines.ErrUnreadable} {
		f := logtest.New(t)
		f.Add(live, "a\n")
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		cfg := Config{Path: f.Path(live), Lines: lines.Config{MaxBytes: 1024}}
		assert.Equal(t, cause, New(cfg.quietly()).Run(ctx, "", failing{err: cause}))
		cancel()
	}
}
