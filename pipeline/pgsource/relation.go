package pgsource

import (
	"context"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// relation is a table as the log describes it.
type relation struct {
	message *wal.Relation
	// layout is made when a change needs it, and again after a survey that may alter it.
	layout *layout
}

// layout says what becomes of a relation's changes.
type layout struct {
	name  string
	table *Table // nil if they are dropped
	route Route
	// trusted says that it agrees with the facts.
	trusted bool
	// kept has the index in a tuple of each column of table, or -1 for one that is fetched, and identity
	// says which of them an old key holds.
	kept     []int
	identity []bool
	// partialOld says that an old row that claims to be whole may have only a partition's key.
	partialOld bool
	deferrable bool
	// inserted is the last transaction that has inserted a row under a deferrable key.
	inserted uint32
	fetched  *fetched
	// renamed is that of the table's note, and late the last transaction that had a change from before it.
	renamed uint64
	late    uint32
}

// layoutOf returns the layout of a table that the log has described.
func (f *follower) layoutOf(oid uint32) (l *layout, err error) {
	r := f.relations[oid]
	if r == nil {
		return nil, wal.ErrMalformed
	}
	if r.layout == nil {
		r.layout, err = f.newLayout(r.message)
	}
	return r.layout, err
}

// refreshRelations drops the layouts that a survey may alter. It also gives each table its schema's name, since
// the log does not describe a table again when its schema is renamed.
func (f *follower) refreshRelations(s *survey) {
	for _, c := range s.inventory.tables {
		if r := f.relations[c.OID]; r != nil && r.message.Name == c.Name && r.message.Schema != c.Schema {
			r.message.Schema, r.layout = c.Schema, nil
		}
	}
	for _, r := range f.relations {
		if l := r.layout; l != nil && (!l.trusted || !reflect.DeepEqual(s.facts[l.name], f.pos.Tables.byName[l.name])) {
			r.layout = nil
		}
	}
}

func (f *follower) newLayout(m *wal.Relation) (_ *layout, err error) {
	table := TableName{m.Schema, m.Name}
	l := &layout{name: table.String()}
	// Changes from before the last look are a backlog that the stream has taken over, and say nothing new.
	recent := f.log.At().Commit > f.pos.Looked
	for name, facts := range f.pos.Tables.byName {
		if recent && facts.OID == m.OID && name != l.name && facts.Gone == 0 {
			f.suspect(name, notice.Need{Read: true, Sweep: true, Why: "it has had another name"})
		}
	}
	if !f.capture.allows(table) {
		return l, nil
	}
	// The rules for a new table are the surveyor's, and a name or a column must not get past them.
	s := f.attempt.surveyor.latest()
	if !slices.ContainsFunc(s.inventory.tables, func(c candidate) bool { return c.OID == m.OID && c.TableName == table }) {
		if s, err = f.attempt.surveyor.awaitAfter(f.attempt.work, f.log.At().Commit); err != nil {
			return nil, err
		}
	}
	now, facts := s.tables[l.name], f.pos.Tables.byName[l.name]
	if now == nil && !f.wasWanted(s, m.OID, table, facts) {
		return l, nil
	}
	if now != nil && now.OID != m.OID {
		now = &captured{muted: now.muted && now.OID != 0}
	}
	described, whole, err := f.describeLogged(m, s.secrets, facts)
	if err != nil {
		return nil, err
	}
	described.table.FullIdentity = m.Identity == 'f'
	if l.route, err = f.capture.format.route(described.table); err != nil && l.route.Events {
		return nil, err
	}
	// A repair brings back a table's rows, but never an event.
	lacksKey := len(described.table.Key) == 0 && facts != nil && facts.Key != nil
	dropped := !l.route.Events && (err != nil || lacksKey || f.isMuted(l.name, now))
	if dropped || !whole {
		f.book.Note(l.name).Due.Merge(notice.Need{Read: true, Sweep: dropped, Why: "some of its changes could not be sent whole"})
		if f.bookChanged = true; !f.isMuted(l.name, now) && (now == nil || len(now.obstacles) == 0) {
			f.attempt.surveyor.hurry()
		}
	}
	if dropped {
		return l, nil
	}
	l.fill(m, described, now)
	if n := f.book.Notes[l.name]; n != nil && facts != nil {
		l.renamed = n.Renamed
	}
	if facts != nil && facts.Gone == 0 && recent && !l.route.Events {
		need := facts.Logged(m.OID, l.table.loggedColumns(), l.table.keyNames())
		if f.suspect(l.name, need); len(l.table.Columns) > facts.Width {
			f.book.Note(l.name).Sight(f.log.At().Commit, l.table.loggedColumns())
			f.bookChanged = true
		}
		l.trusted = whole && !need.Any()
	}
	if l.route.Events && now != nil && now.flows() {
		return l, f.sendBacklogFirst(l.name, now)
	}
	return l, nil
}

// wasWanted decides about a name that the newest survey lacks. Its table may have been renamed or dropped since.
func (f *follower) wasWanted(s *survey, oid uint32, table TableName, facts *notice.Facts) bool {
	if len(f.capture.tables) > 0 { // it may have inherited from a table that is named
		return table.isAmong(f.capture.tables) || facts != nil && facts.Gone == 0 && f.pos.Named == f.capture.tablesChecksum()
	}
	return !slices.ContainsFunc(s.inventory.tables, func(c candidate) bool { return c.OID == oid && c.OfStore })
}

// isMuted goes by the newest survey too: a record for a topic that has gone would stop the stream.
func (f *follower) isMuted(name string, now *captured) bool {
	n := f.book.Notes[name]
	return now != nil && now.muted || n != nil && f.pos.Tables.byName[name] != nil && f.pos.Tables.byName[name].Member == 0 &&
		slices.ContainsFunc(n.Obstacles, func(o notice.Fault) bool { return o.Code == notice.NoKey || o.Code == "shared_topic" })
}

func (l *layout) fill(m *wal.Relation, d description, now *captured) {
	l.table = d.table
	for _, a := range d.columns {
		i := m.Index(a.Name)
		l.kept, l.identity = append(l.kept, i), append(l.identity, i >= 0 && m.Columns[i].IsKey)
	}
	l.partialOld = now != nil && now.mixesIdentities()
	l.deferrable = d.deferrable && l.table.FullIdentity
}

// describeLogged takes names and types from the message, because the catalog may be newer.
// It reports whether the changes have all their columns.
func (f *follower) describeLogged(m *wal.Relation, known secrets, facts *notice.Facts) (_ description, whole bool, _ error) {
	name := TableName{m.Schema, m.Name}
	var c catalog
	var loggedTypes []uint32
	for _, column := range m.Columns {
		loggedTypes = append(loggedTypes, column.Type)
	}
	if err := f.attempt.db.use(f.attempt.work, "describe table "+name.String(), func(ctx context.Context, conn *pgx.Conn) (err error) {
		c, err = f.describer.catalog.read(ctx, conn, []uint32{m.OID}, loggedTypes)
		return err
	}); err != nil {
		return description{}, false, err
	}
	s := c.shapes[m.OID]
	var remembered []string
	if facts != nil && facts.OID == m.OID {
		remembered = facts.Key
	}
	logged, key := loggedAttributes(m, s.attributes, remembered)
	isExcluded, doubtful := known.test(f.capture.settings, m.OID, name, s), f.doubtfulColumns(m, s, c.types, logged, known, facts)
	whole = true
	leftOut := func(a attribute) bool {
		if isExcluded(a) || f.capture.masks(name, a.Name) || !slices.Contains(doubtful, a.Name) {
			return isExcluded(a)
		}
		whole = false
		f.capture.logger.Warn("left out a column that has been dropped or renamed since, and may be an excluded one", "column", sqlname.Display(name.Schema, name.Name, a.Name))
		return true
	}
	if slices.ContainsFunc(key, leftOut) {
		key = nil
	}
	d := f.describer.describe(name, s, c.types, logged, key, leftOut)
	d.deferrable = d.deferrable || facts != nil && facts.Deferrable
	return d, whole, nil
}

// doubtfulColumns returns the names in m that may be those of excluded columns.
func (f *follower) doubtfulColumns(m *wal.Relation, s *shape, ts types, logged []attribute, known secrets, facts *notice.Facts) (names []string) {
	if !f.capture.excludes() {
		return nil
	}
	if !known.Seen.has(m.OID) && len(known.numbers(m.OID)) == 0 { // it has gone
		unseen := facts == nil || facts.OID != m.OID // and it came after the look before
		for _, a := range logged {
			named := slices.ContainsFunc(f.capture.excluded, func(name sqlname.Name) bool { return name.EndsWith(a.Name) })
			if named || known.hasHad(a.Name) || unseen && ts.holdsAnything(a.TypeOID) {
				names = append(names, a.Name)
			}
		}
		return names
	}
	// A column that a look has found dropped, before this change was logged, cannot be in it.
	numbers := slices.DeleteFunc(known.numbers(m.OID), func(number int16) bool {
		return facts != nil && facts.OID == m.OID && f.log.At().Commit > f.pos.Looked && slices.Contains(facts.Dropped, number)
	})
	if len(s.attributes) == 0 { // a table that is gone has only its names to go by
		numbers = slices.DeleteFunc(numbers, func(number int16) bool {
			return slices.ContainsFunc(f.capture.excluded, func(name sqlname.Name) bool {
				named := slices.IndexFunc(logged, func(a attribute) bool { return name.EndsWith(a.Name) })
				return known.Excluded[name.String()][number].has(m.OID) && named >= 0 && named < int(number)
			})
		})
	}
	for _, i := range suspects(m, s.attributes, numbers, !slices.ContainsFunc(numbers, func(number int16) bool { return slices.Contains(s.dropped, number) })) {
		names = append(names, m.Columns[i].Name)
	}
	return names
}

// loggedAttributes returns the columns and the key of m, with what the catalog knows of them. The key that
// the last look before m found goes before the catalog's, which may be newer.
func loggedAttributes(m *wal.Relation, current []attribute, remembered []string) (logged, key []attribute) {
	inMessage := func(a attribute) bool { return m.Index(a.Name) >= 0 }
	stored := slices.DeleteFunc(slices.Clone(current), func(a attribute) bool { return !a.Logged && !inMessage(a) })
	var flagged []attribute
	for i, c := range m.Columns {
		var a attribute
		if at := slices.IndexFunc(stored, func(a attribute) bool { return a.Name == c.Name }); at >= 0 {
			a = stored[at]
		} else if i < len(stored) && !inMessage(stored[i]) && stored[i].TypeOID == c.Type {
			a = stored[i] // it has been renamed since
		}
		a.Name, a.TypeOID, a.Modifier = c.Name, c.Type, c.Modifier
		if logged = append(logged, a); c.IsKey {
			flagged = append(flagged, a)
		}
	}
	fits := func(key []attribute) bool {
		return len(key) > 0 && (len(flagged) == 0 || indexesOf(flagged, key) != nil && (m.Identity == 'i' || len(key) == len(flagged)))
	}
	key = slices.DeleteFunc(slices.Clone(logged), func(a attribute) bool { return !slices.Contains(remembered, a.Name) })
	slices.SortFunc(key, func(a, b attribute) int { return slices.Index(remembered, a.Name) - slices.Index(remembered, b.Name) })
	if len(key) == len(remembered) && fits(key) {
		return logged, key
	}
	if key = keyOf(logged); len(key) == len(keyOf(current)) && fits(key) {
		return logged, key
	}
	if slices.ContainsFunc(keyOf(current), func(a attribute) bool { return a.Generated && !inMessage(a) }) {
		return logged, nil
	}
	return logged, flagged // the key has changed since, or the table is gone
}
