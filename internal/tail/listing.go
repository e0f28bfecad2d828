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

	"github.com/pawl/pawl/internal/tail/lines"
)

const (
	maxLinks = 8
	// A folder with no more names than this is as quickly listed as checked.
	smallFolder = 64
	// A folder's time may be too coarse to show a change that closely follows another, and some file systems keep none.
	// So its names are trusted for as long as that time had stood when they were read, within these bounds.
	minListingAge, maxListingAge = 20 * time.Millisecond, 10 * time.Second
)

// entry is one file of a listing.
type entry struct {
	path string
	name
	stamp
	info os.FileInfo
	*file

	plain string // path without what compressing adds, and
	stage int    // how far that has come: see plainName

	live     bool
	nameless bool // it is open, and no longer listed
	wanted   bool // a set's pattern asks for it
}

func newEntry(path string, info os.FileInfo) *entry {
	f := &entry{path: path, stamp: stampOf(info, nil), info: info, file: &file{}}
	f.plain, f.stage = plainName(path)
	return f
}

// isPacked reports whether the file is compressed, as far as its name or its first bytes have said.
func (f *entry) isPacked() bool { return f.stage == 2 || f.compressed }

func (f *entry) isSameFile(other *entry) bool { return os.SameFile(f.info, other.info) }

func byInode(files []*entry) map[int64][]*entry {
	index := map[int64][]*entry{}
	for _, f := range files {
		index[f.Inode] = append(index[f.Inode], f)
	}
	return index
}

// listing is a log's files at one moment.
type listing struct {
	named         []*entry // the rotated files and their lookalikes, oldest first, and then the live one
	live          *entry   // nil if there is none
	nameless      []*entry
	folders       int64 // tells one choice of rotated folders from another, and is never 0
	away, crowded bool  // see Set
}

func (l listing) all() []*entry { return append(slices.Clip(l.named), l.nameless...) }

// stillHolds reports whether a later listing has the same files under the same names, and none is shorter.
func (l listing) stillHolds(later listing) bool {
	files := byInode(l.named)
	return len(l.named) == len(later.named) && !slices.ContainsFunc(later.named, func(f *entry) bool {
		return !slices.ContainsFunc(files[f.Inode], func(o *entry) bool { return o.path == f.path && o.isSameFile(f) && o.Size <= f.Size })
	})
}

// list returns the files that have the log's name, or one that rotation could have given them.
func (c *Config) list() (l listing, err error) {
	l.folders = 1 + int64(lines.Sum(0, []byte(strings.Join(slices.Sorted(slices.Values(c.RotatedDirsOf(c.Path))), "\x00"))))
	seen := map[stamp]os.FileInfo{} // a link can show one file in two places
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
	paths, datedOnly := c.searchPaths()
	for _, live := range paths {
		dir, base := filepath.Split(live)
		names, err := c.Names.startingWith(dir, strings.TrimSuffix(base, filepath.Ext(base)))
		// Some folders let a user open a file and not list the others.
		if hidden := errors.Is(err, fs.ErrPermission) && l.live != nil && len(c.RotatedDirs) == 0; err != nil && !hidden {
			return l, err
		}
		for _, candidate := range names {
			n, ok := parseName(base, candidate)
			if !ok || base == datedOnly && !n.dated {
				continue
			}
			switch info, err := os.Stat(dir + candidate); {
			case errors.Is(err, fs.ErrNotExist):
			case err != nil:
				return l, err
			case info.Mode().IsRegular() && !os.SameFile(info, seen[stampOf(info, nil)]) && (l.live == nil || !os.SameFile(info, l.live.info)):
				f := newEntry(dir+candidate, info)
				f.name, f.wanted = n, c.Set != nil && (!n.lookalike || n.usual) && c.Set.Matches(f.path)
				l.named, seen[f.stamp] = append(l.named, f), info
			}
		}
	}
	if l.named = inOrder(l.named); l.live != nil {
		l.named = append(l.named, l.live)
	}
	l.away = l.live == nil && c.Set != nil && c.Set.IsAway()
	return l, nil
}

