package pgsource

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/producer"
)

// HeaderID names the header that the source adds to each record. Its value is unique to
// the record, and the same when the record is sent again.
const HeaderID = "pawl-change-id"

// Encoder turns a change into any number of records, and passes each to send, which
// copies it. It returns send's error. Calls never overlap, and c and its values are valid
// only during the call.
//
// Package pgformat has encoders for the usual formats.
type Encoder func(ctx context.Context, c *Change, send func(producer.Record) error) error

// Op is what a change did. Its value is the letter that Debezium uses.
type Op byte

// The operations.
const (
	OpRead     Op = 'r' // a row of a snapshot
	OpInsert   Op = 'c'
	OpUpdate   Op = 'u'
	OpDelete   Op = 'd'
	OpTruncate Op = 't' // only with WithTruncates
)

// Change is one row's change in a committed transaction, or one row of a snapshot.
type Change struct {
	Op    Op
	Table *Table
	// Before is the old row of a delete. An update has one if it changed the key, or if
	// the table has REPLICA IDENTITY FULL. After is the new row. Each is nil, or has a
	// value for each of the table's columns.
	Before, After Row
	// InSnapshot says that the table's snapshot is under way. An update may then take the place
	// of the snapshot's row, so an encoder that drops updates could miss that row.
	InSnapshot bool
	// First says that this is the first change of its transaction that the encoder is given.
	First bool

	// LSN is where the change was logged, and PreviousLSN is where the transaction before
	// it ended, or later. For a snapshot's row they say where its chunk joined the stream.
	LSN, PreviousLSN uint64
	XID              uint32
	// Time is when the transaction committed, by the server's clock.
	Time time.Time
	// Origin names the replication origin that made the change, if one did, and OriginLSN
	// is the commit's position there.
	Origin    string
	OriginLSN uint64

	rejected error
}

// Reject makes bad records of all that the encoder sends for c from now on. It is for a value
// that the format cannot hold. cause must not quote the value.
func (c *Change) Reject(cause error) { c.rejected = cause }

// KeyChanged reports whether c is an update that gave its row another key.
func (c *Change) KeyChanged() bool {
	if c.Op != OpUpdate || c.Before == nil {
		return false
	}
	return slices.ContainsFunc(c.Table.Key, func(i int) bool {
		return c.Before[i].Kind == Present && !bytes.Equal(c.Before[i].Text, c.After[i].Text)
	})
}

// TableName names a table.
type TableName struct{ Schema, Name string }

// Table is a table as it was when a change was made. It is never modified: after a schema
// change, changes point to a new Table. A partition's changes come under its root.
type Table struct {
	TableName
	Database string
	// Columns leaves out the excluded ones, which Excluded names.
	Columns  []Column
	Excluded []string
	// Key holds the indexes in Columns of the primary key, in the key's order. If the
	// replica identity is an index that lacks part of that key, it holds that index's
	// columns. A table with neither has those of a unique index without nulls, or no key.
	Key []int
	// PrimaryKey holds the primary key's columns, whether or not they are the Key. Without one, UniqueKey
	// holds those of the first unique index by name that has only plain columns, even if they can be null.
	// Either is {-1} if one of its columns is excluded.
	PrimaryKey, UniqueKey []int
	// FullIdentity says that updates and deletes have the whole old row.
	FullIdentity bool
}

// loggedColumns returns each column's name, and what the log tells of its type.
func (t *Table) loggedColumns() (columns []string) {
	for _, c := range t.Columns {
		var signed notice.Column
		types{}.signature(&signed, c.Type)
		columns = append(columns, c.Name+" "+signed.Type)
	}
	return columns
}

func (t *Table) keyNames() (names []string) {
	for _, i := range t.Key {
		names = append(names, t.Columns[i].Name)
	}
	return names
}

// Column is one column of a table. The log does not record NotNull and Default, so they
// are the catalog's at the time of reading. NotNull is cleared for a row that has a null all the same.
type Column struct {
	Name    string
	Type    Type
	NotNull bool
	Default string // an SQL expression, or ""
}

// Type is a column's type. A domain is given as its base type.
type Type struct {
	OID  uint32
	Name string // as in pg_type, such as "int4"
	// Modifier is PostgreSQL's typmod, which holds a length or precision, or -1. For money it is
	// the number of decimals in the database's currency; the text of money always has two, so its
	// digits count the smallest unit.
	Modifier int32
	// Element is set for an array, whose text separates the elements with Delimiter.
	Element   *Type
	Delimiter byte
	// Labels is set for an enum.
	Labels []string
}

// Row has a value for each column of a table.
type Row []Value

// Value is one column of a row.
type Value struct {
	Kind Kind
	// Text is PostgreSQL's text form of a Present value, in UTF-8. Dates are in ISO style,
	// times with a zone in UTC, intervals in the postgres style, and bytea in hex. A SQL_ASCII
	// database can hold other bytes; the records of such a change are rejected as bad ones.
	Text []byte
}

// Kind says what is known of a value.
type Kind byte

// The kinds of value.
const (
	Null Kind = iota
	Present
	// Unchanged is a large (TOAST) value that an update left alone. The log omits it, so the source
	// fetches it, unless the row has gone since or [WithPlaceholders] says not to.
	Unchanged
	// Unknown is a column of an old row that is not in the table's replica identity, or a generated
	// column of a row that had gone when it was to be fetched.
	Unknown
)

// ErrNoValue is returned by [Column.Scan] for a value that is Unchanged or Unknown.
var ErrNoValue = errors.New("the log does not have this value")

var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// Scan stores v, a value of this column, in dst, as pgx does for a query's result. Its
// error may quote the value.
func (c *Column) Scan(v Value, dst any) error {
	if v.Kind != Null && v.Kind != Present {
		return ErrNoValue
	}
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	return types.Scan(c.Type.OID, pgtype.TextFormatCode, v.Text, dst)
}

// sameShape reports whether the rows of t and other can be compared column by column.
func (t *Table) sameShape(other *Table) bool {
	return slices.Equal(t.Key, other.Key) && slices.EqualFunc(t.Columns, other.Columns, func(a, b Column) bool {
		return a.Name == b.Name && a.Type.OID == b.Type.OID && a.Type.Modifier == b.Type.Modifier
	})
}

// appendKey appends text that differs for each key. PostgreSQL's text never has a NUL.
func (t *Table) appendKey(to []byte, row Row) []byte {
	for _, i := range t.Key {
		to = append(append(to, row[i].Text...), 0)
	}
	return to
}
