package filesource

import (
	"context"
	"errors"
	"io"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource/internal/jsonkey"
	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/tail"
	"github.com/pawl/pawl/producer"
)

// The names of the headers that [WithHeaders] adds.
const (
	HeaderStream = "pawl-stream"
	// HeaderPosition is the position just after the record's line. It depends only
	// on the file's content up to there and on the rotations before it.
	HeaderPosition = "pawl-position"
)

// A mark allocates, so there is one for this much input, not one for each line.
const markEveryLines, markEveryBytes = 512, 128 << 10

// emitter turns lines into records and marks, reusing one record.
type emitter struct {
	out    *pipeline.Output
	keys   *jsonkey.Extractor // nil for no key
	record producer.Record

	sent                         tail.Position // after the last line handed to out
	unmarkedLines, unmarkedBytes int
}

func newEmitter(out *pipeline.Output, topic string, s settings) *emitter {
	e := &emitter{out: out, record: producer.Record{Topic: topic}}
	if s.keyField != "" {
		e.keys = jsonkey.New(s.keyField)
	}
	if s.stream != "" {
		e.record.Headers = []producer.Header{{Key: HeaderStream, Value: []byte(s.stream)}, {Key: HeaderPosition}}
	}
	return e
}

// emitAll sends lines until next fails. Whatever ends it, it marks what was sent.
func (e *emitter) emitAll(ctx context.Context, next func() (*lines.Line, tail.Position, error)) error {
	// A cancelled send would void the last mark, and the next run would repeat
	// lines. So a send may finish; the pipeline's grace period bounds it.
	sending := context.WithoutCancel(ctx)
	for {
		line, pos, err := next()
		if err == nil {
			err = ctx.Err()
		}
		if errors.Is(err, io.EOF) {
			return e.mark()
		}
		if err != nil {
			_ = e.mark() // err came first, and decides
			return err
		}
		if err := e.emit(sending, line, pos); err != nil {
			return err
		}
	}
}

func (e *emitter) emit(ctx context.Context, line *lines.Line, pos tail.Position) error {
	bad := line.Fault
	e.record.Key, e.record.Value = nil, line.Text
	if e.keys != nil && bad == nil {
		e.record.Key, bad = e.keys.Key(line.Text)
	}
	if headers := e.record.Headers; headers != nil {
		headers[1].Value = pos.AppendID(headers[1].Value[:0])
	}

	// Marking before a bad or a long line lets a run that it stops store every line before it.
	if bad != nil || e.unmarkedLines >= markEveryLines || e.unmarkedBytes+len(line.Text) > markEveryBytes {
		if err := e.mark(); err != nil {
			return err
		}
	}
	var err error
	if at := (pipeline.Locator{Name: "line", Number: line.Line}); bad != nil {
		err = e.out.Reject(ctx, e.record, at, bad)
	} else {
		err = e.out.SendAt(ctx, e.record, at)
	}
	if err != nil {
		return err
	}
	e.sent = pos
	e.unmarkedLines++
	e.unmarkedBytes += len(line.Text)
	return nil
}

func (e *emitter) mark() error {
	if e.unmarkedLines == 0 {
		return nil
	}
	e.unmarkedLines, e.unmarkedBytes = 0, 0
	return e.out.Mark(e.sent.String())
}
