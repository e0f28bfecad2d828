package pgsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// The log omits a large value that an update has left alone, and before PostgreSQL 18 any generated column.
// Those are fetched from the table, for the change in hand and for those that follow it in the log.
//
// A fetched value is at least as new as its change. If it is newer, the change that wrote it follows,
// so a key's latest record is right.
const (
	maxFetchKeys  = 2000
	maxAheadBytes = 1 << 20
	// A fetch aims at fetchBytes, going by the one before it. All that is kept of fetches is cut off at maxFetchedBytes.
	fetchBytes      = 4 << 20
	maxFetchedBytes = 16 << 20
	fetchedLifetime = time.Second
)

// fetcher holds what has been fetched.
type fetcher struct {
	conn    *pgx.Conn
	layouts []*layout // that have a fetch
	size    int
	at      time.Time
}

// fetched is the result of one query.
type fetched struct {
	// saw says for which changes it is new enough.
	saw merge.Visibility
	// asked has the table's columns that were asked for. rows has them by key, or nil for a row that has gone.
	asked []bool
	rows  map[string]Row
	limit int // of keys, for the next query
}

func (x *fetcher) forget() {
	for _, l := range x.layouts {
		l.fetched.rows = nil
	}
	x.layouts, x.size = nil, 0
}

func (x *fetcher) expire() {
	if x.size > maxFetchedBytes || x.layouts != nil && time.Since(x.at) > fetchedLifetime {
		x.forget()
	}
}

func (x *fetcher) close() { closeConn(x.conn) }

// mustFetch is true for a table that is being read even with placeholders: its snapshot leaves out the rows that change.
func (f *follower) mustFetch(l *layout, op Op) bool {
	r := f.book.Pending[l.name]
	return len(l.table.Key) > 0 && (!l.route.Events || op == OpInsert) && (!f.capture.placeholders || r != nil && r.Read)
}

// complete fills in the values that the change in hand lacks, as far as its row still has them.
func (f *follower) complete(l *layout, oid uint32, data []byte) error {
	c := &f.change
	if f.key = l.table.appendKey(f.key[:0], c.After); l.fetched.fill(c, f.key) {
		return nil
	}
	data = bytes.Clone(data) // reading ahead overwrites it
	keys, asked, err := f.keysAhead(l, oid, data)
	if err == nil {
		err = f.fetchPatiently(l, oid, keys, asked)
	}
	if err == nil {
		err = f.event.Parse(data)
	}
	if err == nil {
		_, err = f.decode(l)
	}
	if err == nil {
		l.fetched.fill(c, f.key)
	}
	f.tickIsDue = true
	return err
}

func (x *fetched) fill(c *Change, key []byte) (ok bool) {
	if x == nil || !x.saw.Sees(c.XID) {
		return false
	}
	row, found := x.rows[string(key)]
	for i, v := range c.After {
		found = found && (x.asked[i] || !v.isMissing())
	}
	for i := 0; found && i < len(row); i++ {
		if c.After[i].isMissing() && !row[i].isMissing() {
			c.After[i] = row[i]
		}
	}
	return found
}

// keysAhead returns the keys of the rows that lack a value, in the message in hand and in those that have
// already arrived, and the columns that they lack.
func (f *follower) keysAhead(l *layout, oid uint32, inHand []byte) (keys [][][]byte, asked []bool, _ error) {
	limit := 16
	if l.fetched != nil {
		limit = l.fetched.limit
	}
	asked, seen, size := make([]bool, len(l.kept)), map[string]bool{}, 0
	if err := f.attempt.stream.SetDeadline(time.Now().Add(2 * time.Millisecond)); err != nil {
		return nil, nil, serverError("read the replication stream", err)
	}
	for i, data := 0, inHand; len(keys) < limit && size < maxAheadBytes; i++ {
		e := &f.event
		parsed := e.Parse(data) == nil // which a keepalive is not
		if parsed && e.Kind == wal.Describe {
			break // the rows after it may have other columns
		}
		if parsed && (e.Kind == wal.Update || e.Kind == wal.Insert) && e.Tables[0] == oid {
			if incomplete, _ := f.decode(l); incomplete {
				for column, v := range f.after {
					asked[column] = asked[column] || v.isMissing()
				}
				if key := l.table.appendKey(nil, f.after); !seen[string(key)] {
					seen[string(key)], keys = true, append(keys, bytes.Split(key[:len(key)-1], []byte{0}))
				}
			}
		}
		if i == len(f.ahead) {
			m, err := f.attempt.stream.Next()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			} else if err != nil {
				return nil, nil, serverError("read the replication stream", err)
			}
			f.ahead = append(f.ahead, wal.Message{LSN: m.LSN, Data: bytes.Clone(m.Data)})
		}
		data = f.ahead[i].Data
		size += 32 + len(data)
	}
	return keys, asked, nil
}

