//go:build e2e && unix

package cdc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/producer"
)

const (
	createT     = `CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT i, i FROM generate_series(1, 20) i;`
	createParts = `CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (100); INSERT INTO t SELECT i, i FROM generate_series(1, 20) i;`
	createOther = `CREATE TABLE n (id int PRIMARY KEY, v int); INSERT INTO n SELECT i, -i FROM generate_series(15, 30) i;`
)

// replayed returns each key's latest row in a table's topic, as jsonb would have it, without null columns.
func (s *stream) replayed(table string) string {
	rows := map[string]json.RawMessage{}
	for _, r := range s.topic("p.public." + table) {
		if rows[string(r.Key)] = r.Value; r.Value == nil {
			delete(rows, string(r.Key))
		}
	}
	text, err := json.Marshal(rows)
	require.NoError(s.t, err)
	return s.text(`SELECT jsonb_agg(jsonb_strip_nulls(value) ORDER BY jsonb_strip_nulls(value)) FROM jsonb_each($1::text::jsonb)`, string(text))
}

func (db database) rowsOf(from string) string {
	return db.text(`SELECT jsonb_agg(jsonb_strip_nulls(to_jsonb(r)) ORDER BY jsonb_strip_nulls(to_jsonb(r))) FROM ` + from + ` r`)
}

func (s *stream) verify() []pgsource.Comparison {
	all, err := pgsource.Verify(s.t.Context(), s.config(), pgformat.PlainFormat("p"), s.topics(),
		func(context.Context) (string, error) { return s.storedPosition(), nil }, append(slices.Clip(s.options), pgsource.WithSlot(s.slot))...)
	require.NoError(s.t, err)
	return all
}

// requireInSync compares a topic with the rows of a query, and has Verify agree.
func (s *stream) requireInSync(table, rows string) {
	s.t.Helper()
	s.look().settle()
	require.Equal(s.t, s.rowsOf(rows), s.replayed(table))
	for _, c := range s.verify() {
		assert.Zero(s.t, c.Missing+c.Stale+c.Extra, "%+v", c)
		assert.Empty(s.t, c.OutOfSync)
	}
}

func (s *stream) awaitOutOfSync(table, code string) (reason string) {
	s.t.Helper()
	s.until(fmt.Sprintf("%s is out of sync for %q", table, code), func() bool {
		now := ""
		for _, o := range s.status().Source.OutOfSync {
			if o.Table == "public."+table {
				now, reason = o.Code, o.Reason
			}
		}
		return now == code
	})
	return reason
}

