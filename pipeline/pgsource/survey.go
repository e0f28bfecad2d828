package pgsource

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/sqlname"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// survey is what one look at the catalog and the topics has found. It is not modified once it is shared.
type survey struct {
	// signal names the message in the log at which the follower is to take it in.
	signal string
	// began is where the log ended as the look began, and every transaction before horizon had ended.
	began, horizon uint64

	inventory inventory
	plan      plan
	secrets   secrets
	tables    map[string]*captured // by name
	topics    map[string]Topic
	facts     map[string]*notice.Facts
}

// captured is a table that should be captured, and what can be done for it.
type captured struct {
	candidate
	member member // zero if it is not published
	// lacking are those of it and its partitions whose updates cannot be published.
	lacking []candidate

	description // zero if it cannot be described
	route       Route
	means       notice.Means
	leaves      []candidate
	shape       *shape

	obstacles []notice.Fault
	// muted says that an obstacle keeps all its records back.
	muted      bool
	unreadable notice.Fault
	finding    notice.Finding
	// usedTopic says that its topic had records when this look published it.
	usedTopic bool
}

func (c *captured) obstruct(code string, mutes bool, format string, args ...any) {
	c.obstacles, c.muted = append(c.obstacles, notice.Fault{Code: code, Reason: fmt.Sprintf(format, args...)}), c.muted || mutes
}

// flows reports whether the table's changes reach its topic.
func (c *captured) flows() bool { return c.member.ID != 0 && !c.muted }

// mixesIdentities reports whether the table claims whole old rows, which some of its partitions do not log.
func (c *captured) mixesIdentities() bool {
	return c.FullIdentity && slices.ContainsFunc(c.leaves, func(leaf candidate) bool { return !leaf.FullIdentity })
}

func (c *capture) means(t *Table, r Route) notice.Means {
	return notice.Means{Topic: r.Topic, Keyless: len(t.Key) == 0, Events: r.Events, Manual: t.isAmong(c.manual), Limit: r.Limit, Archive: c.archive}
}

// readSurvey reads the catalog in one transaction, so that it sees all of a migration or none. It takes
// over from last what is still true.
func (p *publisher) readSurvey(ctx context.Context, last *survey) (*survey, error) {
	s := &survey{tables: map[string]*captured{}}
	var c catalog
	err := p.db.use(ctx, "list the tables", func(ctx context.Context, conn *pgx.Conn) error {
		var began wal.LSN
		if err := conn.QueryRow(ctx, `SELECT pg_current_wal_insert_lsn()::text`).Scan(&began); err != nil {
			return err
		}
		s.began, p.catalog.publication = uint64(began), p.state.oid
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(pgx.Tx) (err error) {
			if err := conn.QueryRow(ctx, `SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint`).Scan(&s.horizon); err != nil {
				return err
			}
			if s.inventory, err = takeInventory(ctx, conn); err != nil {
				return err
			}
			members, err := p.members(ctx, conn)
			if err != nil {
				return err
			}
			s.plan = p.plan(s.inventory, members, last.facts)
			if c, err = p.catalog.read(ctx, conn, s.oids(p.excludes()), nil); err != nil {
				return err
			}
			return c.types.readObjects(ctx, conn)
		})
	})
	if err == nil {
		s.secrets, err = last.secrets.update(p.settings, s.inventory, c)
	}
	for i := 0; i < len(s.plan.tables) && err == nil; i++ {
		t := s.plan.tables[i]
		s.tables[t.String()], err = t, p.inspect(s, c, t, last.tables[t.String()])
	}
	if err == nil {
		s.refuseSharedTopics(last.facts)
	}
	return s, err
}

func (s *survey) oids(all bool) (oids []uint32) {
	for _, w := range s.plan.tables {
		oids = append(oids, w.OID)
	}
	for i := 0; all && i < len(s.inventory.tables); i++ {
		oids = append(oids, s.inventory.tables[i].OID)
	}
	return oids
}

// inspect describes a table, and finds what is in its way.
func (d *describer) inspect(s *survey, cat catalog, c, last *captured) (err error) {
	c.leaves, c.shape = s.inventory.leaves(c.candidate), cat.shapes[c.OID]
	switch c.description, err = d.current(c.candidate, cat, s.secrets); {
	case err != nil:
		err = fmt.Errorf("%w; change the key, or leave the table out with --exclude-tables", err)
	case last != nil && !last.muted && reflect.DeepEqual(c.table, last.table):
		c.table, c.route = last.table, last.route
	default:
		c.route, err = d.format.route(c.table)
	}
	if err != nil && c.route.Events {
		return err
	} else if err != nil {
		c.obstruct("table_refused", true, "%v", err)
		return nil
	}
	c.means = d.means(c.table, c.route)
	if i := slices.IndexFunc(c.leaves, func(leaf candidate) bool { return !leaf.Logged }); i >= 0 && c.Partitioned {
		c.obstacles = append(c.obstacles, c.leaves[i].unlogged())
	}
	lacksKey := func(leaf candidate) bool {
		return len(leaf.Identity) > 0 && slices.ContainsFunc(c.table.keyNames(), func(name string) bool { return !slices.Contains(leaf.Identity, name) })
	}
	if i := slices.IndexFunc(c.leaves, lacksKey); i >= 0 && c.Partitioned && !c.member.InsertsOnly {
		c.obstruct("partition_identity", false, "the replica identity of partition %s lacks the table's key; run: ALTER TABLE %s REPLICA IDENTITY FULL;",
			c.leaves[i].String(), c.leaves[i].quoted())
	}
	var doubted []string
	for _, a := range c.shape.attributes {
		if s.secrets.Doubted.has(a) {
			doubted = append(doubted, sqlname.Display(c.Schema, c.Name, a.Name))
		}
	}
	if len(doubted) > 0 {
		c.obstruct("doubtful_columns", false, "columns that may be copies of excluded ones are left out; name each in --exclude-columns or --keep-columns: %s", strings.Join(doubted, ","))
	}
	return nil
}

