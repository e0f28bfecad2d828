package pgsource

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// secrets says which columns are left out. It is kept in the position, because the catalog forgets what
// a column was once called, and whose partition a table was. It is replaced, and never modified.
type secrets struct {
	// Excluded has, for each name given to WithoutColumns, every column that it has been seen to stand for.
	Excluded map[string]columnSet `json:"excluded,omitempty"`
	// Matched has a checksum of each column, with its full name, that WithColumnFilter or WithMaskedColumns matches.
	Matched idSet `json:"matched,omitempty"`
	// Traits has what those columns have been like. A copy may be found only after its original has gone.
	Traits map[string]traits `json:"traits,omitempty"`
	// Doubted has the columns of later tables that may be copies of those.
	Doubted columnSet `json:"doubted,omitempty"`
	// Seen has the tables that have been searched for copies.
	Seen idSet `json:"seen,omitempty"`
}

// traits has the names and the types of some columns.
type traits struct {
	Names []string `json:"names,omitempty"`
	Types idSet    `json:"types,omitempty"`
}

// byFilter is the name in Excluded of the columns that WithColumnFilter and WithMaskedColumns have matched.
const byFilter = "(filter)"

// columnSet has, for each column number, the tables whose column of that number is in the set. A
// number, unlike a name, outlasts a rename.
type columnSet map[int16]idSet

func (s columnSet) has(a attribute) bool { return s[a.Number].has(a.Table) }
func (s columnSet) add(a attribute)      { s[a.Number] = s[a.Number].with(a.Table) }

func (s columnSet) addAll(other columnSet) {
	for number, tables := range other {
		s[number] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s[number], tables))))
	}
}

func (s columnSet) remove(a attribute) {
	if s[a.Number] = slices.DeleteFunc(s[a.Number], func(table uint32) bool { return table == a.Table }); len(s[a.Number]) == 0 {
		delete(s, a.Number)
	}
}

func (s *settings) excludes() bool {
	return len(s.excluded) > 0 || s.columnFilter != nil || s.masked != nil
}

func (s *settings) filters(table TableName, column string) bool {
	return s.columnFilter != nil && !s.columnFilter(table, column)
}

func (s *settings) masks(table TableName, column string) bool {
	return s.masked != nil && s.masked(table, column)
}

// namesColumn reports whether the settings leave out a column by its name.
func (s *settings) namesColumn(table TableName, column string) bool {
	return columnIsAmong(s.excluded, table, column) || s.filters(table, column) || s.onlyColumns != nil && !s.onlyColumns(table, column)
}

func columnIsAmong(names []sqlname.Name, table TableName, column string) bool {
	return slices.ContainsFunc(names, func(name sqlname.Name) bool { return name.Matches(table.Schema, table.Name, column) })
}

// numbers returns those of a table's columns that are left out, dropped or not.
func (known secrets) numbers(table uint32) (numbers []int16) {
	for _, set := range append(slices.Collect(maps.Values(known.Excluded)), known.Doubted) {
		for number, tables := range set {
			if tables.has(table) {
				numbers = append(numbers, number)
			}
		}
	}
	return numbers
}

// test returns the test for the columns of a table that are left out. One that has been dropped has no number.
func (known secrets) test(s *settings, oid uint32, table TableName, of *shape) func(attribute) bool {
	numbers := known.numbers(oid)
	return func(a attribute) bool {
		if named := s.namesColumn(table, a.Name); named || s.masks(table, a.Name) {
			return named
		}
		return slices.ContainsFunc(append(slices.Clip(of.uses[a.Number]), a.Number), func(number int16) bool { return slices.Contains(numbers, number) }) ||
			len(numbers) > 0 && !columnIsAmong(s.kept, table, a.Name) && slices.ContainsFunc(s.excluded, func(name sqlname.Name) bool {
				return name.EndsWith(a.Name) && hasTable(known.Excluded[name.String()], oid)
			})
	}
}

