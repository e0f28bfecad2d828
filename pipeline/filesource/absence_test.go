package filesource_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/filesource"
)

func TestVolumeThatIsAwayKeepsItsCheckpoints(t *testing.T) {
	for name, tc := range map[string]struct {
		volume           string
		leavesAnEmptyOne bool
	}{"absent": {"logs", false}, "empty": {"logs", true}, "empty, below the pattern's": {"logs/x", true}} {
		for _, atStart := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				inFolder(t, func(r *rig) {
					r.Add("logs/x/a.log", "a\n")
					r.Add("logs/x/b.log", "b\n")
					stop := r.followSet("logs/**/*.log")
					r.Rename(tc.volume, "unmounted")
					if tc.leavesAnEmptyOne {
						require.NoError(r, os.Mkdir(r.Path(tc.volume), 0o700))
					}
					if atStart {
						require.ErrorIs(r, stop(), context.Canceled)
						stop = r.followSet("logs/**/*.log")
					}
					r.pass(2 * time.Minute)
					assert.Len(r, r.logs(), 2)
					assert.Contains(r, r.Logged(), "absent or empty")

					require.NoError(r, os.RemoveAll(r.Path(tc.volume)))
					r.Rename("unmounted", tc.volume)
					r.Add("logs/x/a.log", "c\n")
					require.ErrorIs(r, stop(), context.Canceled)
					assert.ElementsMatch(r, []string{"a", "b", "c"}, r.values())
				})
			})
		}
	}
}

func TestDeletedFolderLosesItsCheckpoints(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("x/a.log", "a\n")
		r.Add("y/b.log", "b\n")
		r.expectSet("**/*.log", []string{"a", "b"})
		require.NoError(r, os.RemoveAll(r.Path("x")))
		r.expectSet("**/*.log", nil)
		assert.Equal(r, []string{"y/b.log"}, r.logs())
	})
}

func TestOneLogWhoseVolumeIsAwayRepeatsNothing(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.path = r.Path("logs/" + live)
		r.Add("logs/"+live, "a\n")
		r.expect([]string{"a"})
		r.Rename("logs/"+live, "logs/"+live+".1")
		r.Add("logs/"+live, "")
		r.expect(nil)
		r.Rename("logs", "unmounted")
		stop := r.follow()
		r.Rename("unmounted", "logs")
		r.Add("logs/"+live, "b\n")
		stop()
		assert.Equal(r, []string{"a", "b"}, r.values())
	})
}

func TestRunAfterOneThatMatchedNothingIsNotTheFirst(t *testing.T) {
	inFolder(t, func(r *rig) {
		require.ErrorIs(r, r.followSet("*.log", filesource.WithStartAtEnd())(), context.Canceled)
		r.Add(live, "a\n")
		r.expectSet("*.log", []string{"a"}, filesource.WithStartAtEnd())
	})
}

func TestUnfinishedCopyOfRsyncIsNoLog(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.Add(".app.log.Xy12zA", "a\n")
		r.expectSet("*.log*", []string{"a"})
		r.expectSet(".app*", []string{"a"})
	})
}

func TestIdleLogOfASetIsReadWithinASecond(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		stop := r.followSet("*.log")
		for n := range 3 {
			r.pass(33 * time.Second)
			r.Add(live, "b\n")
			r.pass(1100 * time.Millisecond)
			assert.Len(r, r.values(), n+2)
		}
		require.ErrorIs(r, stop(), context.Canceled)
	})
}

func TestBadFirstLineCanBeMended(t *testing.T) {
	for _, bad := range []string{"no key\n", "a\x00b\x00\n", "a\rb\r"} {
		withFile(t, bad, func(r *rig) {
			require.Error(r, r.relay(r.Context(), filesource.WithKeyField("id")))
			r.Replace(live, `{"id":1}`)
			r.expect([]string{`{"id":1}`}, filesource.WithKeyField("id"))
		})
	}
}

func TestRunThatEndsReportsUnsentLinesInAFolderThatIsAway(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("x/a.log", "a\ntoo long\nb\n")
		r.Add("other.log", "")
		_, err := r.runSet(r.Context(), []string{"**/*.log"}, filesource.WithMaxLineBytes(4))
		require.Error(r, err)
		r.Remove("x/a.log")
		_, err = r.runSet(r.Context(), []string{"**/*.log"})
		require.ErrorIs(r, err, filesource.ErrChanged)
		assert.Contains(r, r.logs(), "x/a.log")
	})
}

