package tail

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

const (
	maxLinks = 8
	// A folder with no more names than this is as quickly listed as checked.
	smallFolder = 64
	// A folder's time may be too coarse to show a change that closely follows another, and some file systems keep none.
	// So a listing is trusted for as long as that time had stood when it was made, within these bounds.
	minListingAge, maxListingAge = 20 * time.Millisecond, 10 * time.Second
)

// entry is one file of a listing.
type entry struct {
	path string
	name
	stamp
	info os.FileInfo

	plain string // path without what compressing adds, and
	stage int    // how far that has come: see plainName

	live     bool
	nameless bool    // it is open, and no longer listed
	packed   bool    // it is compressed, as far as its name or its reader says
	wanted   bool    // a set's pattern asks for it
	reader   *reader // has it open, and may go on in it
	intactTo int64   // it still has what that reader has read up to here
}

// listing is a log's files at one moment.
type listing struct {
	live     *entry   // nil if there is none
	rotated  []*entry // oldest first, with the lookalikes
	nameless []*entry
	dirs     map[string]stamp // as they were before they were listed
}

func (l listing) named() []*entry {
	if l.live == nil {
		return l.rotated
	}
	return append(slices.Clip(l.rotated), l.live)
}

func (l listing) all() []*entry { return append(slices.Clip(l.named()), l.nameless...) }

// stillHolds reports whether a later listing has the same files under the same names, and none is shorter.
func (l listing) stillHolds(later listing) bool {
	files := map[string]*entry{}
	for _, f := range l.named() {
		files[f.path] = f
	}
	return len(files) == len(later.named()) && !slices.ContainsFunc(later.named(), func(f *entry) bool {
		before := files[f.path]
		return before == nil || !os.SameFile(f.info, before.info) || f.Size < before.Size
	})
}

func newEntry(path string, info os.FileInfo) *entry {
	f := &entry{path: path, stamp: stampOf(info), info: info}
	f.plain, f.stage = plainName(path)
	f.packed = f.stage == 2
	return f
}

// list returns the files that have the log's name, or one that rotation could have given them.
func (c *Config) list() (l listing, err error) {
	switch info, err := os.Stat(c.Path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return l, err
	case !info.Mode().IsRegular():
		return l, &fs.PathError{Op: "open", Path: c.Path, Err: errNotRegular}
	default:
		l.live = newEntry(c.Path, info)
		l.live.live = true
	}
	l.dirs = map[string]stamp{}
	seen := map[stamp]os.FileInfo{} // a link can show one file in two places
	paths, datedOnly := c.searchPaths()
	for _, live := range paths {
		dir, base := filepath.Split(live)
		l.dirs[dir] = stampAt(dir)
		names, err := c.Folders.startingWith(dir, l.dirs[dir], strings.TrimSuffix(base, filepath.Ext(base)))
		// Some folders let a user open a file and not list the others.
		if hidden := errors.Is(err, fs.ErrPermission) && l.live != nil && len(c.RotatedDirs) == 0; err != nil && !hidden {
			return l, err
		}
		for _, candidate := range names {
			n, ok := parseName(base, candidate)
			if !ok || base == datedOnly && !n.dated {
				continue
			}
			info, err := os.Stat(dir + candidate)
			switch {
			case errors.Is(err, fs.ErrNotExist):
			case err != nil:
				return l, err
			case info.Mode().IsRegular() && !os.SameFile(info, seen[stampOf(info)]) && (l.live == nil || !os.SameFile(info, l.live.info)):
				f := newEntry(dir+candidate, info)
				f.name, f.wanted = n, c.Set != nil && (!n.lookalike || n.usual) && c.Set.Matches(f.path)
				l.rotated, seen[f.stamp] = append(l.rotated, f), info
			}
		}
	}
	l.rotated = inOrder(l.rotated)
	return l, nil
}

// searchPaths returns, for each folder and name under which rotated files may lie, the
// path that the live file would have there. Rotation may rename the target of a symbolic
// link or point the link at another file, so both names count in both folders. Under the name datedOnly,
// only files with a date count.
func (c *Config) searchPaths() (paths []string, datedOnly string) {
	dirs, names := append([]string{filepath.Dir(c.Path)}, c.RotatedDirs...), []string{filepath.Base(c.Path)}
	path := c.Path
	for range maxLinks {
		target, err := os.Readlink(path) // unlike EvalSymlinks, this works while the target is absent
		if err != nil {
			break
		}
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		path = target
		dirs, names = append(dirs, filepath.Dir(path)), append(names, filepath.Base(path))
	}
	// A link to app-2026-01-31.log has led to the other days' files, which are named as if after app.log.
	series, _ := LiveName(filepath.Base(path), func(string) bool { return true })
	if n, _ := parseName(series, filepath.Base(path)); path != c.Path && n.dated && !slices.Contains(names, series) {
		names, datedOnly = append(names, series), series
	}
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), datedOnly
}

// HasFiles reports whether the log may have a file, live or rotated.
func (c Config) HasFiles() bool {
	l, err := c.list()
	return err != nil || len(l.named()) > 0
}

// Activity returns a number that changes when the log's files do. It is 0 if no file is surely the log's.
func (c *Config) Activity() (sum int64) {
	l, err := c.list()
	if err != nil {
		return 1
	}
	for _, f := range l.named() {
		if !f.lookalike || f.usual {
			sum += f.Size + int64(f.Modified) + f.Inode
		}
	}
	return sum
}

// foldersSum tells one choice of rotated folders from another. It is never 0.
func (c *Config) foldersSum() int64 {
	return 1 + int64(lines.Sum(0, []byte(strings.Join(slices.Sorted(slices.Values(c.RotatedDirs)), "\x00"))))
}

// Folders lists each folder once for all the logs in it. The zero value is ready, and it is safe for concurrent use.
type Folders struct {
	mu    sync.Mutex
	large map[string]listedFolder
}

type listedFolder struct {
	names         []string // sorted
	stamp         stamp
	since, listed time.Time // when it was first seen with that stamp, and last listed
}

// startingWith returns the names that have a prefix in dir, whose stamp is s. A folder that does not exist has none.
func (all *Folders) startingWith(dir string, s stamp, prefix string) ([]string, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	f, now := all.large[dir], time.Now()
	if s != f.stamp {
		f = listedFolder{stamp: s, since: now}
	}
	if now.Sub(f.listed) >= min(max(minListingAge, f.listed.Sub(f.since)), maxListingAge) {
		names, err := readNames(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if f.names, f.listed = names, time.Now(); len(names) > smallFolder {
			if all.large == nil {
				all.large = map[string]listedFolder{}
			}
			maps.DeleteFunc(all.large, func(_ string, f listedFolder) bool { return now.Sub(f.listed) > 2*maxListingAge })
			all.large[dir] = f
		}
	}
	first, _ := slices.BinarySearch(f.names, prefix)
	count, _ := slices.BinarySearch(f.names[first:], prefix+"\xff")
	return f.names[first : first+count], nil
}

func readNames(dir string) ([]string, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	slices.Sort(names)
	return names, err
}
