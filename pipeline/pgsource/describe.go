package pgsource

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// describer builds Tables. Each goroutine has its own copy.
type describer struct {
	*capture
	facts   serverFacts
	catalog catalogReader
}

// description is a Table with what the catalog says of its columns.
type description struct {
	table   *Table
	columns []attribute // one for each of table's
	types   types
	// deferrable says that its key can have duplicates within a transaction.
	deferrable bool
}

var errKeyLeftOut = errors.New("is part of its table's key, so it cannot be left out")

// describe makes a Table of the columns that are in the log, less those that are left out, and with
// the generated ones that can be fetched.
func (d *describer) describe(name TableName, s *shape, ts types, logged, key []attribute, leftOut func(attribute) bool) description {
	var excluded []string
	columns := slices.DeleteFunc(slices.Clone(logged), func(a attribute) (out bool) {
		if out = leftOut(a); out {
			excluded = append(excluded, a.Name)
		}
		return out
	})
	if indexesOf(columns, key) != nil && !d.placeholders {
		for _, a := range s.attributes {
			if a.Fetchable && indexesOf(logged, []attribute{a}) == nil && !leftOut(a) {
				a.NotNull, a.Logged = false, false // its row may be gone
				at := slices.IndexFunc(append(columns, a), func(other attribute) bool { return other.Number >= a.Number })
				columns = slices.Insert(columns, at, a)
			}
		}
	}
	t := &Table{TableName: name, Database: d.facts.database, Excluded: excluded, Key: indexesOf(columns, key)}
	otherKey := func(key []attribute) []int {
		if slices.ContainsFunc(key, leftOut) {
			return []int{-1}
		}
		return indexesOf(columns, key)
	}
	if t.PrimaryKey = otherKey(ranked(s.attributes, primaryKey)); t.PrimaryKey == nil {
		t.UniqueKey = otherKey(ranked(s.attributes, firstKey))
	}
	for _, a := range columns {
		t.Columns = append(t.Columns, Column{Name: a.Name, Type: ts.resolve(a.TypeOID, a.Modifier, d.facts.moneyDecimals), NotNull: a.NotNull, Default: a.Default})
	}
	return description{t, columns, ts, s.deferrable}
}

// indexesOf returns where the columns of key are. It returns nil if one is missing: part of
// a key would make different rows look like one.
func indexesOf(columns, key []attribute) (indexes []int) {
	for _, k := range key {
		i := slices.IndexFunc(columns, func(a attribute) bool { return a.Number == k.Number && (a.Number != 0 || a.Name == k.Name) })
		if indexes = append(indexes, i); i < 0 {
			return nil
		}
	}
	return indexes
}

// current describes a table as the catalog has it.
func (d *describer) current(t candidate, c catalog, known secrets) (description, error) {
	s := c.shapes[t.OID]
	logged := slices.DeleteFunc(slices.Clone(s.attributes), func(a attribute) bool { return !a.Logged })
	key, leftOut := keyOf(s.attributes), known.test(d.settings, t.OID, t.TableName, s)
	// A unique index that is neither the primary key nor the replica identity is only pawl's choice, so the table does without.
	if i := slices.IndexFunc(key, leftOut); i >= 0 && key[i].Ranks[primaryKey]+key[i].Ranks[identityKey] > 0 {
		return description{}, fmt.Errorf("column %s %w", sqlname.Display(t.Schema, t.Name, key[i].Name), errKeyLeftOut)
	}
	described := d.describe(t.TableName, s, c.types, logged, key, leftOut)
	described.table.FullIdentity = t.FullIdentity
	return described, nil
}

// errMoved means that a table was renamed or dropped just as it was to be read.
var errMoved = errors.New("the table has moved")

// view is a table as one transaction sees it.
type view struct {
	description
	saw merge.Visibility
	// filter is the publication's row filter.
	filter string
}

// beginView has the server end the transaction if this process freezes, between statements or
// in the middle of a result. Its lock would hold up the application's migrations.
const beginView = `BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL tcp_user_timeout = '10s'`

// PostgreSQL ignores a table's row filter if the publication has its whole schema too.
const viewQuery = `SELECT pg_current_snapshot()::text, to_regclass($3)::oid IS NOT DISTINCT FROM $1::oid,
	coalesce((SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid WHERE prrelid = $1 AND prpubid = $2
		AND NOT EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = prpubid AND pnnspid = relnamespace)), 'true')`

// open begins a transaction that is to read a table. The view has the Table of last if that is still true.
func (d *describer) open(ctx context.Context, conn *pgx.Conn, t candidate, known secrets, last *Table) (v view, err error) {
	// The lock comes first: a table that is rewritten after the transaction's first query looks empty to it.
	if _, err := conn.Exec(ctx, beginView+"; LOCK "+t.clause()+" IN ACCESS SHARE MODE"); err != nil {
		return v, err
	}
	var snapshot string
	var same bool
	if err := conn.QueryRow(ctx, viewQuery, prepared, t.OID, d.catalog.publication, t.quoted()).Scan(&snapshot, &same, &v.filter); err != nil {
		return v, err
	}
	if v.saw, err = merge.ParseVisibility(snapshot); err != nil {
		return v, err
	}
	c, err := d.catalog.read(ctx, conn, []uint32{t.OID}, nil)
	if err != nil {
		return v, err
	}
	if !same {
		return v, errMoved
	}
	if v.description, err = d.current(t, c, known); err != nil {
		return v, err
	}
	if reflect.DeepEqual(v.table, last) {
		v.table = last
	}
	return v, nil
}

func (d description) quotedColumns() (names []string) {
	for _, c := range d.columns {
		names = append(names, sqlname.Quote(c.Name))
	}
	return names
}
