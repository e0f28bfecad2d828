package tail

import (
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
	numberPattern      = regexp.MustCompile(`^\d{1,5}$`)
	digitsPattern      = regexp.MustCompile(`\d+`)
	compressedSuffixes = []string{".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip"}
)

// counterDigits sets a counter apart from a year, or a month and a day.
const counterDigits = 3

// sibling is a file beside the live one with a name that rotation could have given it.
type sibling struct {
	path       string
	info       os.FileInfo
	series     string // the name without the stamp's digits; one rotation scheme gives one series
	stamp      []int
	counted    bool // the stamp is a counter, not a date
	lookalike  bool // worker-2.log is more likely another log than a rotated worker.log
	compressed bool
}

// HasRotated reports whether a rotated file lies beside path.
func HasRotated(path string) bool {
	siblings, _ := listSiblings(path) // a folder that cannot be listed offers none
	return len(siblings) > 0
}

// listSiblings lists the files that are named after path. If that is a symbolic
// link, rotation may either rename its target or point it at another file, so
// both names count beside the target.
func listSiblings(path string) ([]sibling, error) {
	dir, base := filepath.Dir(path), filepath.Base(path)
	siblings, err := listFolder(dir, base)
	target, linkErr := filepath.EvalSymlinks(path)
	realDir, _ := filepath.EvalSymlinks(dir)
	if linkErr != nil || target == filepath.Join(realDir, base) {
		return siblings, err
	}
	beside, targetErr := listFolder(filepath.Dir(target), filepath.Base(target), base)
	if targetErr != nil || filepath.Dir(target) == realDir {
		return beside, targetErr
	}
	siblings = slices.DeleteFunc(siblings, func(s sibling) bool { return indexOf(beside, s.info) >= 0 })
	return append(siblings, beside...), err
}

func listFolder(dir string, bases ...string) ([]sibling, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var siblings []sibling
	for _, entry := range entries {
		var s sibling
		ok := false
		for i := 0; i < len(bases) && !ok; i++ {
			s, ok = parseSibling(bases[i], entry.Name())
		}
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
	infix := false // the stamp stands before the extension
	stamp, ok := strings.CutPrefix(name, base)
	if !ok || !stampPattern.MatchString(stamp) {
		ext := filepath.Ext(base)
		rest, hasStem := strings.CutPrefix(name, strings.TrimSuffix(base, ext))
		stamp, infix = strings.CutSuffix(rest, ext)
		if !hasStem || !infix || !stampPattern.MatchString(stamp) {
			return sibling{}, false
		}
	}
	for _, digits := range digitsPattern.FindAllString(stamp, -1) {
		n, _ := strconv.Atoi(digits) // saturates
		s.stamp = append(s.stamp, n)
	}
	number := numberPattern.MatchString(stamp[1:])
	s.counted, s.lookalike = number && len(stamp[1:]) <= counterDigits, number && infix
	s.series = fmt.Sprint(stamp[:1], infix, s.counted, len(s.stamp) > 0)
	return s, true
}

func indexOf(siblings []sibling, info os.FileInfo) int {
	return slices.IndexFunc(siblings, func(s sibling) bool { return os.SameFile(s.info, info) })
}

func byModTime(a, b sibling) int { return a.info.ModTime().Compare(b.info.ModTime()) }

// byName puts the older of one series first, if counters are logrotate's: 1 is the newest.
func byName(a, b sibling) int {
	if a.counted {
		a, b = b, a
	}
	return slices.Compare(a.stamp, b.stamp)
}

// hasPlainTwin recognises a file that is being compressed, and is there twice meanwhile.
func hasPlainTwin(s sibling, siblings []sibling) bool {
	plain := strings.TrimSuffix(s.path, filepath.Ext(s.path))
	return s.compressed && slices.ContainsFunc(siblings, func(s sibling) bool { return s.path == plain })
}
