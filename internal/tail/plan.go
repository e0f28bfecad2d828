package tail

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/tail/unpack"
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

// planner decides about a table at one moment. It has no I/O or clock of its own.
type planner struct {
	*table
	*Config
	now time.Time
}

type action int

const (
	idle   action = iota // everything has been sent
	wait                 // something is under way; err may say what
	read                 // send the row's whole lines
	flush                // send its last line too
	finish               // do that, and leave the file
	skip                 // go on without the rest of the row; err is a loss if it is ErrChanged, and else a warning
	bridge               // the same, for the files that are missing after the row
	fail                 // stop with err
	end                  // the log has ended, or makes room for another
)

// step is the planner's answer.
type step struct {
	action action
	row    *row
	err    error
}

func (p planner) patience() time.Duration        { return max(minPatience, p.RotationWait) }
func (p planner) isOverdue(since time.Time) bool { return p.now.Sub(since) >= p.patience() }

// next decides what to do with a table that has been matched.
func (p planner) next() step {
	if r := p.find(func(r *row) bool { return r.hasContent() && r.hasBegun() && !r.atEnd && r.trouble == nil }); r != nil {
		return step{action: read, row: r}
	}
	ending := !p.Follow || p.Set != nil && p.now.Sub(p.seen) >= goneAfter
	var last *row // the last unfinished row that has content
	for i, r := range p.rows {
		if r.finished {
			continue
		}
		later := slices.IndexFunc(p.rows[i+1:], (*row).hasContent)
		switch {
		case r.file == nil:
			return p.judgeMissing(r)
		case r.trouble != nil:
			return p.judgeTrouble(r)
		case !r.atEnd && r.Size > 0:
			return p.begin(i)
		case r.Partial && r.held:
			ending = !p.Follow
		case r.Live || later < 0: // the writer may not have let go of it
			if ending = ending && (!p.Follow || p.now.Sub(r.changed) >= goneAfter); r.Partial && ending {
				return step{action: flush, row: r}
			}
		case r.file.isPacked() || min(p.now.Sub(r.changed), p.now.Sub(p.rows[i+1+later].found)) >= p.RotationWait:
			return step{action: finish, row: r}
		case p.now.Sub(p.rows[i+1+later].found) < busyFactor*p.patience():
			return step{action: wait}
		}
		if r.hasContent() {
			last = r
		}
	}
	// A deleted file cannot be opened again, so its writer gets time to finish before the log makes room.
	lingers := p.find(func(r *row) bool { return r.isDeleted() && (r.Partial || p.now.Sub(r.changed) < goneAfter) }) != nil
	switch {
	case ending || p.crowded && len(p.named) > 0 && !lingers:
		return step{action: end}
	case p.live == nil && p.Set == nil && (last == nil || last.WasLive):
		return step{action: wait, err: errAbsent(p.Path)}
	}
	return step{action: idle}
}

// begin gives a row its turn, unless files are missing between it and the last that was live.
func (p planner) begin(i int) step {
	r := p.rows[i]
	for _, from := range slices.Backward(p.rows[:i]) {
		switch {
		case !from.WasLive && from.Number == unnumbered:
			continue
		case !from.WasLive || from.Live || from.Checked:
		case from.file == nil || from.file.nameless:
			if !r.WasLive {
				return step{bridge, from, errors.New("the file that was being read has been deleted, and later ones may have been too; their lines are not sent")}
			}
		default:
			if err := p.findGap(from); err != nil {
				return waitOr(p.isOverdue(r.found) || !errors.Is(err, ErrChanged), step{bridge, from, err})
			}
		}
		break
	}
	return step{action: read, row: r}
}

// findGap looks for a number that no file has between that of a row and the later ones.
func (p planner) findGap(r *row) error {
	own := r.file
	if !own.counted {
		return nil
	}
	from, to, direction := own.numbers[0], 0, -1 // logrotate counts down to the live file
	for _, later := range p.rows[slices.Index(p.rows, r)+1:] {
		switch f := later.file; {
		case later.finished:
		case f == nil || f.nameless:
			return nil // that is the missing one, and its row accounts for it
		case f.series == own.series && f.numbers[0] > max(from, to):
			to, direction = f.numbers[0], 1
		}
	}
	present, certain := map[int]bool{}, false // certain says that the numbers are counters
	for _, f := range p.named {
		if f.series != own.series {
			continue
		}
		isOlder := func(o *row) bool { return o.file == f && o.finished && (o.Known.Size > 0 || o.LeftOut) }
		if (f.numbers[0]-from)*direction > 0 && (f.lookalike && f.Modified < p.Began || p.find(isOlder) != nil) {
			return nil // an older file lies that way, so the numbers do not run that way
		}
		present[f.numbers[0]], certain = true, certain || f.ordinal
	}
	for n := from; n != to; n += direction {
		switch {
		case present[n]:
		case certain:
			return fmt.Errorf("%w: the rotated file numbered %d, which came after %s, is gone with all of its lines; "+
				"put it back under that number, or an empty file if it had none", ErrChanged, n, own.path)
		default:
			return fmt.Errorf("if the numbers of the rotated files are counters, and no hours or days, the file numbered %d is gone and its lines are not sent", n)
		}
	}
	return nil
}

