package tail

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// sampleBytes is how much of a gzip file is compared with the file it may have been made of.
const sampleBytes = 64 << 10

// succession decides which rotated files remain to be read after the current one.
//
// Names and modification times can each mislead, so there is one rule: a file is
// passed over only if it is in the history, or if neither its name nor its time
// calls it later. Any other is sent, or refused if it cannot be read.
type succession struct {
	current  *file // nil at a stream's start, when only since is known of the file
	modified int64 // when current was last written
	since    int64 // see Hints
	history  history
}

// pick returns the files to read, oldest first. In that order none is passed
// over by a later pick that starts from one before it, as after a crash.
func (c succession) pick(siblings []sibling) ([]sibling, error) {
	var own *sibling
	var series []sibling // own's, from the highest counter or the earliest date
	if i := slices.IndexFunc(siblings, func(s sibling) bool { return c.current.is(s.info) }); i >= 0 {
		own = &siblings[i]
		series = slices.DeleteFunc(slices.Clone(siblings), func(s sibling) bool { return s.series != own.series || hasPlainTwin(s, siblings) })
		slices.SortStableFunc(series, byName)
	}
	upwards := countsUpwards(series)
	behind := func(s sibling) bool { return c.isBehind(s, own, upwards) }

	var later []sibling
	ownIsCompressed := false
	for _, s := range siblings {
		switch {
		case c.current.is(s.info), s.info.Size() == 0, behind(s), hasPlainTwin(s, siblings):
		case !s.compressed:
			later = append(later, s)
		case isGzipOf(s, nil):
		case own == nil && !ownIsCompressed && c.wasCompressedTo(s):
			ownIsCompressed = true
		default:
			return nil, fmt.Errorf("%w: %s was rotated and compressed before it was read; decompress it, or move it away if its lines have been sent",
				ErrChanged, s.path)
		}
	}
	if own != nil && own.counted {
		if err := checkCounters(*own, series, behind); err != nil {
			return nil, err
		}
	}

	slices.SortStableFunc(later, func(a, b sibling) int { return cmp.Or(byModTime(a, b), cmp.Compare(a.series, b.series), byName(a, b)) })
	if own != nil && !upwards && !slices.ContainsFunc(later, func(s sibling) bool { return s.series != own.series }) {
		slices.SortStableFunc(later, byName) // a late write does not disturb this order
	}
	return later, nil
}

func (c succession) isBehind(s sibling, own *sibling, upwards bool) bool {
	modified := s.info.ModTime().UnixNano()
	// A late write makes current look newer than it is, so since counts as well. Not
	// for a compressed file, which has dropped out of the history and would be refused.
	older := modified < c.modified && (modified < c.since || c.since == 0 || s.compressed)
	switch {
	case c.history.has(s.info):
		return true
	case own == nil || s.series != own.series:
		return older || s.lookalike
	case byName(s, *own) > 0:
		return upwards && modified < c.since
	case s.counted:
		return older || s.compressed && modified == c.modified
	default:
		// Not every compressor keeps the time, and a date, unlike a counter, runs one way.
		return modified <= c.modified || s.compressed && byName(s, *own) < 0
	}
}

// countsUpwards recognises schemes such as Log4j 2's, in which the newest file
// has the highest number. Two files are too few to tell it from a late write,
// and files that were copied in the order of their names look the same.
func countsUpwards(series []sibling) bool {
	return len(series) > 2 && series[0].counted && byModTime(series[0], series[len(series)-1]) > 0 &&
		slices.IsSortedFunc(series, func(a, b sibling) int { return byModTime(b, a) })
}

// checkCounters refuses a series that lacks a file which may be later than own:
// one below it, down to 1 or to a file that is behind, or one between it and a
// higher file that is not behind.
func checkCounters(own sibling, series []sibling, behind func(sibling) bool) error {
	low, high := 1, own.stamp[0]
	present := map[int]bool{}
	for _, s := range series {
		n := s.stamp[0]
		present[n] = true
		switch {
		case n < own.stamp[0] && behind(s):
			low = max(low, n)
		case n > own.stamp[0] && !behind(s):
			high = max(high, n)
		}
	}
	for n := low; n < high; n++ {
		if !present[n] {
			return fmt.Errorf("%w: a rotated file between %s and the live one is gone, the one numbered %d; put it back, or an empty file in its place",
				ErrChanged, own.path, n)
		}
	}
	return nil
}

// wasCompressedTo reports whether s is the current file in another form.
func (c succession) wasCompressedTo(s sibling) bool {
	if c.current == nil {
		return false
	}
	if filepath.Ext(s.path) == ".gz" {
		return isGzipOf(s, c.current)
	}
	return s.info.ModTime().UnixNano() == c.modified
}

// isGzipOf reports whether s is a gzip file whose start holds nothing but the
// start of f. With no f, it must hold nothing.
func isGzipOf(s sibling, f *file) bool {
	packed, err := openShared(s.path)
	if err != nil {
		return false
	}
	defer packed.Close()
	unpacked, err := gzip.NewReader(packed)
	if err != nil {
		return false
	}
	sample, err := io.ReadAll(io.LimitReader(unpacked, sampleBytes))
	if err != nil || f == nil {
		return err == nil && len(sample) == 0
	}
	start := make([]byte, len(sample))
	n, _ := f.ReadAt(start, 0) // a short read differs
	return bytes.Equal(start[:n], sample)
}

func isAt(path string, info os.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && os.SameFile(now, info)
}
