package tail

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/tail/lines"
)

// A position is a table as text. That is a stored format, which docs/formats.md describes: change it only
// under a new version, and keep reading the earlier ones.
const version = 3

// These keep a position below the 1 MiB that a store takes.
const maxFinishedRows, maxWaitingRows = 3000, 100

// ErrBadPosition is returned for text that is not a position of a known version.
var ErrBadPosition = errors.New("the checkpoint is not a file position, such as a record's pawl-position header" +
	" (was it set by hand, or by a newer pawl?)")

type (
	checksum uint32
	origin   uint64
	instant  int64 // nanoseconds since 1970
)

func (c checksum) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%08x", uint32(c)), nil }
func (o origin) MarshalText() ([]byte, error)   { return fmt.Appendf(nil, "%012x", uint64(o)), nil }
func (i instant) MarshalText() ([]byte, error)  { return i.time().UTC().MarshalText() }

func (c *checksum) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 32)
	*c = checksum(n)
	return err
}

func (o *origin) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 8*originBytes)
	*o = origin(n)
	return err
}

func (i *instant) UnmarshalText(text []byte) error {
	t, err := time.Parse(time.RFC3339Nano, string(text))
	*i = instant(t.UnixNano())
	return err
}

func (i instant) time() time.Time { return time.Unix(0, int64(i)) }

type position struct {
	Version int `json:"version"`
	table
	Reading  []*row `json:"reading"`
	Finished []*row `json:"finished,omitempty"`
}

func (t *table) encode() string {
	p := position{Version: version, table: *t, Reading: []*row{}}
	room := maxWaitingRows // a file that has no row is sent all the same
	for _, r := range t.rows {
		if r.finished {
			p.Finished = append(p.Finished, r)
		} else if r.hasBegun() || room > 0 {
			if p.Reading, room = append(p.Reading, r), room-1; r.file == nil && !t.seen.IsZero() {
				room = 0 // whoever puts that file back may remove the ones that have taken its place
			}
		} else {
			p.Copies = nil // one may be all that is left of this file
		}
	}
	text, _ := json.Marshal(p) // its types cannot fail
	return string(text)
}

// forgetOldest drops finished rows beyond the limit. Their files are from then on told by their time.
func (t *table) forgetOldest() {
	var times []instant
	until := instant(all)
	for _, r := range t.rows {
		if r.finished {
			times = append(times, r.Modified)
		} else if !r.Live && !r.hasBegun() {
			until = min(until, r.Modified-1)
		}
	}
	if len(times) > maxFinishedRows {
		slices.Sort(times)
		t.Forgotten = max(t.Forgotten, min(until, times[len(times)-maxFinishedRows*9/10]))
		t.drop(func(r *row) bool { return r.finished && r.Modified <= t.Forgotten })
	}
}

// ShortPosition returns the ID of the line that a position is at the end of.
func ShortPosition(text string) (string, error) {
	t, err := parsePosition(text)
	if err != nil || text == "" {
		return "", err
	}
	if r := t.latest(); r != nil {
		if place, ok := r.place(); ok {
			return t.lineID(r, place).String(), nil
		}
	}
	return t.lineID(&row{Number: unnumbered}, lines.Place{}).String(), nil
}

// parsePosition reads any version. Empty text is the start, which is an empty table.
func parsePosition(text string) (*table, error) {
	if text == "" {
		return &table{}, nil
	}
	if text[0] == 'v' {
		return parseOld(text)
	}
	var p position
	if json.Unmarshal([]byte(text), &p) != nil || p.Version != version || p.Origin == 0 {
		return nil, ErrBadPosition
	}
	p.rows = slices.Concat(p.Finished, p.Reading)
	for i, r := range p.rows {
		if r == nil || r.Number < unnumbered || r.Line < 0 || r.Offset < 0 || r.Known.Size < r.Offset {
			return nil, ErrBadPosition
		}
		r.finished, r.atEnd = i < len(p.Finished), r.Offset > 0 && r.Unread == 0
	}
	return &p.table, nil
}

// Versions 1 and 2 start with a line's ID, which is a position by itself. Version 1 adds the file's inode, its
// time and a checksum, and version 2 the unread bytes, notes and the finished files, in base 36.
var (
	oldID    = `^v[12]:(\d{1,18}):(\d{1,18}):(\d{1,18}):([0-9a-f]{8})`
	version1 = regexp.MustCompile(oldID + `(?::\d+:(-?\d+):[0-9a-f]+)?$`)
	version2 = regexp.MustCompile(oldID + `:([0-9a-f]{12})(?::(-?\d+):((?:-?\w+\.){8,9}-?\w+)((?::(?:-?\w+\.){5}-?\w+)*))?$`)
)

func parseOld(text string) (*table, error) {
	isVersion1 := strings.HasPrefix(text, "v1")
	m := version2.FindStringSubmatch(text)
	if isVersion1 {
		m = version1.FindStringSubmatch(text)
	}
	if m == nil {
		return nil, ErrBadPosition
	}
	number := func(digits string, base int) int64 {
		n, _ := strconv.ParseInt(digits, base, 64) // the pattern has checked them
		return n
	}
	numbers := func(text string) (all [10]int64) {
		for i, digits := range strings.Split(text, ".") {
			all[i] = number(digits, 36)
		}
		return all
	}
	t := &table{Numbered: number(m[1], 10)}
	r := &row{Number: unnumbered, Line: number(m[2], 10), Offset: number(m[3], 10), Unread: -1, Live: true, WasLive: true}
	r.Known = digest{r.Offset, checksum(number(m[4], 16))}
	if isVersion1 {
		t.since, t.OriginFrom = instant(number(m[5], 10)), t.Numbered+1 // a replay must repeat version 1's IDs
	} else {
		t.Origin = origin(number(m[5], 16))
	}
	if r.Offset < r.Line || r.Line == 0 && r.Known != (digest{}) || !isVersion1 && t.Origin == 0 {
		return nil, ErrBadPosition
	}
	if r.Line > 0 {
		r.Number = t.Numbered
		t.Numbered++
	}
	if !isVersion1 && m[7] != "" {
		n := numbers(m[7])
		t.OriginFrom, t.Folders, t.since = n[0], n[2], instant(n[5])
		r.Unread, r.ID, r.Live, r.Modified = number(m[6], 10), n[3], n[4] == 0, instant(n[9])
		if first := (digest{n[7], checksum(n[8])}); first.Size > 0 && (r.Line > 0 || r.Unread > 0) {
			if r.Starts = []digest{first}; r.Line == 0 {
				r.Known = first
			}
		}
		for text := range strings.SplitSeq(m[8], ":") {
			if f := numbers(text); text != "" {
				old := &row{Number: f[0], stamp: stamp{f[3], instant(f[4]), f[5]}}
				old.finish(digest{f[1], checksum(f[2])}, f[0] == unnumbered)
				t.rows = append(t.rows, old)
			}
		}
		for _, first := range append(t.rows, r) {
			if first.Number == 0 {
				first.From = n[1]
			}
		}
	}
	if r.Line > 0 || r.ID != 0 || t.since != 0 && t.Folders == 0 {
		t.rows = append(t.rows, r)
	}
	return t, nil
}