// hasHad reports whether a column that is left out has ever had this name.
func (known secrets) hasHad(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(known.Traits)), func(t traits) bool { return slices.Contains(t.Names, name) })
}

func hasTable(s columnSet, table uint32) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s)), func(tables idSet) bool { return tables.has(table) })
}

// update returns the secrets as the catalog is now. c has the shapes of all tables. A name that has
// never stood for a column is an error: the column that was meant would be published.
func (known secrets) update(s *settings, inv inventory, c catalog) (secrets, error) {
	if !s.excludes() {
		return secrets{}, nil
	}
	now := secrets{Excluded: map[string]columnSet{}, Traits: map[string]traits{}, Doubted: columnSet{}}
	now.Doubted.addAll(known.Doubted)
	isNew := map[string]bool{}
	for _, name := range s.excluded {
		set, earlier, err := known.resolve(name, inv, c)
		if err != nil {
			return now, err
		}
		now.Excluded[name.String()], isNew[name.String()] = set, !earlier
	}
	if s.columnFilter != nil || s.masked != nil {
		now.Excluded[byFilter], now.Matched = known.filter(s, inv, c)
	}
	for name, set := range now.Excluded {
		set.inherit(inv, c)
		o := originalsOf(set, known.Traits[name], inv, c)
		now.Traits[name] = o.traits
		for _, t := range inv.tables {
			if later := known.Seen != nil && !known.Seen.has(t.OID); (later || name != byFilter && (known.Seen == nil || isNew[name])) && !t.Partition {
				o.findCopies(t, c, later, set, now.Doubted)
			}
		}
	}
	// A table with just the columns of one that is in doubt is in the same doubt.
	inDoubt := originalsOf(now.Doubted, traits{}, inv, c)
	for _, t := range inv.tables {
		if !known.Seen.has(t.OID) && !t.Partition {
			inDoubt.findCopies(t, c, false, now.Doubted, now.Doubted)
		}
	}
	now.settle(s, inv, c)
	for _, t := range inv.tables {
		now.Seen = append(now.Seen, t.OID)
	}
	slices.Sort(now.Seen)
	return now, nil
}

// filter returns the columns that the settings' functions match now or have matched under another name, and the
// next Matched. One that has kept its name and is no longer matched is let go, since the settings have changed.
func (known secrets) filter(s *settings, inv inventory, c catalog) (set columnSet, matched idSet) {
	set = columnSet{}
	set.addAll(known.Excluded[byFilter])
	matching, released := columnSet{}, columnSet{}
	eachColumn(inv, c, func(t candidate, a attribute) {
		sum := func() uint32 { return crc32.ChecksumIEEE(fmt.Append(nil, t.OID, a.Number, t.String(), " ", a.Name)) }
		switch {
		case (!t.Partition || s.partitionsAsTables) && (s.filters(t.TableName, a.Name) || s.masks(t.TableName, a.Name)):
			matching.add(a)
			matched = matched.with(sum())
		case set.has(a) && known.Matched.has(sum()):
			released.add(a)
		}
	})
	released.inherit(inv, c)
	eachColumn(inv, c, func(_ candidate, a attribute) {
		if released.has(a) {
			set.remove(a)
		}
	})
	set.addAll(matching)
	return set, matched
}

// settle takes in what the settings say of the copies, and passes all of it on to partitions and children.
func (known secrets) settle(s *settings, inv inventory, c catalog) {
	sets := slices.Collect(maps.Values(known.Excluded))
	eachColumn(inv, c, func(t candidate, a attribute) {
		kept := columnIsAmong(s.kept, t.TableName, a.Name) && !s.namesColumn(t.TableName, a.Name)
		for _, set := range sets {
			if kept {
				set.remove(a)
			}
		}
		if kept || t.Partition || slices.ContainsFunc(sets, func(set columnSet) bool { return set.has(a) }) {
			known.Doubted.remove(a)
		}
	})
	for _, set := range append(sets, known.Doubted) {
		set.inherit(inv, c)
	}
}

