package filesource

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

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

// Writing a position takes time, so there is a mark for this much input, or for more if the position is long.
const markEveryLines, markEveryBytes = 1024, 128 << 10

// When a thousand streams wait for room in their sender, each gets it for one record, and waking them costs more than
// sending. So only a few of a set's streams send at once, each up to its next mark. One that is held up makes way after maxTurn.
const sendersAtOnce, maxTurn = 2, 50 * time.Millisecond

// progress is how far a log or a pipe has been sent.
type progress interface {
	Position() string
	Unread() int64
	ForgetLinesAhead()
}

// emitter is the [tail.Sink] that turns lines into records and marks, reusing one record.
type emitter struct {
	// A cancelled send would void the last mark, and the next run would repeat lines. So sends are made under drain.
	ctx, drain context.Context //nolint:containedctx // it lasts for one call of Read
	out        *pipeline.Output
	progress   progress
	keys       *jsonkey.Extractor // nil for no key
	ids        tail.IDFormatter
	record     producer.Record

	gate chan struct{} // nil, or has a value for each stream whose turn it is
	turn *time.Timer   // ends this one's, if it has one

	marked                       string
	unmarkedLines, unmarkedBytes int

	waiting string
	losses  *atomic.Int64 // of all the stream's attempts
}

func newEmitter(ctx context.Context, out *pipeline.Output, p progress, topic string, s settings, losses *atomic.Int64) *emitter {
	e := &emitter{ctx: ctx, drain: out.DrainContext(), out: out, progress: p, record: producer.Record{Topic: topic}, gate: s.gate, losses: losses}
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

// Begin stores the first position. A replay must find the origin that its headers had, and the files
// that were there. Otherwise a rotation during an outage at the start would leave no trace.
func (e *emitter) Begin() error {
	if err := e.mark(); err != nil {
		return err
	}
	return e.out.Flush(e.ctx)
}

func (e *emitter) Line(line *tail.Line) error {
	if err := e.ctx.Err(); err != nil {
		return err
	}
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
	suspect := bad != nil || len(line.Text) > markEveryBytes
	if suspect {
		e.progress.ForgetLinesAhead()
	}
	if suspect || e.unmarkedLines >= max(markEveryLines, len(e.marked)/4) || e.unmarkedBytes >= max(markEveryBytes, 32*len(e.marked)) {
		if err := e.mark(); err != nil {
			return err
		}
	}
	if e.gate != nil && e.turn == nil {
		select {
		case e.gate <- struct{}{}:
			e.turn = time.AfterFunc(maxTurn, func() { <-e.gate })
		case <-e.ctx.Done():
			return e.ctx.Err()
		}
	}
	e.unmarkedLines++
	e.unmarkedBytes += len(line.Text)
	at := pipeline.Locator{Name: "line", Number: line.ID.Line}
	if bad != nil {
		return e.out.Reject(e.drain, e.record, at, fmt.Errorf("%w (in %s)", bad, line.Path))
	}
	return e.out.SendAt(e.drain, e.record, at)
}

func (e *emitter) Idle(reason string) error {
	if reason != e.waiting {
		e.waiting = reason
		e.report()
	}
	return e.mark()
}

func (e *emitter) Lost() {
	e.losses.Add(1)
	e.report()
}

func (e *emitter) mark() error {
	if e.turn != nil && e.turn.Stop() {
		<-e.gate
	}
	e.turn = nil
	position := e.progress.Position()
	if position == "" || position == e.marked {
		return nil
	}
	e.marked, e.unmarkedLines, e.unmarkedBytes = position, 0, 0
	e.report()
	return e.out.Mark(position)
}

func (e *emitter) report() {
	e.out.Report(pipeline.SourceStatus{Waiting: e.waiting, LagBytes: e.progress.Unread(), Losses: e.losses.Load()})
}
