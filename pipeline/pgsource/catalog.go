package pgsource

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
)

// attribute is a column as the catalog has it now.
type attribute struct {
	Table     uint32
	Number    int16
	Name      string
	TypeOID   uint32
	Modifier  int32
	Collation uint32
	NotNull   bool
	Default   string
	Dropped   bool
	Generated bool
	// Logged says that the publication has it. Fetchable says that it is a stored generated
	// column which only the server's version or the publication's setting keeps out of the log.
	Logged, Fetchable bool
	// Filled and Version are those of a notice.Column.
	Filled  bool
	Version uint32
	// Declared says that it has been NOT NULL since its table was created, which rules out CREATE TABLE AS.
	Declared bool
	Counts   bool // its values come from a sequence

	// Ranks has its place in each kind of key, from 1, or 0.
	Ranks [keyKinds]int `db:"-"`
	// OperatorSchema is where a key column's comparison operators live.
	OperatorSchema string `db:"-"`
}

// The kinds of key.
const (
	primaryKey  = iota
	identityKey // the replica identity's index
	safeKey     // the oldest unique index that has no nulls, and is checked at once
	firstKey    // the first unique index by name
	keyKinds
)

// These queries take no lock on a table, so a migration does not hold the stream up. A table's system
// columns are written once, by the command that creates it, so they tell what else that command wrote.
const (
	attributesQuery = `SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, a.attcollation, a.attnotnull,
	coalesce(CASE a.attgenerated WHEN '' THEN pg_get_expr(adbin, 0) END, ''), a.attisdropped, a.attgenerated <> '',
	coalesce(a.attnum = ANY (prattrs::int2[]), a.attgenerated = '' OR a.attgenerated = 's' AND
		(SELECT to_jsonb(p) @> '{"pubgencols": "s"}' FROM pg_publication p WHERE oid = $2), false),
	a.attgenerated = 's' AND prattrs IS NULL,
	a.atthasmissing, a.xmin, a.attnotnull AND a.xmin = s.xmin AND (a.cmin = s.cmin OR a.atthasdef OR a.attidentity <> ''),
	a.attidentity <> '' OR coalesce(CASE a.attgenerated WHEN '' THEN pg_get_expr(adbin, 0) END LIKE 'nextval(%', false)
FROM pg_attribute a JOIN pg_attribute s ON s.attrelid = a.attrelid AND s.attnum = -1
	LEFT JOIN pg_attrdef ON adrelid = a.attrelid AND adnum = a.attnum LEFT JOIN pg_publication_rel ON prrelid = a.attrelid AND prpubid = $2
WHERE a.attrelid = ANY($1) AND a.attnum > 0 ORDER BY a.attrelid, a.attnum`

	indexesQuery = `SELECT indrelid, relname, indisprimary, indisreplident, indimmediate, (indkey::int2[])[0:indnkeyatts - 1],
	ARRAY(SELECT opcnamespace::regnamespace::text FROM unnest(indclass::oid[]) WITH ORDINALITY k(opclass, rank) JOIN pg_opclass o ON o.oid = opclass ORDER BY rank),
	coalesce((SELECT oid FROM pg_constraint WHERE conrelid = indrelid AND conindid = indexrelid AND contype = 'p'), 0)
FROM pg_index JOIN pg_class c ON c.oid = indexrelid
WHERE indrelid = ANY($1) AND (indisprimary OR ` + isPlainUnique + `) ORDER BY indexrelid`

	isPlainUnique = `indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL`

	// usesQuery pairs each generated column with the columns that it is computed from.
	usesQuery = `SELECT adrelid, adnum, refobjsubid::int2 FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
WHERE adrelid = ANY($1) AND refclassid = 'pg_class'::regclass AND refobjid = adrelid AND refobjsubid NOT IN (0, adnum)`
)

// prepared is for the queries that precede each chunk, which take longer to plan than to run.
const prepared = pgx.QueryExecModeCacheStatement

type index struct {
	Table                        uint32
	Name                         string
	Primary, Identity, Immediate bool
	Columns                      []int16
	OperatorSchemas              []string
	Constraint                   uint32 // a primary key's
}

// shape is a table's columns and keys. Its zero value stands for a table that is gone.
type shape struct {
	attributes []attribute
	dropped    []int16
	highest    int16
	uses       map[int16][]int16 // by generated column
	// deferrable says that its primary key can have duplicates within a transaction.
	deferrable bool
	constraint uint32 // as in a notice.Table
}

func (s *shape) named(name string) (attribute, bool) {
	if i := slices.IndexFunc(s.attributes, func(a attribute) bool { return a.Name == name }); i >= 0 {
		return s.attributes[i], true
	}
	return attribute{}, false
}

