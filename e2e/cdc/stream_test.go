//go:build e2e && unix

package cdc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/producer"
)

const createItems = `CREATE TABLE items (id int PRIMARY KEY, v int)`

func TestRowsAndThenChangesComeInCommitOrder(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems, `INSERT INTO items VALUES (1, 0)`)).start().settle()
	slow := s.begin(`INSERT INTO items VALUES (2, 0)`)
	s.exec(`UPDATE items SET v = 1`)
	require.NoError(t, slow.Commit())
	s.exec(`BEGIN; DELETE FROM items; ROLLBACK`, `UPDATE items SET id = 3 WHERE id = 2`, `DELETE FROM items WHERE id = 1`)
	s.expect(`items r {"id":1,"v":0}`, `items u {"id":1,"v":1}`, `items c {"id":2,"v":0}`, `items d {"id":2}`, `items c {"id":3,"v":0}`, `items d {"id":1}`)
}

func TestAProgramGetsTypedChanges(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, `CREATE TABLE events (id bigint PRIMARY KEY, at timestamptz, tags text[])`))
	s.encoder = func(_ context.Context, c *pgsource.Change, send func(producer.Record) error) error {
		var id int64
		var at time.Time
		var tags []string
		for i, dst := range []any{&id, &at, &tags} {
			if err := c.Table.Columns[i].Scan(c.After[i], dst); err != nil {
				return err
			}
		}
		return send(producer.Record{Topic: "own", Value: fmt.Append(nil, id, at.Unix(), tags)})
	}
	s.start().settle().exec(`INSERT INTO events VALUES (7, '1970-01-01 01:01:00+01', '{a,"b c"}')`)
	s.expect(`own  7 60 [a b c]`)
}

func TestAProgramSeesTheTablesBeforeAnythingIsCreated(t *testing.T) {
	t.Parallel()
	const created = `SELECT EXISTS (SELECT FROM pg_publication) OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())`
	db := newDatabase(t, `CREATE TABLE wanted (id int PRIMARY KEY)`, `CREATE TABLE other (id int PRIMARY KEY)`)
	seen, proceed := make(chan []*pgsource.Table, 1), make(chan struct{})
	s := newStream(db, pgsource.WithTables("wanted"), pgsource.WithTableHook(func(ctx context.Context, tables []*pgsource.Table) error {
		seen <- tables
		select {
		case <-proceed:
		case <-ctx.Done():
		}
		return ctx.Err()
	}))
	found, err := pgsource.Inspect(t.Context(), s.config(), s.format, s.options...)
	require.NoError(t, err)
	names := found.Tables
	require.Equal(t, pgsource.Inspection{Tables: names}, found)
	require.Equal(t, pgsource.TableName{Schema: "public", Name: "wanted"}, names[0].TableName)

	s.start()
	tables := <-seen
	require.Len(t, tables, 1)
	require.Equal(t, names, tables)
	require.Equal(t, "false", db.text(created))
	close(proceed)
	s.settle()
	require.Equal(t, "true", db.text(created))
}

func TestTheDatabasesOwnFormatsDoNotReachARecord(t *testing.T) {
	t.Parallel()
	const insert = `INSERT INTO odd VALUES (%d, '2024-02-01 10:00+00', 0.1::float8 + 0.2, '1 day', '\x41', 'é')`
	db := newDatabase(t, `CREATE TABLE odd (id int PRIMARY KEY, at timestamptz, f float8, i interval, b bytea, s text)`, fmt.Sprintf(insert, 1))
	for _, setting := range []string{"timezone = 'Asia/Kolkata'", "datestyle = 'German'", "extra_float_digits = -3", "intervalstyle = iso_8601",
		"bytea_output = escape", "statement_timeout = '1min'"} {
		db.exec("ALTER DATABASE " + db.text("SELECT current_database()") + " SET " + setting)
	}
	s := newStream(db)
	s.url += "&client_encoding=LATIN1&TimeZone=Asia/Tokyo"
	s.start().settle().exec(fmt.Sprintf(insert, 2))
	const rest = `"at":"2024-02-01T10:00:00+00:00","f":0.30000000000000004,"i":"1 day","b":"\\x41","s":"é"}`
	s.expect(`odd r {"id":1,`+rest, `odd c {"id":2,`+rest)
}

func TestThePlainFormatIsPostgreSQLsOwnJSON(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createWorkload(), insertWorkload(0))).start().settle()
	compared := 0
	for _, r := range s.kafka.Records() {
		table, isType := strings.CutPrefix(r.Topic, "p.public.t_")
		if isType && table != "composite" && table != "money" {
			assert.True(t, s.holds(fmt.Sprintf(`SELECT to_jsonb(t) = $1::text::jsonb FROM t_%s t WHERE id = ($1::text::jsonb->>'id')::int`, table), string(r.Value)), "%s %s", table, r.Value)
			compared++
		}
	}
	assert.Greater(t, compared, 200)
	assert.Contains(t, s.events(), `t_money r {"id":2,"optional":-1234567.89,"required":-1234567.89,"list":[-1234567.89,null]}`)
	assert.Contains(t, s.events(), `matrices r {"id":0,"m":[[1,2],[3,4]]}`)
}