// refuseSharedTopics leaves a topic to the one table that has had it, if there is just one, unless
// the format means them to share it.
func (s *survey) refuseSharedTopics(known map[string]*notice.Facts) {
	byTopic := map[string][]*captured{}
	for _, c := range s.plan.tables {
		if c.route.Topic != "" {
			byTopic[c.route.Topic] = append(byTopic[c.route.Topic], c)
		}
	}
	for topic, tables := range byTopic {
		if len(tables) > 1 && slices.ContainsFunc(tables, func(c *captured) bool { return c.route.MayShare || c.route.Limit != "" }) {
			for _, c := range tables {
				c.means.Limit = cmp.Or(c.means.Limit, "other tables share its topic")
			}
			continue
		}
		owners := slices.DeleteFunc(slices.Clone(tables), func(c *captured) bool {
			return known[c.String()] == nil || known[c.String()].Member == 0 || known[c.String()].Gone != 0
		})
		for _, c := range tables {
			if len(tables) > 1 && (len(owners) != 1 || owners[0] != c) {
				c.obstruct("shared_topic", true, "tables %s would share topic %s, where their keys would collide; rename all but one, or leave them out with --exclude-tables",
					firstFew(tables, (*captured).String), topic)
			}
		}
	}
}

// forNotice returns what package notice needs to know. opaque says that a TRUNCATE, or a time as an
// unlogged table, would leave no trace in the log.
func (c *captured) forNotice(topic Topic, opaque bool, horizon uint64) *notice.Table {
	t := &notice.Table{
		OID: c.OID, Highest: c.shape.highest, Dropped: c.shape.dropped, Partitioned: c.Partitioned, Opaque: opaque || c.member.ID == c.OID,
		Route: c.route.Topic + " " + c.route.Settings, TopicPartitions: topic.Partitions, Horizon: uint32(horizon), Constraint: c.shape.constraint,
		Comparable: c.means.Comparable(),
	}
	if topic.ID != [16]byte{} {
		t.TopicID = crc32.ChecksumIEEE(topic.ID[:]) | 1
	}
	if c.flows() {
		t.Member = c.member.ID
	}
	filled := map[string]bool{}
	for _, leaf := range c.leaves {
		l := notice.Leaf{OID: leaf.OID, File: leaf.File, Attached: leaf.Attached, Spans: leaf.Spans, Born: leaf.Born, Default: leaf.isDefault()}
		if l.Bound = crc32.ChecksumIEEE([]byte(leaf.Bound)); c.member.InsertsOnly && !c.route.Events {
			l.Unpublished = leaf.Writes
		}
		for _, name := range leaf.Filled {
			filled[name] = true
		}
		t.Leaves = append(t.Leaves, l)
	}
	if c.table == nil {
		return t
	}
	logged := c.table.loggedColumns()
	for i, a := range c.columns {
		column := notice.Column{Number: a.Number, Name: a.Name, Logged: logged[i], Version: a.Version, Filled: a.Filled || a.Generated || a.Counts || a.NotNull || filled[a.Name]}
		c.types.signature(&column, c.table.Columns[i].Type)
		t.Columns = append(t.Columns, column)
	}
	t.Key, t.Deferrable = c.table.keyNames(), c.deferrable
	return t
}

// doubt has each topic compared with its table, where that can be done. A checkpoint that was lost
// may have held a repair. Any other table is in doubt if it has a new file, as after a TRUNCATE.
func (s *survey) doubt(pos *position) {
	book := pos.book()
	for name, c := range s.tables {
		old := pos.Tables.byName[name]
		rewritten := old != nil && !slices.EqualFunc(old.Leaves, s.facts[name].Leaves, func(a, b notice.Leaf) bool { return a.File == b.File })
		if m := c.means; c.flows() && (rewritten || m.Comparable()) {
			book.Note(name).Due.Merge(notice.Need{Compare: true, Sweep: rewritten || !m.Archive, Why: "the checkpoint store has lost a write"})
		}
	}
	pos.Notes = pack(book.Notes)
}