func TestATopicFollowsItsTableThroughAMigration(t *testing.T) {
	t.Parallel()
	const createMoods = `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v mood[]); INSERT INTO t VALUES (1, '{sad}');`
	for name, c := range map[string]struct {
		before string
		steps  []string
		rows   string // that the topic is to have, if not t's
	}{
		"truncate":             {createT, []string{`TRUNCATE t; INSERT INTO t VALUES (2, 0), (30, 0)`}, ""},
		"truncate a root":      {createParts, []string{`TRUNCATE t; INSERT INTO t VALUES (2, 0)`}, ""},
		"truncate a partition": {createParts, []string{`UPDATE t SET v = 0`, `TRUNCATE low`, `INSERT INTO t VALUES (2, 5)`, `VACUUM FULL t`}, ""},
		"drop and create":      {createT, []string{`DROP TABLE t`, strings.ReplaceAll(createOther, " n ", " t ")}, ""},
		"swap":                 {createT, []string{createOther, `ALTER TABLE t RENAME TO old; ALTER TABLE n RENAME TO t`, `DELETE FROM t WHERE id = 16`}, ""},
		"rename and back":      {createT, []string{`ALTER TABLE t RENAME TO u; DELETE FROM u WHERE id < 5; ALTER TABLE u RENAME TO t`}, ""},
		"another type":         {createT, []string{`ALTER TABLE t ALTER v TYPE bigint USING v * 100`}, ""},
		"the same type":        {createT, []string{`ALTER TABLE t ALTER v TYPE int USING v * 100`, `VACUUM FULL t`}, ""},
		"other keys":           {createT, []string{`ALTER TABLE t ALTER id TYPE int USING id + 100`}, ""},
		"another key":          {createT, []string{`ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, id)`}, ""},
		"a default":            {createT, []string{`ALTER TABLE t ADD w int NOT NULL DEFAULT 7`}, ""},
		"a default, vacuumed":  {createT, []string{`ALTER TABLE t ADD w int DEFAULT 7`, `VACUUM FULL t`}, ""},
		"a root's default":     {createParts, []string{`ALTER TABLE t ADD w int DEFAULT 7`}, ""},
		"a generated column":   {createT, []string{`ALTER TABLE t ADD w int GENERATED ALWAYS AS (v * 2) STORED`, `UPDATE t SET v = 0 WHERE id = 1`}, ""},
		"a dropped column":     {createT, []string{`ALTER TABLE t DROP v`}, ""},
		"a column that went":   {createT, []string{`ALTER TABLE t ADD w int; UPDATE t SET w = 1; ALTER TABLE t DROP w`}, ""},
		"a column renamed":     {createT, []string{`ALTER TABLE t RENAME v TO w; UPDATE t SET w = 0 WHERE id = 1; ALTER TABLE t RENAME w TO v`}, ""},
		"a label and back":     {createMoods, []string{`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; UPDATE t SET id = 2; ALTER TYPE mood RENAME VALUE 'blue' TO 'sad'`}, ""},
		"a type and back": {`CREATE TABLE t (id int PRIMARY KEY, v timestamp); INSERT INTO t VALUES (1, '2024-01-01')`, []string{
			`SET timezone = 'UTC'; ALTER TABLE t ALTER v TYPE timestamptz; UPDATE t SET id = 2; ALTER TABLE t ALTER v TYPE timestamp`}, ""},
		"a partition for a while": {createT, []string{`CREATE TABLE p (LIKE t INCLUDING ALL) PARTITION BY RANGE (id); ALTER TABLE p ATTACH PARTITION t DEFAULT;
			DELETE FROM p WHERE id = 1; ALTER TABLE p DETACH PARTITION t; DROP TABLE p`}, ""},
		"a label":              {createMoods, []string{`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`}, ""},
		"a new column renamed": {createT, []string{`ALTER TABLE t ADD w int; UPDATE t SET w = 1; ALTER TABLE t RENAME w TO x`}, ""},
		"a new column's label": {createT + `CREATE TYPE mood AS ENUM ('sad');`, []string{`ALTER TABLE t ADD w mood; UPDATE t SET w = 'sad'; ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`}, ""},
		"a key that was doubled": {createT, []string{`ALTER TABLE t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 0);
			DELETE FROM t WHERE v = 0; ALTER TABLE t ADD PRIMARY KEY (id)`}, ""},
		"a new root, truncated": {createParts, []string{`DROP TABLE t;` + createParts + `TRUNCATE t`}, ""},
		"attach":                {createParts, []string{`CREATE TABLE n (LIKE t INCLUDING ALL); INSERT INTO n VALUES (100, 1); ALTER TABLE t ATTACH PARTITION n DEFAULT`}, ""},
		"detach and attach": {createParts, []string{`ALTER TABLE t DETACH PARTITION low; DELETE FROM low WHERE id = 1; UPDATE low SET v = 0;
			ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)`}, ""},
		"other bounds": {createParts, []string{`ALTER TABLE t DETACH PARTITION low; DELETE FROM low WHERE id = 1;
			ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (-10) TO (10)`}, ""},
		"a label in a range": {`CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE moods AS RANGE (subtype = mood);
			CREATE TABLE t (id int PRIMARY KEY, v moods); INSERT INTO t VALUES (1, '[sad,)')`, []string{`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`}, ""},
		"wider bounds": {createParts, []string{`DROP TABLE low`, `CREATE TABLE n PARTITION OF t FOR VALUES FROM (-5) TO (10)`}, ""},
		"narrower bounds": {createParts, []string{`DROP TABLE high`, `CREATE TABLE n PARTITION OF t FOR VALUES FROM (11) TO (50)`},
			"(SELECT i AS id, i AS v FROM generate_series(1, 10) i)"},
		"the default's place": {createParts + `CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (500, 0)`,
			[]string{`DROP TABLE rest`, `CREATE TABLE n PARTITION OF t FOR VALUES FROM (500) TO (600)`}, ""},
		"a longer list": {`CREATE TABLE t (id text PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE b PARTITION OF t FOR VALUES IN ('b'); INSERT INTO t VALUES ('b')`,
			[]string{`DROP TABLE b`, `CREATE TABLE n PARTITION OF t FOR VALUES IN ('a', 'b')`}, ""},
		"a partition of partitions": {createParts, []string{`DROP TABLE low`, `CREATE TABLE n PARTITION OF t FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id)`,
			`CREATE TABLE m PARTITION OF n FOR VALUES WITH (MODULUS 1, REMAINDER 0)`}, ""},
		"truncate and replace":    {createParts, []string{`TRUNCATE t; DROP TABLE t;` + strings.ReplaceAll(createOther, " n ", " t ")}, ""},
		"truncate and drop":       {createParts, []string{`TRUNCATE t; DROP TABLE low`}, ""},
		"truncate, fill and drop": {createParts, []string{`TRUNCATE t; INSERT INTO t VALUES (2, 0); DROP TABLE low`}, "(SELECT 2 AS id, 0 AS v)"},
		"drop, truncate and drop": {createParts + `CREATE TABLE top PARTITION OF t DEFAULT;`, []string{`DROP TABLE low`, `TRUNCATE high`, `INSERT INTO t VALUES (11, 0)`, `TRUNCATE t; DROP TABLE high`}, ""},
		"unlogged for a while":    {createParts, []string{`ALTER TABLE low SET UNLOGGED`, `UPDATE t SET v = 0; DELETE FROM t WHERE id = 1`, `ALTER TABLE low SET LOGGED`}, ""},
		"retention":               {createParts, []string{`DROP TABLE low`, `TRUNCATE high`}, "(SELECT i AS id, i AS v FROM generate_series(1, 9) i)"},
		"truncate the default": {createParts + `CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (500, 0)`,
			[]string{`CREATE TABLE brief PARTITION OF t FOR VALUES FROM (100) TO (200)`, `DROP TABLE brief`, `TRUNCATE rest`}, ""},
		"retention, by default": {createParts + `CREATE TABLE rest PARTITION OF t DEFAULT;`, []string{`DROP TABLE low`, `TRUNCATE high`},
			"(SELECT i AS id, i AS v FROM generate_series(1, 9) i)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, c.before)
			running, stopped := newStream(db).start().settle(), newStream(db, pgsource.WithTables("t")).start().settle()
			stopped.stop()
			for _, step := range c.steps {
				db.exec(step)
				running.look()
			}
			if c.rows == "" {
				c.rows = "t"
			}
			running.requireInSync("t", c.rows)
			stopped.start().requireInSync("t", c.rows)
			assert.Len(t, stopped.kafka.Records(), len(stopped.topic("p.public.t")), "no other table has a topic")
		})
	}
}

