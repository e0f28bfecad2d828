package pgsource

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// sharedConn is an attempt's ordinary connection, which its goroutines take turns on.
type sharedConn struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

// use calls fn with the connection and a deadline. doing describes it in an error.
func (s *sharedConn) use(ctx context.Context, doing string, fn func(context.Context, *pgx.Conn) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return serverError(doing, fn(ctx, s.conn))
}

func (s *sharedConn) scan(ctx context.Context, doing, query string, args []any, into ...any) error {
	return s.use(ctx, doing, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, query, args...).Scan(into...)
	})
}

func (s *sharedConn) exec(ctx context.Context, doing, statements string) error {
	return s.use(ctx, doing, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, statements)
		return err
	})
}

func collect[T any](ctx context.Context, conn *pgx.Conn, query string, args ...any) ([]T, error) {
	rows, _ := conn.Query(ctx, query, args...) // CollectRows returns the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[T])
}

// list is collect on the shared connection.
func list[T any](ctx context.Context, db *sharedConn, doing, query string, args ...any) (all []T, err error) {
	err = db.use(ctx, doing, func(ctx context.Context, conn *pgx.Conn) error {
		all, err = collect[T](ctx, conn, query, args...)
		return err
	})
	return all, err
}

// attribute is a column as the catalog has it now.
type attribute struct {
	Number    int16
	Name      string
	TypeOID   uint32
	Modifier  int32
	Collation uint32
	NotNull   bool
	Generated bool
	Default   string
	// PrimaryRank and IdentityRank count from 1 in the primary key and in the replica
	// identity's index. They are 0 for other columns.
	PrimaryRank, IdentityRank int
	// OperatorSchema is where a key column's comparison operators live.
	OperatorSchema string
	// Unlisted says that a publication's column list leaves it out.
	Unlisted bool
}

// attributesQuery takes no lock on the table, so a migration does not hold the stream up.
const attributesQuery = `WITH key AS (
	SELECT indisprimary, indisreplident, k.attnum, k.rank, opcnamespace::regnamespace::text AS schema
	FROM pg_index, unnest(indkey::int2[], indclass::oid[]) WITH ORDINALITY k(attnum, opclass, rank), pg_opclass o
	WHERE indrelid = $1 AND (indisprimary OR indisreplident) AND o.oid = k.opclass)
SELECT a.attnum, attname, atttypid, atttypmod, attcollation, attnotnull, attgenerated <> '',
	coalesce(CASE attgenerated WHEN '' THEN pg_get_expr(adbin, 0) END, ''),
	coalesce((SELECT min(rank) FROM key WHERE key.attnum = a.attnum AND indisprimary), 0),
	coalesce((SELECT min(rank) FROM key WHERE key.attnum = a.attnum AND indisreplident), 0),
	coalesce((SELECT min(schema) FROM key WHERE key.attnum = a.attnum), ''),
	EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = $1 AND a.attnum <> ALL (prattrs::int2[]))
FROM pg_attribute a LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = a.attnum
WHERE attrelid = $1 AND a.attnum > 0 AND NOT attisdropped ORDER BY a.attnum`

// keyOf returns the attributes of the record's key, in its order. A delete carries only
// the replica identity, so the primary key serves only if that includes it.
func keyOf(attributes []attribute) []attribute {
	ranked := func(rank func(attribute) int) []attribute {
		key := slices.DeleteFunc(slices.Clone(attributes), func(a attribute) bool { return rank(a) == 0 })
		slices.SortFunc(key, func(a, b attribute) int { return rank(a) - rank(b) })
		return key
	}
	primary := ranked(func(a attribute) int { return a.PrimaryRank })
	identity := ranked(func(a attribute) int { return a.IdentityRank })
	if len(identity) > 0 && (len(primary) == 0 || slices.ContainsFunc(primary, func(a attribute) bool { return a.IdentityRank == 0 })) {
		return identity
	}
	return primary
}

// describer builds Tables. It belongs to one goroutine.
type describer struct {
	logger     *slog.Logger
	database   string
	excluded   []sqlname.Name
	exclusions exclusions
	types      map[uint32]typeRow
}

// table makes a Table of the published columns, as the catalog has them now.
func (d *describer) table(ctx context.Context, conn *pgx.Conn, oid uint32, name TableName, published, key []attribute) (*Table, error) {
	isExcluded, err := d.excludedOf(ctx, conn, oid, name)
	if err != nil {
		return nil, err
	}
	t, _, err := d.tableWithout(ctx, conn, name, published, key, isExcluded, nil)
	return t, err
}

// tableWithout makes a Table of the published columns, less the excluded ones and those at the
// indexes in suspect. It returns the indexes of those it kept.
func (d *describer) tableWithout(ctx context.Context, conn *pgx.Conn, name TableName, published, key []attribute, isExcluded func(attribute) bool, suspect []int) (_ *Table, kept []int, _ error) {
	t := &Table{TableName: name, Database: d.database}
	for i, a := range published {
		if isExcluded(a) {
			if slices.ContainsFunc(key, func(k attribute) bool { return k.Name == a.Name }) {
				return nil, nil, excludedKeyError(name, a.Name)
			}
			continue
		}
		if slices.Contains(suspect, i) {
			d.logger.Warn("left out a column that has been dropped or renamed since, and may be an excluded one", "column", sqlname.Display(name.Schema, name.Name, a.Name))
			continue
		}
		columnType, err := d.resolve(ctx, conn, a.TypeOID, a.Modifier)
		if err != nil {
			return nil, nil, err
		}
		t.Columns, kept = append(t.Columns, Column{Name: a.Name, Type: columnType, NotNull: a.NotNull, Default: a.Default}), append(kept, i)
	}
	for _, a := range key {
		t.Key = append(t.Key, slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == a.Name }))
	}
	if slices.Contains(t.Key, -1) {
		t.Key = nil // part of a key would make different rows look like one
	}
	return t, kept, nil
}