// RotatedDirsOf returns the RotatedDirs of the log at an absolute path.
func (c *Config) RotatedDirsOf(path string) (dirs []string) {
	for _, dir := range c.RotatedDirs {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(filepath.Dir(path), dir)
		}
		dirs = append(dirs, filepath.Clean(dir))
	}
	return dirs
}

// searchPaths returns, for each folder and name under which rotated files may lie, the
// path that the live file would have there. Rotation may rename the target of a symbolic
// link or point the link at another file, so both names count in both folders. Under the name datedOnly,
// only files with a date count.
func (c *Config) searchPaths() (paths []string, datedOnly string) {
	dirs, names := append(c.RotatedDirsOf(c.Path), filepath.Dir(c.Path)), []string{filepath.Base(c.Path)}
	for path := LinkTarget(c.Path); path != "" && len(names) <= maxLinks; path = LinkTarget(path) {
		dirs, names = append(dirs, filepath.Dir(path)), append(names, filepath.Base(path))
	}
	// A link to app-2026-01-31.log has led to the other days' files, which are named as if after app.log.
	if target := names[len(names)-1]; len(names) > 1 {
		series, _ := LiveName(target, func(string) bool { return true })
		if n, _ := parseName(series, target); n.dated && !slices.Contains(names, series) {
			names, datedOnly = append(names, series), series
		}
	}
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), datedOnly
}

// LinkTarget returns where a symbolic link leads in one step, even if nothing is there, or "" if path is no link.
func LinkTarget(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return ""
	} else if filepath.IsAbs(target) {
		return filepath.Clean(target)
	}
	dir := filepath.Dir(path)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil && !filepath.IsLocal(target) {
		dir = resolved
	}
	return filepath.Join(dir, target)
}

// HasFiles reports whether the log may have a file, live or rotated.
func (c Config) HasFiles() bool {
	l, err := c.list()
	return err != nil || len(l.named) > 0
}

// Away is the activity of a log that has no file, and whose folder may only be out of reach.
const Away = -1

// Activity returns a number that changes when the log's files do. It is 0 or Away if no file is surely the log's.
func (c Config) Activity() int64 {
	l, err := c.list()
	if err != nil {
		return 1
	}
	return l.activity()
}

func (l listing) activity() (sum int64) {
	for _, f := range l.named {
		if !f.lookalike || f.usual {
			sum += f.Size + int64(f.Modified) + f.Inode
		}
	}
	if sum == 0 && l.away {
		return Away
	}
	return sum
}

// Names lists each large folder once for all the logs in it. The zero value is ready, and it is safe for concurrent use.
type Names struct {
	mu      sync.Mutex
	folders map[string]listedFolder
}

type listedFolder struct {
	names         []string // sorted
	stamp         stamp
	since, listed time.Time // when it was first seen with that stamp, and last listed
}

// startingWith returns the names in dir that have a prefix. A folder that does not exist has none.
func (n *Names) startingWith(dir, prefix string) ([]string, error) {
	s := stampOf(os.Stat(dir))
	n.mu.Lock()
	defer n.mu.Unlock()
	f, now := n.folders[dir], time.Now()
	if s != f.stamp {
		f = listedFolder{stamp: s, since: now}
	}
	if now.Sub(f.listed) >= min(max(minListingAge, f.listed.Sub(f.since)), maxListingAge) {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		f.names, f.listed = nil, time.Now()
		for _, e := range entries {
			f.names = append(f.names, e.Name())
		}
		if len(f.names) > smallFolder {
			if n.folders == nil {
				n.folders = map[string]listedFolder{}
			}
			maps.DeleteFunc(n.folders, func(_ string, f listedFolder) bool { return now.Sub(f.listed) > 2*maxListingAge })
			n.folders[dir] = f
		}
	}
	first, _ := slices.BinarySearch(f.names, prefix)
	count, _ := slices.BinarySearch(f.names[first:], prefix+"\xff")
	return f.names[first : first+count], nil
}

// IsPattern reports whether text is taken as a pattern: it has one of * ? [ { and names no file.
func IsPattern(text string) bool {
	_, err := os.Lstat(text)
	return err != nil && strings.ContainsAny(text, "*?[{")
}
