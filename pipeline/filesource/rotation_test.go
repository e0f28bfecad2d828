package filesource_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

func numbered(first, last int) (lines []string) {
	for n := first; n <= last; n++ {
		lines = append(lines, fmt.Sprint("line ", n))
	}
	return lines
}

func text(lines []string) string { return strings.Join(lines, "\n") + "\n" }

func TestTwoRotationsWithDelaycompressWhileDown(t *testing.T) {
	withFile(t, text(numbered(1, 100)), func(r *rig) {
		r.expect(numbered(1, 100))
		r.Add(live, text(numbered(101, 200)))
		r.Rotate(text(numbered(201, 300)))
		r.Rotate(text(numbered(301, 400)))
		r.Compress(live+".2", ".gz")
		r.expect(numbered(101, 400))
	})
}

func TestQuietLogIsRotatedAndCompressed(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		for range 2 {
			r.Rotate("")
			r.Compress(live+".1", ".gz")
			r.expect(nil)
		}
		r.Add(live, "b\n")
		r.expect([]string{"b"})
		assert.NotContains(r, r.Logged(), "WARN")
	})
}

func TestNamesWithTheDayFirst(t *testing.T) {
	for _, compress := range []bool{true, false} {
		withFile(t, "a\n", func(r *rig) {
			r.expect([]string{"a"})
			r.Add(live, "b\n")
			for i, name := range []string{"app-30-07-2026.log", "app-31-07-2026.log", "app-01-08-2026.log"} {
				r.Rename(live, name)
				r.Add(live, text(numbered(i, i)))
			}
			if compress {
				r.Compress("app-01-08-2026.log", ".gz")
			}
			r.expect([]string{"b", "line 0", "line 1", "line 2"})
		})
	}
}

func TestCopytruncateWithCompress(t *testing.T) {
	withFile(t, "head\na\n", func(r *rig) {
		rotate := func(before, after string) {
			r.Add(live, before)
			r.CopyTruncate(after)
			r.Compress(live+".1", ".gz")
		}
		stop := r.follow()
		rotate("b\n", "c\nc2\n")
		stop()
		rotate("d\n", "e\n")
		r.expect([]string{"d", "e"})
		assert.Equal(r, []string{"head", "a", "b", "c", "c2", "d", "e"}, r.values())
		assert.NotContains(r, r.Logged(), "WARN")
	})
}

func TestTruncationWhenCaughtUp(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		stop := r.follow()
		r.Rewrite(live, "")
		r.pass(time.Second)
		r.Add(live, "b\n")
		stop()
		r.Rewrite(live, "")
		r.expect(nil)
		r.Add(live, "c\n")
		r.expect([]string{"c"})
		assert.Equal(r, []string{"a", "b", "c"}, r.values())
		assert.Equal(r, 2, strings.Count(r.Logged(), "truncated or deleted after all that had been seen of it was sent"))
		assert.Zero(r, r.status().Losses)
	})
}

func TestOlddirWhileDown(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		r.Add(live, "b\n")
		r.Rename(live, "archive/"+live+".1")
		r.Compress("archive/"+live+".1", ".gz")
		r.Add(live, "c\n") // it may well get the first file's inode
		r.requireFatal(r.relay(r.Context()), "name the folder")
		r.expect([]string{"b", "c"}, filesource.WithRotatedDir("archive"))
	})
}

func TestHoleOfNULsAfterCopytruncate(t *testing.T) {
	first := strings.Repeat(strings.Repeat("x", 900_000)+"\n", 10)
	withFile(t, first, func(r *rig) {
		writer, err := os.OpenFile(r.path, os.O_WRONLY, 0)
		require.NoError(r, err)
		defer writer.Close()
		stop := r.follow()
		r.CopyTruncate("")
		_, err = writer.WriteAt([]byte("a\n"), int64(len(first)))
		require.NoError(r, err)
		stop()
		assert.Equal(r, []string{"a"}, r.values()[10:])
		r.Add(live, "b\n")
		r.expect([]string{"b"})
	})
}

