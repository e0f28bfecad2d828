package tail

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// Names say where to look for a log's rotated files. They never say which file is which.

// A suffix is what rotation adds to a name: .1, -20260131, .2026-01-31T10-00-00.000 or .old.
const suffix = `[._-](?:old|\d[\d._:T-]*Z?)`

var (
	suffixPattern        = regexp.MustCompile(`^` + suffix + `$`)
	afterExtension       = regexp.MustCompile(`^(.+\.[A-Za-z]+)` + suffix + `$`)
	numberPattern        = regexp.MustCompile(`^\d{1,5}$`)
	ordinalPattern       = regexp.MustCompile(`^\d$|^20\d\d\D?[01]\d`)
	digitsPattern        = regexp.MustCompile(`\d+`)
	compressedExtensions = []string{".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip"}
)

const (
	// counterDigits sets a counter apart from a year, or a month and a day.
	counterDigits = 3
	maxLinks      = 8
)

// name is what the name of a rotated file says.
type name struct {
	series  string // the name without its digits; one scheme of rotation gives one series
	numbers []int
	counted bool // its one number is short enough for a counter
	// ordinal says that the numbers surely give its place in the series: they are one digit, or
	// start with a year. Two digits may be an hour, a day or a month, which start again.
	ordinal bool
	// lookalike is for names that other files have as often as rotated ones do:
	// worker-2.log and worker.log.gz beside worker.log.
	lookalike bool
}

// parseName reports whether rotation could have given a file called live the name candidate.
func parseName(live, candidate string) (n name, ok bool) {
	ext := filepath.Ext(live)
	if candidate == live || !strings.HasPrefix(candidate, strings.TrimSuffix(live, ext)) {
		return name{}, false
	}
	if candidate = withoutCompression(candidate); candidate == live {
		return name{lookalike: true}, true
	}
	inside := false // the suffix stands before the extension
	added, ok := strings.CutPrefix(candidate, live)
	if !ok || !suffixPattern.MatchString(added) {
		rest, hasStem := strings.CutPrefix(candidate, strings.TrimSuffix(live, ext))
		if added, inside = strings.CutSuffix(rest, ext); !hasStem || !inside || !suffixPattern.MatchString(added) {
			return name{}, false
		}
	}
	for _, digits := range digitsPattern.FindAllString(added, -1) {
		number, _ := strconv.Atoi(digits) // saturates
		n.numbers = append(n.numbers, number)
	}
	bare := numberPattern.MatchString(added[1:])
	n.counted, n.lookalike = bare && len(added[1:]) <= counterDigits, bare && inside
	n.ordinal = ordinalPattern.MatchString(added[1:])
	n.series = fmt.Sprint(added[:1], inside, n.counted, len(n.numbers) > 0)
	return n, true
}

func withoutCompression(path string) string {
	if ext := filepath.Ext(path); slices.Contains(compressedExtensions, ext) {
		return strings.TrimSuffix(path, ext)
	}
	return path
}

// compare puts the older of one series first, if counters are logrotate's: 1 is the newest.
func (n name) compare(other name) int {
	if n.counted && other.counted {
		n, other = other, n
	}
	return slices.Compare(n.numbers, other.numbers)
}

// isSurelyOlder reports whether the names alone call n older than other.
func (n name) isSurelyOlder(other name) bool {
	return n.series == other.series && other.ordinal && n.compare(other) < 0
}

// LiveName returns the name of the log that a file called candidate belongs to, which may
// be its own. exists says whether there is a log of some name. If the file could as well be
// a log of its own, only its content can tell: see [Claims].
func LiveName(candidate string, exists func(name string) bool) (live string, certain bool) {
	plain := withoutCompression(candidate)
	live, certain = plain, true
	for i, c := range plain {
		if c != '.' && c != '-' && c != '_' {
			continue
		}
		for _, shorter := range []string{plain[:i], plain[:i] + filepath.Ext(plain)} {
			if n, ok := parseName(shorter, plain); ok && exists(shorter) {
				if !n.lookalike || c == '.' {
					return shorter, true
				}
				live, certain = shorter, false
			}
		}
	}
	if parts := afterExtension.FindStringSubmatch(plain); parts != nil && certain {
		return parts[1], true
	}
	return live, certain
}

// searchPaths returns, for each folder and name under which rotated files may lie, the
// path that the live file would have there. Rotation may rename the target of a symbolic
// link or point the link at another file, so both names count in both folders.
func (c *Config) searchPaths() []string {
	dirs, names := append([]string{filepath.Dir(c.Path)}, c.Folders...), []string{filepath.Base(c.Path)}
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
	var paths []string
	for _, dir := range dirs {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// list returns the log's rotated files, oldest first. Times decide, and names only a tie,
// since a name does not say whether its day or its month comes first.
func (c *Config) list() ([]*logFile, error) {
	var all []*logFile
	for _, live := range c.searchPaths() {
		dir, base := filepath.Split(live)
		names, err := readNames(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		earlier := all // a link can show one file in two places
		for _, candidate := range names {
			n, ok := parseName(base, candidate)
			if !ok {
				continue
			}
			info, err := os.Stat(dir + candidate)
			switch {
			case errors.Is(err, fs.ErrNotExist):
			case err != nil:
				return nil, err
			case info.Mode().IsRegular() && !slices.ContainsFunc(earlier, func(r *logFile) bool { return os.SameFile(r.info, info) }):
				all = append(all, &logFile{name: n, path: dir + candidate, info: info})
			}
		}
	}
	slices.SortFunc(all, func(a, b *logFile) int {
		return cmp.Or(a.info.ModTime().Compare(b.info.ModTime()), cmp.Compare(a.series, b.series), a.compare(b.name), cmp.Compare(a.path, b.path))
	})
	return all, nil
}

func readNames(dir string) ([]string, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.Readdirnames(0)
}

// HasRotated reports whether the log has a rotated file.
func (c *Config) HasRotated() bool {
	all, _ := c.list() // a folder that cannot be listed offers none
	return len(all) > 0
}

// IsGone reports whether the log surely has no file, live or rotated.
func (c *Config) IsGone() bool {
	s, err := listFiles(c)
	return err == nil && s.isGone(nil)
}

// folderDigest tells one choice of folders from another. It is never 0.
func (c *Config) folderDigest() int64 {
	return 1 + int64(lines.Sum(0, []byte(strings.Join(slices.Sorted(slices.Values(c.Folders)), "\x00"))))
}

// folderStamps changes whenever a file is added to, renamed in or removed from a folder of the log.
func (c *Config) folderStamps() (stamps []stamp) {
	for _, live := range c.searchPaths() {
		stamps = append(stamps, stampAt(filepath.Dir(live)))
	}
	return stamps
}
