package pgsource

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

const (
	// A chunk aims at chunkBytes, going by the one before it, and is cut off at maxChunkBytes. Each costs the
	// server a transaction, a look at the catalog and a commit, which took a fifth of its time with chunks of 1 MiB.
	chunkBytes    = 3 << 20
	maxChunkBytes = 6 << 20
	firstRows     = 256
)

// reader reads one table in chunks. It is a merge.Table.
type reader struct {
	ctx       context.Context
	describer describer
	conn      *pgx.Conn // which it may replace
	target    candidate
	parts     []uint32 // if set, only these partitions are read
	from      cursor
	secrets   func() secrets

	// take gets each chunk, and returns one to fill next, or nil.
	take func(*chunk) (spare *chunk, _ error)
	// watermark, if set, is the signal that follows each chunk.
	watermark string
	// waitFor is told why the reader is held up, and "" when it no longer is.
	waitFor func(why string)
	// hasty makes it give up with errMoved, where it would wait for the follower to end it.
	hasty bool
	// inOrder has the rows read in the order in which they were written, and not by their keys.
	inOrder bool

	began    time.Time
	pid      int // of a writer
	spare    *chunk
	limit    int // rows or, without a key, pages
	table    *Table
	expected int // bytes, in the next chunk
}

func (r *reader) run() (err error) {
	defer r.waitFor("")
	if r.conn, err = r.describer.server.reconnect(r.ctx, r.conn); err != nil {
		return err
	}
	r.began = time.Now()
	return merge.Read(r)
}

func (r *reader) LogEnd() (uint64, error) {
	var end wal.LSN
	err := r.conn.QueryRow(r.ctx, `SELECT pg_current_wal_insert_lsn()::text`).Scan(&end)
	return uint64(end), serverError("find the end of the log", err)
}

// writersQuery finds the transactions that have written to a table or its partitions, or are about to.
const writersQuery = `WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT coalesce(array_agg(DISTINCT virtualtransaction), '{}'), coalesce(min(pid), 0) FROM pg_locks
WHERE relation IN (SELECT oid FROM tree) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND granted AND ($2::text[] IS NULL OR virtualtransaction = ANY($2))`

func (r *reader) Writers(among []string) (writers []string, _ error) {
	err := r.conn.QueryRow(r.ctx, writersQuery, r.target.OID, among).Scan(&writers, &r.pid)
	return writers, serverError("look for open transactions", err)
}

func (r *reader) Pause() error {
	waited := time.Since(r.began)
	if waited > slowWait {
		r.waitFor(fmt.Sprintf("the snapshot waits for the open transaction of PostgreSQL's process %d", r.pid))
	}
	sleep(r.ctx, min(max(waited, time.Millisecond), time.Second))
	return r.ctx.Err()
}

func (r *reader) Watermark() error {
	if r.watermark == "" {
		return nil
	}
	_, err := signal(r.ctx, &sharedConn{conn: r.conn}, r.describer.slot, signalChunk, r.watermark)
	return err
}

// Chunk waits out a migration. If the table has gone, or may no longer be read, the follower soon
// learns of that, and ends the reader.
func (r *reader) Chunk(lsn uint64) (last bool, err error) {
	c := r.spare
	if c == nil {
		c = &chunk{data: make([]byte, 0, min(r.expected, chunkBytes)*9/8)}
	}
	for {
		failed := r.read(c)
		moved := errors.Is(failed, errMoved) || errors.Is(failed, errKeyLeftOut) || metDDL(failed) || sqlState(failed) == stateNoPrivilege
		switch {
		case sqlState(failed) == stateLockTimeout:
			r.waitFor("the snapshot waits for a lock on table " + r.target.String())
		case moved && r.hasty:
			return false, errMoved
		case sqlState(failed) == stateNoPrivilege:
			r.waitFor(fmt.Sprintf("the snapshot waits for the right to read table %s: %v", r.target.String(), failed))
		case refusesParameter(failed) && r.from.After != nil: // as when an enum's label is renamed
			r.describer.logger.Warn("the key's type has changed, so the snapshot starts again", "table", r.target.String())
			r.from = cursor{Member: r.from.Member}
		case refusesValue(failed):
			return false, setupErrorf("the publication's row filter fails on a row of table %s (SQLSTATE %s); correct the filter or the row",
				r.target.String(), sqlState(failed))
		case failed != nil && !moved:
			return false, serverError("read table "+r.target.String(), failed)
		}
		if r.conn, err = r.describer.server.reconnect(r.ctx, r.conn); err != nil {
			return false, err
		}
		if failed == nil {
			break
		}
		if !sleep(r.ctx, time.Second) {
			return false, r.ctx.Err()
		}
	}
	r.waitFor("")
	r.from, c.lsn, last = c.end, lsn, c.last
	r.spare, err = r.take(c)
	return last, err
}

// boundsQuery returns the condition that the rows of some partitions meet. It leaves out those that have gone.
const boundsQuery = `SELECT coalesce(string_agg(coalesce(pg_get_partition_constraintdef(oid), 'true'), ' OR '), 'false')
FROM pg_class WHERE oid = ANY($1) AND oid IN (SELECT relid FROM pg_partition_tree($2::oid))`