func TestLogThatIsLeftUnderALookalikeNameIsNotGone(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.expect([]string{"a"})
		r.Add(live, "b\n")
		r.Rename(live, "app-1.log")
		r.follow()()
		assert.Equal(r, []string{"a", "b"}, r.values())
	})
}

func TestRotatedFolderIsReadThoughTheLogsOwnIsEmpty(t *testing.T) {
	inFolder(t, func(r *rig) {
		archive := filesource.WithRotatedDir(r.Path("archive"))
		r.Add("logs/x/a.log", "a\n")
		r.Add("logs/y/other.log", "")
		r.expectSet("logs/**/*.log", []string{"a"}, archive)
		r.Add("logs/x/a.log", "b\n")
		r.Rename("logs/x/a.log", "archive/a.log.1")
		r.expectSet("logs/**/*.log", []string{"b"}, archive)
		r.expectSet("logs/**/*.log", nil, archive)

		r.Remove("archive/a.log.1")
		r.Add("archive/a.log.1", "c\n")
		_, err := r.runSet(r.Context(), []string{"logs/**/*.log"}, archive)
		require.ErrorIs(r, err, filesource.ErrChanged)
	})
}

func TestLiveVolumeThatIsAwayRepeatsNothingAndHidesNoRotatedFile(t *testing.T) {
	inFolder(t, func(r *rig) {
		archive := filesource.WithRotatedDir(r.Path("archive"))
		r.Add("logs/x/a.log", "a\n")
		r.Add("logs/y/other.log", "")
		r.expectSet("logs/**/*.log", []string{"a"}, archive)
		r.Rename("logs/x/a.log", "archive/a.log.1")
		r.Add("logs/x/a.log", "b\n")
		r.expectSet("logs/**/*.log", []string{"b"}, archive)

		r.Rename("logs/x/a.log", "unmounted")
		r.expectSet("logs/**/*.log", nil, archive)
		r.Rename("unmounted", "logs/x/a.log")
		r.expectSet("logs/**/*.log", nil, archive)

		r.Rename("logs/x/a.log", "unmounted")
		stop := r.followSet("logs/**/*.log", archive)
		r.pass(time.Minute)
		r.Add("unmounted", "c\n")
		r.Shift("archive/a.log", 9)
		r.Rename("unmounted", "archive/a.log.1")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, []string{"a", "b", "c"}, r.values())
	})
}

func TestNewLogInAFolderThatWasEmptyAtTheStartIsSent(t *testing.T) {
	for _, restart := range []bool{false, true} {
		inFolder(t, func(r *rig) {
			r.Add("logs/a.log", "a\n")
			r.expectSet("logs/*.log", []string{"a"})
			r.Remove("logs/a.log")
			stop := r.followSet("logs/*.log")
			r.pass(time.Hour)
			if restart {
				require.ErrorIs(r, stop(), context.Canceled)
			}
			if r.Add("logs/a.log", "b\n"); restart {
				stop = r.followSet("logs/*.log")
			}
			require.ErrorIs(r, stop(), context.Canceled)
			assert.Equal(r, []string{"a", "b"}, r.values())
		})
	}
}

func TestLogThatMakesRoomInTheMiddleOfARotationKeepsItsCheckpoint(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		r.Add("busy.log", "")
		stop := r.followSet("{app,busy}.log", filesource.WithMaxFiles(1))
		r.Add(live, "b\n")
		r.Rename(live, "app-1.log")
		for range 10 {
			r.Add("busy.log", "\n")
			r.pass(time.Second)
		}
		r.Add("app-1.log", "c\n")
		r.Add(live, "d\n")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, []string{"a", "b", "c", "d"}, r.values())
	})
}

func TestLogWhoseVolumeIsAwayJustAsItsTurnComesIsSent(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("logs/a.log", "a\n")
		r.expectSet("logs/*.log", []string{"a"})
		r.Add("logs/a.log", "b\n")
		release := r.store.HoldWrites() // so the stream has its turn, and has not looked yet
		cancel := background(r.Context(), func(ctx context.Context) error {
			_, err := r.runSet(ctx, []string{"logs/*.log"}, filesource.WithFollow())
			return err
		})
		r.pass(100 * time.Millisecond)
		r.Rename("logs", "unmounted")
		release()
		r.pass(500 * time.Millisecond)
		r.Rename("unmounted", "logs")
		r.pass(10 * time.Second)
		require.ErrorIs(r, cancel(), context.Canceled)
		assert.Equal(r, []string{"a", "b"}, r.values())
	})
}
