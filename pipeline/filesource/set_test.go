package filesource_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/testsupport/logtest"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

// runSet relays the files that patterns match in the rig's folder.
func (r *rig) runSet(ctx context.Context, patterns []string, opts ...filesource.Option) (pipeline.Status, error) {
	paths := make([]string, len(patterns))
	for i, pattern := range patterns {
		paths[i] = r.Path(pattern)
	}
	set, err := filesource.NewSet(paths, "logs", append(opts, filesource.WithHeaders("any"), filesource.WithLogger(r.Logger()))...)
	if err != nil {
		return pipeline.Status{}, err
	}
	p, err := pipeline.NewDynamic(append(slices.Clip(r.options), pipeline.WithLogger(quiet))...)
	if err != nil {
		return pipeline.Status{}, err
	}
	r.pipeline.Store(p)
	return set.Run(ctx, p, pipeline.Stream{ID: "files", Destination: "mock", Shared: pipeline.NewSharedSender(r.cluster.Dial), Store: r.store})
}

// expectSet relays to the end, and checks what that adds to the topic, in any order.
func (r *rig) expectSet(pattern string, want []string, opts ...filesource.Option) {
	r.Helper()
	before := len(r.values())
	total, err := r.runSet(r.Context(), strings.Fields(pattern), opts...)
	require.NoError(r, err)
	require.ElementsMatch(r, want, r.values()[before:])
	assert.Equal(r, pipeline.StateFinished, total.State)
	assert.EqualValues(r, len(want), total.Sender.Acknowledged)
}

func (r *rig) followSet(pattern string, opts ...filesource.Option) (stop func() error) {
	cancel := background(r.Context(), func(ctx context.Context) error {
		_, err := r.runSet(ctx, []string{pattern}, append(opts, filesource.WithFollow())...)
		return err
	})
	r.pass(5 * time.Second)
	return func() error {
		r.pass(10 * time.Second)
		return cancel()
	}
}

// logs returns the logs that have a checkpoint.
func (r *rig) logs() (names []string) {
	all, err := checkpoint.NewRegistry(r.store).List(r.Context())
	require.NoError(r, err)
	for _, info := range all {
		if info.Stream.Kind != filesource.Kind {
			continue
		}
		name, err := filepath.Rel(r.Dir, info.Stream.Source)
		require.NoError(r, err)
		names = append(names, filepath.ToSlash(name))
	}
	slices.Sort(names)
	return names
}

func TestEqualNamesInTwoFoldersAreTwoStreams(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("a/app.log", "same\n")
		r.Add("b/deep/app.log", "same\n")
		r.Add("b/notes.txt", "no log\n")
		stop := r.followSet("**/*.log")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.ElementsMatch(r, []string{r.Path("a/app.log"), r.Path("b/deep/app.log")}, r.headers(2))
		assert.Equal(r, filesource.HeaderFile, r.cluster.Records()[0].Headers[2].Key)
		assert.NotEqual(r, r.headers(0)[0], r.headers(0)[1])
		assert.Regexp(r, `^files_app_log_[0-9a-f]{16}$`, r.headers(0)[0])
		r.expectSet("**/*.log", nil)
	})
}

func TestRotatedFilesThatMatchAreSentOnce(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add(live+".2", "a\n")
		r.Compress(live+".2", ".gz")
		r.Add(live+".1", "b\n")
		r.Add(live, "c\n")
		stop := r.followSet("*.log*")
		for _, line := range []string{"d\n", "e\n"} {
			r.Rotate(line)
			r.Compress(live+".2", ".gz", func() { r.pass(3 * time.Second) })
			r.pass(5 * time.Second)
		}
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, []string{"a", "b", "c", "d", "e"}, r.values())

		r.Add(live, "f\n")
		r.Shift(live, 9)
		r.Rename(live, live+".1")
		r.expectSet("*.log*", []string{"f"})
		assert.Equal(r, []string{live}, r.logs())
	})
}