// read fills c in one short transaction.
func (r *reader) read(c *chunk) error {
	if r.inOrder {
		return r.readInOrder(c)
	}
	ctx := r.ctx
	v, err := r.describer.open(ctx, r.conn, r.target, r.secrets(), r.table)
	if err != nil {
		return err
	}
	if r.parts != nil {
		var bounds string
		if err := r.conn.QueryRow(ctx, boundsQuery, r.parts, r.target.OID).Scan(&bounds); err != nil {
			return err
		}
		v.filter += " AND (" + bounds + ")"
	}
	if v.table != r.table {
		r.table, r.limit = v.table, 0
	}
	c.table, c.saw = v.table, v.saw
	if c.clear(); len(v.table.Key) > 0 {
		err = r.readByKey(ctx, c, v)
	} else {
		err = r.readByPage(ctx, c, v)
	}
	if err == nil && !r.conn.IsClosed() {
		_, err = r.conn.Exec(ctx, "COMMIT")
	}
	return err
}

// resume returns from if it counts in the same order, and otherwise the table's start.
func resume(from cursor, order string) cursor {
	if order = fmt.Sprintf("%x", xxhash.Sum64String(order)); from.Order != order {
		return cursor{Member: from.Member, Order: order}
	}
	return from
}

func (r *reader) readByKey(ctx context.Context, c *chunk, v view) error {
	var names, placeholders, schemas []string
	var types []uint32
	var order string
	for i, column := range v.table.Key {
		a := v.columns[column]
		name, parameter := v.types.operand(a)
		names, placeholders = append(names, name), append(placeholders, fmt.Sprintf("$%d", i+1))
		types, order = append(types, parameter), order+fmt.Sprintln(a.Number, a.TypeOID, a.Collation)
		if a.OperatorSchema != "pg_catalog" {
			schemas = append(schemas, a.OperatorSchema)
		}
	}
	if len(schemas) > 0 { // or a citext would be sorted as one type and compared as another
		if _, err := r.conn.Exec(ctx, "SET LOCAL search_path = pg_catalog, "+strings.Join(schemas, ", ")); err != nil {
			return err
		}
	}
	if c.end = resume(r.from, order); c.end.After != nil {
		v.filter += fmt.Sprintf(" AND (%s) > (%s)", strings.Join(names, ", "), strings.Join(placeholders, ", "))
	}
	if r.limit == 0 {
		r.limit = firstRows
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d", strings.Join(v.quotedColumns(), ", "), r.target.clause(), v.filter, strings.Join(names, ", "), r.limit)
	cut, err := r.fill(ctx, c, query, c.end.After, types[:len(c.end.After)], true)
	if c.last = !cut && c.count < r.limit; c.count > 0 {
		c.end.After = c.lastKey()
	}
	r.adapt(c.count, c)
	return err
}

// filesQuery returns the files that hold a table's rows, and the pages of the largest.
const filesQuery = `SELECT coalesce(string_agg(pg_relation_filenode(oid)::text, ' ' ORDER BY oid), ''),
	coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int
FROM (SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid)) t(oid)`

// readByPage reads a table that has no key, in its physical order.
func (r *reader) readByPage(ctx context.Context, c *chunk, v view) error {
	var files string
	var pages int64
	if err := r.conn.QueryRow(ctx, filesQuery, r.target.OID).Scan(&files, &pages); err != nil {
		return err
	}
	c.end, r.limit = resume(r.from, files), max(r.limit, 1)
	end := min(int64(c.end.Page)+int64(r.limit), pages)
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s AND ctid >= '(%d,0)' AND ctid < '(%d,0)'",
		strings.Join(append(v.quotedColumns(), "tableoid || ctid::text"), ", "), r.target.clause(), v.filter, c.end.Page, end)
	cut, err := r.fill(ctx, c, query, nil, nil, r.limit > 1)
	if cut { // part of a range cannot be resumed from, so it is read again page by page
		c.clear()
		c.last, r.limit = false, 1
		return err
	}
	c.end.Page, c.last = uint32(end), end == pages
	r.adapt(r.limit, c)
	return err
}

// adapt sets the next limit, given that c took so many rows or pages.
func (r *reader) adapt(took int, c *chunk) {
	r.limit = max(1, min(16*took, int(int64(took)*chunkBytes/int64(max(1, len(c.data)))), 1<<16))
	r.expected = 16 * len(c.data)
}

// fill reads a query's rows into c. If they prove too large and mayCut, it keeps the first
// ones and closes the connection, which is the way to make the server stop.
func (r *reader) fill(ctx context.Context, c *chunk, query string, args [][]byte, types []uint32, mayCut bool) (cut bool, err error) {
	result := r.conn.PgConn().ExecParams(ctx, query, args, types, nil, nil)
	for result.NextRow() {
		if !cut && mayCut && len(c.data) >= maxChunkBytes {
			cut = true
			_ = r.conn.PgConn().Conn().Close() // the rows that are still buffered are passed over
		}
		if !cut {
			c.add(result.Values())
		}
	}
	if _, err = result.Close(); cut {
		hangUp(r.conn.PgConn())
		return true, nil
	}
	return false, err
}
