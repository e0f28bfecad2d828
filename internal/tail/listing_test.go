package tail

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (f *folder) list() listing {
	f.Helper()
	files, err := f.cfg.list()
	require.NoError(f, err)
	return files
}

func (f *folder) listed() (names []string) {
	for _, e := range f.list().named {
		names = append(names, filepath.Base(e.path))
	}
	return names
}

// asOneOfMany makes the log part of a set that asks for every file.
func (f *folder) asOneOfMany() (away, crowded *bool) {
	away, crowded = new(bool), new(bool)
	f.cfg.Set = &Set{Matches: func(string) bool { return true }, IsAway: func() bool { return *away }, IsCrowded: func() bool { return *crowded }}
	return away, crowded
}

func TestListingHoldsOnlyWhileItsFilesStayAndGrow(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*folder)
		holds  bool
	}{
		"one grows":      {func(f *folder) { f.Add(live, "c\n") }, true},
		"one shrinks":    {func(f *folder) { f.Rewrite(live, "") }, false},
		"one is renamed": {func(f *folder) { f.Rename(live+".1", live+".2") }, false},
		"one is deleted": {func(f *folder) { f.Remove(live + ".1") }, false},
	} {
		inFolder(t, func(f *folder) {
			f.Add(live+".1", "a\n")
			f.Add(live, "b\n")
			before := f.list()
			test.change(f)
			assert.Equal(f, test.holds, before.stillHolds(f.list()), name)
		})
	}
}

func TestEachRegularFileIsListedOnce(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".1", "a\n")
		f.Add(live, "b\n")
		require.NoError(f, os.Link(f.Path(live+".1"), f.Path(live+".2")))
		require.NoError(f, os.Link(f.Path(live), f.Path(live+".3")))
		require.NoError(f, os.Mkdir(f.Path(live+".4"), 0o700))
		assert.Equal(f, []string{live + ".1", live}, f.listed())
	})
}

func TestFolderThatCannotBeListedIsAnError(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		f.cfg.RotatedDirs = []string{live}
		_, err := f.cfg.list()
		require.Error(f, err)
		assert.True(f, f.cfg.HasFiles(), "for all that is known")
		assert.NotZero(f, f.cfg.Activity())
	})
}

func TestLinkToADatedFileLeadsToTheOtherDaysOnly(t *testing.T) {
	for target, want := range map[string][]string{
		"web-2026-01-31.log": {"web-2026-01-30.log", live},
		"web.log.2":          {live},
	} {
		inFolder(t, func(f *folder) {
			for _, name := range []string{"web.log.1", "web-2026-01-30.log", target} {
				f.Add(name, "a\n")
			}
			require.NoError(f, os.Symlink(target, f.Path(live)))
			assert.Equal(f, want, f.listed())
		})
	}
}

func TestDatedFileThatIsNoLinkHasNoOtherDays(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add("web-2026-01-30.log", "a\n")
		f.Add("web-2026-01-31.log", "b\n")
		f.cfg.Path = f.Path("web-2026-01-31.log")
		assert.Equal(f, []string{"web-2026-01-31.log"}, f.listed())
	})
}

func TestLinkOutOfALinkedFolderStartsFromTheRealOne(t *testing.T) {
	inFolder(t, func(f *folder) {
		root, err := filepath.EvalSymlinks(f.Path(""))
		require.NoError(f, err)
		require.NoError(f, os.MkdirAll(f.Path("deep/real"), 0o700))
		require.NoError(f, os.Symlink("deep/real", f.Path("short")))
		require.NoError(f, os.Symlink("../a.log", f.Path("short/up")))
		require.NoError(f, os.Symlink("a.log", f.Path("short/here")))
		assert.Equal(f, filepath.Join(root, "deep/a.log"), LinkTarget(f.Path("short/up")))
		assert.Equal(f, f.Path("short/a.log"), LinkTarget(f.Path("short/here")))
	})
}

func TestActivityIsThatOfTheFilesThatAreSurelyTheLogs(t *testing.T) {
	inFolder(t, func(f *folder) {
		away, _ := f.asOneOfMany()
		assert.False(f, f.cfg.HasFiles())
		f.Add(live+".31337", "a\n")
		assert.True(f, f.cfg.HasFiles())
		assert.False(f, f.list().named[0].wanted, "it may be a log of its own")
		assert.Zero(f, f.cfg.Activity())
		*away = true
		assert.EqualValues(f, Away, f.cfg.Activity())

		for _, name := range []string{live + ".gz", live + "-20260131"} {
			before := f.cfg.Activity()
			f.Add(name, "b\n")
			assert.Greater(f, f.cfg.Activity(), max(before, 0))
		}
		for _, e := range f.list().named[1:] {
			assert.True(f, e.wanted, e.path)
		}
	})
}

func TestLargeFolderIsForgottenOnceNoLogAsksForIt(t *testing.T) {
	inFolder(t, func(f *folder) {
		for _, dir := range []string{"a", "b", "c"} {
			require.NoError(f, os.Mkdir(f.Path(dir), 0o700))
			for i := range smallFolder + 1 {
				f.Add(filepath.Join(dir, strconv.Itoa(i)), "")
			}
			time.Sleep(3 * maxListingAge / 2)
			_, err := f.cfg.Names.startingWith(f.Path(dir), "")
			require.NoError(f, err)
		}
		assert.Len(f, f.cfg.Names.folders, 2)
	})
}

func TestNameOfAFileIsNoPattern(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add("a[1].log", "")
		assert.False(f, IsPattern(f.Path("a[1].log")))
		assert.False(f, IsPattern(f.Path("missing.log")))
		assert.True(f, IsPattern(f.Path("*.log")))
	})
}
