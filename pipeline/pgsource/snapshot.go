package pgsource

import (
	"context"
	"crypto/rand"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A snapshot joins the stream one chunk at a time.
//
// The reader selects a chunk, notes which transactions its query could see, and then writes
// a watermark to the log. When the watermark comes by, the follower has sent every
// transaction that the query saw. It may also have sent some that the query did not see:
// those that committed in between, and those that were in the log before they became
// visible, as while they wait for a standby. The rows that they touched are stale, and
// are left out. Every other row is as it is at the watermark, so it is sent there.
//
// That needs the keys of every change that a chunk may have missed. The follower keeps them
// from the moment at which it starts the reader, and the reader first waits for the
// transactions that were writing to the table by then. Of a TRUNCATE, or when the keys grow
// too large, the follower keeps only the transaction's id. If a chunk proves to have missed such
// a transaction, it starts a new reader from the last chunk that it sent. It must not do so
// sooner: beside a run of such transactions, each new reader would wait for the next one.

// Signals travel through the log as logical messages, under messagePrefix and the slot's name.
const (
	messagePrefix  = "pawl:"
	signalChunk    = "chunk"    // with the reader's name
	signalSnapshot = "snapshot" // with a table's OID
	emitSignal     = `SELECT pg_logical_emit_message(true, $1::text, $2::text)`
)

const whyRereading = "the snapshot reads a chunk again, because many rows or the table's columns changed meanwhile"

// snapshots is the follower's side of the snapshot.
type snapshots struct {
	members []member
	conn    *pgx.Conn // lent to each reader in turn

	reader  *reader // nil if none runs
	next    *chunk  // its oldest chunk, if that has been taken from it
	overlap overlap
	// tracking says that a chunk may have missed the transaction in hand.
	tracking bool
}

// adopt takes in the latest survey, and queues the new members for a snapshot unless skip.
func (f *follower) adopt(found survey, skip bool) error {
	f.dirty = f.dirty || len(found.exclusions) > 0 && !reflect.DeepEqual(found.exclusions, f.pos.Excluded)
	f.snapshot.members, f.pos.Excluded, f.describer.exclusions = found.members, found.exclusions, found.exclusions
	var known, pending idSet
	queued := false
	for _, m := range found.members {
		known = known.with(m.ID)
		if isNew := !f.pos.Known.has(m.ID); isNew && !skip || f.pos.Pending.has(m.ID) {
			pending, queued = pending.with(m.ID), queued || isNew
		}
	}
	f.dirty = f.dirty || !slices.Equal(known, f.pos.Known)
	f.pos.Known, f.pos.Pending = known, pending
	if !pending.has(f.pos.Cursor.Member) {
		f.snapshot.stopReader()
		f.pos.Cursor = cursor{}
		f.progress.rereading.Store(false)
	}
	f.progress.tablesLeft.Store(int64(len(pending)))
	if !queued {
		return nil
	}
	f.logger.Info("taking a snapshot", "tables", len(pending))
	return f.beginRound()
}

// beginRound stores the round before any row is sent in it, so that their ids hold on a replay.
func (f *follower) beginRound() error {
	f.pos.Round = max(f.pos.Round+1, uint64(f.pos.LSN))
	return f.store()
}

// advanceSnapshot starts a reader if one is due. Between transactions only: the overlap
// would miss the start of the one in hand.
func (f *follower) advanceSnapshot() {
	s := &f.snapshot
	if s.reader != nil || f.inTransaction {
		return
	}
	if len(f.pos.Pending) == 0 {
		s.stop()
		return
	}
	if f.pos.Cursor.Member == 0 {
		f.pos.Cursor = cursor{Member: f.pos.Pending[0]}
	}
	m := s.members[slices.IndexFunc(s.members, func(m member) bool { return m.ID == f.pos.Cursor.Member })]
	ctx, cancel := context.WithCancel(f.work)
	r := &reader{
		attempt: f.attempt, member: m, name: rand.Text(), conn: s.conn, describer: f.newDescriber(f.pos.Excluded),
		chunks: make(chan *chunk, chunksAhead), spare: make(chan *chunk, chunksAhead+2), cancel: cancel, done: make(chan struct{}),
	}
	s.reader, s.conn = r, nil
	from := f.pos.Cursor
	go func() {
		defer close(r.done)
		if err := r.run(ctx, from); err != nil && ctx.Err() == nil {
			f.fail(err)
		}
	}()
}

func (s *snapshots) stopReader() {
	if r := s.reader; r != nil {
		r.cancel()
		<-r.done
		s.conn, s.reader, s.next, s.overlap, s.tracking = r.conn, nil, nil, overlap{}, false
	}
}

func (s *snapshots) stop() {
	if s.stopReader(); s.conn != nil {
		hangUp(s.conn.PgConn())
		s.conn = nil
	}
}

// invalidate voids the chunks of a table that did not see transaction xid, the one in hand.
func (s *snapshots) invalidate(table, xid uint32) {
	if s.tracking && s.reader.member.Table == table {
		s.overlap.addUntracked(xid)
	}
}

// begin decides whether a transaction must be tracked. What one chunk saw, later ones see
// too, so a backlog costs no memory.
func (s *snapshots) begin(xid uint32) {
	if len(s.overlap.untracked) > maxUntracked {
		s.stopReader()
	}
	s.tracking = s.reader != nil && (s.peek() == nil || !s.next.visibility.sees(xid))
}

func (s *snapshots) peek() *chunk {
	if s.next == nil {
		select {
		case s.next = <-s.reader.chunks:
		default:
		}
	}
	return s.next
}

// besideSnapshot is told of each change while any table's snapshot is unfinished.
func (f *follower) besideSnapshot(table uint32, c *Change) error {
	s := &f.snapshot
	c.InSnapshot = slices.ContainsFunc(s.members, func(m member) bool { return m.ID == f.pos.Cursor.Member && m.Table == table })
	if c.KeyChanged() && c.After.incomplete() &&
		slices.ContainsFunc(s.members, func(m member) bool { return m.Table == table && f.pos.Pending.has(m.ID) }) {
		if err := f.fetchUnchanged(table, c); err != nil {
			return err
		}
	}
	if s.tracking && s.reader.member.Table == table {
		s.overlap.add(c)
	}
	return nil
}

func (f *follower) handleSignal(content string) error {
	s := &f.snapshot
	switch verb, argument, _ := strings.Cut(content, " "); {
	case verb == signalChunk && s.reader != nil && argument == s.reader.name && s.peek() != nil:
		return f.sendChunk()
	case verb == signalSnapshot:
		table, _ := strconv.ParseUint(argument, 10, 32)
		i := slices.IndexFunc(s.members, func(m member) bool { return uint64(m.Table) == table })
		if i < 0 {
			f.logger.Warn("ignored a request for a snapshot of a table that is not captured", "oid", table)
			return nil
		}
		if f.pos.Cursor.Member == s.members[i].ID {
			s.stopReader()
			f.pos.Cursor = cursor{}
		}
		f.pos.Pending, f.pos.Partial = f.pos.Pending.with(s.members[i].ID), f.at
		f.progress.tablesLeft.Store(int64(len(f.pos.Pending)))
		f.logger.Info("taking a snapshot on request", "tables", len(f.pos.Pending))
		return f.beginRound()
	}
	return nil
}

// sendChunk sends the oldest chunk, whose watermark has come.
func (f *follower) sendChunk() error {
	s := &f.snapshot
	c, r := s.next, s.reader
	missed, conclusive := s.overlap.missedBy(c)
	if !conclusive {
		if s.stopReader(); !f.progress.rereading.Swap(true) {
			f.logger.Info(whyRereading, "table", c.table.display())
		}
		return nil
	}
	f.progress.rereading.Store(false)
	change := f.change
	change.Op, change.Table, change.Before, change.InSnapshot = OpRead, c.table, nil, true
	for identity, row := range c.rows() {
		if newer, found := missed[string(identity)]; found && !catchUp(row, newer) {
			continue
		}
		change.After = row
		if err := f.sender.sendRead(&change, f.pos.Round, r.member.ID, identity); err != nil {
			return err
		}
	}
	f.progress.snapshotRows.Add(int64(c.count))
	f.count()
	f.pos.Cursor, s.next = c.end, nil
	if !c.last {
		r.recycle(c)
		return nil
	}
	<-r.done // its watermark was its last act, and cancelling it would cost the connection
	s.stopReader()
	f.pos.Pending = slices.DeleteFunc(f.pos.Pending, func(id uint32) bool { return id == r.member.ID })
	f.pos.Cursor = cursor{}
	if f.progress.tablesLeft.Store(int64(len(f.pos.Pending))); len(f.pos.Pending) == 0 {
		f.logger.Info("the snapshot is complete", "rows", f.progress.snapshotRows.Load())
	}
	return nil
}