// Root may read any file, so here it is a folder that has the name. The command's tests
// run as another user.
func TestNewFileThatCannotBeReadForAMoment(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		stop := r.follow()
		r.Rename(live, live+".1")
		r.Add(live+"/in the way", "")
		r.pass(500 * time.Millisecond)
		assert.Contains(r, r.status().Waiting, "app.log")
		require.NoError(r, os.RemoveAll(r.path))
		r.Add(live, "b\n")
		stop()
		assert.Equal(r, []string{"a", "b"}, r.values())
		assert.Empty(r, r.status().Waiting)
	})
}

func TestLongerVersionIsRenamedOverTheFile(t *testing.T) {
	withFile(t, "one\ntwo\nthr", func(r *rig) {
		stop := r.follow()
		r.Replace(live, "one\ntwo\nthree\nfour\n")
		stop()
		assert.Equal(r, []string{"one", "two", "three", "four"}, r.values())
	})
}

func TestHugeLineIsADeadLetterThatSaysWhereItIs(t *testing.T) {
	withFile(t, "a\n"+strings.Repeat("x", 9_000_000)+"\n", func(r *rig) {
		var letters []string
		r.deadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
			letters = append(letters, fmt.Sprint(d.At, ": ", d.Err))
			return nil
		}
		r.expect([]string{"a"})
		r.Add(live, "b\n")
		r.expect([]string{"b"})
		require.Len(r, letters, 1)
		assert.Regexp(r, `^line 2: .*starts at byte 2 \(in `+regexp.QuoteMeta(r.path), letters[0])
	})
}

func TestUTF16ArrivesAByteAtATime(t *testing.T) {
	withFile(t, "", func(r *rig) {
		stop := r.follow()
		for _, b := range []byte("\xff\xfe\n\x00o\x00k\x00\n\x00") {
			r.Add(live, string([]byte{b}))
			r.pass(time.Second)
		}
		stop()
		assert.Equal(r, []string{"ok"}, r.values())
	})
}

func TestInputsThatLookAlikeHaveOtherPositions(t *testing.T) {
	var all []string
	for range 3 {
		withFile(t, "ok\n", func(r *rig) {
			r.cluster.FailRecords(func(record producer.Record) error {
				all = append(all, string(record.Headers[1].Value))
				r.cluster.FailRecords(nil)
				return sarama.ErrNotEnoughReplicas
			})
			r.expect([]string{"ok"}, filesource.WithHeaders("app"))
			assert.Equal(r, all[len(all)-1:], r.headers(1), "a replay repeats the header")

			source, err := filesource.FromReader(strings.NewReader("ok\n"), "logs", filesource.WithHeaders("app"))
			require.NoError(r, err)
			r.store = mocks.NewStore()
			require.NoError(r, r.run(r.Context(), source))
			all = append(all, r.headers(1)[1])
		})
	}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(all))), 6)
}

func TestFilesAsPeopleSaveThemSurviveRotation(t *testing.T) {
	for name, save := range map[string]func(lines ...string) string{
		"CRLF and a BOM":   func(lines ...string) string { return "\ufeff" + strings.Join(lines, "\r\n") + "\r\n" },
		"blank lines":      func(lines ...string) string { return "\n \n" + strings.Join(lines, "\n\t\n") + "\n\n" },
		"no final newline": func(lines ...string) string { return strings.Join(lines, "\n") },
		"UTF-16": func(lines ...string) string {
			return "\xff\xfe" + strings.Join(strings.Split(text(lines), ""), "\x00") + "\x00"
		},
	} {
		t.Run(name, func(t *testing.T) {
			withFile(t, save("a", "b"), func(r *rig) {
				r.expect([]string{"a", "b"})
				r.Rotate(save("c", "d"))
				r.Rotate(save("e"))
				r.Compress(live+".2", ".zst")
				r.expect([]string{"c", "d", "e"})
				r.Compress(live+".1", ".gz")
				r.expect(nil)
			})
		})
	}
}

func TestEachFileThatHasTheNameForAMomentIsSent(t *testing.T) {
	for _, gap := range []time.Duration{300 * time.Millisecond, 1500 * time.Millisecond, 2500 * time.Millisecond} {
		withFile(t, "line 0\n", func(r *rig) {
			stop := r.follow()
			for _, line := range numbered(1, 6) {
				r.Replace(live, line+"\n")
				r.pass(gap)
			}
			stop()
			assert.Equal(r, numbered(0, 6), r.values(), gap)
		})
	}
}

