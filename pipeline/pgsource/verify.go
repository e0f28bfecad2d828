package pgsource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline/pgsource/internal/keyset"
)

// Comparison is how a topic differs from its table.
type Comparison struct {
	Table TableName
	Topic string
	Rows  int64
	// Missing counts the rows that have no record, Stale those whose latest record differs, and Extra
	// the keys that have no row.
	Missing, Stale, Extra int64
	// Changing counts the keys that were written during the comparison, and Unknown those that cannot
	// be judged, for a reason in Notes. Neither is a difference.
	Changing, Unknown int64
	// Notes says what could not be known, or why the table was not compared.
	Notes []string
	// OutOfSync is the stream's own reason, if it has declared the table out of sync.
	OutOfSync string
}

// Verify compares each captured table with its topic, while the stream runs and both are being written. The format and
// the options must be the stream's. It changes neither, but writes a few signals to the log.
//
// checkpoint returns the stream's stored position, or "" if that is not at hand. With it, Verify waits for
// a table's repair to end, and so takes no migration for a difference. It also waits for the stream
// to catch up, until ctx ends or checkpoint fails.
func Verify(ctx context.Context, config *pgx.ConnConfig, format Format, topics Topics, checkpoint func(context.Context) (string, error), opts ...Option) (all []Comparison, _ error) {
	err := administer(ctx, config, quiet(opts), func(p *publisher, slot slotState) (err error) {
		if err := p.readBack(format, topics); err != nil {
			return err
		}
		if !slot.exists && !p.snapshotOnly { // which needs none once it has ended
			return fmt.Errorf("slot %s does not exist, so there is no stream to verify", p.slot)
		}
		if p.facts, err = loadServerFacts(ctx, p.db); err != nil {
			return err
		}
		v := &verifier{publisher: p, checkpoint: checkpoint}
		defer func() { closeConn(v.conn) }()
		all, err = v.run(ctx)
		return err
	})
	slices.SortFunc(all, func(a, b Comparison) int { return strings.Compare(a.Table.String(), b.Table.String()) })
	return all, err
}

const (
	// Small tables are compared together, so that they share one wait for the stream.
	batchRows, batchTables = 200_000, 200
	// verifyTries is how often a table is read that a migration has changed meanwhile.
	verifyTries = 3
)

type verifier struct {
	publisher  *publisher
	checkpoint func(context.Context) (string, error)
	conn       *pgx.Conn

	pos     position // zero if it is not at hand
	stopped bool     // no process runs the stream
}

func (v *verifier) run(ctx context.Context) (all []Comparison, _ error) {
	if err := v.catchUp(ctx); err != nil {
		return nil, err
	}
	tries := map[string]int{}
	for last := (&survey{secrets: v.pos.secrets}); ; {
		if last.facts = v.pos.Tables.byName; v.pos.LSN != 0 {
			last.secrets = v.pos.secrets
		}
		s, err := v.publisher.readSurvey(ctx, last)
		if err != nil {
			return nil, err
		}
		last = s
		left := slices.DeleteFunc(slices.Clone(s.plan.tables), func(c *captured) bool { return tries[c.String()] > verifyTries })
		if len(left) == 0 {
			return append(all, v.withoutTable(s)...), nil
		}
		done, err := v.compareSome(ctx, s, left, tries)
		if err != nil {
			return nil, err
		}
		for _, result := range done {
			all, tries[result.Table.String()] = append(all, result), verifyTries+1
		}
	}
}

// withoutTable returns the names that are out of sync and have no table.
func (v *verifier) withoutTable(s *survey) (all []Comparison) {
	for name := range v.pos.Notes.byName {
		if why := v.outOfSync(name); s.tables[name] == nil && why != "" {
			all = append(all, Comparison{Table: parseDisplayed(name), OutOfSync: why})
		}
	}
	return all
}

func (v *verifier) outOfSync(name string) string {
	book := v.pos.book()
	if faults := book.Faults(name); len(faults) > 0 {
		return faults[0].Reason
	}
	return ""
}

// repairing reports whether the stream is at work on a table.
func (v *verifier) repairing(c *captured) bool {
	name := c.String()
	r, n, facts := v.pos.Pending.byName[name], v.pos.Notes.byName[name], v.pos.Tables.byName[name]
	return !v.stopped && facts != nil && facts.Member != 0 && (r != nil && r.Stuck.Code == "" || n != nil && n.Due.Any())
}

// whyNot returns why a table cannot be compared, or "".
func (v *verifier) whyNot(c *captured, tries int) string {
	switch {
	case c.muted:
		return c.obstacles[len(c.obstacles)-1].Reason
	case c.means.Limit != "":
		return c.means.Limit
	case c.means.Keyless:
		return "it has no key"
	case c.unreadable.Code != "":
		return c.unreadable.Reason
	case tries == verifyTries:
		return "it was migrated or repaired each time that it was read"
	}
	return ""
}