// resolve returns the columns that a name stands for, and whether any was known before.
func (known secrets) resolve(name sqlname.Name, inv inventory, c catalog) (set columnSet, earlier bool, _ error) {
	set = columnSet{}
	var named attribute
	if table, found := inv.find(name); table.Partition {
		return nil, false, setupErrorf("column %s, which is to be left out, is a partition's; name the partitioned table instead", name)
	} else if found {
		attributes := c.shapes[table.OID].attributes
		if i := slices.IndexFunc(attributes, func(a attribute) bool { return name.EndsWith(a.Name) }); i >= 0 {
			named = attributes[i]
			set.add(named)
		}
	}
	if before, found := known.Excluded[name.String()]; found {
		set.addAll(before)
		return set, true, nil
	}
	for _, before := range known.Excluded {
		if before.has(named) { // it may be spelled in another way now
			set.addAll(before)
			earlier = true
		}
	}
	if len(set) == 0 {
		return nil, false, setupErrorf("column %s, which is to be left out, does not exist; correct its name", name)
	}
	return set, earlier, nil
}

func eachColumn(inv inventory, c catalog, visit func(candidate, attribute)) {
	for _, t := range inv.tables {
		for _, a := range c.shapes[t.OID].attributes {
			visit(t, a)
		}
	}
}

// inherit adds the columns that partitions and child tables get from those in s, and those that are generated from them.
func (s columnSet) inherit(inv inventory, c catalog) {
	eachColumn(inv, c, func(t candidate, a attribute) {
		if slices.ContainsFunc(c.shapes[t.OID].uses[a.Number], func(number int16) bool { return s[number].has(t.OID) }) {
			s.add(a)
		}
		if s.has(a) {
			for _, child := range inv.descendants(t) {
				if inherited, found := c.shapes[child.OID].named(a.Name); found {
					s.add(inherited)
				}
			}
		}
	})
}

// originals is what a copy of some excluded columns can be known by.
type originals struct {
	traits
	tables [][]attribute // that have them
}

func originalsOf(set columnSet, earlier traits, inv inventory, c catalog) originals {
	o, last := originals{traits: traits{slices.Clone(earlier.Names), slices.Clone(earlier.Types)}}, uint32(0)
	eachColumn(inv, c, func(t candidate, a attribute) {
		if set.has(a) {
			if !slices.Contains(o.Names, a.Name) {
				o.Names = append(o.Names, a.Name)
			}
			if o.Types = o.Types.with(a.TypeOID); t.OID != last && !t.Partition {
				o.tables, last = append(o.tables, c.shapes[t.OID].attributes), t.OID
			}
		}
	})
	return o
}

// findCopies looks at a table for the first time. If it has just the columns of a table with an excluded
// one, it is a copy. If it was made later than the stream, a column is in doubt if it has an excluded one's
// name, or if CREATE TABLE AS may have made it and put an excluded value there under a new name.
func (o originals) findCopies(table candidate, c catalog, later bool, copies, doubted columnSet) {
	columns := c.shapes[table.OID].attributes
	sameName := func(a attribute) func(attribute) bool { return func(b attribute) bool { return a.Name == b.Name } }
	within := func(some, all []attribute) bool {
		return !slices.ContainsFunc(some, func(a attribute) bool { return !slices.ContainsFunc(all, sameName(a)) })
	}
	selected := later && len(table.Parents) == 0 && !slices.ContainsFunc(columns, func(a attribute) bool { return a.Declared })
	isCopy := slices.ContainsFunc(o.tables, func(t []attribute) bool { return within(columns, t) && (selected || len(t) == len(columns)) })
	for _, a := range columns {
		familiar := slices.ContainsFunc(o.tables, func(t []attribute) bool { return slices.ContainsFunc(t, sameName(a)) })
		switch named := slices.Contains(o.Names, a.Name); {
		case isCopy && named:
			copies.add(a)
		case later && named, selected && !familiar && (o.Types.has(a.TypeOID) || c.types.holdsAnything(a.TypeOID)):
			doubted.add(a)
		}
	}
}