func (s *stream) ids() (ids []string) {
	for _, r := range s.kafka.Records() {
		ids = append(ids, header(r, pgsource.HeaderID))
	}
	return ids
}

func requireDistinct(t *testing.T, texts []string) {
	t.Helper()
	seen := map[string]bool{}
	for _, text := range texts {
		require.False(t, seen[text], "%s came twice", text)
		seen[text] = true
	}
}

// copyItems loads rows with COPY, whose rows share LSNs.
func (db database) copyItems(rows int) {
	conn, err := pgx.Connect(db.t.Context(), db.url)
	require.NoError(db.t, err)
	defer conn.Close(db.t.Context())
	_, err = conn.CopyFrom(db.t.Context(), pgx.Identifier{"items"}, []string{"id"}, pgx.CopyFromSlice(rows, func(i int) ([]any, error) { return []any{i}, nil }))
	require.NoError(db.t, err)
}

func TestACleanStopInsideATransactionRepeatsNothing(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems))
	g := s.holdAt(nth(1234))
	s.start().settle().copyItems(3000)
	g.wait(t)
	s.cancel()
	close(g.open)
	s.stop()
	require.Len(t, s.events(), 1234)
	s.start().requireReplica("items")
	assert.Len(t, s.events(), 3001)
	requireDistinct(t, s.ids())
}

func TestAReplayedRecordHasTheSameID(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems, `INSERT INTO items SELECT generate_series(5000, 5100)`))
	s.encoder = pgformat.Debezium("p")
	// Every record is refused once, after the ones before it in its chunk or transaction have arrived.
	failing := map[string]bool{`{"id":5050}`: true, `{"id":900}`: true}
	s.kafka.FailRecords(func(r producer.Record) error {
		if failing[string(r.Key)] {
			delete(failing, string(r.Key))
			return io.ErrUnexpectedEOF
		}
		return nil
	})
	s.start().settle().copyItems(1000)
	s.exec(`UPDATE items SET id = -5 WHERE id = 5`)
	s.until("the last change comes", func() bool {
		records := s.kafka.Records()
		return string(records[len(records)-1].Key) == `{"id":-5}`
	})
	keys := map[string]string{}
	for _, r := range s.kafka.Records() {
		id := header(r, pgsource.HeaderID)
		if key, repeated := keys[id]; repeated {
			require.Equal(t, key, string(r.Key))
		}
		keys[id] = string(r.Key)
	}
	assert.Len(t, keys, 101+1000+3)
	assert.Greater(t, len(s.ids()), len(keys), "nothing was replayed")
}

func TestWhatTheLogOmitsOfARowIsFetched(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE a (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * n) STORED, n int, big text);
		ALTER TABLE a ALTER big SET STORAGE EXTERNAL; INSERT INTO a (id, n, big) VALUES (1, 0, repeat('x', 3000))`)
	fetching, marking := newStream(db).start().settle(), newStream(db, pgsource.WithPlaceholders()).start().settle()
	big := `"big":"` + strings.Repeat("x", 3000) + `"}`
	db.exec(`UPDATE a SET n = 1`)
	fetching.await(2)
	db.exec(`UPDATE a SET id = 2`, `INSERT INTO a (id, n) VALUES (3, 4)`)
	fetching.expect(`a r {"id":1,"twice":0,"n":0,`+big, `a u {"id":1,"twice":2,"n":1,`+big, `a d {"id":1}`, `a c {"id":2,"twice":2,"n":1,`+big,
		`a c {"id":3,"twice":8,"n":4,"big":null}`)
	marking.await(2)
	assert.Contains(t, marking.events()[1], `"n":1,"big":"`+pgformat.Unavailable+`"}`)
}

func TestValuesAreFetchedInBatches(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(3000)))
	var queries atomic.Int64
	s.watchWrites(func(p []byte) { queries.Add(int64(bytes.Count(p, []byte("SELECT k.column1")))) })
	s.start().settle().stop()
	s.exec(`DO $$ BEGIN FOR i IN 1..3000 LOOP UPDATE docs SET v = 1 WHERE id = i; COMMIT; END LOOP; END $$`, `DELETE FROM docs WHERE id % 7 = 0`)
	s.start().requireReplica("docs")
	assert.Positive(t, queries.Load())
	assert.Less(t, queries.Load(), int64(150))
}

func TestAChangeKeepsItsColumnsAndKeyWhenTheCatalogHasMovedOn(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, `CREATE TABLE a (x int, y int, z int, PRIMARY KEY (y, x)); CREATE TABLE b (LIKE a INCLUDING ALL);
		CREATE TABLE c (LIKE a INCLUDING ALL); ALTER TABLE c REPLICA IDENTITY FULL`)).start().settle()
	s.stop()
	s.exec(`INSERT INTO a VALUES (1, 2, 3); INSERT INTO b TABLE a; INSERT INTO c TABLE a`,
		`ALTER TABLE a RENAME y TO w; ALTER TABLE a DROP z; DROP TABLE b; ALTER TABLE c RENAME x TO w`)
	s.start().expectFirst(`a c {"x":1,"y":2,"z":3}`, `b c {"x":1,"y":2,"z":3}`, `c c {"x":1,"y":2,"z":3}`)
	for i, key := range []string{`{"y":2,"x":1}`, `{"y":2,"x":1}`, `{"y":2,"x":1}`} {
		assert.Equal(t, key, string(s.kafka.Records()[i].Key))
	}
}

func TestExcludedColumnsStayOutEvenWhenRenamed(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE "Users" (id int PRIMARY KEY, secret text, name text); INSERT INTO "Users" VALUES (1, 's', 'n')`, createItems)
	newStream(db, pgsource.WithoutColumns("Users.secrett")).start().fails(pgsource.ErrSetup, "Users.secrett", "does not exist")
	newStream(db, pgsource.WithoutColumns("Users.id")).start().fails(pgsource.ErrSetup, "key")
	s := newStream(db, pgsource.WithTables("Users"), pgsource.WithoutColumns(`public."Users".SECRET`)).start().settle()
	s.exec(`INSERT INTO items VALUES (1); ALTER TABLE "Users" RENAME secret TO token; INSERT INTO "Users" VALUES (2, 's', 'n')`)
	s.expect(`Users r {"id":1,"name":"n"}`, `Users c {"id":2,"name":"n"}`)
}

