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

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/tail/unpack"
	"github.com/pawl/pawl/pipeline"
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
	if s.Path, err = filepath.Abs(path); err != nil {
		return pipeline.Source{}, err
	}
	switch info, err := os.Stat(s.Path); {
	case errors.Is(err, fs.ErrNotExist) && (s.Follow || s.HasFiles()): // the new file is yet to come
	case err != nil:
		return pipeline.Source{}, err
	case info.IsDir():
		return pipeline.Source{}, fmt.Errorf("%s is a folder, not a file", s.Path)
	case !info.Mode().IsRegular():
		return pipeSource(topic, s, func() (io.ReadCloser, error) { return os.Open(s.Path) }), nil
	}
	log := tail.New(s.Config)
	log.NotePast(context.Background())
	return fileSource(log, topic, s), nil
}

func fileSource(log *tail.Log, topic string, s settings) pipeline.Source {
	read := func(ctx context.Context, from string, out *pipeline.Output) error {
		e := newEmitter(ctx, out, topic, s)
		e.log, e.marked = log, from
		return judge(cmp.Or(log.Run(ctx, from, e), e.mark()))
	}
	return pipeline.Source{Kind: Kind, Identity: s.Path, Read: read}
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