// compareSome compares the next tables, and returns the results that hold.
func (v *verifier) compareSome(ctx context.Context, s *survey, tables []*captured, tries map[string]int) (done []Comparison, _ error) {
	var ready []*captured
	var topics []string
	for _, c := range tables {
		if why := v.whyNot(c, tries[c.String()]); why != "" {
			done = append(done, Comparison{Table: c.TableName, Topic: c.route.Topic, OutOfSync: v.outOfSync(c.String()), Notes: []string{"not compared: " + why}})
		} else if !v.repairing(c) && len(ready) < batchTables {
			ready, topics = append(ready, c), append(topics, c.route.Topic)
		}
	}
	if len(ready) == 0 && len(done) == 0 {
		sleep(ctx, 2*tickInterval)
		return nil, v.refresh(ctx)
	}
	before, err := v.publisher.describeTopics(ctx, topics, true)
	if err != nil {
		return nil, err
	}
	var batch []*comparison
	for i, rows := 0, int64(0); i < len(ready) && rows < batchRows; i++ {
		t := ready[i]
		c := &comparison{capture: v.publisher.capture, table: t, topic: t.route.Topic, boundary: before[t.route.Topic].End, keys: keyset.New()}
		defer func() { c.keys.Close() }()
		r := &reader{ctx: ctx, describer: v.publisher.describer, conn: v.conn, target: t.candidate, hasty: true, secrets: func() secrets { return s.secrets }, waitFor: func(string) {}}
		err := c.readTable(r)
		if v.conn, tries[t.String()] = r.conn, tries[t.String()]+1; err == nil {
			batch, rows = append(batch, c), rows+c.rows
		} else if !errors.Is(err, errMoved) {
			return nil, err
		}
	}
	if err := v.catchUp(ctx); err != nil {
		return nil, err
	}
	after, err := v.publisher.describeTopics(ctx, topics, true)
	for i := 0; i < len(batch) && err == nil; i++ {
		c := batch[i]
		facts := v.pos.Tables.byName[c.table.String()]
		if moved := !v.stopped && facts != nil && (facts.Gone != 0 || facts.OID != c.table.OID); !moved && !v.repairing(c.table) && before[c.topic].ID == after[c.topic].ID {
			var result Comparison
			result, err = v.conclude(ctx, c, after[c.topic])
			done = append(done, result)
		}
	}
	return done, err
}

// conclude reads the topic, and counts as unknown each difference that can have an innocent cause.
func (v *verifier) conclude(ctx context.Context, c *comparison, topic Topic) (r Comparison, err error) {
	if topic.Partitions > 0 {
		err = c.readTopic(ctx, nil, topic.End)
	}
	if err == nil {
		err = c.judge()
	}
	if err != nil {
		return r, fmt.Errorf("read topic %s: %w", c.topic, err)
	}
	name := c.table.String()
	r = Comparison{Table: c.table.TableName, Topic: c.topic, Rows: c.rows, Missing: c.missing, Stale: c.stale, Extra: c.extra.Len(), Changing: c.changing, OutOfSync: v.outOfSync(name)}
	excuse := func(count *int64, why string) {
		if *count > 0 {
			r.Notes, r.Unknown, *count = append(r.Notes, fmt.Sprintf("%d %s", *count, why)), r.Unknown+*count, 0
		}
	}
	excuse(&c.unwritable, "rows have a value that the format cannot hold")
	if topic.Expires && slices.ContainsFunc(topic.Start, func(start int64) bool { return start > 0 }) {
		excuse(&r.Missing, "rows have no record, which retention may have removed")
		r.Notes = append(r.Notes, "retention has removed records, so consumers may have keys that cannot be seen here")
	}
	if v.publisher.placeholders && slices.ContainsFunc(c.table.columns, func(a attribute) bool { return c.table.types.holdsAnything(a.TypeOID) }) {
		excuse(&r.Stale, "rows differ from their records, which may hold placeholders")
	}
	if n := v.pos.Notes.byName[name]; v.publisher.archive && (v.pos.LSN == 0 || n != nil && n.Archived) {
		excuse(&r.Extra, "keys have no row, which a skipped TRUNCATE may explain")
	}
	if c.table.Partitioned && r.Extra > 0 {
		retained, err := v.retained(ctx, c)
		if r.Extra -= retained; err != nil {
			return r, err
		}
		excuse(&retained, "keys have no row, and may be those of partitions that were dropped or detached")
	}
	if r.Missing+r.Stale+r.Extra > 0 && v.stopped {
		r.Notes = append(r.Notes, "the stream is not running, so the changes that it has yet to send count as differences")
	} else if r.Missing+r.Stale+r.Extra > 0 && v.pos.LSN == 0 {
		r.Notes = append(r.Notes, "the stream's checkpoint is not at hand, so a repair that is under way counts as differences")
	}
	return r, nil
}

func (v *verifier) retained(ctx context.Context, c *comparison) (count int64, err error) {
	if v.conn, err = v.publisher.server.reconnect(ctx, v.conn); err != nil {
		return 0, err
	}
	facts := v.pos.Tables.byName[c.table.String()]
	departed := facts == nil || len(facts.Departed) > 0
	err = c.eachExtra(ctx, func(batch []lastRecord) error {
		homes, err := c.homes(ctx, v.conn, batch)
		for _, home := range homes {
			if home.retains(departed) {
				count++
			}
		}
		return err
	})
	return count, err
}

// catchUp waits until Kafka has every change that has been logged, and the checkpoint a look from after them.
func (v *verifier) catchUp(ctx context.Context) error {
	db := v.publisher.db
	lsn, err := signal(ctx, db, v.publisher.slot, signalLook, "")
	for ; err == nil; sleep(ctx, 20*time.Millisecond) {
		var slot slotState
		if slot, err = loadSlot(ctx, db, v.publisher.slot); err == nil {
			err = v.refresh(ctx)
		}
		if v.stopped || v.pos.Looked >= uint64(lsn) || v.pos.Looked == 0 && slot.confirmed >= lsn {
			break
		}
	}
	return err
}

// refresh reads the checkpoint, and learns whether any process holds the stream's lock or its slot.
func (v *verifier) refresh(ctx context.Context) error {
	err := v.publisher.db.scan(ctx, "look for the stream", `SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND active)
		AND NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = $2)`,
		[]any{v.publisher.slot, streamLock(v.publisher.slot)}, &v.stopped)
	var text string
	if err == nil {
		text, err = v.checkpoint(ctx)
	}
	if err == nil {
		v.pos, err = parsePosition(text)
	}
	return err
}
