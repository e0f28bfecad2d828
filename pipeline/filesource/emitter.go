package filesource

import (
	"cmp"
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource/internal/jsonkey"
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

// emitter is the [tail.Sink] that turns lines into records and marks, reusing one record.
type emitter struct {
	settings
	ctx    context.Context //nolint:containedctx // it lasts for one call of Read
	out    *pipeline.Output
	log    *tail.Log // nil for a pipe, whose position is
	last   tail.ID   // that of the last line
	keys   *jsonkey.Extractor
	ids    tail.IDFormatter
	record producer.Record
	turn   *time.Timer // ends this stream's turn at the gate, if it has one

	marked                       string
	unmarkedLines, unmarkedBytes int
	waiting                      string
}

func newEmitter(ctx context.Context, out *pipeline.Output, topic string, s settings) *emitter {
	e := &emitter{settings: s, ctx: ctx, out: out, keys: jsonkey.New(s.keyField), record: producer.Record{Topic: topic}}
	if s.stream != "" {
		e.record.Headers = []producer.Header{{Key: HeaderStream, Value: []byte(s.stream)}, {Key: HeaderPosition}}
	}
	if s.Set != nil {
		e.record.Headers = append(e.record.Headers, producer.Header{Key: HeaderFile, Value: []byte(s.Path)})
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

func (e *emitter) Line(line *tail.Line) (err error) {
	bad := line.Fault
	if e.record.Key, e.record.Value = nil, line.Text; e.keyField != "" && bad == nil {
		e.record.Key, bad = e.keys.Key(line.Text)
	}
	if headers := e.record.Headers; e.stream != "" {
		headers[1].Value = e.ids.Format(&line.ID)
	}
	if !e.Lines.AnyBytes && !utf8.Valid(line.Text) && !e.warned[line.ID.Rotations] {
		e.warned[line.ID.Rotations] = true
		e.Logger.Warn("a line is not valid UTF-8, and such lines are sent as they are; the file may be in Latin-1 or Windows-1252, "+
			"which iconv converts, or its writer may have cut a long line inside a character", "file", line.Path, "line", line.ID.Line)
	}

	// Marking before a bad or a long line lets a run that it stops store every line before it,
	// and lets the next run accept the file with that line mended.
	suspect := bad != nil || len(line.Text) > markEveryBytes
	if suspect && e.log != nil {
		e.log.ForgetLinesAhead()
	}
	if suspect || e.unmarkedLines >= max(markEveryLines, len(e.marked)/4) || e.unmarkedBytes >= max(markEveryBytes, 32*len(e.marked)) {
		err = e.mark()
	}
	if e.gate != nil && e.turn == nil {
		e.gate <- struct{}{} // no turn lasts longer than maxTurn
		e.turn = time.AfterFunc(maxTurn, func() { <-e.gate })
	}
	if e.ctx.Err() != nil || err != nil {
		return cmp.Or(e.ctx.Err(), err)
	}
	// A cancelled send would void the last mark, and the next run would repeat lines. So sends may outlast ctx.
	if at := (pipeline.Locator{Name: "line", Number: line.ID.Line}); bad != nil {
		err = e.out.Reject(e.out.DrainContext(), e.record, at, fmt.Errorf("%w (in %s)", bad, line.Path))
	} else {
		err = e.out.SendAt(e.out.DrainContext(), e.record, at)
	}
	if err == nil {
		e.last, e.unmarkedLines, e.unmarkedBytes = line.ID, e.unmarkedLines+1, e.unmarkedBytes+len(line.Text)
	}
	return err
}

func (e *emitter) Idle(reason string) error {
	e.waiting = reason
	return e.mark()
}

func (e *emitter) mark() error {
	if e.turn != nil && e.turn.Stop() {
		<-e.gate
	}
	position := e.last.String()
	if e.turn = nil; e.log != nil {
		position = e.log.Position()
		e.out.Report(pipeline.SourceStatus{Waiting: e.waiting, LagBytes: e.log.Unread(), Losses: e.log.Losses})
	}
	if position == "" || position == e.marked {
		return nil
	}
	e.marked, e.unmarkedLines, e.unmarkedBytes = position, 0, 0
	return e.out.Mark(position)
}