// fetchPatiently waits for a migration that holds the table, and for the transaction in hand to become visible.
func (f *follower) fetchPatiently(l *layout, oid uint32, keys [][][]byte, asked []bool) (err error) {
	x, ctx := &f.fetcher, f.attempt.work
	x.expire()
	l.fetched, x.layouts = &fetched{asked: asked, rows: map[string]Row{}, limit: len(keys)}, append(x.layouts, l)
	for waited := false; ; {
		if x.conn, err = f.capture.server.reconnect(ctx, x.conn); err != nil {
			return err
		}
		err = f.fetch(ctx, l, oid, keys)
		switch x.at = time.Now(); {
		case sqlState(err) == stateLockTimeout:
			if !waited {
				defer f.attempt.waitFor("")
			}
			waited = true
			f.attempt.waitFor("the stream waits for a lock on table " + l.name + ", to fetch values that the log omits")
		case sqlState(err) == stateNoPrivilege:
			f.suspect(l.name, unfetched)
			fallthrough
		case errors.Is(err, errNothingToFetch) || refusesValue(err) || refusesParameter(err): // or the key has changed, and a repair follows
			l.fetched.saw, l.fetched.limit = merge.Visibility{Next: f.change.XID + 1<<20}, maxFetchKeys
			for _, key := range keys {
				l.fetched.rows[joinKey(key)] = nil
			}
			x.conn, err = f.capture.server.reconnect(ctx, x.conn) // which ends the transaction
			return err
		case !errors.Is(err, errMoved) && !metDDL(err):
			return serverError("fetch values from table "+l.name, err)
		}
		if !sleep(f.ctx, 10*time.Millisecond) || ctx.Err() != nil {
			return context.Canceled
		}
	}
}

var (
	errNothingToFetch = errors.New("the table or its columns have gone")
	unfetched         = notice.Need{Read: true, Why: "values that the log omits could not be fetched"}
)

// joinKey is appendKey for a key's values.
func joinKey(values [][]byte) string { return string(bytes.Join(values, []byte{0})) + "\x00" }

func (f *follower) fetch(ctx context.Context, l *layout, oid uint32, keys [][][]byte) error {
	ctx, cancel := context.WithTimeout(ctx, 10*queryTimeout)
	defer cancel()
	conn, x, at := f.fetcher.conn, l.fetched, candidate{OID: oid}
	err := conn.QueryRow(ctx, `SELECT nspname, relname, relkind = 'p' FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`,
		oid).Scan(&at.Schema, &at.Name, &at.Partitioned)
	if errors.Is(err, pgx.ErrNoRows) {
		return errNothingToFetch
	} else if err != nil {
		return err
	}
	v, err := f.describer.open(ctx, conn, at, f.attempt.surveyor.latest().secrets, nil)
	switch {
	case errors.Is(err, errKeyLeftOut):
		return errNothingToFetch
	case err != nil:
		return err
	case !v.saw.Sees(f.change.XID):
		return errMoved // it waits for a standby
	}
	query, columns, keyTypes := fetchQuery(l, v, at, len(keys))
	if len(columns) < len(slices.DeleteFunc(slices.Clone(x.asked), func(asked bool) bool { return !asked })) {
		f.suspect(l.name, unfetched)
	}
	if len(columns) == 0 {
		return errNothingToFetch
	}
	result, size, cut := conn.PgConn().ExecParams(ctx, query, slices.Concat(keys...), slices.Repeat(keyTypes, len(keys)), nil, nil), 0, false
	for result.NextRow() {
		values := result.Values()
		n, err := strconv.Atoi(string(values[0]))
		if err != nil || n > 0 && size > maxFetchedBytes {
			cut = true
			continue
		}
		row := slices.Repeat(Row{{Kind: Unknown}}, len(l.kept))
		for j, column := range columns {
			if row[column] = (Value{}); values[j+1] != nil {
				row[column], size = Value{Present, bytes.Clone(values[j+1])}, size+len(values[j+1])
			} else if l.table.Columns[column].NotNull {
				row[column].Kind = Unknown
			}
		}
		x.rows[joinKey(keys[n])], size = row, size+32*len(row)
	}
	if _, err := result.Close(); err != nil {
		return err
	}
	for n, key := range keys {
		if _, found := x.rows[joinKey(key)]; !found && (!cut || n == 0) {
			x.rows[joinKey(key)] = nil
		}
	}
	x.saw, x.limit = v.saw, max(1, min(max(16, 16*len(keys)), len(x.rows)*fetchBytes/max(1, size), maxFetchKeys))
	f.fetcher.size += size
	_, err = conn.Exec(ctx, "COMMIT")
	return err
}

// fetchQuery returns a query for so many keys, whose rows have a key's number and then columns. It leaves
// out a column whose name or type has changed since.
func fetchQuery(l *layout, v view, at candidate, keys int) (query string, columns []int, keyTypes []uint32) {
	var selected, conditions []string
	for i, column := range l.table.Columns {
		now := slices.IndexFunc(v.table.Columns, func(c Column) bool { return c.Name == column.Name && v.types.alike(c.Type, column.Type) })
		if l.fetched.asked[i] && now >= 0 {
			selected, columns = append(selected, "t."+sqlname.Quote(column.Name)), append(columns, i)
		}
	}
	for n, name := range l.table.keyNames() {
		now := slices.IndexFunc(v.columns, func(a attribute) bool { return a.Name == name && a.OperatorSchema != "" })
		if now < 0 {
			return "", nil, nil
		}
		operand, parameter := v.types.operand(v.columns[now])
		keyTypes = append(keyTypes, parameter)
		conditions = append(conditions, fmt.Sprintf("t.%s OPERATOR(%s.=) k.column%d", operand, v.columns[now].OperatorSchema, n+2))
	}
	return fmt.Sprintf("SELECT k.column1, %s FROM (%s) k JOIN %s t ON %s", strings.Join(selected, ", "), valuesList(keys, len(keyTypes)),
		at.clause(), strings.Join(conditions, " AND ")), columns, keyTypes
}

// valuesList returns a VALUES list whose rows have their number, and then width parameters.
func valuesList(rows, width int) string {
	list := []byte("VALUES ")
	for n := range rows {
		list = fmt.Appendf(list, "(%d", n)
		for i := range width {
			list = fmt.Appendf(list, ",$%d", n*width+i+1)
		}
		list = append(list, "),"...)
	}
	return string(list[:len(list)-1])
}