func TestAChangeThatAltersNoRowCostsNothing(t *testing.T) {
	t.Parallel()
	for name, create := range map[string]string{"plain": createT, "partitioned": createParts} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, create, `CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE t ADD m mood, ADD s varchar(5), ADD d int DEFAULT 7`)
			running, stopped := newStream(db).start().settle(), newStream(db).start().settle()
			stopped.stop()
			steps := []string{
				`ALTER TABLE t ALTER v SET NOT NULL`, `VACUUM FULL t`, `CLUSTER t USING t_pkey`, `CREATE INDEX ON t (v)`, `CREATE UNIQUE INDEX a ON t (v, id)`,
				`REINDEX TABLE t`, `REINDEX TABLE CONCURRENTLY t`,
				`ALTER TYPE mood ADD VALUE 'glad' BEFORE 'sad'`, `ALTER TABLE t ALTER s TYPE text`, `ALTER TABLE t ALTER v SET DEFAULT 1`,
			}
			if name == "partitioned" {
				steps = append(steps, `CREATE TABLE next PARTITION OF t FOR VALUES FROM (100) TO (200)`)
			}
			for _, step := range append(steps, `ALTER TABLE t ADD note text`) {
				db.exec(step)
				running.look()
			}
			db.exec(`UPDATE t SET note = 'n' WHERE id = 1`)
			for _, s := range []*stream{running, stopped.start()} {
				s.requireInSync("t", "t")
				assert.Len(t, s.events(), 21)
				assert.NotContains(t, s.log.String(), "repairing")
			}
		})
	}
}

func TestATruncateCostsWhatWasWrittenSinceTheLast(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT)).start().settle()
	for round := range 3 {
		s.read.Store(0)
		s.exec(fmt.Sprintf(`TRUNCATE t; INSERT INTO t SELECT i, i FROM generate_series(%d, %[1]d + 19) i`, 100*(round+1)))
		s.look().settle()
		assert.LessOrEqual(t, s.read.Load(), int64(4*20), "the rows, twice, the last deletes, and the new rows")
	}
	assert.Len(t, s.events(), 20+3*40)
	s.requireInSync("t", "t")
}

