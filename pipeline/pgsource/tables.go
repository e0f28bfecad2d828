package pgsource

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// candidate is one of the database's tables, with all that decides whether it can be captured.
type candidate struct {
	OID uint32
	TableName
	Parents                []uint32 // by inheritance, or of a partition
	Partition, Partitioned bool
	Logged                 bool
	OfExtension, OfStore   bool
	Owned, Readable        bool
	RowSecurity            bool
	FullIdentity           bool
	HasVirtual             bool
	// Identity has the columns of its replica identity's index, if it has one.
	Identity []string
	// KeylessParent is a partitioned table without a primary key. Its new partitions will
	// have no replica identity, whatever its own is.
	KeylessParent bool
	// UniqueIndex names an index that could be its replica identity.
	UniqueIndex string
	File        uint32
	Writes      int64 // updates and deletes, by the server's statistics
	// KeyType is that of a partitioned table's key, as [notice.SpanOf] takes it.
	KeyType string

	// These are for a partition. Filled has the columns that were added with a value.
	Bound    string
	Attached uint32
	Born     bool
	Filled   []string
	Spans    []notice.Span `db:"-"`
}

// isStoreTable is a condition on c, a row of pg_class, that finds the tables of package pgstore.
const isStoreTable = `(c.relname IN ('checkpoints', 'checkpoints_format') AND EXISTS (
	SELECT FROM pg_class WHERE relnamespace = c.relnamespace AND relname = 'checkpoints_format'))`

// ATTACH PARTITION rewrites the row of each column in pg_attribute, but not those of the system columns.
// So a partition was born as one if any column's row is still from the command that wrote those.
const candidatesQuery = `SELECT c.oid, nspname, relname,
	ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND NOT inhdetachpending), relispartition, relkind = 'p', relpersistence = 'p',
	EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
	` + isStoreTable + `,
	pg_has_role(relowner, 'USAGE'),
	coalesce(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), false),
	relrowsecurity AND row_security_active(c.oid),
	relreplident = 'f',
	EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v'),
	ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
		WHERE indrelid = c.oid AND indisvalid AND indimmediate AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident ELSE false END),
	relkind = 'p' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),
	coalesce((SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) FROM pg_index WHERE indrelid = c.oid AND indimmediate AND ` + isPlainUnique + `
		AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) AND NOT attnotnull)
		ORDER BY indexrelid LIMIT 1), ''),
	relfilenode, pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid),
	coalesce((SELECT (SELECT typname::text FROM pg_type WHERE oid = opcintype) FROM pg_partitioned_table JOIN pg_opclass o ON o.oid = partclass[0] LEFT JOIN pg_collation l ON l.oid = partcollation[0]
		WHERE partrelid = c.oid AND partnatts = 1 AND opcdefault AND collisdeterministic IS NOT false), ''),
	coalesce(pg_get_expr(relpartbound, 0), ''),
	coalesce((SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid AND relispartition), '0'),
	relispartition AND EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute s ON s.attrelid = a.attrelid AND s.attnum = -1
		WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.xmin = s.xmin AND a.cmin = s.cmin),
	ARRAY(SELECT attname::text FROM pg_attribute WHERE relispartition AND attrelid = c.oid AND atthasmissing)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
ORDER BY nspname, relname`

// String returns the name as [WithTables] takes it, with quotes only where they are needed.
func (n TableName) String() string { return sqlname.Display(n.Schema, n.Name) }
func (n TableName) quoted() string { return sqlname.Quote(n.Schema, n.Name) }

// parseDisplayed is the reverse of String.
func parseDisplayed(text string) TableName {
	schema, name := sqlname.Split(text)
	return TableName{schema, name}
}

func (n TableName) isAmong(names []sqlname.Name) bool {
	return slices.ContainsFunc(names, func(name sqlname.Name) bool { return name.Matches(n.Schema, n.Name) })
}

// workingTables finds the copies and logs that pg_repack, pg_squeeze, pgroll, Reshape and pg-osc keep.
var workingTables = regexp.MustCompile(`^(repack|squeeze|pgroll|reshape)\.|\.pgosc_`)

// clause leaves out the tables that inherit from c, which are captured under their own names.
func (c candidate) clause() string {
	if c.Partitioned {
		return c.quoted()
	}
	return "ONLY " + c.quoted()
}

// inventory is the database's tables at one moment.
type inventory struct {
	tables   []candidate
	children map[uint32][]candidate // partitions, and tables that inherit
}