func TestOnlyWhatWasAskedForIsSent(t *testing.T) {
	for pattern, want := range map[string][]string{
		"*.log":             {"live"},
		"*.gz":              {"oldest"},
		"app.log.*":         {"oldest", "older"},
		"app.log app.log.1": {"older", "live"},
	} {
		inFolder(t, func(r *rig) {
			r.Add(live+".2.gz", logtest.Pack(r, ".gz", "oldest\n"))
			r.Add(live+".1", "older\n")
			r.Add(live, "live\n")
			r.expectSet(pattern, want)
			r.expectSet(pattern, nil)
		})
	}
}

func TestNumberedNamesAreLogsOrRotationsAsTheirContentSays(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("worker.log", "w\n")
		r.Add("worker-2.log", "w2\n")
		r.Add(live, "a\nb\n")
		r.expectSet("*.log", []string{"w", "w2", "a", "b"})
		r.Add("worker-2.log", "more\n")
		r.Add(live, "c\n")
		r.Rename(live, "app-1.log")
		r.Add(live, "d\n")
		r.expectSet("*.log", []string{"more", "c", "d"})
		r.expectSet("*.log", nil)
		assert.Equal(r, []string{live, "worker-2.log", "worker.log"}, r.logs())
	})
}

func TestDailyFilesThatAreCompressedInPlace(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("web-2026-01-30.log", "a\n")
		stop := r.followSet("*.log*")
		r.Add("web-2026-01-30.log", "b\n")
		r.Add("web-2026-01-31.log", "c\n")
		r.Compress("web-2026-01-30.log", ".gz", func() { r.pass(3 * time.Second) })
		r.pass(time.Minute)
		require.ErrorIs(r, stop(), context.Canceled)
		assert.ElementsMatch(r, []string{"a", "b", "c"}, r.values())
		r.Compress("web-2026-01-31.log", ".zst")
		r.expectSet("*.log*", nil)
	})
}

func TestRotatedFolderThatThePatternCovers(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("x/"+live, "a\n")
		r.expectSet("**/*.log*", []string{"a"}, filesource.WithRotatedDir("old"))
		r.Add("x/"+live, "b\n")
		r.Rename("x/"+live, "x/old/"+live+".1")
		r.Add("x/"+live, "c\n")
		r.expectSet("**/*.log*", []string{"b", "c"}, filesource.WithRotatedDir("old"))
	})
}

func TestNewFilesArePickedUpWholeEvenWithStartAtEnd(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add(live, "skipped\n")
		stop := r.followSet("**/*.log", filesource.WithStartAtEnd())
		r.Add(live, "a\n")
		r.Add("new/web.log.1", "rotated at once\n")
		r.Add("new/web.log", "b\n")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.ElementsMatch(r, []string{"a", "rotated at once", "b"}, r.values())

		r.Add("while-down.log", "c\n")
		r.expectSet("**/*.log", []string{"c"}, filesource.WithStartAtEnd())
	})
}

func TestCheckpointsOfFilesThatAreGoneAreCleared(t *testing.T) {
	inFolder(t, func(r *rig) {
		for _, name := range []string{"a.log", "b.log", "c.log", "other.txt"} {
			r.Add(name, name+"\n")
		}
		r.expectSet("*.txt", []string{"other.txt"})
		stop := r.followSet("*.log")
		r.Add("a.log", "last words")
		r.Remove("a.log")
		r.Remove("other.txt")
		r.pass(time.Minute)
		assert.Equal(r, []string{"b.log", "c.log", "other.txt"}, r.logs(), "another pattern's checkpoint stays")
		assert.Len(r, r.pipeline.Load().Status(), 2)
		assert.Contains(r, r.values(), "last words")

		r.Add("a.log", "again\n")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Contains(r, r.values(), "again")
		r.Remove("b.log")
		r.expectSet("*.log", nil)
		assert.Equal(r, []string{"a.log", "c.log", "other.txt"}, r.logs())
	})
}

