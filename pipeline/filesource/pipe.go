package filesource

import (
	"cmp"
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
	read := func(ctx context.Context, _ string, out *pipeline.Output) (err error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		// Each run has an origin of its own, since it has new input even if that looks the same.
		sent := &pipeProgress{tail.ID{Origin: tail.NewOrigin()}}
		e := newEmitter(ctx, out, sent, topic, s, &atomic.Int64{})
		relay, feed := io.Pipe()
		context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })
		go func() { feed.CloseWithError(pump(ctx, feed, open)) }()

		line, warned := tail.Line{ID: sent.ID, Path: name}, false
		scanner := lines.NewScanner(unpack.NewReader(markingReader{relay, e}), s.lines)
		for err == nil {
			if line.Line, err = scanner.Next(true); err != nil {
				break
			}
			if line.ID.Place = line.Place; line.NotUTF8 && !warned {
				warned = true
				s.logger.Warn(tail.NotUTF8, "file", name, "line", line.ID.Line)
			}
			if err = e.Line(&line); err == nil {
				sent.ID = line.ID
			}
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return judge(cmp.Or(err, e.mark()))
	}
	return pipeline.Source{Kind: "pipe", Identity: name, Read: read, OneShot: true}
}

// pipeProgress has the last line that was sent.
type pipeProgress struct{ tail.ID }

func (p *pipeProgress) Position() string { return p.String() }
func (*pipeProgress) Unread() int64      { return 0 }
func (*pipeProgress) ForgetLinesAhead()  {}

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
