package pgsource

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// sendBacklogFirst is called before the first change of a table of events is sent.
func (f *follower) sendBacklogFirst(name string, c *captured) error {
	facts, r := f.pos.Tables.byName[name], f.book.Pending[name]
	isNew := (facts == nil || facts.Unsent || facts.OID != c.OID) && !f.repairs.backlogs[c.OID]
	if isNew && f.capture.noSnapshot && f.pos.Named != f.capture.tablesChecksum() || !isNew && r == nil || c.unreadable.Code != "" {
		return nil
	}
	if err := f.sendBacklog(name, c); err != nil || !isNew {
		return err
	}
	if f.repairs.backlogs == nil {
		f.repairs.backlogs = map[uint32]bool{}
	}
	f.repairs.backlogs[c.OID] = true
	return nil
}

// sendBacklog sends all rows of a table of events, while the log waits, so that no new event overtakes an old one. They
// are not in the order of a key, so there is no cursor to store: after a failure they are sent from the start.
//
// The server keeps the result, so no transaction stays open while Kafka is slow.
func (f *follower) sendBacklog(name string, c *captured) error {
	r := f.newReader(f.ctx, c)
	defer func() { closeConn(r.conn) }()
	r.inOrder, r.hasty = true, true
	change, round := Change{Op: OpRead, Time: time.Now(), InSnapshot: true}, uint64(0)
	if repair := f.book.Pending[name]; repair != nil && repair.Requested {
		round = repair.LSN
	}
	prefix := readPrefix(round, c.member.ID)
	r.take = func(chunk *chunk) (*chunk, error) {
		change.Table, change.LSN, change.PreviousLSN = chunk.table, chunk.lsn, min(f.log.LSN, chunk.lsn)
		for identity, row := range chunk.rows() {
			if err := f.sender.sendRead(&change, prefix, identity, row); err != nil {
				return nil, err
			}
		}
		f.attempt.progress.snapshotRows.Add(int64(chunk.count))
		return chunk, nil
	}
	if err := r.run(); errors.Is(err, errMoved) {
		return retriable("postgres_busy", fmt.Errorf("table %s was changed just as it was to be read", name))
	} else if err != nil {
		return cmp.Or(f.ctx.Err(), err)
	}
	if f.book.Pending[name] != nil {
		f.book.HasRead(name)
		f.finished()
	}
	return nil
}

var clockDefault = regexp.MustCompile(`now\(\)|_timestamp\(\)|CURRENT_TIMESTAMP|LOCALTIMESTAMP`)

// writtenOrder returns the best evidence of the order in which rows were written: a column that counts, or
// one that has the time, and then their transactions and commands, which an update disturbs.
func writtenOrder(v view) string {
	order := "age(xmin) DESC, cmin::text::bigint, ctid"
	counts := func(a attribute) bool { return a.Counts }
	dates := func(a attribute) bool {
		return clockDefault.MatchString(a.Default) && (a.TypeOID == pgtype.TimestampOID || a.TypeOID == pgtype.TimestamptzOID)
	}
	for _, tells := range []func(attribute) bool{counts, dates} {
		if i := slices.IndexFunc(v.columns, tells); i >= 0 {
			return sqlname.Quote(v.columns[i].Name) + ", " + order
		}
	}
	return order
}

// readInOrder reads the next rows of a cursor, which it first declares.
func (r *reader) readInOrder(c *chunk) error {
	if r.table == nil {
		v, err := r.describer.open(r.ctx, r.conn, r.target, r.secrets(), nil)
		if err != nil {
			return err
		}
		columns := v.quotedColumns()
		if len(v.table.Key) == 0 {
			columns = append(columns, "tableoid || ctid::text")
		}
		if _, err := r.conn.Exec(r.ctx, fmt.Sprintf("DECLARE backlog NO SCROLL CURSOR WITH HOLD FOR SELECT %s FROM %s WHERE %s ORDER BY %s; COMMIT",
			strings.Join(columns, ", "), r.target.clause(), v.filter, writtenOrder(v))); err != nil {
			return err
		}
		r.table, r.limit = v.table, 1
	}
	c.clear()
	_, err := r.fill(r.ctx, c, fmt.Sprint("FETCH ", r.limit, " backlog"), nil, nil, false)
	c.table, c.last = r.table, c.count < r.limit
	r.adapt(c.count, c)
	r.limit = min(r.limit, 1024)
	return err
}
