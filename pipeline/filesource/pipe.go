package filesource

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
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
	return pipeSource("-", topic, s, func() (io.ReadCloser, error) { return io.NopCloser(r), nil }), nil
}

func pipeSource(name, topic string, s settings, open func() (io.ReadCloser, error)) pipeline.Source {
	read := func(ctx context.Context, _ string, out *pipeline.Output) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		e := newEmitter(out, topic, s, &atomic.Int64{})
		relay, feed := io.Pipe()
		context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })
		go func() { feed.CloseWithError(pump(ctx, feed, open)) }()

		p := &pipeReader{scanner: lines.NewScanner(unpack.NewReader(markingReader{relay, e}), s.lines)}
		p.line.Path, p.line.ID.Origin = name, tail.NewOrigin()
		return judge(e.emitAll(ctx, p))
	}
	return pipeline.Source{Kind: "pipe", Identity: name, Read: read, OneShot: true}
}

// pipeReader returns the lines of a pipe. Each run has an origin of its own, since
// it has new input even if that looks the same.
type pipeReader struct {
	scanner *lines.Scanner
	ended   bool
	line    tail.Line
	pos     tail.Position
}

func (p *pipeReader) Next(context.Context) (_ *tail.Line, err error) {
	if !p.ended {
		p.line.Line, err = p.scanner.Next()
		p.ended = errors.Is(err, io.EOF)
	}
	if p.ended {
		p.line.Line, err = p.scanner.Last()
	}
	if err != nil {
		return nil, err
	}
	p.line.ID.Place = p.line.Place
	return &p.line, nil
}

func (p *pipeReader) Position() *tail.Position {
	p.pos.ID = p.line.ID
	return &p.pos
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