func TestOneFileFailsAloneAndItsLossIsNotCleared(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("bad.log", "a\ntoo long\nc\n")
		r.Add("good.log", "")
		stop := r.followSet("*.log", filesource.WithMaxLineBytes(4))
		r.Add("good.log", "d\n")
		r.requireFatal(stop(), "bad.log")
		assert.Equal(r, []string{"a", "d"}, r.values())

		r.Remove("bad.log")
		_, err := r.runSet(r.Context(), []string{"*.log"})
		require.ErrorIs(r, err, filesource.ErrChanged)
		r.expectSet("*.log", nil, filesource.WithAcceptLoss())
		assert.Equal(r, []string{"good.log"}, r.logs())
	})
}

func TestFollowingEndsWhenEveryStreamHasFailed(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.cluster.FailRecords(func(producer.Record) error { return sarama.ErrTopicAuthorizationFailed })
		total, err := r.runSet(r.Context(), []string{"*.log"}, filesource.WithFollow())
		require.ErrorIs(r, err, sarama.ErrTopicAuthorizationFailed)
		assert.Equal(r, pipeline.StateFailed, total.State)
	})
}

func TestIdleFileDoesNotKeepASetAliveThatHasGivenUp(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.Add("idle.log", "")
		r.cluster.FailRecords(func(producer.Record) error { return sarama.ErrNotEnoughReplicas })
		ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
		defer cancel()
		_, err := r.runSet(ctx, []string{"*.log"}, filesource.WithFollow())
		require.ErrorContains(r, err, "gave up")
		assert.NoError(r, ctx.Err())
	})
}

func TestMoreFilesThanTheLimit(t *testing.T) {
	inFolder(t, func(r *rig) {
		for i, line := range numbered(0, 6) {
			r.Add(fmt.Sprint("f", i, ".log"), line+"\n")
		}
		r.expectSet("*.log", numbered(0, 6), filesource.WithMaxFiles(2))
		stop := r.followSet("*.log", filesource.WithMaxFiles(2))
		for i, line := range numbered(7, 13) {
			r.Add(fmt.Sprint("f", i, ".log"), line+"\n")
		}
		r.pass(10 * time.Second)
		assert.LessOrEqual(r, len(r.pipeline.Load().Status()), 2)
		require.ErrorIs(r, stop(), context.Canceled)
		assert.ElementsMatch(r, numbered(0, 13), r.values(), "they take turns")
	})
}

func TestPathsAndPatterns(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("a[1].log", "literal\n")
		r.Add("a1.log", "matched\n")
		r.expectSet("a[1].log", []string{"literal"})
		for name, want := range map[string]bool{"a[1].log": false, "absent": false, "a[2].log": true, "*.log": true, "a?": true, "{a,b}": true} {
			assert.Equal(r, want, tail.IsPattern(r.Path(name)), name)
		}

		r.Add("state/x.log", "excluded\n")
		r.Add("debug.log", "excluded\n")
		require.NoError(r, os.Symlink("a1.log", r.Path("current.log")))
		require.NoError(r, os.Symlink(".", r.Path("circle")))
		r.expectSet("**/*.log", []string{"matched"}, filesource.WithExclude(r.Path("state")), filesource.WithExclude(r.Path("**/debug.*")))

		for pattern, cause := range map[string]string{"*.csv": "does not exist", "absent": "does not exist", "state": "give a pattern", "[a": "not closed"} {
			_, err := r.runSet(r.Context(), []string{"a1.log", pattern})
			assert.ErrorContains(r, err, cause, pattern)
		}
	})
}

