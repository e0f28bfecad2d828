package filesource

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
)

// Line is a line of a file. Its slices are valid only during the call that is given it.
type Line struct {
	Number   int64
	Text     []byte // the record's value
	Position []byte // the record's HeaderPosition
	Path     string // the live or rotated file that it was read from
}

// Covered calls fn for each line that a stored position covers, so that an audit can look for them in
// the topic. That includes the lines that were dead-lettered, and those of the rotated files as far as they still
// exist. It returns how many files it could not read. It only reads, so it may run beside the stream.
func Covered(ctx context.Context, path, position string, fn func(Line) error, opts ...Option) (unread int64, err error) {
	cfg, err := configFor(path, opts)
	if err != nil || position == "" {
		return 0, err
	}
	var ids tail.IDFormatter
	var fnErr error
	unread, err = tail.Covered(ctx, cfg, position, func(line *tail.Line) error {
		fnErr = fn(Line{Number: line.ID.Line, Text: line.Text, Position: ids.Format(&line.ID), Path: line.Path})
		return fnErr
	})
	return unread, cmp.Or(fnErr, judge(err))
}

// ShortPosition returns the part of a position that names its line, without the notes on
// files that a checkpoint adds. It fails if the text is no position of a file.
func ShortPosition(position string) (string, error) { return tail.ShortPosition(position) }

// PositionBefore returns a position from which a stream goes on with the line of this
// number, counted from 1, in the file that is at path now.
func PositionBefore(ctx context.Context, path string, line int64, opts ...Option) (string, error) {
	cfg, err := configFor(path, opts)
	if err != nil {
		return "", err
	}
	if line < 1 {
		return "", fmt.Errorf("there is no line %d: lines are counted from 1", line)
	}
	return tail.Before(ctx, cfg, line)
}

func configFor(path string, opts []Option) (tail.Config, error) {
	s, err := newSettings(opts)
	if err != nil {
		return tail.Config{}, err
	}
	path, err = filepath.Abs(path)
	return s.tailConfig(path), err
}
