package tail

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/pawl/pawl/internal/tail/lines"
)

// These read a log beside the stream that sends it, and change nothing.

func (c Config) quietly() Config {
	c.Follow, c.AcceptLoss, c.Logger, c.Names = false, false, slog.New(slog.DiscardHandler), cmp.Or(c.Names, &Names{})
	return c
}

type noSink struct{}

func (noSink) Begin() error      { return nil }
func (noSink) Line(*Line) error  { return nil }
func (noSink) Idle(string) error { return nil }

// Covered calls fn for each line that a position covers in the files that still exist. It returns how many are gone.
func Covered(ctx context.Context, cfg Config, position string, fn func(*Line) error) (left int64, err error) {
	l := New(cfg.quietly())
	defer l.close()
	if err := l.load(position); err != nil {
		return 0, err
	}
	// All the files are opened first, so that no rotation can disturb their reading.
	var sent []*row
	for err = errMoved; errors.Is(err, errMoved); {
		sent, err = nil, l.lookUntilDone(ctx)
		for _, r := range l.table.rows {
			if err == nil && r.file != nil && r.Number != unnumbered && !r.LeftOut {
				sent, err = append(sent, r), r.hold(ctx)
			}
		}
	}
	if r := l.table.latest(); err == nil && r != nil && r.file == nil && (r.Unread != 0 || r.Live && l.table.live != nil && !l.table.wasTruncated(r)) {
		err = l.planner().errGone(r, false)
	}
	left = l.table.Numbered
	for _, r := range sent {
		if err == nil {
			err = r.file.refresh()
		}
		if err == nil && (r.file.compressed || !r.file.isPacked()) { // not xz, say
			left--
			err = l.replay(r, fn)
		}
	}
	return left, err
}

func (l *Log) replay(r *row, fn func(*Line) error) error {
	end, scanner := r.Offset, lines.NewScanner(r.file.content(0), l.cfg.Lines, lines.BufferSize)
	if r.finished {
		end = r.Known.Size
	}
	for scanner.Consumed().Offset < end {
		line, err := scanner.Next(true)
		switch {
		case errors.Is(err, io.EOF) || err == nil && line.Offset > end: // it may have grown since it was sent
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", r.file.path, err)
		case line.Offset > r.From:
			if err := fn(&Line{line, l.table.lineID(r, line.Place), r.file.path}); err != nil {
				return err
			}
		}
	}
	return nil
}

// stopAt is a Sink that stops a run at the line with its number.
type stopAt struct {
	noSink
	number int64
}

func (s stopAt) Line(line *Line) error {
	if line.ID.Line >= s.number {
		return errMore
	}
	return nil
}

// Before returns the position of a new stream whose first line is the live file's with this number, counted from 1.
func Before(ctx context.Context, path string, number int64) (string, error) {
	cfg := Config{Path: path, Lines: lines.Config{MaxBytes: lines.DefaultMaxBytes, AnyBytes: true}}
	l := New(cfg.quietly())
	err := l.Run(ctx, "", stopAt{number: number})
	if err != nil && !errors.Is(err, errMore) {
		return "", err
	}
	r := l.table.find((*row).isUnfinished)
	if r.From = r.Offset; err == nil && r.Line < number-1 {
		return "", fmt.Errorf("%s ends with line %d", cfg.Path, r.Line)
	}
	return l.Position(), nil
}

// Claims returns a test for the files that a stream at a position has sent, or will send, as those of its log. It knows
// them even if they are being renamed or compressed. In doubt it says no, and the file is sent again.
func Claims(ctx context.Context, cfg Config, position string) func(path string, info os.FileInfo) bool {
	l := New(cfg.quietly())
	defer l.close()
	if l.load(position) == nil {
		_ = l.lookUntilDone(ctx) // without a look, no row has a file
	}
	return func(path string, info os.FileInfo) bool {
		plain, _ := plainName(path)
		return l.table.find(func(r *row) bool {
			return r.file != nil && !r.LeftOut && (r.file.plain == plain || os.SameFile(r.file.info, info))
		}) != nil
	}
}
