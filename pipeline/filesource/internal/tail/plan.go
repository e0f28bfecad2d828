package tail

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

const (
	// minPatience is how long an error is put down to a rotation that is under way, unless RotationWait is longer.
	minPatience = 2 * time.Second
	// A file that never falls quiet holds up the next one for this many times the patience.
	busyFactor = 15
	// goneAfter is how long one of many logs must have no file, and no new line, to have ended.
	goneAfter = 30 * time.Second
)

// ErrChanged says that reading on from a position would skip lines, or could.
var ErrChanged = errors.New("lines that were not sent are out of reach")

// rules is what the planner needs of a Config.
type rules struct {
	path          string
	folders       int64 // see table.Folders
	follow, inSet bool
	rotationWait  time.Duration
}

func (r rules) patience() time.Duration { return max(minPatience, r.rotationWait) }

type action int

const (
	idle   action = iota // everything has been sent
	wait                 // something is under way; err may say what
	read                 // send the row's whole lines
	flush                // send its last line too
	finish               // do that, and leave the file
	skip                 // go on without the rest of the row, and warn with err
	lose                 // the same, but err is a loss
	bridge               // go on to the row across a gap; err is a loss if it is ErrChanged
	fail                 // stop with err
	end                  // the log has ended
)

// step is the planner's answer.
type step struct {
	action action
	row    int
	err    error
}

// next decides what to do with a table that has been matched with l.
func (t *table) next(l listing, rules rules, now time.Time) step {
	last := -1 // the last unfinished row that has content
	for i := range t.rows {
		if r := &t.rows[i]; r.hasContent() {
			if last = i; r.hasBegun() && !r.atEnd && r.trouble == nil {
				return step{action: read, row: i}
			}
		}
	}
	ending := !rules.follow || rules.inSet && now.Sub(t.seen) >= goneAfter
	for i := range t.rows {
		r := &t.rows[i]
		if r.finished {
			continue
		}
		switch {
		case r.file == nil:
			return t.judgeMissing(i, l, rules, now)
		case r.trouble != nil:
			return t.judgeTrouble(i, rules, now)
		case !r.atEnd && r.Size > 0:
			return t.begin(i, l, now.Sub(r.found) >= rules.patience())
		case r.Partial && !r.writing.IsZero() && (!rules.follow || now.Sub(r.writing) < maxPollInterval):
			ending = !rules.follow
		case r.Live || i >= last: // the writer may not have let go of it
			if ending = ending && (!rules.follow || now.Sub(r.changed) >= goneAfter); r.Partial && (ending || r.file.packed && !r.Live) {
				return step{action: flush, row: i}
			}
		case r.file.packed || min(now.Sub(r.changed), now.Sub(t.successor(i).found)) >= rules.rotationWait:
			return step{action: finish, row: i}
		case now.Sub(t.successor(i).found) < busyFactor*rules.patience():
			return step{action: wait}
		}
	}
	switch {
	case ending:
		return step{action: end}
	case !t.hasLive && !rules.inSet && (last < 0 || t.rows[last].WasLive):
		return step{action: wait, err: errAbsent(rules.path)}
	}
	return step{action: idle}
}

func (r *row) hasContent() bool { return !r.finished && r.file != nil && r.Size > 0 }

// successor returns the next unfinished row that has content. There must be one.
func (t *table) successor(i int) *row {
	later := t.rows[i+1:]
	return &later[slices.IndexFunc(later, func(r row) bool { return r.hasContent() })]
}

// begin gives a row its turn, unless files are missing between it and the last that was live.
func (t *table) begin(i int, l listing, overdue bool) step {
	var from *row
	for j := range t.rows[:i] {
		if t.rows[j].WasLive {
			from = &t.rows[j]
		}
	}
	if from == nil || from.Live || from.Checked {
		return step{action: read, row: i}
	}
	own := cmp.Or(from.copy, from.file)
	if own == nil || own.nameless {
		if t.rows[i].WasLive {
			return step{action: read, row: i}
		}
		return step{bridge, i, errors.New("the file that was being read has been deleted, and later ones may have been too; their lines are not sent")}
	}
	switch n, certain := t.findGap(own, i, l); {
	case n < 0:
		return step{action: read, row: i}
	case !certain:
		return step{bridge, i, fmt.Errorf("if the numbers of the rotated files are counters, and no hours or days, "+
			"the file numbered %d is gone and its lines are not sent", n)}
	default:
		return waitOr(overdue, step{bridge, i, fmt.Errorf("%w: the rotated file numbered %d, which came after %s, is gone with all of its lines; "+
			"put it back under that number, or an empty file if it had none", ErrChanged, n, own.path)})
	}
}