func TestASweepDeletesNoKeyThatHasBeenWrittenSince(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT))
	reads := 0
	s.beforeRead = func() { // a sweep reads up to its boundary, then up to its signal, and then its candidates
		reads++
		s.exec(fmt.Sprintf(`INSERT INTO t VALUES (%d, 0)`, reads))
		s.look()
	}
	s.start().settle().exec(`TRUNCATE t`)
	s.look().settle()
	s.beforeRead = nil
	assert.Equal(t, 3, reads)
	s.requireInSync("t", "t")
}

func TestANewStartDeletesWhatWentInTheGap(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT)).start().settle()
	s.stop()
	_, err := pgsource.Drop(t.Context(), s.config(), pgsource.WithSlot(s.slot))
	require.NoError(t, err)
	require.NoError(t, checkpoint.NewRegistry(s.store).Remove(t.Context(), "cdc"))
	s.exec(`DELETE FROM t WHERE id < 5`)
	s.start().settle().requireInSync("t", "t")
}

func TestAStoreThatLosesItsLastWritesNeedsNobody(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT)).start().settle()
	old, err := checkpoint.NewRegistry(s.store).Get(t.Context(), "cdc")
	require.NoError(t, err)
	s.readErr.Store(new(errors.New("not now")))
	s.exec(`TRUNCATE t; INSERT INTO t VALUES (1, 0)`)
	s.look().stop()
	require.NoError(t, checkpoint.NewRegistry(s.store).Reset(t.Context(), old.Stream, old.Position))
	s.readErr.Store(nil)
	s.exec(`INSERT INTO t VALUES (2, 0)`)
	s.start().requireInSync("t", "t")
	assert.Contains(t, s.log.String(), "has lost a write")
}

func TestARowsLSNIsBelowThatOfAnyChangeThatItMissed(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(3000)))
	lsns := map[pgsource.Op]uint64{}
	g := s.holdAt(func(c *pgsource.Change) bool {
		if string(c.After[0].Text) == "3000" {
			lsns[c.Op] = c.LSN
		}
		return true
	})
	s.start()
	g.wait(t)
	open := s.begin(`UPDATE docs SET v = 1 WHERE id = 3000`)
	close(g.open)
	s.settle()
	require.NoError(t, open.Commit())
	s.look().stop()
	assert.Positive(t, lsns[pgsource.OpRead])
	assert.Less(t, lsns[pgsource.OpRead], lsns[pgsource.OpUpdate])
}

func TestAnOutboxKeepsItsOrderAtTheFirstStart(t *testing.T) {
	t.Parallel()
	for name, more := range map[string]string{"by its transactions": "", "by a sequence": ", n serial", "by a time": ", at timestamptz DEFAULT clock_timestamp()"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const insert = `INSERT INTO outbox (aggregatetype, aggregateid, payload) SELECT 'order', '7', i FROM generate_series(%d, %d) i`
			db := newDatabase(t, `CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text, aggregateid text, payload text`+more+`)`,
				fmt.Sprintf(insert, 1, 3), fmt.Sprintf(insert, 4, 2000))
			if more != "" {
				db.exec(`UPDATE outbox SET payload = payload WHERE payload = '2'`)
			}
			s := newStream(db)
			var err error
			s.format, err = pgformat.OutboxFormat("outbox", nil, nil)
			require.NoError(t, err)
			g := s.holdAt(nth(1))
			s.start()
			g.wait(t)
			db.exec(fmt.Sprintf(insert, 2001, 2002), `TRUNCATE outbox`, `ALTER TABLE outbox ADD w int DEFAULT 7`, fmt.Sprintf(insert, 2003, 2003))
			close(g.open)
			records := s.look().settle().kafka.Records()
			require.Len(t, records, 2003)
			for i, r := range records {
				require.Equal(t, fmt.Sprint(i+1), string(r.Value))
			}
		})
	}
}

