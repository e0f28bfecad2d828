package tail

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// send gives the sink the lines of r, until its end or until a look is due.
func (l *Log) send(ctx context.Context, r *row, a action) error {
	const linesPerClockRead = 1024
	if r.begun = true; r.reader == nil {
		if err := l.open(ctx, r); err != nil {
			return l.readFailed(ctx, r, err)
		}
	}
	if a != read && r.Partial {
		if held, err := l.holdLastLine(ctx, r); held {
			return err
		}
	}
	rd, t := r.reader, l.table
	l.reading, l.line.Path = r, r.file.path
	for n := 1; ; n++ {
		line, err := rd.scanner.Next(a != read)
		switch {
		case err == nil:
		case errors.Is(err, io.EOF):
			l.reachEnd(r, a)
			return nil
		case errors.Is(err, lines.ErrGrew):
			rd.rewind(ctx, l.cfg.Lines)
			continue
		default:
			return l.readFailed(ctx, r, err)
		}
		if line.Offset > r.sent() {
			if line.NotUTF8 || line.Line == r.Line {
				l.warnOf(r, line)
			}
			l.line.Line, l.line.ID = line, t.lineID(r, line.Place)
			if err := l.sink.Line(&l.line); err != nil {
				return err
			}
		}
		if line.Offset > r.Offset {
			t.advance(r, &line.Place)
			r.Unread, l.text = rd.unread(), ""
		}
		if n%linesPerClockRead == 1 {
			if l.active = time.Now(); a == read && n > 1 && l.lookIsDue(l.active) {
				return nil
			}
		}
	}
}

// NotUTF8 is the warning for an input that has a line which is not UTF-8.
const NotUTF8 = "a line is not valid UTF-8, and such lines are sent as they are; " +
	"the file may be in Latin-1 or Windows-1252, which iconv converts, or its writer may have cut a long line inside a character"

func (l *Log) warnOf(r *row, line *lines.Line) {
	if line.NotUTF8 && !r.warned {
		r.warned = true
		l.cfg.Logger.Warn(NotUTF8, "file", r.file.path, "line", line.Line)
	}
	if line.Line == r.Line && line.Offset-int64(len(line.Text)) < r.Offset {
		l.cfg.Logger.Warn("a line that was sent without its newline has grown, or was too long; sending it whole", "file", r.file.path, "line", line.Line)
	}
}

// holdLastLine reports whether a line that lacks its newline may yet be completed. Where nobody can
// tell whether the file has a writer, it must have been quiet for a while.
func (l *Log) holdLastLine(ctx context.Context, r *row) (bool, error) {
	has, known := hasWriter(r.reader.file.File)
	switch {
	case has:
		if r.writing = time.Now(); !l.cfg.Follow {
			l.cfg.Logger.Warn("a program is still writing the last line, so it is left for the next run", "file", r.file.path)
		}
		return true, nil
	case !known && !r.file.packed && max(time.Since(r.changed), time.Since(time.Unix(0, int64(r.Modified)))) < l.cfg.RotationWait:
		return true, l.sleep(ctx, step{action: wait})
	}
	return false, nil
}

func (l *Log) reachEnd(r *row, a action) {
	rd := r.reader
	if r.reachEnd(rd.scanner.HoldsPartOfALine()); a == read {
		return
	}
	r.close() // its scanner has taken the end for final
	if r.file.reader = nil; a == flush {
		return
	}
	size, sum := rd.scanner.Consumed()
	content := digest{size, checksum(sum)}
	if !rd.file.compressed {
		r.Size = content.Size // so that whatever has just been added shows as a change
	}
	if r.file.nameless {
		if r.file = r.copy; r.copy != nil {
			r.stamp, r.ID, content = r.copy.stamp, 0, cmp.Or(r.copied, content)
		}
	}
	r.finish(content, false)
	if r.file == nil {
		r.troubled = time.Now()
	}
	l.finishedText = ""
	l.table.forgetOldest()
	l.cfg.Logger.Info("finished a rotated file", "file", rd.file.Name())
}

func (l *Log) readFailed(ctx context.Context, r *row, err error) error {
	switch {
	case errors.Is(err, errRewritten), errors.Is(err, errMoved), errors.Is(err, syscall.ESTALE):
		if rd := r.reader; rd != nil && !rd.file.compressed && r.Offset > 0 && rd.read == rd.want {
			r.Unread = rd.cursor.size - rd.cursor.offset // every whole line before the cursor has been sent
		}
		r.close()
		r.Modified, l.facts = 0, nil // the stamp vouches for nothing now
		return l.lookUntilDone(ctx)
	case errors.Is(err, unpack.ErrDamaged), errors.Is(err, lines.ErrUnreadable):
		r.fail(fmt.Errorf("%s: %w", r.file.path, err))
	case !CannotOpen(err):
		return err
	}
	return nil
}