// findGap returns a number that no file has between own and the rows from next on, or -1. certain says that
// the numbers are counters.
func (t *table) findGap(own *entry, next int, l listing) (number int, certain bool) {
	if !own.counted {
		return -1, false
	}
	from, to, direction := own.numbers[0], 0, -1 // logrotate counts down to the live file
	for _, r := range t.rows[next:] {
		switch f := cmp.Or(r.copy, r.file); {
		case r.finished:
		case f == nil || f.nameless:
			return -1, false // that is the missing one, and its row accounts for it
		case f.series == own.series && f.numbers[0] > max(from, to):
			to, direction = f.numbers[0], 1
		}
	}
	for _, r := range t.rows {
		if f := r.file; r.finished && f != nil && f.series == own.series && (f.numbers[0]-from)*direction > 0 && (r.Known.Size > 0 || r.LeftOut) {
			return -1, false // an older file lies that way, so the numbers do not run that way
		}
	}
	present := map[int]bool{}
	for _, f := range l.rotated {
		if f.series == own.series && f.lookalike && f.Modified < t.Began && (f.numbers[0]-from)*direction > 0 {
			return -1, false // likewise, though it has no row
		}
		if f.series == own.series {
			present[f.numbers[0]], certain = true, certain || f.ordinal
		}
	}
	for n := from; n != to; n += direction {
		if !present[n] {
			return n, certain
		}
	}
	return -1, false
}

// judgeMissing decides what follows when no file has what an unfinished row knows. Reading goes on if no line
// is known to be lost and nothing suggests it.
func (t *table) judgeMissing(i int, l listing, rules rules, now time.Time) step {
	r, waited := &t.rows[i], now.Sub(t.rows[i].troubled)
	overdue := waited >= rules.patience()
	if j := slices.IndexFunc(t.rows, func(o row) bool { return CannotOpen(o.trouble) }); j >= 0 {
		return t.judgeTrouble(j, rules, now) // it may be that one
	}
	// unseen says that files were rotated which were never seen live.
	truncated, unseen := t.wasTruncated(r), slices.ContainsFunc(t.rows, func(o row) bool { return o.file != nil && !o.WasLive && !o.hasBegun() && o.Unread > 0 })
	leftBehind := !r.Live || !t.hasLive && rules.inSet
	switch {
	case !t.hasLive && rules.follow && !rules.inSet && !unseen:
		return step{wait, i, errAbsent(rules.path)} // its disk may come back
	case r.Known.Size == 0 && r.Unread <= 0 && !unseen:
		return waitOr(overdue, step{action: skip, row: i})
	case r.Unread == 0 && !unseen && (truncated || leftBehind):
		return waitOr(overdue || truncated && waited > pollInterval, step{skip, i, errors.New(noticeTruncated)})
	}
	return waitOr(overdue, step{lose, i, errGone(r, l, rules.path, unseen)})
}

// wasTruncated reports whether the file of a missing row is still the live one.
func (t *table) wasTruncated(r *row) bool {
	return slices.ContainsFunc(t.rows, func(o row) bool { return o.file != nil && o.Live && o.ID == r.ID })
}

// judgeTrouble decides about a file that cannot be read. It may be one that is still being written.
func (t *table) judgeTrouble(i int, rules rules, now time.Time) step {
	r := &t.rows[i]
	overdue := now.Sub(r.troubled) >= rules.patience()
	switch {
	case CannotOpen(r.trouble):
		return waitOr(overdue && !rules.follow, step{fail, i, r.trouble})
	case r.Live && errors.Is(r.trouble, lines.ErrUnreadable):
		return step{fail, i, r.trouble}
	case r.Live && rules.follow && errors.Is(r.trouble, unpack.ErrDamaged):
		return step{wait, i, fmt.Errorf("the followed file has yet to be completed: %w", r.trouble)}
	}
	return waitOr(overdue, step{lose, i, fmt.Errorf("%w: %w; put a copy that is whole, and plain or in gzip or zstd, in its place", ErrChanged, r.trouble)})
}

// waitOr returns s once a rotation can no longer explain it.
func waitOr(overdue bool, s step) step {
	if !overdue {
		if s.action == skip {
			s.err = nil
		}
		s.action = wait
	}
	return s
}

func errGone(r *row, l listing, path string, unseen bool) error {
	what, lost := "was replaced or edited", "any lines that were written to it after that"
	if l.live == nil {
		what = "is gone"
	} else if l.live.Size < r.Offset {
		what = "was truncated or replaced"
	}
	if r.Unread > 0 {
		lost = fmt.Sprintf("the rest of it, %d bytes or more", r.Unread)
	}
	if r.Offset > 0 {
		what += fmt.Sprintf(", and no rotated file starts with the %d bytes that were sent, up to line %d", r.Offset, r.Line)
	} else {
		lost = fmt.Sprintf("all of it, %d bytes or more (if you only mended one of its first lines, nothing is lost: accept the loss once)", r.Unread)
	}
	if unseen {
		lost += ", and any file that was deleted after it"
	}
	free := path + ".old" // a name that overwrites nothing, and is no counter
	for n := 1; slices.ContainsFunc(l.rotated, func(f *entry) bool { return f.path == free }); n++ {
		free = fmt.Sprintf("%s.old-%d", path, n)
	}
	if !r.Live && r.Name != "" {
		path = fmt.Sprintf("a file of %s, last seen as %s,", path, r.Name)
	}
	return fmt.Errorf("%w: %s %s. Not sent: %s. "+
		"If you have the old file, put it beside the new one under a name that is free, such as %s, or name the folder that it is in",
		ErrChanged, path, what, lost, free)
}

func errAbsent(path string) error { return &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist} }

// CannotOpen reports whether err says that a file is absent, forbidden or no regular file.
func CannotOpen(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, errNotRegular)
}