func TestLogThatIsGoneBeforeItsFirstAcknowledgementIsALoss(t *testing.T) {
	withFile(t, "a\nb\n", func(r *rig) {
		r.cluster.FailRecords(func(producer.Record) error { return sarama.ErrTopicAuthorizationFailed })
		_, err := r.runSet(r.Context(), []string{"*.log"})
		require.Error(r, err)
		r.cluster.FailRecords(func(producer.Record) error { return nil })
		r.Remove(live)
		r.Add("other.log", "")
		_, err = r.runSet(r.Context(), []string{"*.log"})
		r.requireFatal(err, "Not sent: all of it, 4 bytes")
		assert.Contains(r, r.logs(), live)
		r.expectSet("*.log", nil, filesource.WithAcceptLoss())
		assert.Equal(r, []string{"other.log"}, r.logs())
	})
}

func TestRunAfterEveryLogWasGoneIsNotTheFirst(t *testing.T) {
	withFile(t, "skipped\n", func(r *rig) {
		stop := r.followSet("*.log", filesource.WithStartAtEnd())
		r.Remove(live)
		r.pass(time.Minute)
		r.Add("job.log", "a\n")
		r.pass(time.Minute)
		r.Remove("job.log")
		r.pass(time.Minute)
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Empty(r, r.logs())

		r.Add("new.log.1", "b\n")
		r.Add("new.log", "c\n")
		r.expectSet("*.log", []string{"b", "c"}, filesource.WithStartAtEnd())
		assert.Equal(r, []string{"new.log"}, r.logs())
	})
}

func TestMatchedFilesThatAreNamedAfterAQuietLogAreFollowed(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.Add("app.1.log", "b\n")
		r.Add("app.2.log", "c\n")
		stop := r.followSet("*.log")
		r.Add("app.1.log", "d\n")
		r.pass(time.Minute)
		r.Add("app-1234567.log", "e\n")
		r.pass(time.Minute)
		r.Add("app-1234567.log", "f\n")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, []string{"a", "b", "c", "d", "e", "f"}, r.values())
	})
}

func TestLogThatWaitedForItsTurnSkipsNothingWrittenSinceTheStart(t *testing.T) {
	for name, tc := range map[string]struct {
		change     func(*rig)
		startAtEnd bool
		want       []string
	}{
		"unchanged":       {func(*rig) {}, true, nil},
		"grown":           {func(r *rig) { r.Add(live, "new\n") }, true, []string{"new"}},
		"rewritten":       {func(r *rig) { r.Rewrite(live, "new\n") }, true, []string{"new"}},
		"rotated":         {func(r *rig) { r.Add(live, "new\n"); r.Rotate("") }, true, []string{"new"}},
		"copied":          {func(r *rig) { r.Add(live, "new\n"); r.CopyTruncate("") }, true, []string{"new"}},
		"rotated, wanted": {func(r *rig) { r.Rotate("new\n") }, false, []string{"old", "new"}},
	} {
		inFolder(t, func(r *rig) {
			r.Add("a.log", "")
			r.Add(live+".1", "older\n")
			r.Add(live, "old\n")
			opts := []filesource.Option{filesource.WithMaxFiles(1)}
			if tc.startAtEnd {
				opts = append(opts, filesource.WithStartAtEnd())
			}
			stop := r.followSet("*.log", opts...)
			tc.change(r)
			r.Remove("a.log")
			r.pass(2 * time.Minute)
			r.Add(live, "newer\n")
			require.ErrorIs(r, stop(), context.Canceled)
			assert.Equal(r, append(tc.want, "newer"), r.values(), name)
		})
	}
}

func TestCheckpointsAreThoseOfTheSetsPatternsAndID(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("a.log", "a\n")
		r.Add("b.txt", "b\n")
		r.expectSet("*.log *.txt", []string{"a", "b"})
		set, err := filesource.NewSet([]string{r.Path("*.log")}, "logs")
		require.NoError(r, err)

		own, err := set.Checkpoints(r.Context(), r.store, "files")
		require.NoError(r, err)
		require.Len(r, own, 1)
		assert.Equal(r, r.Path("a.log"), own[0].Stream.Source)
		others, err := set.Checkpoints(r.Context(), r.store, "other")
		require.NoError(r, err)
		assert.Empty(r, others)
	})
}

