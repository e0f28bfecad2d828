package tail

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

const (
	// unnumbered is the Number of a file from which no line has been taken.
	unnumbered = -1
	// unknown is Unread where a position does not say.
	unknown = -1
	// Files that have more than bannerBytes in common at their start are hardly two files.
	bannerBytes = 4 << 10
	maxWaits    = 64
)

// table is all that is known of a log's files. Its exported fields, and those of its rows,
// are the stored position: see position.go.
type table struct {
	Origin origin `json:"origin"`
	// OriginFrom is the first Number whose lines have the origin in their IDs. Version 1 had none.
	OriginFrom int64 `json:"origin_from,omitempty"`
	// Numbered counts the files from which a line has been taken. Empty ones do not count, so
	// that a replay, which may not see them, gives every line the same ID.
	Numbered int64 `json:"files_begun"`
	// Folders is a checksum of the rotated folders that the rows cover, or 0 if they are no full list.
	Folders int64 `json:"folders_crc"`
	// Began is the live file's time when the stream began. Older lookalikes are not the stream's.
	Began instant `json:"began,omitempty"`
	// Forgotten is the time of the newest finished file that has been dropped to make room.
	Forgotten instant `json:"forgotten_until,omitempty"`

	rows []row // in the order of reading
	// since, if not 0, is a time at which the files before the unfinished ones were complete. It
	// stands in for rows where those are no full list.
	since            instant
	seen             time.Time // when the log was last seen to have a file, or was first looked at
	hasLive, hasCopy bool      // the log has a live file, and a copy of that
	strangers        []*entry  // lookalikes that were written since the stream began, and are not taken for the log's
}

// row is one file. It follows the file's content through renames, copies and compression.
type row struct {
	Name   string `json:"name,omitempty"` // when last seen; for people only
	Number int64  `json:"number"`         // in the IDs of its lines
	// Lines that end at or before Offset have been sent, and those up to From were left out.
	// Line is the number of the one at Offset, or 0 if that is not known.
	Line   int64 `json:"line,omitempty"`
	Offset int64 `json:"offset,omitempty"`
	From   int64 `json:"from,omitempty"`
	// Known is what the content starts with: the lines that were sent or, before the first is, the first two.
	// For a finished file it is all of the content, and for one that was left out its head.
	Known digest `json:"known"`
	// Starts has shorter prefixes: to the first line, the second, and the first beyond bannerBytes.
	Starts  []digest `json:"starts,omitempty"`
	Unread  int64    `json:"unread,omitempty"`          // bytes that were seen and may hold unsent lines
	Partial bool     `json:"unfinished_line,omitempty"` // it ends in a line that waits for its newline
	LeftOut bool     `json:"left_out,omitempty"`        // finished without being read
	Live    bool     `json:"live,omitempty"`            // it had the log's name when last seen
	WasLive bool     `json:"was_live,omitempty"`        // it has had that name
	Checked bool     `json:"gap_checked,omitempty"`     // and the files that have had it since are accounted for
	stamp
	ID int64 `json:"id,omitempty"` // see fileID

	finished bool
	watch
}

// watch is the part of a row that only the running process has.
type watch struct {
	file   *entry  // where the last look found it, or nil if it is missing
	copy   *entry  // for a file that is open and has no name: the file that was made of it
	copied digest  // the content of copy, if it is complete
	reader *reader // nil unless it is open

	begun   bool     // it has had its turn, so nothing holds it back
	atEnd   bool     // it has been read to its end since it last changed
	waits   []digest // Known at the last few ends
	trouble error    // why it cannot be read
	warned  bool     // of a line that is not UTF-8

	found, changed time.Time // when it was first seen with content, and last seen to change
	troubled       time.Time // when it went missing, or its trouble began
	writing        time.Time // when a writer was last seen to have its unfinished line open
}

func (t *table) clone() *table {
	c := *t
	c.rows = slices.Clone(t.rows)
	return &c
}

