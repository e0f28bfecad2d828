package tail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// leastPatience is how long trouble may be a moment in a rotation, unless RotationWait is longer.
const leastPatience = 2 * time.Second

// ErrChanged says that reading on from a position would skip lines, or could.
var ErrChanged = errors.New("lines that were not sent are out of reach")

var errIncomplete = errors.New("the followed file has yet to be completed")

// final marks an error that waiting cannot mend.
type final struct{ error }

// CannotOpen reports whether err says that a file is absent, forbidden or no regular file.
func CannotOpen(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, errNotRegular)
}

func (c *Config) errAbsent() error {
	return &fs.PathError{Op: "open", Path: c.Path, Err: fs.ErrNotExist}
}

// persist calls try until it succeeds, or its trouble has lasted too long to be a moment in
// a rotation. It tells try when that is so. A followed file is waited for without end.
func (r *Reader) persist(ctx context.Context, try func(overdue bool) error) error {
	defer r.setWaiting("")
	began := time.Now()
	for pause := pollInterval; ; {
		overdue := time.Since(began) >= max(leastPatience, r.cfg.RotationWait)
		err := try(overdue)
		if f, ok := errors.AsType[final](err); ok {
			return f.error
		}
		switch {
		case errors.Is(err, errMoved), errors.Is(err, errRewritten):
		case CannotOpen(err) && r.cfg.Follow, errors.Is(err, errIncomplete), !overdue && (CannotOpen(err) || errors.Is(err, ErrChanged)):
			r.setWaiting(err.Error())
		default:
			return err
		}
		if overdue {
			pause = maxPollInterval
		}
		if err := r.sleep(ctx, pause, nil); err != nil {
			return err
		}
	}
}

// sleep waits for d, or until changed, which may be nil, tells of activity.
func (r *Reader) sleep(ctx context.Context, d time.Duration, changed <-chan struct{}) error {
	if r.cfg.Events != nil {
		if err := r.cfg.Events.Idle(r.pos); err != nil {
			return err
		}
	}
	select {
	case <-ctx.Done():
	case <-time.After(d):
	case <-changed:
		r.watch.active = time.Now()
	}
	return ctx.Err()
}

func (r *Reader) setWaiting(reason string) {
	if reason == r.waiting {
		return
	}
	if r.waiting = reason; reason != "" {
		r.cfg.Logger.Warn("waiting, and looking again", "reason", reason)
	}
	if r.cfg.Events != nil {
		r.cfg.Events.Waiting(reason)
	}
}

// lose returns loss, unless it has lasted and is to be accepted.
func (r *Reader) lose(loss error, overdue bool) error {
	if !overdue || !r.cfg.AcceptLoss {
		return loss
	}
	r.cfg.Logger.Error("going on after a loss", "error", loss.Error())
	if r.cfg.Events != nil {
		r.cfg.Events.Lost()
	}
	return nil
}

// checkCounters looks for a gap in the numbers between own and the next file.
// The gap is a loss if the numbers are surely counters, and otherwise a warning.
func (r *Reader) checkCounters(s *survey, own *logFile, overdue bool) error {
	if !own.counted {
		return nil
	}
	from, to, step := own.numbers[0], 0, -1 // logrotate counts down to the live file
	if next := s.after(own); next != nil && next.series == own.series {
		to = next.numbers[0]
	}
	if to > from {
		step = 1
	}
	present, certain := map[int]bool{}, false
	for _, f := range s.rotated {
		switch {
		case f.series != own.series:
		case f == own || f.finished == nil:
			present[f.numbers[0]], certain = true, certain || f.ordinal
		case (f.numbers[0]-from)*step > 0:
			return nil // an older file lies that way, so the numbers do not run that way
		}
	}
	for n := from; n != to; n += step {
		if present[n] {
			continue
		}
		if !certain {
			r.cfg.Logger.Warn("if the numbers of the rotated files are counters, and no hours or days, a file is gone and its lines are not sent",
				"after", own.path, "missing", n)
			return nil
		}
		return r.lose(fmt.Errorf("%w: the rotated file numbered %d, which came after %s, is gone with all of its lines; "+
			"put it back under that number, or an empty file if it had none", ErrChanged, n, own.path), overdue)
	}
	return nil
}

// recover deals with an error in reading rd.
func (r *Reader) recover(ctx context.Context, rd *reading, err error) error {
	isLive := rd.file.Name() == r.cfg.Path
	switch err = inFile(rd.file.Name(), err); {
	case errors.Is(err, errRewritten):
		if rd == r.current && !rd.file.compressed {
			r.pos.Unread = rd.cursor.size - rd.cursor.offset // every whole line before the cursor has been returned
		}
		return r.seek(ctx)
	case errors.Is(err, unpack.ErrDamaged):
	case errors.Is(err, lines.ErrUnreadable) && !isLive:
	default:
		return err
	}

	// It may be a compressed file that is still being written.
	changed := false
	err = r.persist(ctx, func(overdue bool) error {
		if changed = stampAt(rd.file.Name()) != stampOf(rd.file.info); changed {
			return nil
		}
		if isLive && r.cfg.Follow {
			return fmt.Errorf("%w: %w", errIncomplete, err)
		}
		return r.lose(fmt.Errorf("%w: %w; put a copy that is whole, and plain or in gzip or zstd, in its place", ErrChanged, err), overdue)
	})
	if err == nil && changed {
		return r.seek(ctx)
	}
	rd.givenUp = err == nil
	return err
}

func (r *Reader) errFileGone(s *survey, damage error) error {
	lost := "any lines that were written to it after that"
	if r.pos.Unread > 0 {
		lost = fmt.Sprintf("the rest of it, %d bytes or more", r.pos.Unread)
	}
	if len(s.unsent(nil)) > 0 {
		lost += ", and any file that was deleted after it"
	}
	what := "was replaced or edited"
	switch {
	case damage != nil:
		what = fmt.Sprintf("was rotated, and may be this one (%v)", damage)
	case s.live == nil:
		what = "is gone"
	case s.live.info.Size() < r.pos.Offset:
		what = "was truncated or replaced"
	}
	if r.pos.Line > 0 {
		what += fmt.Sprintf(", and no rotated file starts with the %d bytes that were sent, up to line %d", r.pos.Offset, r.pos.Line)
	} else {
		lost = fmt.Sprintf("all of it, %d bytes or more", r.pos.Unread)
	}
	return fmt.Errorf("%w: %s %s. Not sent: %s. "+
		"If you have the old file, put it beside the new one under a name that is free, such as %s, or name the folder that it is in",
		ErrChanged, r.cfg.Path, what, lost, s.freeName())
}

// freeName returns a name for a rotated file that overwrites none, and is no counter.
func (s *survey) freeName() string {
	path := s.cfg.Path + ".old"
	for n := 1; stampAt(path) != (stamp{}); n++ {
		path = fmt.Sprintf("%s.0-%d", s.cfg.Path, n)
	}
	return path
}

// inFile adds the path to an error about a file's content.
func inFile(path string, err error) error {
	if errors.Is(err, lines.ErrUnreadable) || errors.Is(err, unpack.ErrDamaged) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}
