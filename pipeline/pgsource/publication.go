package pgsource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// ownerComment marks the publications that the source has made, and may alter and drop.
const ownerComment = "Managed by pawl for slot "

// publicationState is a row of pg_publication. Its zero value means that there is none.
type publicationState struct {
	oid       uint32
	comment   string
	complete  bool // it has inserts, updates and deletes
	generated bool // it has stored generated columns
	truncates bool
}

func (p publicationState) madeFor(slot string) bool { return p.comment == ownerComment+slot }

func loadPublication(ctx context.Context, db *sharedConn, name string) (p publicationState, err error) {
	err = db.scan(ctx, "look for the publication", `SELECT oid, coalesce(obj_description(oid, 'pg_publication'), ''),
		pubinsert AND pubupdate AND pubdelete, to_jsonb(p) @> '{"pubgencols": "s"}', pubtruncate FROM pg_publication p WHERE pubname = $1`,
		[]any{name}, &p.oid, &p.comment, &p.complete, &p.generated, &p.truncates)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return p, err
}

// member is a table in a publication.
type member struct {
	// ID is new whenever the table enters a publication, so a table that was out of it
	// for a while, and has changes missing from the log, is snapshotted again.
	// A table that is published with its whole schema or database has its own OID here.
	ID, Table   uint32
	InsertsOnly bool
}

const (
	ownMembersQuery = `SELECT r.oid, prrelid, NOT pubupdate
		FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = ANY($1)`
	otherMembersQuery = `SELECT coalesce(r.oid, t.relid), t.relid, NOT (pubupdate AND pubdelete)
		FROM pg_publication p CROSS JOIN pg_get_publication_tables(p.pubname::text) t
		LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = t.relid WHERE pubname = ANY($1)`
)

// publisher keeps the publication in step with the database's tables.
//
// It lists tables one by one. FOR ALL TABLES would take in a new table that has no
// replica identity, whose updates would then fail. Such tables go into a second
// publication, which has no updates or deletes.
type publisher struct {
	describer
	db     *sharedConn
	state  publicationState
	warned map[string]bool
	// failing has the tables whose statement has failed, and since when.
	failing map[uint32]time.Time
}

// managed reports whether the publication is ours, or will be.
func (p *publisher) managed() bool { return p.state.oid == 0 || p.state.madeFor(p.slot) }

func (p *publisher) names() []string {
	if p.managed() {
		return []string{p.publication, p.publication + insertsSuffix}
	}
	return []string{p.publication}
}

// members returns the published tables, by OID.
func (p *publisher) members(ctx context.Context, conn *pgx.Conn) (map[uint32]member, error) {
	query := otherMembersQuery
	if p.managed() {
		query = ownMembersQuery
	}
	all, err := collect[member](ctx, conn, query, p.names())
	byTable := map[uint32]member{}
	for _, m := range all {
		byTable[m.Table] = m
	}
	return byTable, err
}

// warn logs each warning once in an attempt.
func (p *publisher) warn(message string, args ...any) {
	if key := fmt.Sprint(message, args); !p.warned[key] {
		if p.warned == nil {
			p.warned = map[string]bool{}
		}
		p.warned[key] = true
		p.logger.Warn(message, args...)
	}
}

// create makes the publications, empty, if they are missing.
func (p *publisher) create(ctx context.Context) (err error) {
	// From PostgreSQL 18 on, updates fail if the replica identity has an unpublished generated column.
	const withGenerated = "publish_generated_columns = stored"
	var statements string
	for i, name := range p.names() {
		options := "publish_via_partition_root"
		if i > 0 {
			options += ", publish = 'insert, truncate'"
		}
		if p.state.oid == 0 {
			statements += fmt.Sprintf("CREATE PUBLICATION %s WITH (%s); COMMENT ON PUBLICATION %[1]s IS '%[3]s';", sqlname.Quote(name), options, ownerComment+p.slot)
		}
		if p.facts.version >= 180000 && p.managed() && !p.state.generated {
			statements += fmt.Sprintf("ALTER PUBLICATION %s SET (%s);", sqlname.Quote(name), withGenerated)
		}
	}
	if statements == "" {
		return nil
	}
	if err = p.db.exec(ctx, "create the publication", statements); sqlState(err) == stateNoPrivilege && p.state.oid == 0 {
		return setupErrorf("role %s may not create a publication; run: GRANT CREATE ON DATABASE %s TO %s;",
			p.facts.role, sqlname.Quote(p.facts.database), sqlname.Quote(p.facts.role))
	}
	if err == nil {
		p.state, err = loadPublication(ctx, p.db, p.publication)
	}
	return err
}

// apply carries a plan's edits out. After the first start, one that fails waits for the next plan:
// a migration may hold its table's lock, or have changed the table since this plan was made.
func (p *publisher) apply(ctx context.Context, edits []edit, firstStart bool) error {
	batch := 1
	if firstStart {
		batch = 100 // each statement holds a lock until its batch commits
	}
	failing := map[uint32]time.Time{}
	for edits := range slices.Chunk(edits, batch) {
		var statements string
		for _, e := range edits {
			if e.adds && !firstStart && p.facts.losesAddedTables() { // writers queue behind this lock, so it does not wait long
				statements += "SET LOCAL lock_timeout = '200ms'; LOCK " + e.table.clause() + " IN SHARE ROW EXCLUSIVE MODE;"
			}
			statements += e.statements
		}
		switch err, oid := p.db.exec(ctx, "update the publication", statements), edits[0].table.OID; {
		case sqlState(err) != "" && !firstStart:
			if failing[oid] = p.failing[oid]; failing[oid].IsZero() {
				failing[oid] = time.Now()
			}
			p.warn("the publication could not be updated, and will be tried again", "error", err)
		case metDDL(err):
			return retriable("postgres_busy", err)
		case err != nil:
			return err
		}
	}
	p.failing = failing
	return nil
}

// check compares the publication with the checkpoint and the slot.
func (p *publisher) check(from position, slot slotState) error {
	switch {
	case from.LSN != 0 && p.state.oid == 0:
		return gapErrorf("publication %s does not exist; correct its name if the stream has used another", p.publication)
	case from.LSN != 0 && p.state.oid != from.Publication:
		return gapErrorf("publication %s is not the one that the stream has used; correct its name, unless it was dropped and made again", p.publication)
	case slot.exists && p.state.oid == 0:
		return setupErrorf("slot %s exists but publication %s does not, and a slot cannot read a younger publication; "+
			"name the slot's own publication, or another slot, or run: SELECT pg_drop_replication_slot('%[1]s');", p.slot, p.publication)
	case !p.managed() && strings.HasPrefix(p.state.comment, ownerComment):
		return setupErrorf("publication %s belongs to the stream on slot %s; give each stream its own", p.publication, p.state.comment[len(ownerComment):])
	case from.LSN == 0 && !p.managed() && len(p.tables) == 0 && p.tableFilter == nil && !p.wholePublication:
		return setupErrorf("pawl did not make publication %s, which may have tables and columns that its earlier reader left out; "+
			"name what is wanted with --tables or --include-tables and --exclude-columns, or pass --whole-publication", p.publication)
	case p.state.oid != 0 && !p.state.complete:
		p.warn("the publication leaves out inserts, updates or deletes", "publication", p.publication)
	}
	return nil
}