// lineID returns the ID of the line of r that ends at place.
func (t *table) lineID(r *row, place lines.Place) ID {
	id := ID{Rotations: r.Number, Place: place}
	if r.Number == unnumbered {
		id.Rotations = t.Numbered
	}
	if id.Rotations >= t.OriginFrom {
		id.Origin = uint64(t.Origin)
	}
	return id
}

// latest returns the unfinished row whose lines came last, or nil.
func (t *table) latest() (latest *row) {
	for i := range t.rows {
		if r := &t.rows[i]; !r.finished && r.Offset > 0 && (latest == nil || r.Number >= latest.Number) {
			latest = r
		}
	}
	return latest
}

// advance moves r past the line that ends at place.
func (t *table) advance(r *row, place *lines.Place) {
	if r.Offset == 0 {
		r.Starts = nil // they were seen ahead, and may be mended
	}
	if r.Number == unnumbered {
		r.Number = t.Numbered
		t.Numbered++
	}
	d := digest{place.Offset, checksum(place.Sum)}
	if r.Line, r.Offset = place.Line, place.Offset; d.Size > r.From || d.Size > r.Known.Size {
		r.Known = d
	}
	if n := len(r.Starts); n < 2 || n == 2 && d.Size > bannerBytes {
		r.Starts = append(slices.Clip(r.Starts), d)
	}
}

// observe notes the stamp that the row's file has now.
func (r *row) observe(s stamp, now time.Time) {
	if s != r.stamp || r.changed.IsZero() {
		if s.Inode == r.Inode {
			r.Unread = max(0, r.Unread) + max(0, s.Size-r.Size)
		}
		r.stamp, r.changed, r.atEnd, r.trouble = s, now, false, nil
	}
	if r.found.IsZero() && s.Size > 0 {
		r.found = now
	}
}

// reachEnd notes that no whole line follows.
func (r *row) reachEnd(partial bool) {
	r.Unread, r.Partial, r.atEnd = 0, partial, true
	if n := len(r.waits); r.Offset > 0 && (n == 0 || r.waits[n-1] != r.Known) {
		r.waits = append(r.waits[max(0, n-maxWaits):], r.Known)
	}
}

// finish makes r a row that needs no reading for as long as its file has this content.
func (r *row) finish(content digest, leftOut bool) {
	r.Known, r.Line, r.Offset, r.Starts, r.Unread, r.Partial = content, 0, 0, nil, 0, false
	r.finished, r.LeftOut, r.watch = true, leftOut, watch{file: r.file}
	if leftOut {
		r.From = r.Size
	}
}

// reopen is for a finished file that has grown.
func (r *row) reopen() {
	if !r.LeftOut {
		r.Offset = r.Known.Size
	}
	r.finished, r.LeftOut, r.begun = false, false, true
}

// rewind takes r back to one of its prefixes.
func (r *row) rewind(to digest) {
	r.Starts = slices.DeleteFunc(slices.Clone(r.Starts), func(d digest) bool { return d.Size > to.Size })
	r.Known, r.Line, r.Offset, r.waits = to, 0, min(r.Offset, to.Size), nil
	if to.Size <= r.From {
		r.From = to.Size
	}
}

// prefixes returns Starts and Known together with more, shortest first.
func (r *row) prefixes(more []digest) []digest {
	all := slices.Concat(r.Starts, more, []digest{r.Known})
	all = slices.DeleteFunc(all, func(d digest) bool { return d.Size > r.Known.Size })
	slices.SortFunc(all, func(a, b digest) int { return cmp.Compare(a.Size, b.Size) })
	return slices.Compact(all)
}

// isVague reports whether no more is known of the content than a first line, which many files may have.
func (r *row) isVague() bool {
	return r.Line < 2 && len(r.Starts) < 2 && r.Known.Size <= bannerBytes
}

func (r *row) hasBegun() bool { return r.begun || r.Number != unnumbered }

// sent returns the offset up to which no line needs sending.
func (r *row) sent() int64 { return max(r.Offset, r.From) }
