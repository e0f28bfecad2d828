package pgsource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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
}

func (p publicationState) madeFor(slot string) bool { return p.comment == ownerComment+slot }

func loadPublication(ctx context.Context, db *sharedConn, name string) (p publicationState, err error) {
	err = db.scan(ctx, "look for the publication", `SELECT oid, coalesce(obj_description(oid, 'pg_publication'), ''),
		pubinsert AND pubupdate AND pubdelete, to_jsonb(p) @> '{"pubgencols": "s"}' FROM pg_publication p WHERE pubname = $1`,
		[]any{name}, &p.oid, &p.comment, &p.complete, &p.generated)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return p, err
}

// member is a table in a publication.
type member struct {
	// ID is new whenever the table enters a publication, so a table that was out of it
	// for a while, and has changes missing from the log, is snapshotted again.
	ID, Table   uint32
	Publication uint32
	InsertsOnly bool
}

const (
	ownMembersQuery = `SELECT r.oid, prrelid, p.oid, NOT pubupdate
		FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = ANY($1)`
	otherMembersQuery = `SELECT coalesce(r.oid, t.relid), t.relid, p.oid, NOT pubupdate
		FROM pg_publication p CROSS JOIN pg_get_publication_tables(p.pubname::text) t
		LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = t.relid WHERE pubname = ANY($1)`
)

// publisher keeps the publication in step with the database's tables.
//
// It lists tables one by one. FOR ALL TABLES would take in a new table that has no
// replica identity, whose updates would then fail. Such tables go into a second
// publication, which has no updates or deletes.
type publisher struct {
	*settings
	db     *sharedConn
	facts  serverFacts
	state  publicationState
	warned map[string]bool
}

// managed reports whether the publication is ours, or will be.
func (p *publisher) managed() bool { return p.state.oid == 0 || p.state.madeFor(p.slot) }

func (p *publisher) names() []string {
	if p.managed() {
		return []string{p.publication, p.publication + insertsSuffix}
	}
	return []string{p.publication}
}

func (p *publisher) members(ctx context.Context) ([]member, error) {
	query := otherMembersQuery
	if p.managed() {
		query = ownMembersQuery
	}
	return list[member](ctx, p.db, "list the published tables", query, p.names())
}

// plan is what should be captured, and what it takes to get there.
type plan struct {
	tables     []candidate
	statements []string
	// refusals are the tables that should be captured and cannot be.
	refusals []string
}

// phase says how much a plan may change and must insist on.
type phase int

const (
	firstStart phase = iota // any refusal is an error
	restart                 // a refusal is an error if the table was named
	running                 // no refusal is an error, and a renamed table stays
	preview                 // no refusal is an error
)

// insists reports whether a table that cannot be published is an error.
func (p *publisher) insists(when phase) bool {
	return when == firstStart || when == restart && len(p.tables) > 0
}

func (p *publisher) plan(ctx context.Context, inv inventory, when phase) (plan plan, _ error) {
	members, err := p.members(ctx)
	if err != nil {
		return plan, err
	}
	published := map[uint32]member{}
	for _, m := range members {
		published[m.Table] = m
	}
	named := map[uint32]bool{}
	for _, name := range p.tables {
		if c, found := inv.find(name); found {
			named[c.OID] = true
		} else {
			plan.refusals = append(plan.refusals, fmt.Sprintf("table %s does not exist in database %s; create it, or correct its name;", name, p.facts.database))
		}
	}
	for _, c := range inv.tables {
		m, isMember := published[c.OID]
		wanted := named[c.OID]
		switch {
		case len(p.tables) > 0:
			wanted = wanted || isMember && p.managed() && when == running
		case p.managed():
			wanted = c.Parent == 0 && c.Logged && !c.OfExtension && !c.OfStore
		default:
			wanted = isMember && !c.OfStore
		}
		if wanted {
			p.planTable(&plan, inv, c, m, when)
		} else if isMember && p.managed() {
			plan.statements = append(plan.statements, p.alter(m.InsertsOnly, "DROP", c))
		}
	}
	if len(plan.refusals) > 0 && p.insists(when) {
		return plan, setupErrorf("%s", strings.TrimSpace(firstFew(plan.refusals, func(s string) string { return s })))
	}
	for _, refusal := range plan.refusals {
		p.warn("a table is not captured", "why", refusal)
	}
	return plan, nil
}

