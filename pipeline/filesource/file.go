package filesource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
)

// ErrChanged is among the causes when the source refuses to go on because it
// could skip lines: the file was truncated or replaced, or a rotated file is
// gone. Its verdict is FATAL.
var ErrChanged = tail.ErrChanged

// New returns a source that sends the lines of the file at path to topic. Its
// kind is "file" and its identity is the absolute path. A named pipe or a device
// cannot be replayed, and gives a source like that of [FromReader].
func New(path, topic string, opts ...Option) (pipeline.Source, error) {
	s, err := newSettings(opts)
	if err != nil {
		return pipeline.Source{}, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return pipeline.Source{}, err
	}
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) && tail.HasRotated(path): // the new file is yet to come
	case err != nil:
		return pipeline.Source{}, err
	case info.IsDir():
		return pipeline.Source{}, fmt.Errorf("%s is a folder, not a file", path)
	case !info.Mode().IsRegular():
		return pipeSource(path, topic, s, func() (io.ReadCloser, error) { return os.Open(path) }), nil
	}
	read := func(ctx context.Context, from string, out *pipeline.Output) error {
		return judge(readFile(ctx, path, from, newEmitter(out, topic, s), s))
	}
	return pipeline.Source{Kind: "file", Identity: path, Read: read}, nil
}

func readFile(ctx context.Context, path, from string, e *emitter, s settings) error {
	reader, err := openReader(ctx, path, from, s, e.mark)
	if err != nil {
		return err
	}
	defer reader.Close()

	if from == "" {
		// Store which file this is. Otherwise a rotation during an outage at the
		// very start would leave no trace of it.
		if err := e.out.Mark(reader.Position().String()); err != nil {
			return err
		}
		if err := e.out.Flush(ctx); err != nil {
			return err
		}
	}
	return e.emitAll(ctx, func() (*lines.Line, tail.Position, error) {
		line, err := reader.Next(ctx)
		return line, reader.Position(), err
	})
}

func openReader(ctx context.Context, path, from string, s settings, beforeWait func() error) (*tail.Reader, error) {
	pos, err := tail.ParsePosition(from)
	if err != nil {
		return nil, err
	}
	return tail.Open(ctx, tail.Config{
		Path: path, Lines: s.lines, Follow: s.follow, RotationWait: s.rotationWait, Logger: s.logger, BeforeWait: beforeWait,
	}, pos)
}

// judge marks the failures that no restart mends.
func judge(err error) error {
	switch {
	case errors.Is(err, ErrChanged):
		return fault.Fatal("file_changed", err)
	case errors.Is(err, tail.ErrBadPosition):
		return fault.Fatal("invalid_position", err)
	case errors.Is(err, lines.ErrUnreadable):
		return fault.Fatal("unreadable_input", err)
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok && path.Op == "open" &&
		(errors.Is(path, fs.ErrNotExist) || errors.Is(path, fs.ErrPermission)) {
		return fault.Fatal("cannot_open", err)
	}
	return err
}
