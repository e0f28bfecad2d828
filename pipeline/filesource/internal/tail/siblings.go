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
)

var (
	// stampPattern is what rotation adds to a name: .1, -20260131, .2026-01-31T10-00-00.000 or .old.
	stampPattern       = regexp.MustCompile(`^[._-](?:old|\d[\d._:T-]*Z?)$`)
	counterPattern     = regexp.MustCompile(`^\d{1,5}$`)
	digitsPattern      = regexp.MustCompile(`\d+`)
	compressedSuffixes = []string{".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip"}
)

// sibling is a file beside the live one with a name that rotation could have given it.
type sibling struct {
	path       string
	info       os.FileInfo
	series     string // the name without the stamp's digits; one rotation scheme gives one series
	stamp      []int
	counted    bool // the stamp is a counter, not a date
	infix      bool // the stamp stands before the extension
	compressed bool
}

// HasRotated reports whether a rotated file lies beside path.
func HasRotated(path string) bool {
	siblings, _ := listSiblings(path) // a folder that cannot be listed offers none
	return len(siblings) > 0
}

func listSiblings(path string) ([]sibling, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir, base := filepath.Dir(path), filepath.Base(path)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var siblings []sibling
	for _, entry := range entries {
		s, ok := parseSibling(base, entry.Name())
		if !ok {
			continue
		}
		s.path = filepath.Join(dir, entry.Name())
		s.info, err = os.Stat(s.path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case s.info.Mode().IsRegular():
			siblings = append(siblings, s)
		}
	}
	return siblings, nil
}

func parseSibling(base, name string) (sibling, bool) {
	var s sibling
	if ext := filepath.Ext(name); slices.Contains(compressedSuffixes, ext) {
		name, s.compressed = strings.TrimSuffix(name, ext), true
	}
	stamp, ok := strings.CutPrefix(name, base)
	if !ok || !stampPattern.MatchString(stamp) {
		ext := filepath.Ext(base)
		rest, hasStem := strings.CutPrefix(name, strings.TrimSuffix(base, ext))
		stamp, s.infix = strings.CutSuffix(rest, ext)
		if !hasStem || !s.infix || !stampPattern.MatchString(stamp) {
			return sibling{}, false
		}
	}
	for _, digits := range digitsPattern.FindAllString(stamp, -1) {
		n, _ := strconv.Atoi(digits) // saturates
		s.stamp = append(s.stamp, n)
	}
	s.counted = counterPattern.MatchString(stamp[1:])
	s.series = fmt.Sprint(stamp[:1], s.infix, s.counted, len(s.stamp) > 0)
	return s, true
}

// rotatedAfter picks, oldest first, the siblings that were rotated after the
// file current. Names and modification times can disagree. A file that either
// calls newer is picked: that risks duplicates, where skipping it risks loss.
func rotatedAfter(current os.FileInfo, siblings []sibling) ([]sibling, error) {
	i := slices.IndexFunc(siblings, func(s sibling) bool { return os.SameFile(s.info, current) })
	if i < 0 {
		return modifiedAfter(current, siblings)
	}
	own := siblings[i]
	series := slices.DeleteFunc(slices.Clone(siblings), func(s sibling) bool {
		// While a file is being compressed, it is there twice.
		return s.series != own.series || s.compressed && hasPlainTwin(s, siblings)
	})
	slices.SortFunc(series, func(a, b sibling) int { return slices.Compare(a.stamp, b.stamp) })
	if own.counted && !countsUpwards(series) {
		slices.Reverse(series)
	}

	var newer []sibling
	i = slices.IndexFunc(series, func(s sibling) bool { return s.path == own.path })
	for j, s := range series {
		switch {
		case j > i && s.compressed:
			return nil, errCompressed(s)
		case j > i && own.counted && max(s.stamp[0]-series[j-1].stamp[0], series[j-1].stamp[0]-s.stamp[0]) > 1:
			return nil, fmt.Errorf("%w: a rotated file between %s and %s is gone; put it back, or an empty file in its place",
				ErrChanged, series[j-1].path, s.path)
		case j > i, j < i && !s.compressed && s.info.ModTime().After(current.ModTime()):
			newer = append(newer, s)
		}
	}
	return newer, nil
}

// countsUpwards recognises schemes such as Log4j 2's, in which the newest file
// has the highest number. Two files are too few to tell it from a late write.
func countsUpwards(byStamp []sibling) bool {
	return len(byStamp) > 2 && slices.IsSortedFunc(byStamp, byModTime) && byModTime(byStamp[0], byStamp[len(byStamp)-1]) < 0
}

func byModTime(a, b sibling) int { return a.info.ModTime().Compare(b.info.ModTime()) }

func hasPlainTwin(compressed sibling, siblings []sibling) bool {
	plain := strings.TrimSuffix(compressed.path, filepath.Ext(compressed.path))
	return slices.ContainsFunc(siblings, func(s sibling) bool { return s.path == plain })
}

// modifiedAfter stands in for rotatedAfter when current has left the folder or
// has been compressed, so that there is no name to compare with.
func modifiedAfter(current os.FileInfo, siblings []sibling) ([]sibling, error) {
	var newer, compressed []sibling
	for _, s := range siblings {
		switch {
		case s.info.ModTime().Before(current.ModTime()):
		case s.infix && s.counted: // worker-2.log is more likely another log than a rotated worker.log
		case !s.compressed:
			newer = append(newer, s)
		case !hasPlainTwin(s, siblings):
			compressed = append(compressed, s)
		}
	}
	if len(compressed) > 1 { // one of them is current itself
		return nil, errCompressed(slices.MaxFunc(compressed, byModTime))
	}
	slices.SortFunc(newer, func(a, b sibling) int {
		byName := slices.Compare(a.stamp, b.stamp)
		if a.counted {
			byName = -byName
		}
		return cmp.Or(byModTime(a, b), byName)
	})
	return newer, nil
}

func errCompressed(s sibling) error {
	return fmt.Errorf("%w: %s was rotated and compressed before it was read; decompress it", ErrChanged, s.path)
}
