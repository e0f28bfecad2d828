package tail

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tail/lines"
)

const (
	// unnumbered is the Number of a file from which no line has been taken.
	unnumbered = -1
	// Files that have more than bannerBytes in common at their start are hardly two files.
	bannerBytes = 4 << 10
	// headBytes is how much of their start the files of a log may have in common all the same.
	headBytes = 64 << 10
	maxWaits  = 64
)

// digest is the length and the checksum of the first bytes of a file's content.
type digest struct {
	Size int64    `json:"bytes"`
	Sum  checksum `json:"crc"`
}

func digestTo(p lines.Place) digest { return digest{p.Offset, checksum(p.Sum)} }

func (d *digest) Write(b []byte) (int, error) {
	d.Size, d.Sum = d.Size+int64(len(b)), checksum(lines.Sum(uint32(d.Sum), b))
	return len(b), nil
}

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
	// Copies are the files that a compressor made of one with a row, and that have nothing more.
	Copies []stamp `json:"copies,omitempty"`

	rows    []*row // in the order of reading
	listing        // that they were matched with
	// since, if not 0, is a time at which the files before the unfinished ones were complete. It
	// stands in for rows where those are no full list.
	since     instant
	seen      time.Time // when the log was last seen to have a file, or was first looked at
	strangers []*entry  // lookalikes that were written since the stream began, and are not taken for the log's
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
	Unread  int64    `json:"unread,omitempty"`          // bytes that were seen and may hold unsent lines; -1 if unknown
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
	file    *entry         // where the last look found it, or nil if it is missing
	scanner *lines.Scanner // nil unless reading can go on with it
	dropped lines.Place    // how far a line that is too long had come, so that an endless one is read only once

	begun   bool     // it has had its turn, so nothing holds it back
	atEnd   bool     // it has been read to its end since it last changed
	held    bool     // a writer has its unfinished line open
	waits   []digest // Known at the last few ends
	trouble error    // why it cannot be read

	found, changed time.Time // when it was first seen with content, and last seen to change
	troubled       time.Time // when it went missing, or its trouble began
}

func (t *table) clone() *table {
	c := *t
	c.rows = nil
	for _, r := range t.rows {
		c.rows = append(c.rows, new(*r))
	}
	return &c
}

// find returns the first row that matches, or nil.
func (t *table) find(matches func(*row) bool) *row {
	if i := slices.IndexFunc(t.rows, matches); i >= 0 {
		return t.rows[i]
	}
	return nil
}

func (t *table) drop(matches func(*row) bool) { t.rows = slices.DeleteFunc(t.rows, matches) }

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
	for _, r := range t.rows {
		if !r.finished && r.Offset > 0 && (latest == nil || r.Number >= latest.Number) {
			latest = r
		}
	}
	return latest
}

// advance moves r past the line that ends at place.
func (t *table) advance(r *row, place lines.Place) {
	if r.Offset == 0 {
		r.Starts = nil // they were seen ahead, and may be mended
	}
	if r.Number == unnumbered {
		r.Number = t.Numbered
		t.Numbered++
	}
	d := digestTo(place)
	if r.Line, r.Offset = place.Line, place.Offset; d.Size > r.From || d.Size > r.Known.Size {
		r.Known = d
	}
	if n := len(r.Starts); n < 2 || n == 2 && d.Size > bannerBytes {
		r.Starts = append(slices.Clip(r.Starts), d)
	}
}

// finish makes r a row that needs no reading for as long as its file has this content.
func (r *row) finish(content digest, leftOut bool) {
	r.Name, r.Known, r.Line, r.Offset, r.Starts, r.Unread, r.Partial = "", content, 0, 0, nil, 0, false
	r.finished, r.LeftOut, r.watch = true, leftOut, watch{file: r.file}
	if leftOut {
		r.From = r.Size
	}
}

// isVague reports whether no more is known of the content than a first line, which many files may have.
func (r *row) isVague() bool { return r.Line < 2 && len(r.Starts) < 2 && r.Known.Size <= bannerBytes }

func (r *row) isUnfinished() bool { return !r.finished }
func (r *row) isMissing() bool    { return r.file == nil }
func (r *row) isDeleted() bool    { return r.file != nil && r.file.nameless }
func (r *row) hasContent() bool   { return !r.finished && r.file != nil && r.Size > 0 }
func (r *row) hasBegun() bool     { return r.begun || r.Number != unnumbered }

// sent returns the offset up to which no line needs sending.
func (r *row) sent() int64 { return max(r.Offset, r.From) }

// place returns the end of the last line that was sent, if that is known.
func (r *row) place() (lines.Place, bool) {
	return lines.Place{Line: r.Line, Offset: r.Offset, Sum: uint32(r.Known.Sum)}, r.Line > 0 && r.Known.Size == r.Offset
}
