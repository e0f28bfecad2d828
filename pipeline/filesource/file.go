package filesource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// Kind is the kind of a file's stream.
const Kind = "file"

// ErrChanged is among the causes when the source stops because lines that it has
// not sent are gone or cannot be read, or may be. Its verdict is FATAL. The error
// says which lines; [WithAcceptLoss] goes on without them.
var ErrChanged = tail.ErrChanged

// New returns a source that sends the lines of the file at path to topic. Its
// kind is "file" and its identity is the absolute path. With [WithFollow] the file
// need not exist yet. A named pipe or a device cannot be replayed, and gives a
// source like that of [FromReader].
func New(path, topic string, opts ...Option) (pipeline.Source, error) {
	s, err := newSettings(opts)
	if err != nil {
		return pipeline.Source{}, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return pipeline.Source{}, err
	}
	cfg := s.tailConfig(path)
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist) && (s.follow || cfg.HasFiles()): // the new file is yet to come
	case err != nil:
		return pipeline.Source{}, err
	case info.IsDir():
		return pipeline.Source{}, fmt.Errorf("%s is a folder, not a file", path)
	case !info.Mode().IsRegular():
		return pipeSource(path, topic, s, func() (io.ReadCloser, error) { return os.Open(path) }), nil
	}
	cfg.NotePast(context.Background())
	return fileSource(cfg, topic, s, &atomic.Bool{}), nil
}

// fileSource returns the source of a log. It sets parked if it ends though the log has not.
func fileSource(cfg tail.Config, topic string, s settings, parked *atomic.Bool) pipeline.Source {
	var losses atomic.Int64
	read := func(ctx context.Context, from string, out *pipeline.Output) error {
		log, err := tail.New(cfg, from)
		if err != nil {
			return judge(err)
		}
		e := newEmitter(ctx, out, log, topic, s, &losses)
		e.marked = from
		if err = log.Run(ctx, e); errors.Is(err, tail.ErrParked) {
			parked.Store(true)
			err = nil
		}
		return judge(cmp.Or(err, e.mark()))
	}
	return pipeline.Source{Kind: Kind, Identity: cfg.Path, Read: read}
}

// judge marks the failures that no restart mends.
func judge(err error) error {
	switch {
	case errors.Is(err, ErrChanged):
		return fault.Fatal("file_changed", err)
	case errors.Is(err, tail.ErrBadPosition):
		return fault.Fatal("invalid_position", err)
	case errors.Is(err, lines.ErrUnreadable), errors.Is(err, unpack.ErrDamaged):
		return fault.Fatal("unreadable_input", err)
	}
	if _, ours := errors.AsType[*pawl.Error](err); !ours && tail.CannotOpen(err) { // not the store's or a handler's
		return fault.Fatal("cannot_open", err)
	}
	return err
}