func TestATableIsOutOfSyncUntilItsCauseIsMended(t *testing.T) {
	t.Parallel()
	const fill = `; INSERT INTO t SELECT i, i FROM generate_series(1, 3) i`
	for code, c := range map[string]struct{ before, harm, mend string }{
		"no_key":         {`CREATE TABLE t (id int, v int)` + fill, `UPDATE t SET v = 0; SELECT pg_stat_force_next_flush()`, `ALTER TABLE t ADD PRIMARY KEY (id)`},
		"no_identity":    {`CREATE TABLE t (id int NOT NULL UNIQUE, v int)` + fill, `DELETE FROM t WHERE id = 1; SELECT pg_stat_force_next_flush()`, ""},
		"deferrable_key": {`CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int); ALTER TABLE t REPLICA IDENTITY FULL` + fill, `UPDATE t SET id = id + 1`, "request"},
		"unlogged":       {createParts, `ALTER TABLE low SET UNLOGGED; DELETE FROM t WHERE id = 1`, ""},
		"partition_identity": {createParts + `ALTER TABLE low ALTER v SET NOT NULL; CREATE UNIQUE INDEX other ON low (v)`,
			`ALTER TABLE low REPLICA IDENTITY USING INDEX other; DELETE FROM t WHERE id = 1`, ""},
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, c.before, createItems)).start().settle()
			s.exec(c.harm)
			s.awaitOutOfSync("t", code)
			assert.Regexp(t, `level=ERROR msg="table public.t is out of sync: .*run: `, s.log.String())
			s.stop()
			reason := s.start().awaitOutOfSync("t", code)
			s.exec(`INSERT INTO items VALUES (1, 0)`)
			s.until("the other table goes on", func() bool { return len(s.topic("p.public.items")) == 1 })
			switch c.mend {
			case "":
				s.exec(mendingSQL.FindStringSubmatch(reason)[1])
			case "request":
				require.NoError(t, pgsource.RequestSnapshot(t.Context(), s.config(), []string{"t"}, pgsource.WithSlot(s.slot)))
			default:
				s.exec(c.mend)
			}
			s.awaitOutOfSync("t", "")
			if code == "no_key" {
				assert.Len(t, slices.DeleteFunc(s.topic("p.public.t"), func(r producer.Record) bool { return r.Key == nil }), 3)
			} else {
				s.requireInSync("t", "t")
			}
		})
	}
}

func TestATableThatTheRoleCannotPublishOrReadStopsNoOther(t *testing.T) {
	t.Parallel()
	admin := newDatabase(t)
	role := "r_" + admin.text(`SELECT current_database()`)
	admin.exec(fmt.Sprintf(`CREATE ROLE %s LOGIN REPLICATION PASSWORD 'secret'; GRANT CREATE ON DATABASE %s TO %[1]s; ALTER ROLE %[1]s SET client_min_messages = error;`+
		createItems+`; ALTER TABLE items OWNER TO %[1]s`, role, role[2:]))
	s := newStream(admin)
	u, err := url.Parse(s.url)
	require.NoError(t, err)
	u.User = url.UserPassword(role, "secret")
	s.url = u.String()
	s.start().settle().exec(createT)
	for _, code := range []string{"not_published", "not_readable"} {
		reason := s.awaitOutOfSync("t", code)
		assert.NotContains(t, reason, "OWNER TO")
		s.exec(`INSERT INTO items SELECT count(*) FROM items`, mendingSQL.FindStringSubmatch(reason)[1])
	}
	s.awaitOutOfSync("t", "")
	s.requireInSync("t", "t")
	assert.Len(t, s.topic("p.public.items"), 2)
	assert.Zero(t, s.status().Restarts)
}

func TestWhatCannotBeDeletedIsSaidAndCanBeAccepted(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createT)
	own, denied := newStream(db), newStream(db)
	own.encoder = pgformat.PlainFormat("p").Encode
	denied.readErr.Store(new(classify.WithVerdict(errors.New("no Read"), classify.Verdict{Category: classify.Auth, Disposition: classify.Fatal})))
	own.start().settle()
	denied.start().settle()
	db.exec(`ALTER TABLE t ADD w int DEFAULT 7`)
	assert.Equal(t, db.rowsOf("t"), own.look().settle().replayed("t"), "a program's own encoder gets the rows again")

	db.exec(`TRUNCATE t`)
	assert.Contains(t, own.awaitOutOfSync("t", "cannot_delete"), "NewWithRepair")
	require.NoError(t, pgsource.Accept(t.Context(), own.config(), []string{"t"}, pgsource.WithSlot(own.slot)))
	own.awaitOutOfSync("t", "")

	assert.Contains(t, denied.awaitOutOfSync("t", "cannot_delete"), "no Read")
	denied.readErr.Store(nil)
	denied.awaitOutOfSync("t", "")
	denied.requireInSync("t", "t")
}

