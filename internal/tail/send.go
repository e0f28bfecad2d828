package tail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/pawl/pawl/internal/tail/lines"
)

// send gives the sink the lines of r, and deals with what keeps it from that.
func (l *Log) send(ctx context.Context, r *row, a action) error {
	r.begun, l.reading, l.stale = true, nil, l.stale || !l.cfg.Follow // a run ends only if a look finds no more
	err := r.hold(ctx)
	if err == nil && a != read && r.Partial {
		// Where nobody can tell whether the file has a writer, it must have been quiet for a while.
		var known bool
		if r.held, known = hasWriter(r.file.handle); r.held {
			if !l.cfg.Follow {
				l.cfg.Logger.Warn("a program is still writing the last line, so it is left for the next run", "file", r.file.path)
			}
			return nil
		}
		if !known && max(time.Since(r.changed), time.Since(r.Modified.time())) < l.cfg.RotationWait {
			return l.await(ctx, step{action: wait})
		}
	}
	if err == nil && r.scanner == nil {
		err = l.scan(ctx, r, true)
	}
	if err == nil {
		err = l.sendLines(ctx, r, a)
	}
	switch {
	case l.reading != nil: // the sink's own
		return err
	case errors.Is(err, errMoved), errors.Is(err, syscall.ESTALE):
		r.Modified = 0 // the stamp vouches for nothing now
		return l.lookUntilDone(ctx)
	case isUnreadable(err):
		r.fail(fmt.Errorf("%s: %w", r.file.path, err))
	case !CannotOpen(err):
		return err
	}
	return nil
}

// scan gives r a scanner that starts at its offset if it can and may resume, and else at the file's start.
func (l *Log) scan(ctx context.Context, r *row, resume bool) error {
	f, d := r.file, l.disk(ctx)
	return d.with(f, func() error {
		if known, _ := d.prefix(f, r.Known.Size); d.err != nil || known != r.Known {
			return errors.Join(d.err, errMoved)
		}
		place, ok := r.place()
		dropped := r.dropped.Offset >= max(1, r.Offset) && (&matcher{contents: d}).hasPrefix(f, digestTo(r.dropped))
		if dropped {
			place = r.dropped
		}
		if resume = resume && ok && f.canSeek(); !resume {
			place.Offset = 0
		}
		r.scanner = lines.NewScanner(f.content(place.Offset), l.cfg.Lines, int(min(lines.BufferSize, bannerBytes+4*max(0, f.Size-place.Offset))))
		if resume {
			r.scanner.Resume(f.first, place, dropped)
		}
		return nil
	})
}

// sendLines goes on until the file's end, or until a look is due.
func (l *Log) sendLines(ctx context.Context, r *row, a action) error {
	const linesPerClockRead = 1024
	f := r.file
	defer func() { f.learn(r.Known) }()
	// Only a last line that has been seen has been checked for a writer. A compressed file takes long to
	// read again, and gains nothing unless it is the live one.
	complete, out := a != read && r.Partial || f.compressed && !r.Live, Line{ID: l.table.lineID(r, lines.Place{}), Path: f.path}
	for n := 0; ; {
		line, err := r.scanner.Next(complete)
		if err != nil {
			if errors.Is(err, io.EOF) {
				return l.reachEnd(ctx, r, a)
			} else if errors.Is(err, lines.ErrGrew) {
				return l.scan(ctx, r, false)
			}
			return err
		}
		if line.Offset <= r.Offset {
			continue
		}
		if line.Offset > r.From {
			if line.Line == r.Line && line.Offset-int64(len(line.Text)) < r.Offset {
				l.cfg.Logger.Warn("a line that was sent without its newline has grown, or was too long; sending it whole", "file", f.path, "line", line.Line)
			}
			// Field by field, since copying a struct that was just written stalls the processor.
			out.Line, out.ID.Line, out.ID.Offset, out.ID.Sum, l.reading = line, line.Line, line.Offset, line.Sum, r
			if err := l.sink.Line(&out); err != nil {
				return err
			}
			l.reading = nil
		}
		l.table.advance(r, line.Place)
		if r.Unread = max(f.Size, f.readTo) - r.scanner.Consumed().Offset; f.compressed {
			r.Unread = max(1, f.Size-f.readTo)
		}
		if n++; n%linesPerClockRead == 1 {
			if l.active = time.Now(); a == read && time.Since(l.looked) >= l.lookInterval() {
				return nil
			}
		}
	}
}

func (l *Log) reachEnd(ctx context.Context, r *row, a action) error {
	f, content := r.file, digestTo(r.scanner.Consumed())
	r.Unread, r.Partial, r.atEnd = 0, r.scanner.HoldsPartOfALine(), true
	if n := len(r.waits); r.Offset > 0 && (n == 0 || r.waits[n-1] != r.Known) {
		r.waits = append(r.waits[max(0, n-maxWaits):], r.Known)
	}
	if place, ok := r.scanner.Dropped(); ok {
		r.dropped = place
		f.learn(content)
	}
	if !f.compressed || r.Partial {
		r.scanner = nil // an idle file takes no buffer
	}
	if a != finish || r.Partial {
		return nil
	}
	if !f.compressed {
		r.Size = content.Size // so that whatever has just been added shows as a change
	}
	r.finish(content, false)
	l.table.forgetOldest()
	l.cfg.Logger.Info("finished a rotated file", "file", f.path)
	if f.close(); f.nameless { // the row goes on to its copy, if it has one
		return l.lookUntilDone(ctx)
	}
	return nil
}