// relation is a table as the log describes it.
type relation struct {
	table *Table // nil if it is not captured
	// kept has the index in a tuple of each column of table, and identity says which of
	// those an old key holds.
	kept     []int
	identity []bool
	width    int
}

// relation takes names and types from the message, because the catalog may be newer.
func (d *describer) relation(ctx context.Context, conn *pgx.Conn, m *pglogrepl.RelationMessage) (*relation, error) {
	attributes, err := collect[attribute](ctx, conn, attributesQuery, m.RelationID)
	if err != nil {
		return nil, err
	}
	name := TableName{m.Namespace, m.RelationName}
	isExcluded, err := d.excludedOf(ctx, conn, m.RelationID, name)
	if err != nil {
		return nil, err
	}
	logged, key := loggedAttributes(m, attributes)
	suspect := suspects(m, attributes, d.excludedNumbers(m, attributes, isExcluded))
	r := &relation{width: len(logged)}
	if r.table, r.kept, err = d.tableWithout(ctx, conn, name, logged, key, isExcluded, suspect); err != nil {
		return nil, err
	}
	for _, i := range r.kept {
		r.identity = append(r.identity, m.Columns[i].Flags&1 != 0)
	}
	return r, nil
}

// loggedAttributes returns the columns and the key of m, with what the catalog knows of them.
func loggedAttributes(m *pglogrepl.RelationMessage, current []attribute) (logged, key []attribute) {
	inMessage := func(a attribute) bool {
		return slices.ContainsFunc(m.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == a.Name })
	}
	stored := slices.DeleteFunc(slices.Clone(current), func(a attribute) bool { return a.Generated && !inMessage(a) })
	var flagged []attribute
	for i, c := range m.Columns {
		var a attribute
		if at := slices.IndexFunc(stored, func(a attribute) bool { return a.Name == c.Name }); at >= 0 {
			a = stored[at]
		} else if i < len(stored) && !inMessage(stored[i]) && stored[i].TypeOID == c.DataType {
			a = stored[i] // it has been renamed since
		}
		a.Name, a.TypeOID, a.Modifier = c.Name, c.DataType, c.TypeModifier
		if logged = append(logged, a); c.Flags&1 != 0 {
			flagged = append(flagged, a)
		}
	}
	key = keyOf(logged)
	whole := len(key) == len(keyOf(current))
	allFlagged := !slices.ContainsFunc(key, func(a attribute) bool { return !slices.Contains(flagged, a) })
	switch {
	case len(flagged) == 0 || m.ReplicaIdentity == 'f':
		// The message does not tell the key.
	case whole && len(key) > 0 && allFlagged && (m.ReplicaIdentity == 'i' || len(key) == len(flagged)):
		// The catalog agrees with it, and knows the order.
	case !slices.ContainsFunc(keyOf(current), func(a attribute) bool { return a.Generated && !inMessage(a) }):
		return logged, flagged // the key has changed since, or the table is gone
	}
	if !whole {
		key = nil
	}
	return logged, key
}

type typeRow struct {
	name, schema  string
	base, element uint32
	modifier      int32
	delimiter     byte
	labels        []string
}

const typeQuery = `SELECT typname, typnamespace::regnamespace::text, typbasetype, CASE typoutput WHEN 'array_out'::regproc THEN typelem ELSE 0 END, typtypmod, typdelim,
	(SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)
FROM pg_type t WHERE oid = $1`

// resolve looks a type up. One that has been dropped since comes without a name.
func (d *describer) resolve(ctx context.Context, conn *pgx.Conn, oid uint32, modifier int32) (Type, error) {
	row, cached := d.types[oid]
	if !cached || row.labels != nil { // an enum can gain labels
		err := conn.QueryRow(ctx, typeQuery, oid).Scan(&row.name, &row.schema, &row.base, &row.element, &row.modifier, &row.delimiter, &row.labels)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return Type{}, fmt.Errorf("type %d: %w", oid, err)
		}
		d.types[oid] = row
	}
	if row.base != 0 {
		return d.resolve(ctx, conn, row.base, max(modifier, row.modifier))
	}
	t := Type{OID: oid, Name: row.name, Modifier: modifier, Labels: row.labels}
	if row.element != 0 {
		element, err := d.resolve(ctx, conn, row.element, modifier)
		if err != nil {
			return Type{}, err
		}
		t.Element, t.Delimiter = &element, row.delimiter
	}
	return t, nil
}

// operand returns how a query compares a key's column, and the type of the parameter that it is
// compared with. That is a domain's base type, since an old key may fail the domain's checks.
func (d *describer) operand(ctx context.Context, conn *pgx.Conn, a attribute) (expression string, parameter uint32, _ error) {
	base, err := d.resolve(ctx, conn, a.TypeOID, a.Modifier)
	if expression = sqlname.Quote(a.Name); base.Labels != nil && base.OID != a.TypeOID {
		expression += "::" + d.types[base.OID].schema + "." + sqlname.Quote(base.Name) // a domain over an enum has no operators
	}
	return expression, base.OID, err
}
