package pgsource

import (
	"context"
	"slices"

	"github.com/jackc/pglogrepl"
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

// excludedNumbers returns the numbers of the excluded columns of m's table, dropped or not. A table
// that is gone has only its names to go by, so there a column that m has by name is not returned.
func (d *describer) excludedNumbers(m *pglogrepl.RelationMessage, current []attribute, isExcluded func(attribute) bool) (numbers []int16) {
	for _, a := range current {
		if isExcluded(a) {
			numbers = append(numbers, a.Number)
		}
	}
	for _, name := range d.excluded {
		named := slices.IndexFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return name.EndsWith(c.Name) })
		for number, tables := range d.exclusions[name.String()] {
			if tables.has(m.RelationID) && (len(current) > 0 || named < 0 || named >= int(number)) {
				numbers = append(numbers, number)
			}
		}
	}
	return numbers
}

// suspects returns the indexes of the columns of m that may be excluded ones under another name.
//
// The log has no column numbers, and names may have changed hands since it was written. But it
// lists columns in the order of their numbers, and a number is never used twice. So a column is
// suspect if it stands where an excluded one could, unless the catalog has its name, for a column
// that could stand there too. The record's key is never suspect, since it cannot be excluded.
func suspects(m *pglogrepl.RelationMessage, current []attribute, excluded []int16) (indexes []int) {
	if len(excluded) == 0 {
		return nil
	}
	// A placement supposes that the column with a number is at an index of m.
	type placement struct {
		index  int
		number int16
	}
	start := placement{index: -1}
	var named []placement
	var published []int16 // the log has each of these if it has a later column, unless it was published only since
	for _, a := range current {
		if i := slices.IndexFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == a.Name }); i >= 0 {
			named = append(named, placement{i, a.Number})
		}
		if !a.Generated && !a.Unlisted {
			published = append(published, a.Number)
		}
	}
	// Two placements conflict if m has too few or too many columns between them.
	conflict := func(p, q placement) bool {
		if p.index > q.index {
			p, q = q, p
		}
		from, _ := slices.BinarySearch(published, p.number+1)
		to, _ := slices.BinarySearch(published, q.number)
		between := q.index - p.index - 1
		return p != q && (between < to-from || between >= int(q.number-p.number))
	}
	// A name that has gone to a newer column says nothing against its neighbours.
	named = slices.DeleteFunc(named, func(p placement) bool { return conflict(start, p) && !slices.Contains(excluded, p.number) })
	for i, c := range m.Columns {
		nameIsGone := !slices.ContainsFunc(current, func(a attribute) bool { return a.Name == c.Name })
		couldBe := func(number int16) bool {
			// If m lacks the excluded name, the columns before that one are not relied on to be in m.
			unnamed := !slices.ContainsFunc(named, func(p placement) bool { return p.number == number })
			return !conflict(start, placement{i, number}) || nameIsGone && unnamed && i < int(number)
		}
		isKey := c.Flags&1 != 0 && m.ReplicaIdentity != 'f'
		identified := slices.ContainsFunc(named, func(p placement) bool {
			return p.index == i && !conflict(start, p) && !slices.ContainsFunc(named, func(q placement) bool { return conflict(p, q) })
		})
		if !isKey && !identified && slices.ContainsFunc(excluded, couldBe) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
