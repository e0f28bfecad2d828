package filesource

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/tail/unpack"
	"github.com/pawl/pawl/pipeline"
)

const pipeReadBytes = 64 << 10

// FromReader returns a source that sends the lines of r to topic. It cannot
// replay, so it needs no store and every failure is terminal.
//
// Cancelling stops the source at once, even while r blocks. One goroutine then
// stays in r.Read until that returns, and drops what it read; close r to end it.
func FromReader(r io.Reader, topic string, opts ...Option) (pipeline.Source, error) {
	s, err := newSettings(opts)
	if err != nil {
		return pipeline.Source{}, err
	}
	if r == nil {
		return pipeline.Source{}, errors.New("filesource: the reader is nil")
	}
	s.Path = "-"
	return pipeSource(topic, s, func() (io.ReadCloser, error) { return io.NopCloser(r), nil }), nil
}

func pipeSource(topic string, s settings, open func() (io.ReadCloser, error)) pipeline.Source {
	read := func(ctx context.Context, _ string, out *pipeline.Output) (err error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		relay, feed := io.Pipe()
		context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })
		go func() { feed.CloseWithError(pump(ctx, feed, open)) }()

		// Each run has an origin of its own, since it has new input even if that looks the same.
		e, line := newEmitter(ctx, out, topic, s), tail.Line{ID: tail.ID{Origin: tail.NewOrigin()}, Path: s.Path}
		e.last = line.ID
		for scanner := lines.NewScanner(unpack.NewReader(markingReader{relay, e}), s.Lines, lines.BufferSize); err == nil; {
			if line.Line, err = scanner.Next(true); err == nil {
				line.ID.Place = line.Place
				err = e.Line(&line)
			}
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return judge(cmp.Or(err, e.mark()))
	}
	return pipeline.Source{Kind: "pipe", Identity: s.Path, Read: read, OneShot: true}
}

// pump makes the calls that no context can interrupt: opening a named pipe, and
// reading. It ends with the input, or at its next step once ctx has ended.
func pump(ctx context.Context, to io.Writer, open func() (io.ReadCloser, error)) error {
	from, err := open()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = from.Close() })
	// The wrapper hides WriteTo, which would choose its own small buffer.
	_, err = io.CopyBuffer(to, struct{ io.Reader }{from}, make([]byte, pipeReadBytes))
	return err
}

// markingReader marks before each read, since any read of a pipe may be a long wait.
type markingReader struct {
	r io.Reader
	e *emitter
}

func (m markingReader) Read(p []byte) (int, error) {
	if err := m.e.mark(); err != nil {
		return 0, err
	}
	return m.r.Read(p)
}
