package filesource_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/testsupport/logtest"
	"github.com/pawl/pawl/pipeline/filesource"
)

// These do what winston, its daily files, log4j2 and Docker do.

func TestProgramThatGoesOnUnderAnotherLogsNameGetsOneWarning(t *testing.T) {
	withFile(t, "a\n", func(r *rig) {
		stop := r.follow()
		r.Add("app1.log", "b\n")
		r.pass(time.Minute)
		r.Add("app2.log", "c\n")
		stop()
		assert.Equal(r, []string{"a"}, r.values())
		assert.Regexp(r, "not sent.*give a pattern.*app1.log", r.Logged())

		r.expectSet("app*.log", []string{"a", "b", "c"})
		assert.Equal(r, 1, strings.Count(r.Logged(), "give a pattern"), r.Logged())
	})
}

func TestFileThatCameAndWasCompressedDuringAnOutageIsSent(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("web-2026-01-28.log.gz", logtest.Pack(r, ".gz", "before the first run\n"))
		r.Add("old.log.1", "before the first run\n")
		r.Add("web-2026-01-29.log", "a\n")
		r.pass(7 * time.Second) // the folder's clock runs ahead
		r.expectSet("*.log", []string{"a"})
		r.Compress("web-2026-01-29.log", ".gz")
		r.Add("web-2026-01-30.log", "b\n")
		r.Compress("web-2026-01-30.log", ".gz")
		r.Add("web-2026-01-30.txt.gz", logtest.Pack(r, ".gz", "not asked for\n"))
		r.Add("web-2026-01-31.log", "c\n")
		r.Add("web-2026-01-31.log.bak", "not asked for\n")
		r.Add("job.log.1", "rotated, with nocreate\n")
		r.expectSet("*.log", []string{"b", "c", "rotated, with nocreate"})
		r.expectSet("*.log", nil)
	})
}

func TestCompressedFileIsSentThoughTheRunThatFoundItFailed(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("a.log", "a\n")
		r.expectSet("*.log", []string{"a"})
		r.Add("a.log", "b\n")
		r.Add("b.log.gz", logtest.Pack(r, ".gz", "c\n"))
		r.pass(time.Hour)
		stop := r.followSet("*.log")
		require.ErrorIs(r, stop(), context.Canceled)
		// As if the process had died between the checkpoints of the two logs.
		lost := filesource.StreamID("files", r.Path("b.log"))
		require.NoError(r, checkpoint.NewRegistry(r.store).Remove(r.Context(), lost))
		r.expectSet("*.log", []string{"c"})
	})
}

func TestDayWhoseFirstPartWasCompressedBeforeTheStartIsFollowed(t *testing.T) {
	inFolder(t, func(r *rig) {
		r.Add("app-2026-01-31.log.1", "a\n")
		r.pass(3 * time.Second)
		stop := r.followSet("*.log")
		assert.Empty(r, r.values())
		for range 10 {
			r.Touch("app-2026-01-31.log.1") // until the folder's clock has caught up
		}
		r.Add("app-2026-01-31.log.1", "b\n")
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, []string{"a", "b"}, r.values())
	})
}

func TestLinkToTheNewestPartOfADaysFile(t *testing.T) {
	for _, names := range []string{"app.log app.log", "app.log *.log", "app.log app*", "current.log current.log", "current.log *.log"} {
		link, pattern, _ := strings.Cut(names, " ")
		inFolder(t, func(r *rig) {
			previous := ""
			goOnIn := func(name, text string) {
				r.Add(name, text)
				if previous != "" {
					r.Remove(link)
					r.Compress(previous, ".gz")
				}
				previous = name
				require.NoError(r, os.Symlink(name, r.Path(link)))
			}
			goOnIn("app-2026-01-30.log", "a\nb\n")
			r.expectSet(pattern, []string{"a", "b"})
			if pattern == "current.log" {
				r.Add(live+".1", "of a log that has no dates\n")
			}
			goOnIn("app-2026-01-30.log.1", "c\n")
			goOnIn("app-2026-01-30.log.2", "d\n")
			goOnIn("app-2026-01-31.log", "e\n")
			goOnIn("app-2026-01-31.log.1", "f\n")
			r.expectSet(pattern, []string{"c", "d", "e", "f"})
			if names != "current.log *.log" { // there, each day is a log
				assert.Equal(r, []string{"a", "b", "c", "d", "e", "f"}, r.values(), names)
			}
		})
	}
}

func TestTenthRenumberedFileIsNotTakenForOneOfTheFirst(t *testing.T) {
	withFile(t, "0\n0\n", func(r *rig) {
		stop, want := r.followSet("*.log"), []string{"0", "0"}
		for count := 1; count < 12; count++ {
			for n := count; n > 1; n-- {
				r.Rename(fmt.Sprint("app", n-1, ".log"), fmt.Sprint("app", n, ".log"))
			}
			r.Rename(live, "app1.log")
			r.Add(live, fmt.Sprintln(count))
			want = append(want, fmt.Sprint(count))
			r.pass(5 * time.Second)
		}
		require.ErrorIs(r, stop(), context.Canceled)
		assert.Equal(r, want, r.values())
	})
}

func TestLookalikeThatIsBeingCompressedIsNoLogOfItsOwn(t *testing.T) {
	withFile(t, "a\nb\n", func(r *rig) {
		r.expectSet("app*", []string{"a", "b"})
		r.Add(live, "c\n")
		r.Rename(live, "app-1.log")
		r.Add(live, "d\n")
		r.Compress("app-1.log", ".gz", func() { r.expectSet("app*", []string{"c", "d"}) })
		r.expectSet("app*", nil)
	})
}

func TestHalfCompressedFileThatDockerKeepsAfterAPowerCutIsNoLoss(t *testing.T) {
	text := strings.Join(numbered(0, 2000), "\n") + "\n"
	withFile(t, text, func(r *rig) {
		r.expect(numbered(0, 2000))
		r.Rename(live, live+".1")
		packed := logtest.Pack(r, ".gz", text)
		r.Add(live+".1.gz", packed[:len(packed)/2])
		r.Add(live, "a\nb\n")
		r.pass(time.Minute)
		r.expect([]string{"a", "b"})

		r.Add(live, "c\n")
		r.Rename(live+".1.gz", live+".2.gz")
		r.Rename(live, live+".1")
		r.Compress(live+".1", ".gz")
		r.Add(live, "d\n")
		r.expect([]string{"c", "d"})
		r.expect(nil)
	})
}
