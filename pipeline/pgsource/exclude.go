package pgsource

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// exclusions has, for each name given to WithoutColumns, every column that it has been seen to
// stand for. It is kept in the position, because the catalog forgets what a column was once
// called, and whose partition a table was. It is replaced, and never modified.
type exclusions map[string]columnSet

// columnSet has, for each column number, the tables whose column of that number is in the set.
type columnSet map[int16]idSet

// columnID names a column in a way that outlasts a rename.
type columnID struct {
	Table  uint32
	Number int16
}

func (s columnSet) has(c columnID) bool { return s[c.Number].has(c.Table) }
func (s columnSet) add(c columnID)      { s[c.Number] = s[c.Number].with(c.Table) }

func (s columnSet) hasTable(table uint32) bool {
	for _, tables := range s {
		if tables.has(table) {
			return true
		}
	}
	return false
}

// update returns the exclusions for names, as the catalog is now. A name that has never stood
// for a column is an error: the column that was meant would be published.
func (known exclusions) update(ctx context.Context, db *sharedConn, inv inventory, names []sqlname.Name) (exclusions, error) {
	updated := exclusions{}
	for _, name := range names {
		named, found, err := findColumn(ctx, db, inv, name)
		if err != nil {
			return nil, err
		}
		set := columnSet{}
		if found {
			set.add(named)
		}
		for text, earlier := range known {
			if text == name.String() || found && earlier.has(named) { // it may be spelled in another way now
				for number, tables := range earlier {
					for _, table := range tables {
						set.add(columnID{table, number})
					}
				}
			}
		}
		if len(set) == 0 {
			return nil, setupErrorf("column %s, which is to be left out, does not exist; correct its name", name)
		}
		if err := set.addInherited(ctx, db); err != nil {
			return nil, err
		}
		updated[name.String()] = set
	}
	return updated, nil
}

func findColumn(ctx context.Context, db *sharedConn, inv inventory, name sqlname.Name) (_ columnID, found bool, err error) {
	table, _ := inv.find(name)
	if table.Parent != 0 {
		return columnID{}, false, setupErrorf("column %s, which is to be left out, is a partition's; name the partitioned table instead", name)
	}
	attributes, err := list[attribute](ctx, db, "list a table's columns", attributesQuery, table.OID)
	i := slices.IndexFunc(attributes, func(a attribute) bool { return name.Matches(table.Schema, table.Name, a.Name) })
	switch {
	case err != nil || i < 0:
		return columnID{}, false, err
	case slices.Contains(keyOf(attributes), attributes[i]):
		return columnID{}, false, excludedKeyError(table.TableName, attributes[i].Name)
	}
	return columnID{table.OID, attributes[i].Number}, true, nil
}

func excludedKeyError(table TableName, column string) error {
	return setupErrorf("column %s is part of its table's key, so it cannot be left out", sqlname.Display(table.Schema, table.Name, column))
}

const inheritedQuery = `WITH RECURSIVE down AS (
	SELECT attrelid, attnum, attname FROM pg_attribute JOIN unnest($1::oid[], $2::int2[]) s(attrelid, attnum) USING (attrelid, attnum)
	UNION SELECT a.attrelid, a.attnum, a.attname FROM down JOIN pg_inherits ON inhparent = down.attrelid
		JOIN pg_attribute a ON a.attrelid = inhrelid AND a.attname = down.attname)
SELECT attrelid, attnum FROM down ORDER BY attrelid`

// addInherited adds the columns that partitions and child tables get from those in s.
func (s columnSet) addInherited(ctx context.Context, db *sharedConn) error {
	var tables []uint32
	var numbers []int16
	for number, ids := range s {
		tables, numbers = append(tables, ids...), append(numbers, slices.Repeat([]int16{number}, len(ids))...)
	}
	columns, err := list[columnID](ctx, db, "list the partitions' columns", inheritedQuery, tables, numbers)
	for _, c := range columns {
		s.add(c)
	}
	return err
}

// lineageQuery pairs each column of a table with itself and with its ancestors' of that name.
const lineageQuery = `WITH RECURSIVE up(oid) AS (SELECT $1::oid UNION SELECT inhparent FROM pg_inherits JOIN up ON inhrelid = up.oid)
SELECT own.attnum, a.attrelid, a.attnum FROM up JOIN pg_attribute a ON a.attrelid = up.oid AND a.attnum > 0
JOIN pg_attribute own ON own.attrelid = $1 AND own.attname = a.attname`

// excludedOf returns the test for a table's excluded columns. It looks at the table's ancestors
// too: someone else's publication may bring a partition's changes before the monitor has found it.
func (d *describer) excludedOf(ctx context.Context, conn *pgx.Conn, oid uint32, table TableName) (_ func(attribute) bool, err error) {
	type ancestor struct {
		Own int16
		columnID
	}
	var lineage []ancestor
	if len(d.excluded) > 0 {
		lineage, err = collect[ancestor](ctx, conn, lineageQuery, oid)
	}
	return func(a attribute) bool {
		return slices.ContainsFunc(d.excluded, func(name sqlname.Name) bool {
			set := d.exclusions[name.String()]
			return name.Matches(table.Schema, table.Name, a.Name) || set.has(columnID{oid, a.Number}) ||
				set.hasTable(oid) && name.EndsWith(a.Name) || // a column that has been dropped has no number
				slices.ContainsFunc(lineage, func(c ancestor) bool { return c.Own == a.Number && set.has(c.columnID) })
		})
	}, err
}

// mayHaveBeenExcluded reports whether a logged column that the catalog no longer has could be an
// excluded one under another name. A table that is gone has only its names to go by.
func (d *describer) mayHaveBeenExcluded(oid uint32, logged []attribute) bool {
	return slices.ContainsFunc(logged, func(a attribute) bool { return a.Number != 0 }) &&
		slices.ContainsFunc(d.excluded, func(name sqlname.Name) bool { return d.exclusions[name.String()].hasTable(oid) })
}
