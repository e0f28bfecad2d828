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

// minRotationTime is how long an error is put down to a rotation that is under way, unless RotationWait is longer.
const minRotationTime = 2 * time.Second

// ErrChanged says that reading on from a position would skip lines, or could.
var ErrChanged = errors.New("lines that were not sent are out of reach")

var errIncomplete = errors.New("the followed file has yet to be completed")

// permanent marks an error that waiting cannot mend.
type permanent struct{ error }

// CannotOpen reports whether err says that a file is absent, forbidden or no regular file.
func CannotOpen(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, errNotRegular)
}

func (c *Config) errAbsent() error {
	return &fs.PathError{Op: "open", Path: c.Path, Err: fs.ErrNotExist}
}

// retry calls try until it succeeds, or its error has lasted longer than a rotation takes. From
// then on, overdue is true. A followed file is waited for without end.
func (r *Reader) retry(ctx context.Context, try func(overdue bool) error) error {
	defer r.setWaiting("")
	defer func() { r.takeHeld().close() }()
	began := time.Now()
	for pause := pollInterval; ; {
		overdue := time.Since(began) >= max(minRotationTime, r.cfg.RotationWait)
		err := try(overdue)
		if f, ok := errors.AsType[permanent](err); ok {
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

// hold keeps live, which may be nil, open for the rest of a retry. Its lines would otherwise
// go unnoticed if it were replaced during the wait.
func (r *Reader) hold(ctx context.Context, live *logFile) {
	if r.held != nil || live == nil || live.info.Size() == 0 {
		return
	}
	if opened, err := live.open(); err == nil { // the next try comes upon it again
		r.held = newFileReader(ctx, &r.cfg, opened, 0)
		r.held.peek(ctx)
	}
}

func (r *Reader) takeHeld() (held *fileReader) {
	held, r.held = r.held, nil
	return held
}

// heldIsDisplaced reports whether the held file has lost the log's name. That ends a wait,
// or the files after it could come and go unseen.
func (r *Reader) heldIsDisplaced(s *survey) bool {
	return r.held != nil && (s.live == nil || !r.held.file.is(s.live.info))
}

// heldWasTruncated reports whether the held file no longer starts with the lines that were seen in it.
func (r *Reader) heldWasTruncated(ctx context.Context) bool {
	if r.held == nil {
		return false
	}
	has, err := r.held.file.hasBytesUpTo(ctx, r.held.first)
	return !has && err == nil
}

// sleep waits for d, or until changed, which may be nil, tells of activity.
func (r *Reader) sleep(ctx context.Context, d time.Duration, changed <-chan struct{}) error {
	if err := r.idle(); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-time.After(d):
	case <-changed:
		r.watch.active = time.Now()
	}
	return ctx.Err()
}

func (r *Reader) idle() error {
	if r.cfg.Events == nil {
		return nil
	}
	return r.cfg.Events.Idle(r.pos)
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

// handleError deals with an error in reading rd.
func (r *Reader) handleError(ctx context.Context, rd *fileReader, err error) error {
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
	err = r.retry(ctx, func(overdue bool) error {
		if changed = stampAt(rd.file.Name()) != stampOf(rd.file.info); changed {
			return nil
		}
		if isLive && r.cfg.Follow {
			return fmt.Errorf("%w: %w", errIncomplete, err)
		}
		return r.reportLoss(fmt.Errorf("%w: %w; put a copy that is whole, and plain or in gzip or zstd, in its place", ErrChanged, err), overdue)
	})
	if err == nil && changed {
		return r.seek(ctx)
	}
	rd.restLost = err == nil
	return err
}

// inFile adds the path to an error about a file's content.
func inFile(path string, err error) error {
	if errors.Is(err, lines.ErrUnreadable) || errors.Is(err, unpack.ErrDamaged) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}
