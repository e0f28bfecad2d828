package tail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
)

// These read a log beside the stream that sends it, and change nothing.

func (c Config) quietly() Config {
	c.Follow, c.AcceptLoss, c.Logger, c.Memory = false, false, slog.New(slog.DiscardHandler), &Memory{}
	return c
}

type noSink struct{}

func (noSink) Begin() error      { return nil }
func (noSink) Line(*Line) error  { return nil }
func (noSink) Idle(string) error { return nil }
func (noSink) Lost()             {}

// Covered calls fn for each line that a position covers in the files that still exist. It returns how many are gone.
func Covered(ctx context.Context, cfg Config, position string, fn func(*Line) error) (left int64, err error) {
	l, err := New(cfg.quietly(), position)
	if err != nil {
		return 0, err
	}
	defer l.close()
	// All the files are opened first, so that no rotation can disturb their reading.
	for err = errMoved; errors.Is(err, errMoved); {
		if err = l.lookUntilDone(ctx); err == nil {
			err = l.openSent(ctx)
		}
	}
	left = l.table.Numbered
	for i := range l.table.rows {
		if r := &l.table.rows[i]; err == nil && r.reader != nil {
			left--
			err = l.replay(r, fn)
		}
	}
	return left, err
}

// openSent leaves open, at their starts, the files from which lines were sent, and no others.
func (l *Log) openSent(ctx context.Context) error {
	l.close()
	if r := l.table.latest(); r != nil && r.file == nil && (r.Unread != 0 || r.Live && l.table.hasLive && !l.table.wasTruncated(r)) {
		return errGone(r, l.files, l.cfg.Path, false)
	}
	for i := range l.table.rows {
		r := &l.table.rows[i]
		if r.file == nil || r.Number == unnumbered || r.LeftOut {
			continue
		}
		f, err := r.file.open()
		if err != nil {
			return err
		}
		r.reader = &reader{file: f}
		if r.reader.rewind(ctx, l.cfg.Lines); r.file.packed && !f.compressed { // xz, say
			r.close()
		}
	}
	return nil
}

func (l *Log) replay(r *row, fn func(*Line) error) error {
	end := r.Offset
	if r.finished {
		end = r.Known.Size
	}
	for offset := int64(0); offset < end; {
		line, err := r.reader.scanner.Next(true)
		if errors.Is(err, io.EOF) || err == nil && line.Offset > end { // it may have grown since it was sent
			break
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.file.path, err)
		}
		if offset = line.Offset; offset > r.From {
			if err := fn(&Line{line, l.table.lineID(r, line.Place), r.file.path}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Before returns the position of a new stream whose first line is the live file's with this number.
func Before(ctx context.Context, cfg Config, number int64) (string, error) {
	cfg.Past = Past{}
	l := newLog(cfg.quietly(), &table{})
	defer l.close()
	if err := l.start(ctx); err != nil {
		return "", err
	}
	r := &l.table.rows[slices.IndexFunc(l.table.rows, func(r row) bool { return r.Live })]
	if r.reader == nil {
		if err := l.open(ctx, r); err != nil {
			return "", err
		}
	}
	for {
		line, err := r.reader.scanner.Next(true)
		switch ended := errors.Is(err, io.EOF); {
		case ended && r.Line < number-1:
			return "", fmt.Errorf("%s ends with line %d", cfg.Path, r.Line)
		case ended || err == nil && line.Line >= number:
			return l.Position(), nil
		case err != nil:
			return "", fmt.Errorf("%s: %w", cfg.Path, err)
		}
		l.table.advance(r, &line.Place)
		r.From, r.Unread = r.Offset, r.reader.unread()
	}
}

// Claims returns a test for the files that a stream at a position has sent, or will send, as those of its log. It knows
// them even if they are being renamed or compressed. In doubt it says no, and the file is sent again.
func Claims(ctx context.Context, cfg Config, position string) func(path string, info os.FileInfo) bool {
	var rows []row
	if l, err := New(cfg.quietly(), position); err == nil && l.lookUntilDone(ctx) == nil {
		l.close()
		rows = l.table.rows
	}
	return func(path string, info os.FileInfo) bool {
		plain, _ := plainName(path)
		return slices.ContainsFunc(rows, func(r row) bool {
			return r.file != nil && !r.LeftOut && (r.file.plain == plain || os.SameFile(r.file.info, info))
		})
	}
}