func TestATruncateIsAnEventOnlyOnRequest(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createItems, `CREATE TABLE others (LIKE items INCLUDING ALL)`)
	quiet, sending := newStream(db).start().settle(), newStream(db, pgsource.WithTruncates()).start().settle()
	db.exec(`TRUNCATE items, others; INSERT INTO items VALUES (1, 1)`)
	quiet.expect(`items c {"id":1,"v":1}`)
	sending.expect(`items t {}`, `others t {}`, `items c {"id":1,"v":1}`)
	requireDistinct(t, sending.ids())
}

func TestSomeoneElsesPublicationIsReadAsItIs(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE a (id int PRIMARY KEY, v int, hidden int); INSERT INTO a VALUES (1, 1, 1), (20, 1, 1)`,
		`CREATE PUBLICATION some_rows FOR TABLE a (id, v) WHERE (id > 10); CREATE PUBLICATION "it's all" FOR ALL TABLES`)
	store, err := pgstore.Open(t.Context(), db.DB)
	require.NoError(t, err)
	some := newStream(db, pgsource.WithPublication("some_rows"), pgsource.WithWholePublication()).start().settle()
	all := newStream(db, pgsource.WithPublication("it's all"), pgsource.WithWholePublication()).start().settle()
	_, err = store.Put(t.Context(), "key", []byte("value"), "")
	require.NoError(t, err)
	db.exec(`INSERT INTO a VALUES (2, 2, 2), (30, 2, 2)`)
	some.expect(`a r {"id":20,"v":1}`, `a c {"id":30,"v":2}`)
	all.expect(`a r {"id":1,"v":1,"hidden":1}`, `a r {"id":20,"v":1,"hidden":1}`, `a c {"id":2,"v":2,"hidden":2}`, `a c {"id":30,"v":2,"hidden":2}`)

	_, err = pgsource.Drop(t.Context(), some.config(), pgsource.WithSlot(some.slot), pgsource.WithPublication("some_rows"))
	assert.ErrorContains(t, err, "stop its stream first")
	some.stop()
	dropped, err := pgsource.Drop(t.Context(), some.config(), pgsource.WithSlot(some.slot), pgsource.WithPublication("some_rows"))
	require.NoError(t, err)
	assert.Equal(t, pgsource.Dropped{Slot: true}, dropped)
}

func TestTheStatusShowsTheLag(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems))
	g := s.holdAt(nth(1))
	s.start().settle().copyItems(5000)
	s.until("the lag shows", func() bool {
		source := s.status().Source
		return source.Lag >= time.Second && source.LagBytes > 100_000 && source.RetainedBytes >= source.LagBytes
	})
	close(g.open)
	s.until("the lag is gone", func() bool { return s.status().Source.Lag == 0 })
	assert.Len(t, s.events(), 5000)
}

func TestAnEncoderThatFailsIsAskedAgain(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems))
	second := nth(2)
	s.before = func(_ context.Context, c *pgsource.Change) error {
		if second(c) {
			return errors.New("the schema registry is down")
		}
		return nil
	}
	s.start().settle().exec(`INSERT INTO items VALUES (1, 0), (2, 0)`)
	s.expect(`items c {"id":1,"v":0}`, `items c {"id":2,"v":0}`)
}