// judgeMissing decides what follows when no file has what an unfinished row knows. Reading goes on if no line
// is known to be lost and nothing suggests it.
func (p planner) judgeMissing(r *row) step {
	if other := p.find(func(o *row) bool { return CannotOpen(o.trouble) }); other != nil {
		return p.judgeTrouble(other) // it may be that one
	}
	overdue, truncated := p.isOverdue(r.troubled), p.wasTruncated(r)
	// unseen says that files were rotated which were never seen live.
	unseen := p.find(func(o *row) bool { return o.file != nil && !o.WasLive && !o.hasBegun() && o.Unread > 0 }) != nil
	switch {
	case p.away && (p.Follow || p.unread() == 0): // a run that ends must not pass for complete while there are unsent lines
		return step{action: end}
	case p.live == nil && p.Follow && p.Set == nil && !unseen:
		return step{wait, r, errAbsent(p.Path)} // its disk may come back
	case r.Known.Size == 0 && r.Unread <= 0 && !unseen:
		return waitOr(overdue, step{action: skip, row: r})
	case r.Unread == 0 && !unseen && (truncated || !r.Live):
		return waitOr(overdue || truncated && p.now.Sub(r.troubled) > pollInterval, step{skip, r, errors.New(noticeTruncated)})
	}
	return waitOr(overdue, step{skip, r, p.errGone(r, unseen)})
}

func (t *table) unread() (sum int64) {
	for _, r := range t.rows {
		sum += max(0, r.Unread)
	}
	return sum
}

// wasTruncated reports whether the file of a missing row is still the live one.
func (t *table) wasTruncated(r *row) bool {
	return t.find(func(o *row) bool { return o.file != nil && o.Live && o.ID == r.ID }) != nil
}

// judgeTrouble decides about a file that cannot be read. It may be one that is still being written.
func (p planner) judgeTrouble(r *row) step {
	switch {
	case CannotOpen(r.trouble):
		return waitOr(p.isOverdue(r.troubled) && !p.Follow, step{fail, r, r.trouble})
	case r.Live && errors.Is(r.trouble, lines.ErrUnreadable):
		return step{fail, r, r.trouble}
	case r.Live && p.Follow && errors.Is(r.trouble, unpack.ErrDamaged):
		return step{wait, r, fmt.Errorf("the followed file has yet to be completed: %w", r.trouble)}
	}
	return waitOr(p.isOverdue(r.troubled), step{skip, r, fmt.Errorf("%w: %w; put a copy that is whole, and plain or in gzip or zstd, in its place", ErrChanged, r.trouble)})
}

// waitOr returns s once a rotation can no longer explain it. Only an error is a reason to give for the wait.
func waitOr(overdue bool, s step) step {
	switch {
	case overdue:
		return s
	case s.action == fail || errors.Is(s.err, ErrChanged):
		return step{wait, s.row, s.err}
	}
	return step{action: wait}
}

func (p planner) errGone(r *row, unseen bool) error {
	path, what, lost := p.Path, "was replaced or edited", "any lines that were written to it after that"
	if p.live == nil {
		what = "is gone"
	} else if p.live.Size < r.Offset {
		what = "was truncated or replaced"
	}
	if r.Offset == 0 {
		lost = fmt.Sprintf("all of it, %d bytes or more (if you only mended one of its first lines, nothing is lost: accept the loss once)", r.Unread)
	} else if what += fmt.Sprintf(", and no rotated file starts with the %d bytes that were sent, up to line %d", r.Offset, r.Line); r.Unread > 0 {
		lost = fmt.Sprintf("the rest of it, %d bytes or more", r.Unread)
	}
	if unseen {
		lost += ", and any file that was deleted after it"
	}
	free := path + ".old" // a name that overwrites nothing, and is no counter
	for n := 1; slices.ContainsFunc(p.named, func(f *entry) bool { return f.path == free }); n++ {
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
