package pgsource

import (
	"context"
	"crypto/rand"

	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
)

const (
	chunksAhead  = 1
	whyRereading = "the snapshot reads a chunk again, because many rows or the table's columns changed meanwhile"
)

// snapshot is the follower's side of one reader, which runs on a goroutine and a connection of its own.
// Package merge says how its chunks join the stream.
type snapshot struct {
	name   string
	reader *reader
	cancel context.CancelFunc
	done   chan struct{}

	chunks, spare chan *chunk
	next          *chunk // the oldest, if it has been taken from chunks
	window        merge.Window[*Table]
	checked       *Table // the last whose columns were found to be the survey's
}

// newReader returns a reader of a captured table, which has yet to be told where its chunks go.
func (f *follower) newReader(ctx context.Context, c *captured) *reader {
	surveyor := f.attempt.surveyor
	return &reader{
		ctx: ctx, describer: f.describer, target: c.candidate, waitFor: f.attempt.waitFor,
		secrets: func() secrets { return surveyor.latest().secrets },
	}
}

func (f *follower) startSnapshot(name string) {
	c := f.tables[name]
	if f.pos.Cursor.Member != c.member.ID {
		f.pos.Cursor = cursor{Member: c.member.ID}
	}
	ctx, cancel := context.WithCancel(f.attempt.work)
	r := f.newReader(ctx, c)
	s := &snapshot{name: name, reader: r, cancel: cancel, done: make(chan struct{}), chunks: make(chan *chunk, chunksAhead), spare: make(chan *chunk, chunksAhead+2)}
	r.conn, r.parts, r.from, r.watermark = f.repairs.conn, f.book.Pending[name].Parts, f.pos.Cursor, rand.Text()
	r.take = func(c *chunk) (spare *chunk, _ error) {
		select {
		case s.chunks <- c:
		case <-ctx.Done():
		}
		select {
		case spare = <-s.spare:
		default:
		}
		return spare, ctx.Err()
	}
	f.repairs.snapshot, f.repairs.conn = s, nil
	go func() {
		defer close(s.done)
		if err := r.run(); err != nil && ctx.Err() == nil {
			f.attempt.fail(err)
		}
	}()
}

func (f *follower) stopSnapshot() {
	if s := f.repairs.snapshot; s != nil {
		s.cancel()
		<-s.done
		f.repairs.snapshot, f.repairs.conn, f.repairs.due = nil, s.reader.conn, true
		f.attempt.progress.rereading.Store(false)
	}
}

func (s *snapshot) peek() *chunk {
	if s.next == nil {
		select {
		case s.next = <-s.chunks:
		default:
		}
	}
	return s.next
}

func (s *snapshot) begin(xid uint32) (ok bool) {
	if c := s.peek(); c != nil {
		return s.window.Begin(xid, &c.saw)
	}
	return s.window.Begin(xid, nil)
}

// besideSnapshot tells the snapshot of a change to its table.
func (f *follower) besideSnapshot(s *snapshot, c *Change) {
	if len(c.Table.Key) == 0 {
		return
	}
	if c.Op == OpDelete || c.KeyChanged() {
		f.key = c.Table.appendKey(f.key[:0], c.Before)
		s.window.Touch(f.key, c.Table)
	}
	if c.After != nil {
		f.key = c.Table.appendKey(f.key[:0], c.After)
		s.window.Touch(f.key, c.Table)
	}
}

// sendChunk sends the oldest chunk, if this is its watermark.
func (f *follower) sendChunk(watermark string) error {
	s := f.repairs.snapshot
	if s == nil || watermark != s.reader.watermark || s.peek() == nil {
		return nil
	}
	c, progress := s.next, &f.attempt.progress
	if c.table != s.checked {
		s.checked = c.table
		if need := f.pos.Tables.byName[s.name].Logged(s.reader.target.OID, c.table.loggedColumns(), c.table.keyNames()); need.Any() {
			f.suspect(s.name, need)
			f.stopSnapshot()
			return nil
		}
	}
	change := f.change
	change.Op, change.Table, change.Before, change.InSnapshot = OpRead, c.table, nil, true
	change.LSN, change.PreviousLSN = c.lsn, min(change.PreviousLSN, c.lsn)
	prefix := readPrefix(f.book.Pending[s.name].LSN, c.end.Member)
	sent, err := merge.Send(&s.window, merge.Chunk[*Table, storedRow]{Saw: c.saw, Fits: c.table.sameShape, Rows: c.rows()}, func(identity []byte, row storedRow) error {
		return f.sender.sendRead(&change, prefix, identity, row)
	})
	if err != nil {
		return err
	}
	if !sent {
		again := progress.rereading.Load()
		f.stopSnapshot()
		if progress.rereading.Store(true); !again {
			f.capture.logger.Info(whyRereading, "table", s.name)
		}
		return nil
	}
	progress.rereading.Store(false)
	progress.snapshotRows.Add(int64(c.count))
	f.count()
	if f.pos.Cursor, s.next = c.end, nil; !c.last {
		if cap(c.data) <= 2*maxChunkBytes && len(s.spare) < cap(s.spare) {
			s.spare <- c
		}
		return nil
	}
	<-s.done // its watermark was its last act, and cancelling it would cost the connection
	f.stopSnapshot()
	f.pos.Cursor = cursor{}
	f.book.HasRead(s.name)
	f.finished()
	return nil
}
