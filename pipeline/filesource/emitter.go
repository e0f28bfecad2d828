package filesource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource/internal/jsonkey"
	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
	"github.com/pawl/pawl/producer"
)

// The names of the headers that [WithHeaders] adds.
const (
	HeaderStream = "pawl-stream"
	// HeaderPosition is the position just after the record's line. It is the same on a
	// replay, and differs between streams that were begun separately.
	HeaderPosition = "pawl-position"
	// HeaderFile is the absolute path of the line's log. Only a [Set] adds it.
	HeaderFile = "pawl-file"
)

// A mark allocates, so there is one for this much input, not one for each line.
const markEveryLines, markEveryBytes = 512, 128 << 10

// lineReader is a log or a pipe.
type lineReader interface {
	Next(context.Context) (*tail.Line, error)
	Position() *tail.Position
}

// emitter turns lines into records and marks, reusing one record.
type emitter struct {
	out    *pipeline.Output
	keys   *jsonkey.Extractor // nil for no key
	ids    tail.IDFormatter
	record producer.Record

	sent, marked                 tail.Position // sent is after the last line handed to out
	unmarkedLines, unmarkedBytes int

	waiting string
	losses  *atomic.Int64 // of all the stream's attempts
}

func newEmitter(out *pipeline.Output, topic string, s settings, losses *atomic.Int64) *emitter {
	e := &emitter{out: out, record: producer.Record{Topic: topic}, losses: losses}
	if s.keyField != "" {
		e.keys = jsonkey.New(s.keyField)
	}
	if s.stream != "" {
		e.record.Headers = []producer.Header{{Key: HeaderStream, Value: []byte(s.stream)}, {Key: HeaderPosition}}
	}
	if s.fileHeader != "" {
		e.record.Headers = append(e.record.Headers, producer.Header{Key: HeaderFile, Value: []byte(s.fileHeader)})
	}
	return e
}

// emitAll sends lines until they end or reading fails. Either way, it marks what was sent.
func (e *emitter) emitAll(ctx context.Context, r lineReader) error {
	for ctx.Err() == nil {
		line, err := r.Next(ctx)
		if err != nil {
			if errors.Is(err, io.EOF) {
				return e.Idle(*r.Position())
			}
			_ = e.Idle(*r.Position()) // err came first, and decides
			return err
		}
		// A cancelled send would void the last mark, and the next run would repeat lines.
		if err := e.emit(e.out.DrainContext(), line); err != nil {
			return err
		}
		e.sent = *r.Position()
	}
	_ = e.mark() // the cancellation came first
	return ctx.Err()
}

func (e *emitter) emit(ctx context.Context, line *tail.Line) (err error) {
	bad := line.Fault
	e.record.Key, e.record.Value = nil, line.Text
	if e.keys != nil && bad == nil {
		e.record.Key, bad = e.keys.Key(line.Text)
	}
	if headers := e.record.Headers; len(headers) > 1 {
		headers[1].Value = e.ids.Format(&line.ID)
	}

	// Marking before a bad or a long line lets a run that it stops store every line before it,
	// and lets the next run accept the file with that line mended.
	if bad != nil || e.unmarkedLines >= markEveryLines || e.unmarkedBytes+len(line.Text) > markEveryBytes {
		e.sent.ForgetLinesAhead()
		if err := e.mark(); err != nil {
			return err
		}
	}
	if at := (pipeline.Locator{Name: "line", Number: line.ID.Line}); bad != nil {
		err = e.out.Reject(ctx, e.record, at, fmt.Errorf("%w (in %s)", bad, line.Path))
	} else {
		err = e.out.SendAt(ctx, e.record, at)
	}
	e.unmarkedLines++
	e.unmarkedBytes += len(line.Text)
	return err
}

func (e *emitter) mark() error {
	if e.unmarkedLines == 0 && e.sent == e.marked {
		return nil
	}
	e.marked, e.unmarkedLines, e.unmarkedBytes = e.sent, 0, 0
	e.report()
	return e.out.Mark(e.sent.String())
}

func (e *emitter) report() {
	e.out.Report(pipeline.SourceStatus{Waiting: e.waiting, LagBytes: max(0, e.sent.Unread), Losses: e.losses.Load()})
}

// Idle, Waiting and Lost are a log's [tail.Events].

func (e *emitter) Idle(pos tail.Position) error {
	e.sent = pos
	return e.mark()
}

func (e *emitter) Waiting(reason string) {
	e.waiting = reason
	e.report()
}

func (e *emitter) Lost() {
	e.losses.Add(1)
	e.report()
}