func takeInventory(ctx context.Context, conn *pgx.Conn) (inv inventory, err error) {
	inv.tables, err = collect[candidate](ctx, conn, candidatesQuery)
	inv.children = map[uint32][]candidate{}
	for _, c := range inv.tables {
		for _, parent := range c.Parents {
			inv.children[parent] = append(inv.children[parent], c)
		}
	}
	return inv, err
}

// find returns the table that name means. Of "Orders" and orders, the spelling decides.
func (inv inventory) find(name sqlname.Name) (found candidate, ok bool) {
	for _, c := range inv.tables {
		if name.Matches(c.Schema, c.Name) && (!ok || found.Name == strings.ToLower(found.Name)) {
			found, ok = c, true
		}
	}
	return found, ok
}

// descendants returns the tables below c, each before those below it.
func (inv inventory) descendants(c candidate) (all []candidate) {
	for _, child := range inv.children[c.OID] {
		all = append(append(all, child), inv.descendants(child)...)
	}
	return all
}

// leaves returns the tables that hold c's rows. Each has the bounds and the history of its whole way down from c.
func (inv inventory) leaves(c candidate) (leaves []candidate) {
	if !c.Partitioned {
		c.Bound, c.Attached, c.Born = "", 0, true
		return []candidate{c}
	}
	for _, child := range inv.children[c.OID] {
		span := notice.SpanOf(c.OID, c.KeyType, child.Bound)
		for _, leaf := range inv.leaves(child) {
			leaf.Spans = append(leaf.Spans, span)
			leaf.Bound, leaf.Attached, leaf.Born = child.Bound+"\n"+leaf.Bound, leaf.Attached*31+child.Attached, leaf.Born && child.Born
			leaves = append(leaves, leaf)
		}
	}
	return leaves
}

// isDefault reports whether a leaf is a default partition, or lies in one.
func (c candidate) isDefault() bool { return strings.Contains("\n"+c.Bound, "\nDEFAULT\n") }

// unidentified returns those of c and its partitions that lack a replica identity. To
// publish their updates or deletes would make the application's statements fail.
func (inv inventory) unidentified(c candidate) []candidate {
	all := []candidate{c}
	if c.Partitioned {
		all = append(all, inv.descendants(c)...)
	}
	// Since PostgreSQL 18, a FULL identity with a virtual column makes updates fail like none.
	return slices.DeleteFunc(all, func(c candidate) bool { return len(c.Identity) > 0 || c.FullIdentity && !c.HasVirtual })
}

// identityAdvice returns the SQL that gives tables a replica identity.
func identityAdvice(lacking []candidate) string {
	switch first := lacking[0]; {
	case first.KeylessParent:
		return "give it a primary key, since a new partition inherits no other replica identity; or publish it yourself, and give each new partition one"
	case first.UniqueIndex != "":
		return fmt.Sprintf("run: ALTER TABLE %s REPLICA IDENTITY USING INDEX %s;", first.quoted(), sqlname.Quote(first.UniqueIndex))
	case first.HasVirtual:
		return fmt.Sprintf("give it a primary key, and run: ALTER TABLE %s REPLICA IDENTITY DEFAULT;", first.quoted())
	}
	return "give it a primary key that is not deferrable, or run: " + firstFew(lacking, func(c candidate) string {
		return fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL;", c.quoted())
	})
}

// firstFew keeps a message to one line that can be read.
func firstFew[T any](items []T, text func(T) string) string {
	const most = 5
	var texts []string
	for _, item := range items[:min(len(items), most)] {
		texts = append(texts, text(item))
	}
	if len(items) > most {
		texts = append(texts, fmt.Sprintf("(and %d more)", len(items)-most))
	}
	return strings.Join(texts, " ")
}

func (c candidate) unlogged() notice.Fault {
	return notice.Fault{Code: "unlogged", Reason: fmt.Sprintf("table %s is unlogged; run: ALTER TABLE %s SET LOGGED;", c.String(), c.quoted())}
}

// unreadable returns why role cannot read c's rows, if it cannot.
func (c candidate) unreadable(role string) notice.Fault {
	switch {
	case !c.Readable:
		return notice.Fault{Code: "not_readable", Reason: fmt.Sprintf("table %s cannot be read; run: GRANT USAGE ON SCHEMA %s TO %[3]s; GRANT SELECT ON %[4]s TO %[3]s;",
			c.String(), sqlname.Quote(c.Schema), sqlname.Quote(role), c.quoted())}
	case c.RowSecurity:
		return notice.Fault{Code: "not_readable", Reason: fmt.Sprintf("row security would hide rows of table %s from its snapshot; run: ALTER ROLE %s BYPASSRLS;",
			c.String(), sqlname.Quote(role))}
	}
	return notice.Fault{}
}