// rank marks the columns of each kind of key. indexes come oldest first.
func (s *shape) rank(indexes []index) {
	var chosen [keyKinds]index
	for _, x := range indexes {
		nullable := slices.ContainsFunc(s.attributes, func(a attribute) bool { return !a.NotNull && slices.Contains(x.Columns, a.Number) })
		for kind, chooses := range [keyKinds]bool{
			primaryKey: x.Primary, identityKey: x.Identity, safeKey: chosen[safeKey].Name == "" && x.Immediate && !nullable,
			firstKey: chosen[firstKey].Name == "" || x.Name < chosen[firstKey].Name,
		} {
			if chooses {
				chosen[kind] = x
			}
		}
	}
	for i := range s.attributes {
		a := &s.attributes[i]
		for kind, x := range slices.Backward(chosen[:]) {
			if at := slices.Index(x.Columns, a.Number); at >= 0 {
				a.Ranks[kind], a.OperatorSchema = at+1, x.OperatorSchemas[at]
			}
		}
	}
	s.constraint = chosen[primaryKey].Constraint
	s.deferrable = chosen[primaryKey].Name != "" && !chosen[primaryKey].Immediate && chosen[identityKey].Name == ""
}

func ranked(attributes []attribute, kind int) []attribute {
	key := slices.DeleteFunc(slices.Clone(attributes), func(a attribute) bool { return a.Ranks[kind] == 0 })
	slices.SortFunc(key, func(a, b attribute) int { return a.Ranks[kind] - b.Ranks[kind] })
	return key
}

// keyOf returns the attributes of the record's key, in its order. A delete carries only
// the replica identity, so the primary key serves only if that includes it.
func keyOf(attributes []attribute) []attribute {
	primary, identity := ranked(attributes, primaryKey), ranked(attributes, identityKey)
	switch {
	case len(identity) > 0 && (len(primary) == 0 || slices.ContainsFunc(primary, func(a attribute) bool { return a.Ranks[identityKey] == 0 })):
		return identity
	case len(primary) > 0:
		return primary
	}
	return ranked(attributes, safeKey)
}

// catalog has the shapes of some tables, and the types of their columns.
type catalog struct {
	shapes map[uint32]*shape
	types  types
}

// catalogReader reads the catalog for one goroutine.
type catalogReader struct {
	publication uint32
	builtin     types // which never change
}

// read returns a shape for each of tables, and also looks up moreTypes.
func (r *catalogReader) read(ctx context.Context, conn *pgx.Conn, tables, moreTypes []uint32) (c catalog, err error) {
	attributes, err := collect[attribute](ctx, conn, attributesQuery, prepared, tables, r.publication)
	if err != nil {
		return c, err
	}
	indexes, err := collect[index](ctx, conn, indexesQuery, prepared, tables)
	if err != nil {
		return c, err
	}
	c.shapes = map[uint32]*shape{}
	for _, table := range tables {
		c.shapes[table] = &shape{}
	}
	for _, a := range attributes {
		s := c.shapes[a.Table]
		if s.highest = a.Number; a.Dropped {
			s.dropped = append(s.dropped, a.Number)
		} else {
			s.attributes, moreTypes = append(s.attributes, a), append(moreTypes, a.TypeOID)
		}
	}
	byTable := map[uint32][]index{}
	for _, x := range indexes {
		byTable[x.Table] = append(byTable[x.Table], x)
	}
	for table, indexes := range byTable {
		c.shapes[table].rank(indexes)
	}
	if slices.ContainsFunc(attributes, func(a attribute) bool { return a.Generated }) {
		if err := c.readUses(ctx, conn, tables); err != nil {
			return c, err
		}
	}
	c.types, err = r.readTypes(ctx, conn, moreTypes)
	return c, err
}

func (c catalog) readUses(ctx context.Context, conn *pgx.Conn, tables []uint32) error {
	uses, err := collect[struct {
		Table           uint32
		Generated, From int16
	}](ctx, conn, usesQuery, tables)
	for _, u := range uses {
		s := c.shapes[u.Table]
		if s.uses == nil {
			s.uses = map[int16][]int16{}
		}
		s.uses[u.Generated] = append(s.uses[u.Generated], u.From)
	}
	return err
}

func (r *catalogReader) readTypes(ctx context.Context, conn *pgx.Conn, oids []uint32) (types, error) {
	all := types{}
	maps.Copy(all, r.builtin)
	slices.Sort(oids)
	if oids = slices.DeleteFunc(slices.Compact(oids), func(oid uint32) bool { return all[oid].OID != 0 }); len(oids) == 0 {
		return all, nil
	}
	rows, err := collect[typeRow](ctx, conn, typesQuery, oids)
	for _, row := range rows {
		all[row.OID] = row
	}
	r.builtin = maps.Clone(all)
	maps.DeleteFunc(r.builtin, func(oid uint32, _ typeRow) bool { return oid >= firstUserOID })
	return all, err
}