// planTable plans for a table that is wanted. m is zero if it is not published.
func (p *publisher) planTable(plan *plan, inv inventory, c candidate, m member, when phase) {
	isMember, lacking := m.ID != 0, inv.unidentified(c)
	if c.KeylessParent && p.managed() {
		lacking = []candidate{c}
	}
	insertsOnly := len(lacking) > 0
	moving := p.managed() && (!isMember || m.InsertsOnly != insertsOnly)
	skipped := p.noSnapshot && (when == firstStart || when == restart && len(p.tables) > 0)
	refusal := c.obstacle(p.facts.role, moving, !skipped && (!isMember || when == firstStart))
	switch {
	case refusal != "":
	case !isMember && !p.managed():
		refusal = fmt.Sprintf("table %s is not in the publication; run: ALTER PUBLICATION %s ADD TABLE %s;", c.display(), sqlname.Quote(p.publication), c.quoted())
	case !isMember && insertsOnly && len(p.tables) > 0:
		refusal = fmt.Sprintf("table %s has no replica identity, so publishing it would make its updates fail; %s", c.display(), identityAdvice(lacking))
	}
	if refusal != "" {
		if plan.refusals = append(plan.refusals, refusal); isMember && !c.OfStore {
			plan.tables = append(plan.tables, c) // its changes still come
		}
		return
	}
	plan.tables = append(plan.tables, c)
	switch {
	case insertsOnly && p.managed():
		p.warn("a table has no replica identity, so its updates and deletes are not captured", "table", c.display(), "advice", identityAdvice(lacking))
	case insertsOnly && p.state.complete:
		p.warn("a published table has no replica identity, so PostgreSQL refuses its updates and deletes", "table", c.display(), "advice", identityAdvice(lacking))
	}
	if moving && isMember {
		plan.statements = append(plan.statements, p.alter(m.InsertsOnly, "DROP", c)+p.alter(insertsOnly, "ADD", c))
	} else if moving {
		plan.statements = append(plan.statements, p.alter(insertsOnly, "ADD", c))
	}
}

func (p *publisher) alter(insertsOnly bool, verb string, c candidate) string {
	name := p.publication
	if insertsOnly {
		name += insertsSuffix
	}
	return fmt.Sprintf("ALTER PUBLICATION %s %s TABLE ONLY %s;", sqlname.Quote(name), verb, c.quoted())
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

// apply carries a plan out, and returns the members to capture. Where a refusal would
// be no error, a statement that fails waits for the next plan: a migration may hold its
// table's lock, or have changed the table since this plan was made.
func (p *publisher) apply(ctx context.Context, plan plan, when phase) ([]member, error) {
	batch := 100 // each statement holds a lock until its batch commits
	if when == running {
		batch = 1
	}
	for statements := range slices.Chunk(plan.statements, batch) {
		switch err := p.db.exec(ctx, "update the publication", strings.Join(statements, "")); {
		case sqlState(err) != "" && !p.insists(when):
			p.warn("the publication could not be updated, and will be tried again", "error", err)
		case metDDL(err):
			return nil, retriable("postgres_busy", err)
		case err != nil:
			return nil, err
		}
	}
	wanted := map[uint32]bool{}
	for _, c := range plan.tables {
		wanted[c.OID] = true
	}
	members, err := p.members(ctx)
	return slices.DeleteFunc(members, func(m member) bool { return !wanted[m.Table] }), err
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
	case p.state.oid != 0 && !p.state.complete:
		p.warn("the publication leaves out inserts, updates or deletes", "publication", p.publication)
	}
	return nil
}