func TestTwoTablesNeverShareATopic(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE 注文 (id int PRIMARY KEY); INSERT INTO 注文 VALUES (1)`)
	s := newStream(db).start().settle()
	db.exec(`CREATE TABLE 顧客 (id int PRIMARY KEY); INSERT INTO 顧客 VALUES (2)`)
	newStream(db).start().fails(pgsource.ErrSetup, "注文", "顧客", "share topic")
	assert.Contains(t, s.awaitOutOfSync(`"顧客"`, "shared_topic"), "注文")
	db.exec(`INSERT INTO 顧客 VALUES (3); INSERT INTO 注文 VALUES (4)`)
	s.look().expect(`__ r {"id":1}`, `__ c {"id":4}`)
}

func TestANamedTableBringsItsHeirs(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems, `CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (items); INSERT INTO heir VALUES (1, 0)`), pgsource.WithTables("items"))
	s.start().settle().exec(`UPDATE items SET v = 1`)
	s.expect(`heir r {"id":1,"v":0}`, `heir u {"id":1,"v":1}`)
}

func TestAKeyOutlastsItsTable(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT, `ALTER TABLE t REPLICA IDENTITY FULL`)).start().settle()
	s.stop()
	s.exec(`DELETE FROM t WHERE id = 1`, `DROP TABLE t`)
	assert.Equal(t, []string{`t d {"id":1}`}, s.start().look().settle().events()[20:])
}

func TestAPartitionsShortOldRowHasNoFalseNulls(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createParts, `ALTER TABLE t REPLICA IDENTITY FULL`))
	var kinds []pgsource.Kind
	s.before = func(_ context.Context, c *pgsource.Change) error {
		if c.Op == pgsource.OpDelete {
			kinds = append(kinds, c.Before[1].Kind)
		}
		return nil
	}
	s.start().settle().exec(`DELETE FROM t WHERE id = 1`)
	s.look().stop()
	assert.Equal(t, []pgsource.Kind{pgsource.Unknown}, kinds)
}

func TestARowFromBeforeSetNotNullFitsItsSchema(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT))
	s.before = func(_ context.Context, c *pgsource.Change) error {
		for i, v := range c.After {
			assert.False(t, v.Kind == pgsource.Null && c.Table.Columns[i].NotNull)
		}
		return nil
	}
	s.start().settle().stop()
	s.exec(`ALTER TABLE t ADD w int; INSERT INTO t VALUES (0, 0)`, `UPDATE t SET w = 1; ALTER TABLE t ALTER w SET NOT NULL`)
	assert.Contains(t, s.start().look().events(), `t c {"id":0,"v":0,"w":null}`)
}

func TestVerifyCountsEachKindOfDifference(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createT)).start().settle()
	sender, err := s.kafka.Dial(t.Context())
	require.NoError(t, err)
	for key, value := range map[int][]byte{1: nil, 2: []byte(`{"id":2,"v":0}`), 3: []byte(`not JSON`), 77: []byte(`{"id":77}`)} {
		require.NoError(t, sender.Send(t.Context(), producer.Record{Topic: "p.public.t", Key: fmt.Appendf(nil, `{"id":%d}`, key), Value: value}))
	}
	require.NoError(t, sender.Close(t.Context()))
	table := pgsource.TableName{Schema: "public", Name: "t"}
	assert.Equal(t, []pgsource.Comparison{{Table: table, Topic: "p.public.t", Rows: 20, Missing: 1, Stale: 2, Extra: 1}}, s.verify())
	require.NoError(t, pgsource.RequestRepair(t.Context(), s.config(), []pgsource.TableName{table}, pgsource.WithSlot(s.slot)))
	s.requireInSync("t", "t")
}

func TestALaterTableWithoutAKeyCannotTakeOverAnEarlierStreamsTopic(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE log AS SELECT 1 AS n`)
	first := newStream(db).start().settle()
	first.await(1)
	first.stop()
	db.exec(`DROP TABLE log`)
	second := newStream(db)
	second.kafka = first.kafka
	second.start().settle()
	db.exec(`CREATE TABLE log AS SELECT 2 AS n; CREATE TABLE fresh AS SELECT 3 AS n`)
	second.look().awaitOutOfSync("log", "no_key")
	assert.Len(t, second.settle().status().Source.OutOfSync, 1)
}
