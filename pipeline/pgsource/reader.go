package pgsource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

const (
	chunksAhead = 2
	// A chunk aims at chunkBytes, going by the one before it, and is cut off at maxChunkBytes.
	chunkBytes    = 1 << 20
	maxChunkBytes = 4 << 20
	firstRows     = 256
)

// errMoved means that a table was renamed or dropped just as it was to be read.
var errMoved = errors.New("the table has moved")

// reader reads one table in chunks, on a goroutine and a connection of its own.
type reader struct {
	*attempt
	member    member
	name      string // tells its watermarks from those of earlier readers
	conn      *pgx.Conn
	describer *describer
	cancel    context.CancelFunc
	done      chan struct{}

	chunks, spare chan *chunk
	limit         int // rows or, without a key, pages
	location      location
	attributes    []attribute
	table         *Table
}

func (r *reader) run(ctx context.Context, from cursor) error {
	defer r.progress.waiting.Store(nil)
	if err := r.connect(ctx); err != nil {
		return err
	}
	if err := r.awaitWriters(ctx); err != nil {
		return serverError("look for open transactions", err)
	}
	for last := false; !last; {
		c, err := r.readPatiently(ctx, from)
		if err != nil {
			return err
		}
		from, last = c.end, c.last
		select {
		case r.chunks <- c:
		case <-ctx.Done():
			return ctx.Err()
		}
		if _, err := r.conn.Exec(ctx, emitSignal, messagePrefix+r.slot, signalChunk+" "+r.name); err != nil {
			return serverError("write a watermark", err)
		}
	}
	return nil
}

// connect leaves r.conn open and outside any transaction.
func (r *reader) connect(ctx context.Context) (err error) {
	if r.conn != nil && (r.conn.IsClosed() || r.conn.PgConn().TxStatus() != 'I') {
		hangUp(r.conn.PgConn())
		r.conn = nil
	}
	if r.conn == nil {
		r.conn, err = r.server.connect(ctx)
	}
	return err
}

func (r *reader) recycle(c *chunk) {
	if cap(c.text) <= 2*maxChunkBytes {
		select {
		case r.spare <- c:
		default:
		}
	}
}

// writersQuery finds the transactions that have written to a table or its partitions, or are about to.
const writersQuery = `WITH RECURSIVE tree(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT coalesce(array_agg(DISTINCT virtualtransaction), '{}'), coalesce(min(pid), 0) FROM pg_locks
WHERE relation IN (SELECT oid FROM tree) AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND granted AND ($2::text[] IS NULL OR virtualtransaction = ANY($2))`