func TestLateWriteToAFinishedFileIsSentThoughTheLiveOneIsGone(t *testing.T) {
	for _, others := range []bool{false, true} { // an empty folder may be an unmounted volume
		inFolder(t, func(r *rig) {
			archive := filesource.WithRotatedDir(r.Path("old"))
			r.Add("busy/other.log", "")
			r.Add("logs/app.log", "a\n")
			r.Add("old/keep", "")
			if others {
				r.Add("logs/keep", "")
			}
			r.expectSet("{busy,logs}/*.log", []string{"a"}, archive)
			r.Rename("logs/app.log", "old/app.log.1")
			r.Add("logs/app.log", "b\n")
			r.expectSet("{busy,logs}/*.log", []string{"b"}, archive)

			r.Remove("logs/app.log")
			r.Add("old/app.log.1", "late\n")
			r.expectSet("{busy,logs}/*.log", []string{"late"}, archive)
			r.expectSet("{busy,logs}/*.log", nil, archive)
		})
	}
}

func TestLateWriteIsFollowedInALogThatHasNoLiveFile(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("logs/app.log", "a\n")
		r.expectSet("logs/*.log", []string{"a"})
		r.Rename("logs/app.log", "logs/app.log.1")
		r.Add("logs/app.log", "b\n")
		r.expectSet("logs/*.log", []string{"b"})
		r.Remove("logs/app.log")

		stop := r.followSet("logs/*.log")
		for _, line := range []string{"late\n", "later\n"} {
			r.pass(10 * time.Second)
			r.Add("logs/app.log.1", line)
		}
		r.pass(time.Minute)
		assert.Equal(r, []string{"a", "b", "late", "later"}, r.values())
		require.ErrorIs(r, stop(), context.Canceled)
	})
}

func TestLateWriteKeepsThePositionOfALogWhoseVolumeIsAway(t *testing.T) {
	inFolder(t, func(r *rig) {
		const pattern = "{busy,logs}/*.log"
		archive := filesource.WithRotatedDir(r.Path("old"))
		r.Add("busy/other.log", "")
		r.Add("old/keep", "")
		r.Add("logs/app.log", "a\n")
		r.expectSet(pattern, []string{"a"}, archive)
		r.Rename("logs/app.log", "old/app.log.1")
		r.Add("logs/app.log", "b\n")
		r.expectSet(pattern, []string{"b"}, archive)
		r.Rename("old/app.log.1", "old/app.log.2")
		r.Rename("logs/app.log", "logs/app.log.1")
		r.Add("logs/app.log", "c\n")
		r.expectSet(pattern, []string{"c"}, archive)

		require.NoError(r, os.Rename(r.Path("logs"), r.Path("away")))
		require.NoError(r, os.Mkdir(r.Path("logs"), 0o755))
		r.Add("old/app.log.2", "late\n")
		r.expectSet(pattern, []string{"late"}, archive)

		require.NoError(r, os.Remove(r.Path("logs")))
		require.NoError(r, os.Rename(r.Path("away"), r.Path("logs")))
		r.Add("logs/app.log", "d\n")
		r.expectSet(pattern, []string{"d"}, archive)
	})
}

func TestFileThatIsNotUTF8GetsOneWarningInAllItsTurns(t *testing.T) {
	withFile(t, "caf\xe9\n", func(r *rig) {
		r.Add("other.log", "caf\xe9\n")
		stop := r.followSet("*.log", filesource.WithMaxFiles(1))
		r.pass(10 * time.Second)
		r.Add(live, "caf\xe9\n")
		r.pass(10 * time.Second)
		r.Add("other.log", "caf\xe9\n")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Len(r, r.values(), 4)
		assert.Equal(r, 2, strings.Count(r.Logged(), "not valid UTF-8"))
	})
}
