package pgsource

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

const (
	// firstUserOID is where the ids of what initdb makes end.
	firstUserOID = 16384
	moneyOID     = 790
)

// types has rows of pg_type, by OID. One that has been dropped since is missing.
type types map[uint32]typeRow

type typeRow struct {
	OID           uint32
	Name, Schema  string
	Base, Element uint32
	Modifier      int32
	Delimiter     byte
	Category      byte
	// Labels are an enum's in their order, and LabelOIDs says how old each is. For LabelWriters, see notice.Label.
	Labels       []string
	LabelOIDs    []uint32
	LabelWriters []uint32
	Fields       []uint32 // the types of a composite, or that of a range's bounds

	objects []notice.Object // which only a survey reads
}

// typesQuery returns some types, and those that they are made of.
const typesQuery = `WITH RECURSIVE wanted(oid) AS (SELECT unnest($1::oid[]) UNION
	SELECT unnest(ARRAY[typbasetype, typelem] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) || ` + rangeSubtype + `)
	FROM wanted JOIN pg_type t USING (oid))
SELECT oid, typname, typnamespace::regnamespace::text, typbasetype, CASE typoutput WHEN 'array_out'::regproc THEN typelem ELSE 0 END, typtypmod, typdelim, typcategory,
	(SELECT array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid),
	(SELECT array_agg(e.oid ORDER BY enumsortorder) FROM pg_enum e WHERE enumtypid = t.oid),
	(SELECT array_agg(CASE e.xmin WHEN t.xmin THEN 0 ELSE e.xmin::text::bigint END ORDER BY enumsortorder) FROM pg_enum e WHERE enumtypid = t.oid),
	(SELECT array_agg(atttypid ORDER BY attnum) FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) || ` + rangeSubtype + `
FROM wanted JOIN pg_type t USING (oid)`

const rangeSubtype = `ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))`

// namedObjects has the types whose text names an object, each with a query for all such objects and their names.
var namedObjects = map[string]string{
	"regclass": "regclass::text FROM pg_class", "regtype": "regtype::text FROM pg_type", "regnamespace": "regnamespace::text FROM pg_namespace",
	"regproc": "regproc::text FROM pg_proc", "regprocedure": "regprocedure::text FROM pg_proc",
	"regoper": "regoper::text FROM pg_operator", "regoperator": "regoperator::text FROM pg_operator",
	"regconfig": "regconfig::text FROM pg_ts_config", "regdictionary": "regdictionary::text FROM pg_ts_dict",
	"regcollation": "regcollation::text FROM pg_collation", "regdatabase": "regdatabase::text FROM pg_database",
	"regrole": "regrole::text FROM pg_roles", "aclitem": "regrole::text FROM pg_roles",
}

// readObjects gives each of those types its objects. It leaves out temporary ones and TOAST tables, which come
// and go all the time, and any that has been dropped since the transaction began, whose name is a number.
func (ts types) readObjects(ctx context.Context, conn *pgx.Conn) (err error) {
	for oid, row := range ts {
		if names := namedObjects[row.Name]; names != "" && oid < firstUserOID && err == nil {
			row.objects, err = collect[notice.Object](ctx, conn, `SELECT * FROM (SELECT oid, oid::`+names+`) o(oid, name) WHERE name !~ '^(pg_temp|pg_toast|\d)' ORDER BY oid`)
			ts[oid] = row
		}
	}
	return err
}

// resolve returns a column's type. One that has been dropped since comes without a name.
func (ts types) resolve(oid uint32, modifier, moneyDecimals int32) Type {
	row := ts[oid]
	if row.Base != 0 {
		return ts.resolve(row.Base, max(modifier, row.Modifier), moneyDecimals)
	}
	t := Type{OID: oid, Name: row.Name, Modifier: modifier, Labels: row.Labels}
	if oid == moneyOID {
		t.Modifier = moneyDecimals
	}
	if row.Element != 0 {
		t.Element, t.Delimiter = new(ts.resolve(row.Element, modifier, moneyDecimals)), row.Delimiter
	}
	return t
}

// signature fills in what of a type decides how its stored values are sent. A longer limit does not.
func (ts types) signature(c *notice.Column, t Type) {
	switch {
	case t.Element != nil:
		c.Type += "[]"
		ts.signature(c, *t.Element)
	case t.OID == pgtype.TextOID || t.OID == pgtype.VarcharOID:
		c.Type += "text;"
	case t.OID == pgtype.VarbitOID:
		c.Type += "varbit;"
	case t.OID == pgtype.NumericOID && t.Modifier >= 0:
		c.Type += fmt.Sprint("decimal ", uint16(t.Modifier), ";")
	default:
		c.Type += fmt.Sprint(t.OID, " ", t.Modifier, ";")
	}
	row := ts[t.OID]
	c.Objects = append(c.Objects, row.objects...)
	for i, text := range row.Labels {
		c.Labels = append(c.Labels, notice.Label{OID: row.LabelOIDs[i], Text: text, Writer: row.LabelWriters[i]})
	}
	for _, field := range row.Fields {
		ts.signature(c, ts.resolve(field, -1, 0))
	}
}

// alike reports whether a value is sent in the same way under both types.
func (ts types) alike(a, b Type) bool {
	var first, second notice.Column
	ts.signature(&first, a)
	ts.signature(&second, b)
	return first.Type == second.Type
}

// operand returns how a query compares a key's column, and the type of the parameter that it is
// compared with. That is a domain's base type, since an old key may fail the domain's checks.
func (ts types) operand(a attribute) (expression string, parameter uint32) {
	base := ts.resolve(a.TypeOID, a.Modifier, 0)
	if expression = sqlname.Quote(a.Name); base.Labels != nil && base.OID != a.TypeOID {
		expression += "::" + ts[base.OID].Schema + "." + sqlname.Quote(base.Name) // a domain over an enum has no operators
	}
	return expression, base.OID
}

// holdsAnything reports whether a type can take in the values of any other, as text, bytea and json can.
func (ts types) holdsAnything(oid uint32) bool {
	t := ts.resolve(oid, -1, 0)
	category := ts[t.OID].Category
	return t.OID != pgtype.UUIDOID && (category == 'S' || category == 'U' || category == 'A' || category == 'C' || category == 0)
}