// awaitWriters waits for the transactions that are writing to the table now. Their changes
// may have been sent before they were tracked, or be missing from the log because the
// table was not yet published, so the first chunk must see them.
func (r *reader) awaitWriters(ctx context.Context) error {
	var writers []string
	for began, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, time.Second) {
		var pid int
		if err := r.conn.QueryRow(ctx, writersQuery, r.member.Table, writers).Scan(&writers, &pid); err != nil || len(writers) == 0 {
			return err
		}
		if time.Since(began) > slowWait {
			r.wait(fmt.Sprintf("the snapshot waits for the open transaction of PostgreSQL's process %d", pid))
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

func (r *reader) wait(why string) {
	if r.progress.waiting.Swap(&why) == nil {
		r.logger.Warn(why)
	}
}

// readPatiently waits out a migration. If the table has been dropped, the follower soon
// learns of that, and ends the reader.
func (r *reader) readPatiently(ctx context.Context, from cursor) (*chunk, error) {
	var c *chunk
	select {
	case c = <-r.spare:
	default:
		c = &chunk{text: make([]byte, 0, 64<<10)}
	}
	for {
		err := r.read(ctx, c, from)
		switch {
		case err == nil:
			r.progress.waiting.Store(nil)
			return c, r.connect(ctx)
		case sqlState(err) == stateNoPrivilege:
			return nil, setupErrorf("table %s cannot be read (%w); run: GRANT SELECT ON %s TO %[4]s; or, for row security: ALTER ROLE %[4]s BYPASSRLS;",
				r.location.display(), err, r.location.quoted(), sqlname.Quote(r.publisher.facts.role))
		case sqlState(err) == stateLockTimeout:
			r.wait("the snapshot waits for a lock on table " + r.location.display())
		case refusesParameter(err) && from.After != nil: // as when an enum's label is renamed
			r.logger.Warn("the key's type has changed, so the snapshot starts again", "table", r.location.display())
			from = cursor{Member: from.Member}
		case refusesValue(err):
			return nil, setupErrorf("the publication's row filter fails on a row of table %s (SQLSTATE %s); correct the filter or the row",
				r.location.display(), sqlState(err))
		case !metDDL(err) && !errors.Is(err, errMoved) && !errors.Is(err, pgx.ErrNoRows):
			return nil, serverError("read table "+r.location.display(), err)
		}
		r.location = location{}
		if !sleep(ctx, time.Second) {
			return nil, ctx.Err()
		}
		if err := r.connect(ctx); err != nil {
			return nil, err
		}
	}
}

// location is a table's present name.
type location struct {
	TableName
	partitioned bool
}

func locate(ctx context.Context, conn *pgx.Conn, table uint32) (l location, _ error) {
	err := conn.QueryRow(ctx, `SELECT nspname, relname, relkind = 'p' FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`,
		table).Scan(&l.Schema, &l.Name, &l.partitioned)
	return l, err
}

// clause leaves out the tables that inherit from l, which are captured under their own names.
func (l location) clause() string {
	if l.partitioned {
		return l.quoted()
	}
	return "ONLY " + l.quoted()
}

// viewQuery returns what the transaction sees, and which columns and rows are published.
const viewQuery = `SELECT pg_current_snapshot()::text, to_regclass($3)::oid IS NOT DISTINCT FROM $1::oid,
	(SELECT prattrs::int2[] FROM pg_publication_rel WHERE prrelid = $1 AND prpubid = $2),
	coalesce((SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE prrelid = $1 AND prpubid = $2), 'true'),
	ARRAY(SELECT attnum FROM pg_attribute, pg_publication p
		WHERE attrelid = $1 AND attgenerated = 's' AND p.oid = $2 AND to_jsonb(p) @> '{"pubgencols": "s"}')`

// beginChunk has the server end the transaction if this process freezes, between statements or
// in the middle of a result. Its lock would hold up the application's migrations.
const beginChunk = `BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL tcp_user_timeout = '10s'`

// read fills c in one short transaction.
func (r *reader) read(ctx context.Context, c *chunk, from cursor) (err error) {
	if r.location == (location{}) {
		if r.location, err = locate(ctx, r.conn, r.member.Table); err != nil {
			return err
		}
	}
	// The lock comes first: a table that is rewritten after the transaction's first query looks empty to it.
	if _, err := r.conn.Exec(ctx, beginChunk+"; LOCK "+r.location.clause()+" IN ACCESS SHARE MODE"); err != nil {
		return err
	}
	var snapshot, filter string
	var same bool
	var listed, generated []int16
	if err := r.conn.QueryRow(ctx, viewQuery, r.member.Table, r.member.Publication, r.location.quoted()).Scan(&snapshot, &same, &listed, &filter, &generated); err != nil {
		return err
	}
	if !same {
		return errMoved
	}
	if c.visibility, err = parseVisibility(snapshot); err != nil {
		return err
	}
	attributes, err := collect[attribute](ctx, r.conn, attributesQuery, r.member.Table)
	if err != nil {
		return err
	}
	key := keyOf(attributes)
	attributes = slices.DeleteFunc(attributes, func(a attribute) bool {
		if listed != nil {
			return !slices.Contains(listed, a.Number)
		}
		return a.Generated && !slices.Contains(generated, a.Number)
	})
	if r.table == nil || r.table.TableName != r.location.TableName || !slices.Equal(attributes, r.attributes) {
		if r.table, err = r.describer.table(ctx, r.conn, r.member.Table, r.location.TableName, attributes, key); err != nil {
			return err
		}
		r.attributes, r.limit = attributes, 0
	}
	c.table = r.table
	c.clear()
	var columns []string
	for _, column := range r.table.Columns {
		columns = append(columns, sqlname.Quote(column.Name))
	}
	if len(r.table.Key) > 0 {
		err = r.readByKey(ctx, c, from, columns, filter, key)
	} else {
		err = r.readByPage(ctx, c, from, columns, filter)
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

func (r *reader) readByKey(ctx context.Context, c *chunk, from cursor, columns []string, filter string, key []attribute) error {
	var names, placeholders, schemas []string
	var types []uint32
	var order string
	for i, a := range key {
		name, parameter, err := r.describer.operand(ctx, r.conn, a)
		if err != nil {
			return err
		}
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
	if c.end = resume(from, order); c.end.After != nil {
		filter += fmt.Sprintf(" AND (%s) > (%s)", strings.Join(names, ", "), strings.Join(placeholders, ", "))
	}
	if r.limit == 0 {
		r.limit = firstRows
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT %d", strings.Join(columns, ", "), r.location.clause(), filter, strings.Join(names, ", "), r.limit)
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
func (r *reader) readByPage(ctx context.Context, c *chunk, from cursor, columns []string, filter string) error {
	var files string
	var pages int64
	if err := r.conn.QueryRow(ctx, filesQuery, r.member.Table).Scan(&files, &pages); err != nil {
		return err
	}
	c.end, r.limit = resume(from, files), max(r.limit, 1)
	end := min(int64(c.end.Page)+int64(r.limit), pages)
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s AND ctid >= '(%d,0)' AND ctid < '(%d,0)'",
		strings.Join(append(columns, "tableoid || ctid::text"), ", "), r.location.clause(), filter, c.end.Page, end)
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
	r.limit = max(1, min(16*took, int(int64(took)*chunkBytes/int64(max(1, c.size()))), 1<<16))
}

// fill reads a query's rows into c. If they prove too large and mayCut, it keeps the first
// ones and closes the connection, which is the way to make the server stop.
func (r *reader) fill(ctx context.Context, c *chunk, query string, args [][]byte, types []uint32, mayCut bool) (cut bool, err error) {
	result := r.conn.PgConn().ExecParams(ctx, query, args, types, nil, nil)
	for result.NextRow() {
		if !cut && mayCut && c.size() >= maxChunkBytes {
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
