package pgsource

import (
	"context"
	"fmt"
	"strings"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// candidate is one of the database's tables, with all that decides whether it can be captured.
type candidate struct {
	OID uint32
	TableName
	Parent                 uint32 // of a partition
	Logged                 bool
	OfExtension, OfStore   bool
	Owned, Readable        bool
	RowSecurity            bool
	Identified, HasVirtual bool
	// KeylessParent is a partitioned table without a primary key. Its new partitions will
	// have no replica identity, whatever its own is.
	KeylessParent bool
	File          uint32 // which a TRUNCATE replaces
}

// isStoreTable is a condition on c, a row of pg_class, that finds the tables of package pgstore.
const isStoreTable = `(c.relname IN ('checkpoints', 'checkpoints_format') AND EXISTS (
	SELECT FROM pg_class WHERE relnamespace = c.relnamespace AND relname = 'checkpoints_format'))`

// Since PostgreSQL 18, a FULL identity with a virtual column makes updates fail like none.
const candidatesQuery = `SELECT c.oid, nspname, relname,
	coalesce((SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND relispartition), 0),
	relpersistence = 'p',
	EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e'),
	` + isStoreTable + `,
	pg_has_role(relowner, 'USAGE'),
	coalesce(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'), false),
	relrowsecurity AND row_security_active(c.oid),
	CASE relreplident WHEN 'f' THEN NOT virtual ELSE EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate
		AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident ELSE false END) END,
	virtual,
	relkind = 'p' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),
	relfilenode
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
	LATERAL (SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v')) v(virtual)
WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
ORDER BY nspname, relname`

func (n TableName) display() string { return sqlname.Display(n.Schema, n.Name) }
func (n TableName) quoted() string  { return sqlname.Quote(n.Schema, n.Name) }

// inventory is the database's tables at one moment.
type inventory struct {
	tables     []candidate
	partitions map[uint32][]candidate
}

func takeInventory(ctx context.Context, db *sharedConn) (inv inventory, err error) {
	inv.tables, err = list[candidate](ctx, db, "list the tables", candidatesQuery)
	inv.partitions = map[uint32][]candidate{}
	for _, c := range inv.tables {
		inv.partitions[c.Parent] = append(inv.partitions[c.Parent], c)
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

// unidentified returns those of c and its partitions that lack a replica identity. To
// publish their updates or deletes would make the application's statements fail.
func (inv inventory) unidentified(c candidate) (lacking []candidate) {
	if !c.Identified {
		lacking = append(lacking, c)
	}
	for _, partition := range inv.partitions[c.OID] {
		lacking = append(lacking, inv.unidentified(partition)...)
	}
	return lacking
}

// identityAdvice returns the SQL that gives tables a replica identity.
func identityAdvice(lacking []candidate) string {
	if lacking[0].KeylessParent {
		return "give it a primary key, since a new partition inherits no other replica identity; or publish it yourself, and give each new partition one"
	}
	if lacking[0].HasVirtual {
		return fmt.Sprintf("give it a primary key, and run: ALTER TABLE %s REPLICA IDENTITY DEFAULT;", lacking[0].quoted())
	}
	return "give it a primary key, or run: " + firstFew(lacking, func(c candidate) string {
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

// obstacle returns why role cannot capture c, and the SQL that mends that, or "".
func (c candidate) obstacle(role string, publishing, snapshotting bool) string {
	switch {
	case c.OfStore:
		return fmt.Sprintf("table %s holds pawl's checkpoints, and is never captured;", c.display())
	case !c.Logged:
		return fmt.Sprintf("table %s is unlogged; run: ALTER TABLE %s SET LOGGED;", c.display(), c.quoted())
	case publishing && !c.Owned:
		return fmt.Sprintf("only its owner can publish table %s; run: ALTER TABLE %s OWNER TO %s;", c.display(), c.quoted(), sqlname.Quote(role))
	case snapshotting && !c.Readable:
		return fmt.Sprintf("table %s cannot be read; run: GRANT USAGE ON SCHEMA %s TO %[3]s; GRANT SELECT ON %[4]s TO %[3]s;",
			c.display(), sqlname.Quote(c.Schema), sqlname.Quote(role), c.quoted())
	case snapshotting && c.RowSecurity:
		return fmt.Sprintf("row security would hide rows of table %s from its snapshot; run: ALTER ROLE %s BYPASSRLS;", c.display(), sqlname.Quote(role))
	}
	return ""
}