func TestSuccessorIsSentOnceWhateverBecomesOfItDuringTheWait(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"deleted":    func(r *rig) { r.Remove(live); r.pass(time.Minute); r.Add(live, "c\n") },
		"extended":   func(r *rig) { r.Replace(live, "b\nc\n") },
		"rotated":    func(r *rig) { r.Rotate("c\n") },
		"compressed": func(r *rig) { r.Rotate("c\n"); r.Compress(live+".1", ".gz") },
		"copied":     func(r *rig) { r.CopyTruncate("c\n") },
	} {
		withFile(t, "a\n", func(r *rig) {
			stop := r.follow()
			r.Replace(live, "b\n")
			r.pass(time.Second)
			change(r)
			stop()
			assert.Equal(r, []string{"a", "b", "c"}, r.values(), name)
		})
	}
}

func TestSuccessorThatIsTruncatedDuringTheWaitIsALoss(t *testing.T) {
	for _, emptyFor := range []time.Duration{0, 500 * time.Millisecond, time.Minute} {
		withFile(t, "a\n", func(r *rig) {
			stop := r.follow(filesource.WithAcceptLoss())
			r.Replace(live, "b\n")
			r.pass(time.Second)
			r.Rewrite(live, "")
			r.pass(emptyFor)
			r.Add(live, "c\n")
			stop()
			assert.Equal(r, []string{"a", "c"}, r.values(), emptyFor)
			assert.EqualValues(r, 1, r.status().Losses, emptyFor)
		})
	}
}

func TestFileThatIsReplacedDuringTheWaitAtAStartIsSent(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		r.Rotate("")
		r.expect(nil)
		r.Remove(live + ".1")
		r.Add(live, "b\n")
		time.AfterFunc(time.Second, func() { r.Replace(live, "c\n") })
		r.expect([]string{"b", "c"})
	})
}

func TestStopJustAfterAReplacementNeedsNoHelp(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		cancel := background(r.Context(), func(ctx context.Context) error { return r.relay(ctx, filesource.WithFollow()) })
		r.pass(5 * time.Second)
		r.Replace(live, "b\n")
		r.pass(1500 * time.Millisecond)
		require.ErrorIs(r, cancel(), context.Canceled)
		r.expect([]string{"b"})
	})
}

func TestStartAtEndSkipsNothingWrittenBeforeALateStart(t *testing.T) {
	withFile(t, "old\n", func(r *rig) {
		source, err := filesource.New(r.path, "logs", filesource.WithStartAtEnd(), filesource.WithLogger(quiet))
		require.NoError(r, err)
		r.Add(live, "new\n")
		require.NoError(r, r.run(r.Context(), source))
		assert.Equal(r, []string{"new"}, r.values())
	})
}

func TestFileThatIsTruncatedDuringTheWaitAtAStartIsALoss(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		r.Rotate("")
		r.expect(nil)
		r.Remove(live + ".1")
		r.Add(live, "b\n")
		time.AfterFunc(time.Second, func() { r.Rewrite(live, "c\n") })
		assert.ErrorIs(r, r.relay(r.Context()), filesource.ErrChanged)
		r.expect([]string{"c"}, filesource.WithAcceptLoss())
	})
}

func TestEachFileThatHasTheNameForAMomentIsSentWithoutAFinalNewline(t *testing.T) {
	for _, gap := range []time.Duration{500 * time.Millisecond, time.Second} {
		withFile(t, "line 0", func(r *rig) {
			stop := r.follow()
			for _, line := range numbered(1, 6) {
				r.Replace(live, line)
				r.pass(gap)
			}
			r.Add(live, "\n")
			stop()
			assert.Equal(r, numbered(0, 6), r.values(), gap)
		})
	}
}

func TestLateStartSendsAFileWhoseCompressorKeptWholeSeconds(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		written := time.Date(1999, 1, 1, 0, 0, 0, 5e8, time.UTC)
		require.NoError(r, os.Chtimes(r.path, written, written))
		source, err := filesource.New(r.path, "logs", filesource.WithLogger(quiet))
		require.NoError(r, err)
		r.Rotate("b\n")
		r.Compress(live+".1", ".gz")
		require.NoError(r, os.Chtimes(r.path+".1.gz", written, written.Truncate(time.Second)))
		require.NoError(r, r.run(r.Context(), source))
		assert.Equal(r, []string{"a", "b"}, r.values())
	})
}
