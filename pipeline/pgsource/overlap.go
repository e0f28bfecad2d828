package pgsource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// visibility says which transactions a query could see. The log has only the low 32 bits
// of their ids, which wrap around.
type visibility struct {
	xmax uint32
	open []uint32
}

// parseVisibility parses a pg_snapshot, which is "xmin:xmax:open,open".
func parseVisibility(text string) (v visibility, _ error) {
	fields := strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' })
	for _, field := range fields {
		xid, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return v, err
		}
		v.open = append(v.open, uint32(xid))
	}
	if len(fields) < 2 {
		return v, fmt.Errorf("%q is not a pg_snapshot", text)
	}
	return visibility{xmax: v.open[1], open: v.open[2:]}, nil
}

func (v visibility) sees(xid uint32) bool {
	return int32(xid-v.xmax) < 0 && !slices.Contains(v.open, xid)
}

// These bound an overlap, whatever the size and the number of the transactions.
const (
	maxOverlapBytes = 16 << 20
	maxUntracked    = 1 << 20
)

// overlap holds the changes to the table in hand that a chunk may have missed.
type overlap struct {
	touches []touch
	size    int // of touches
	// untracked has the transactions that may have changed any row. A chunk that saw them
	// needs none of their keys, and any other must be read again.
	untracked []uint32
}

type touch struct {
	xid   uint32
	key   string
	table *Table
	// partial is the new row of an update that lacks a large value.
	partial Row
	size    int
}

// add notes a change. If the keys have grown too large, it keeps only their transactions' ids.
func (o *overlap) add(c *Change) {
	if len(c.Table.Key) == 0 || o.lastUntrackedIs(c.XID) {
		return
	}
	if c.Op == OpDelete || c.KeyChanged() {
		o.touch(c, c.Before, false)
	}
	if c.After != nil {
		o.touch(c, c.After, c.After.incomplete())
	}
	if o.size > maxOverlapBytes {
		for _, t := range o.touches {
			o.addUntracked(t.xid)
		}
		o.touches, o.size = nil, 0
	}
}

func (o *overlap) addUntracked(xid uint32) {
	if !o.lastUntrackedIs(xid) {
		o.untracked = append(o.untracked, xid)
	}
}

func (o *overlap) lastUntrackedIs(xid uint32) bool {
	return len(o.untracked) > 0 && o.untracked[len(o.untracked)-1] == xid
}

func (o *overlap) touch(c *Change, row Row, partial bool) {
	t := touch{xid: c.XID, key: string(c.Table.appendKey(nil, row)), table: c.Table}
	if partial {
		t.partial, t.size = row.clone()
	}
	t.size += 128 + len(t.key)
	o.touches, o.size = append(o.touches, t), o.size+t.size
}

// missedBy returns the changes that c did not see, by key and in order, and forgets the
// rest. It reports false if c missed an untracked transaction, or if the table's columns
// changed between c and a change that it missed.
func (o *overlap) missedBy(c *chunk) (missed map[string][]Row, conclusive bool) {
	if o.untracked = slices.DeleteFunc(o.untracked, c.visibility.sees); len(o.untracked) > 0 {
		return nil, false
	}
	o.touches = slices.DeleteFunc(o.touches, func(t touch) bool { return c.visibility.sees(t.xid) })
	missed, o.size = map[string][]Row{}, 0
	for _, t := range o.touches {
		if !t.table.sameShape(c.table) {
			return nil, false
		}
		missed[t.key], o.size = append(missed[t.key], t.partial), o.size+t.size
	}
	return missed, true
}

// catchUp reports whether a stale row must be sent all the same, and then brings it up to
// date. That is so if every newer change lacked a large value, which only this row has.
func catchUp(row Row, newer []Row) bool {
	for _, update := range newer {
		if update == nil {
			return false
		}
		for i, v := range update {
			if v.Kind != Unchanged {
				row[i] = v
			}
		}
	}
	return true
}

// fetchUnchanged fills in the large values of a row that has changed its key. It may have
// moved into the part of the table that has been read, where no chunk will find it.
func (f *follower) fetchUnchanged(table uint32, c *Change) error {
	for {
		var visible bool
		err := f.db.use(f.work, "read a row of table "+c.Table.display(), func(ctx context.Context, conn *pgx.Conn) error {
			var snapshot string
			if err := conn.QueryRow(ctx, `SELECT pg_current_snapshot()::text`).Scan(&snapshot); err != nil {
				return err
			}
			v, err := parseVisibility(snapshot)
			if visible = v.sees(c.XID); err != nil || !visible {
				return err
			}
			return f.readUnchanged(ctx, conn, table, c)
		})
		if visible && err == nil || err != nil && !metDDL(err) {
			return err
		}
		if !sleep(f.work, 10*time.Millisecond) {
			return f.work.Err()
		}
	}
}

// readUnchanged leaves the values as they are if the row or its columns are gone.
func (f *follower) readUnchanged(ctx context.Context, conn *pgx.Conn, table uint32, c *Change) error {
	from, err := locate(ctx, conn, table)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	attributes, err := collect[attribute](ctx, conn, attributesQuery, table)
	if err != nil {
		return err
	}
	var columns, conditions []string
	var wanted []int
	var key [][]byte
	var types []uint32
	for i, column := range c.Table.Columns {
		at := slices.IndexFunc(attributes, func(a attribute) bool { return a.Name == column.Name })
		switch isKey := slices.Contains(c.Table.Key, i); {
		case at >= 0 && isKey && attributes[at].OperatorSchema != "":
			name, parameter, err := f.describer.operand(ctx, conn, attributes[at])
			if err != nil {
				return err
			}
			key, types = append(key, c.After[i].Text), append(types, parameter)
			conditions = append(conditions, fmt.Sprintf("%s OPERATOR(%s.=) $%d", name, attributes[at].OperatorSchema, len(key)))
		case isKey:
			return nil
		case at >= 0 && c.After[i].Kind == Unchanged:
			columns, wanted = append(columns, sqlname.Quote(column.Name)), append(wanted, i)
		}
	}
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s", strings.Join(columns, ", "), from.clause(), strings.Join(conditions, " AND "))
	result := conn.PgConn().ExecParams(ctx, query, key, types, nil, nil).Read()
	if refusesValue(result.Err) {
		return nil // the key's type has changed since
	}
	for _, row := range result.Rows {
		for j, i := range wanted {
			if row[j] != nil {
				c.After[i] = Value{Present, bytes.Clone(row[j])}
			}
		}
	}
	return result.Err
}
