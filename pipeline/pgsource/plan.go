package pgsource

import (
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
)

// plan is what should be captured, and what it takes to get there.
type plan struct {
	tables []*captured // in the order of their names
	edits  []edit
	// missing are the names given to WithTables that no table has.
	missing []sqlname.Name
	// refusals stop a first start.
	refusals []string
}

// edit changes the publications for one table.
type edit struct {
	table      candidate
	statements string
	adds       bool
}

// publishPatience is how long locks may keep a table out of the publication before it is out of sync.
const publishPatience = time.Minute

// allows reports whether a name passes the filter, and is either named or no tool's working table.
func (s *settings) allows(name TableName) bool {
	return (s.tableFilter == nil || s.tableFilter(name)) && (name.isAmong(s.tables) || !workingTables.MatchString(name.Schema+"."+name.Name))
}

// plan chooses the tables. One that was captured, by known, stays wanted when it can no longer be.
func (p *publisher) plan(inv inventory, members map[uint32]member, known map[string]*notice.Facts) (plan plan) {
	named, below := map[uint32]bool{}, map[uint32]bool{}
	for _, name := range p.tables {
		c, found := inv.find(name)
		if named[c.OID] = found; !found {
			plan.missing = append(plan.missing, name)
			continue
		}
		for _, child := range inv.descendants(c) {
			below[child.OID] = true
		}
	}
	covered := map[uint32]bool{} // published under a partitioned table's name
	for _, c := range inv.tables {
		if p.unpublished && c.Partitioned && members[c.OID].ID != 0 {
			for _, partition := range inv.descendants(c) {
				covered[partition.OID] = true
			}
		}
	}
	for _, c := range inv.tables {
		m, isMember := members[c.OID]
		wasCaptured := known[c.String()] != nil && known[c.String()].Gone == 0 && !c.Partition
		isUnit := !c.Partition
		if p.partitionsAsTables {
			isUnit = !c.Partitioned
		}
		var chosen bool
		switch {
		case len(p.tables) > 0:
			chosen = named[c.OID] || below[c.OID] && (!c.Partition || isMember && !p.managed())
		case p.managed():
			chosen = isUnit && (c.Logged || wasCaptured) && !c.OfExtension && !c.OfStore
		default:
			chosen = (isMember || wasCaptured || p.unpublished && isUnit && c.Logged && !c.OfExtension && !covered[c.OID]) && !c.OfStore
		}
		// Someone else's publication may have a partitioned table's rows under its partitions' names.
		if chosen && !isMember && !p.managed() && c.Partitioned {
			chosen = !slices.ContainsFunc(inv.descendants(c), func(c candidate) bool { return members[c.OID].ID != 0 })
		}
		if chosen && p.allows(c.TableName) {
			p.planTable(&plan, inv, &captured{candidate: c, member: m}, named[c.OID])
		} else if isMember && p.managed() {
			plan.edits = append(plan.edits, edit{table: c, statements: p.alter(m.InsertsOnly, "DROP", c)})
		}
	}
	return plan
}

func (p *publisher) planTable(plan *plan, inv inventory, w *captured, named bool) {
	c, isMember := w.candidate, w.member.ID != 0
	if w.lacking = inv.unidentified(c); c.KeylessParent && p.managed() {
		w.lacking = []candidate{c}
	}
	insertsOnly := len(w.lacking) > 0
	moving := p.managed() && (!isMember || w.member.InsertsOnly != insertsOnly)
	const unpublished = "not_published"
	switch since, failing := p.failing[c.OID]; {
	case c.OfStore:
		plan.refusals = append(plan.refusals, fmt.Sprintf("table %s holds pawl's checkpoints, and is never captured;", c.String()))
		return
	case !c.Logged:
		w.obstacles = append(w.obstacles, c.unlogged())
	case moving && !c.Owned && p.state.oid != 0:
		w.obstruct(unpublished, false, "only its owner can publish table %s; leave it out with --exclude-tables, or have a superuser run: %s", c.String(), p.move(w))
	case moving && !c.Owned:
		w.obstruct(unpublished, false, "only its owner can publish table %s; leave it out with --exclude-tables or --exclude-schemas, "+
			"or have its owner create a publication, and name that with --publication;", c.String())
	case !isMember && !p.managed():
		w.obstruct(unpublished, false, "table %s is not in the publication; run: ALTER PUBLICATION %s ADD TABLE %s;", c.String(), sqlname.Quote(p.publication), c.quoted())
	case moving:
		if plan.edits = append(plan.edits, edit{c, p.move(w), true}); failing && time.Since(since) > publishPatience {
			w.obstruct(unpublished, false, "table %s cannot be published while other transactions hold locks on it; end them", c.String())
		}
	}
	switch w.unreadable = c.unreadable(p.facts.role); {
	case len(w.obstacles) > 0:
		plan.refusals = append(plan.refusals, w.obstacles[0].Reason)
	case w.unreadable.Code != "" && !p.noSnapshot:
		plan.refusals = append(plan.refusals, w.unreadable.Reason)
	case insertsOnly && named && !isMember:
		plan.refusals = append(plan.refusals, fmt.Sprintf("table %s has no replica identity, so publishing it would make its updates fail; %s", c.String(), identityAdvice(w.lacking)))
	}
	switch {
	case insertsOnly && p.managed():
		p.warn("a table has no replica identity, so an update or a delete would put it out of sync", "table", c.String(), "advice", identityAdvice(w.lacking))
	case insertsOnly && p.state.complete:
		p.warn("a published table has no replica identity, so PostgreSQL refuses its updates and deletes", "table", c.String(), "advice", identityAdvice(w.lacking))
	}
	plan.tables = append(plan.tables, w)
}

// move returns the statements that put a table into the publication that is right for it.
func (p *publisher) move(w *captured) (statements string) {
	if w.member.ID != 0 {
		statements = p.alter(w.member.InsertsOnly, "DROP", w.candidate)
	}
	return statements + p.alter(len(w.lacking) > 0, "ADD", w.candidate)
}

func (p *publisher) alter(insertsOnly bool, verb string, c candidate) string {
	name := p.publication
	if insertsOnly {
		name += insertsSuffix
	}
	return fmt.Sprintf("ALTER PUBLICATION %s %s TABLE ONLY %s;", sqlname.Quote(name), verb, c.quoted())
}
