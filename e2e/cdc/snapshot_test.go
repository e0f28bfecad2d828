//go:build e2e && unix

package cdc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
	"github.com/pawl/pawl/producer"
)

const createDocuments = `CREATE TABLE docs (id int PRIMARY KEY, v int, big text); ALTER TABLE docs ALTER big SET STORAGE EXTERNAL`

func fillDocuments(rows int) string {
	return fmt.Sprintf(`INSERT INTO docs SELECT i, 0, repeat(md5(i::text), 100) FROM generate_series(1, %d) i`, rows)
}

// requireOrder checks that no snapshot row is older than a change to its key that came before it.
func (s *stream) requireOrder() {
	newest := map[string]int{}
	for _, r := range s.kafka.Records() {
		row := struct{ V int }{V: 1 << 30} // a deleted key is never used again
		if r.Value != nil {
			require.NoError(s.t, json.Unmarshal(r.Value, &row))
		}
		if header(r, pgformat.HeaderOp) == "r" {
			require.GreaterOrEqual(s.t, row.V, newest[string(r.Key)], "key %s", r.Key)
		}
		newest[string(r.Key)] = max(newest[string(r.Key)], row.V)
	}
}

// awaitReader waits until the snapshot has read ahead, and holds a chunk whose watermark it has not written.
func (s *stream) awaitReader() {
	s.until("the reader is ahead", func() bool {
		return s.holds(`SELECT bool_or(state = 'idle' AND query = 'COMMIT' AND state_change < now() - interval '0.3 s')
			FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pawl'`)
	})
}

func TestChangesBetweenAChunkAndItsWatermarkWin(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"updates that lack the large value": `UPDATE docs SET v = v + 1; UPDATE docs SET v = v + 1`,
		"whole updates":                     `UPDATE docs SET v = 1, big = 'small'; UPDATE docs SET v = 2`,
		"deletes":                           `DELETE FROM docs WHERE id % 3 = 0`,
		"keys that move behind the cursor":  `UPDATE docs SET id = -id - 1 WHERE id % 50 = 0`,
		"a new column":                      `ALTER TABLE docs ADD n int; UPDATE docs SET v = 1`,
		"more than can be tracked":          strings.Repeat(`UPDATE docs SET v = v + 1, big = 'x' WHERE id > 0;`, 70),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, createDocuments, fillDocuments(2000)))
			g := s.holdAt(nth(1))
			s.start()
			g.wait(t)
			s.awaitReader()
			s.exec(change)
			close(g.open)
			s.requireReplica("docs")
			s.requireOrder()
		})
	}
}

func TestASnapshotAdvancesBesideABatchJob(t *testing.T) {
	t.Parallel()
	// The keys are wide so that 1,000 rows fill the overlap, as 125,000 rows with an integer key would.
	const fill = `INSERT INTO a SELECT repeat('x', 18000) || n, 0 FROM generate_series(1, 1000) n`
	for name, batch := range map[string]string{"updates": `UPDATE a SET v = v + 1`, "reloads": `DELETE FROM a;` + fill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, `CREATE TABLE a (id text PRIMARY KEY, v int)`, fill), pgsource.WithoutSnapshot())
			var read atomic.Int64
			s.encoder = func(_ context.Context, c *pgsource.Change, _ func(producer.Record) error) error {
				if c.Op == pgsource.OpRead {
					read.Add(1)
				}
				return nil
			}
			s.start().settle()
			first := s.begin(batch)
			require.NoError(t, pgsource.RequestSnapshot(t.Context(), s.config(), []string{"a"}, pgsource.WithSlot(s.slot)))
			s.until("the snapshot waits", func() bool { return strings.Contains(s.status().Source.Waiting, "open transaction") })

			// The next batch queues for its lock first, so that the table is never without a writer.
			next, locked := s.begin(`SELECT`), make(chan error, 1)
			go func() {
				_, err := next.Exec(`LOCK a IN ROW EXCLUSIVE MODE`)
				locked <- err
			}()
			s.until("the next batch begins", func() bool {
				return s.holds(`SELECT count(DISTINCT pid) = 2 FROM pg_locks JOIN pg_stat_activity USING (pid)
					WHERE datname = current_database() AND relation = 'a'::regclass AND mode = 'RowExclusiveLock'`)
			})
			require.NoError(t, first.Commit())
			require.NoError(t, <-locked)
			s.until("the rows come while the next batch is open", func() bool { return read.Load() == 1000 })
			require.NoError(t, next.Commit())
		})
	}
}

func TestASnapshotSaysThatItReadsAChunkAgain(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(2000)))
	g := s.holdAt(nth(1))
	s.start()
	g.wait(t)
	s.awaitReader()
	s.exec(`ALTER TABLE docs ADD n int; UPDATE docs SET v = 1`)
	writer := s.begin(`LOCK docs IN ROW EXCLUSIVE MODE`) // which the new reader waits for
	close(g.open)
	s.until("the snapshot is held up", func() bool { return s.status().Source.Waiting != "" })
	assert.Contains(t, s.log.String(), "reads a chunk again")
	require.NoError(t, writer.Commit())
	s.settle().until("the status is clear", func() bool { return s.status().Source.Waiting == "" })
}

func TestALargeValueFollowsAKeyOfAnyType(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, `CREATE TYPE mood AS ENUM ('z', 'a'); CREATE DOMAIN own_mood AS mood; CREATE TYPE pair AS (x int, y int);
		CREATE TABLE docs (m own_mood, p pair, big text, PRIMARY KEY (m, p)); ALTER TABLE docs ALTER big SET STORAGE EXTERNAL;
		INSERT INTO docs SELECT 'a', (i, 0)::pair, repeat('x', 3000) FROM generate_series(1, 2000) i`))
	g := s.holdAt(nth(1))
	s.start()
	g.wait(t)
	s.awaitReader()
	s.exec(`UPDATE docs SET m = 'z' WHERE (p).x = 2000`)
	close(g.open)
	assert.True(t, slices.Contains(s.settle().events(), `docs c {"m":"z","p":"(2000,0)","big":"`+strings.Repeat("x", 3000)+`"}`))
}

func TestATruncateVoidsTheChunksBeforeIt(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(2000)), pgsource.WithTruncates())
	g := s.holdAt(nth(1))
	s.start()
	g.wait(t)
	s.awaitReader()
	s.exec(`TRUNCATE docs`)
	close(g.open)
	s.requireReplica("docs")
	events := s.events()
	require.Contains(t, events, "docs t {}")
	assert.NotContains(t, strings.Join(events[slices.Index(events, "docs t {}"):], "\n"), "docs r")
}

func TestASnapshotBesideWritersAndFailuresEqualsTheTable(t *testing.T) {
	t.Parallel()
	const rows = 6000
	s := newStream(newDatabase(t, createDocuments, fillDocuments(rows)))
	read := 0
	s.before = func(_ context.Context, c *pgsource.Change) error {
		if c.Op == pgsource.OpRead {
			if read++; read%1500 == 0 {
				return io.ErrUnexpectedEOF
			}
		}
		return nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer cancel()
	for seed := range uint64(2) {
		conn, err := s.Conn(ctx)
		require.NoError(t, err)
		writers.Go(func() {
			defer conn.Close()
			for random := rand.New(rand.NewPCG(seed, 0)); ctx.Err() == nil; {
				statement := "UPDATE docs SET v = v + 1 WHERE id = $1"
				if random.IntN(20) == 0 {
					statement = "DELETE FROM docs WHERE id = $1"
				}
				_, err := conn.ExecContext(context.Background(), statement, random.IntN(rows))
				assert.NoError(t, err)
			}
		})
	}
	s.start().settle()
	cancel()
	writers.Wait()
	s.requireReplica("docs")
	s.requireOrder()
	s.stop()
	assert.GreaterOrEqual(t, s.status().Restarts, uint64(2))
	assert.Less(t, read, 3*rows/2, "a restart goes on from the last chunk")
}

// A commit that waits for a standby is in the log, and streamed, while queries do not see it.
func TestAChunkDoesNotUndoACommitThatItCannotSeeYet(t *testing.T) {
	t.Parallel()
	db := connectTo(t, pgtest.Start(t, append(logical, "synchronous_standby_names=absent", "synchronous_commit=local")...).NewDatabase(t))
	db.exec(createItems, `INSERT INTO items VALUES (1, 0)`)
	s := newStream(db, pgsource.WithoutSnapshot()).start().settle()
	tx := db.begin(`SET LOCAL synchronous_commit = on; UPDATE items SET v = 1`)
	committed := make(chan error, 1)
	go func() { committed <- tx.Commit() }()
	s.expect(`items u {"id":1,"v":1}`)
	s.stop() // so that nothing remembers the transaction

	require.NoError(t, pgsource.RequestSnapshot(t.Context(), s.config(), []string{"items"}, pgsource.WithSlot(s.slot)))
	s.start().until("the snapshot waits", func() bool { return strings.Contains(s.status().Source.Waiting, "open transaction") })
	db.exec(`SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`)
	require.NoError(t, <-committed)
	s.expect(`items u {"id":1,"v":1}`, `items r {"id":1,"v":1}`)
}

func TestATableThatIsAddedLaterMissesNoRow(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t), pgsource.WithoutSnapshot()).start().settle()
	s.stop()
	s.exec(createItems, `INSERT INTO items VALUES (1, 0)`)
	open := s.begin(`INSERT INTO items VALUES (2, 0)`) // made before the table is published, committed after
	s.start().until("the table is found", func() bool { return s.status().Source.SnapshotTablesLeft == 1 })
	require.NoError(t, open.Commit())
	s.requireReplica("items")

	s.exec(`CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)`)
	s.until("the running stream finds a table", func() bool { return slices.Contains(s.events(), `later r {"id":1}`) })
}

func TestATableThatWasLeftOutForAWhileIsSnapshottedAgain(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems, `CREATE TABLE others (id int PRIMARY KEY)`)).start().settle()
	s.stop()
	s.options = []pgsource.Option{pgsource.WithTables("others")}
	s.start().until("the table leaves", func() bool { return s.holds(`SELECT count(*) = 1 FROM pg_publication_rel`) })
	s.stop()
	s.exec(`INSERT INTO items VALUES (1, 0)`)
	s.options = nil
	s.start().expect(`items r {"id":1,"v":0}`)
}

func TestAStreamOfOnlyASnapshotEndsForGood(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(2000), createT), pgsource.WithSnapshotOnly())
	for range 2 {
		err := <-s.start().done
		s.cancel()
		s.done = nil
		require.NoError(t, err)
		assert.Len(t, s.kafka.Records(), 2020)
		_, err = pgsource.Drop(t.Context(), s.config(), pgsource.WithSlot(s.slot))
		require.NoError(t, err)
	}
}

func TestASnapshotOnRequestHasNewIDs(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems, `INSERT INTO items VALUES (1, 0)`)).start().settle()
	assert.ErrorContains(t, pgsource.RequestSnapshot(t.Context(), s.config(), []string{"itemz"}, pgsource.WithSlot(s.slot)), "no table itemz")
	require.NoError(t, pgsource.RequestSnapshot(t.Context(), s.config(), []string{"items"}, pgsource.WithSlot(s.slot)))
	s.expect(`items r {"id":1,"v":0}`, `items r {"id":1,"v":0}`)
	requireDistinct(t, s.ids())
}

func TestEveryKindOfTableIsReadWhole(t *testing.T) {
	t.Parallel()
	const rows = 700 // more than a first chunk
	tables := map[string]string{
		"text_key":    `(k text COLLATE "und-x-icu" PRIMARY KEY); INSERT INTO text_key SELECT CASE i % 2 WHEN 0 THEN upper(md5(i::text)) ELSE E'\'\\' || i END`,
		"citext_key":  `(n int, k extensions.citext, PRIMARY KEY (n, k)); INSERT INTO citext_key SELECT 1, chr(65 + i % 26 + i % 2 * 32) || i`,
		"odd_key":     `(a char(8), m mood, f real, PRIMARY KEY (m, a, f)); INSERT INTO odd_key SELECT i % 9, (enum_range(NULL::mood))[1 + i % 2], i / 7.0`,
		"domain_key":  `(m deep_mood, n positive, PRIMARY KEY (m, n)); INSERT INTO domain_key SELECT (enum_range(NULL::mood))[1 + i % 2], i`,
		"keyless":     `(n int); INSERT INTO keyless SELECT 1`,
		"parts":       `(id int PRIMARY KEY) PARTITION BY HASH (id); CREATE TABLE p0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0); CREATE TABLE p1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO parts SELECT i`,
		"bare_parts":  `(id int) PARTITION BY RANGE (id); CREATE TABLE q0 PARTITION OF bare_parts FOR VALUES FROM (0) TO (100); CREATE TABLE q1 PARTITION OF bare_parts DEFAULT; INSERT INTO bare_parts SELECT i`,
		"growing":     `(id int PRIMARY KEY, big text); INSERT INTO growing SELECT i, CASE WHEN i > 300 THEN repeat('x', 30000) END`,
		"bare_growth": `(id int, big text); INSERT INTO bare_growth SELECT i, CASE WHEN i > 300 THEN repeat('x', 30000) END`,
		"no_columns":  `(); INSERT INTO no_columns SELECT`,
	}
	db := newDatabase(t, `CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions; CREATE TYPE mood AS ENUM ('z', 'a');
		CREATE DOMAIN own_mood AS mood; CREATE DOMAIN deep_mood AS own_mood; CREATE DOMAIN positive AS int`)
	want := map[string]int{}
	for name, definition := range tables {
		db.exec(fmt.Sprintf("CREATE TABLE %s %s FROM generate_series(1, %d) i", name, definition, rows))
		want["p.public."+name] = rows
	}
	db.exec(`ALTER DOMAIN positive ADD CHECK (VALUE < 0) NOT VALID`) // which the stored keys fail
	db.exec(`CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (growing); INSERT INTO heir VALUES (1)`)
	want["p.public.heir"] = 1
	s := newStream(db).start().settle()
	got := map[string]int{}
	for _, r := range s.kafka.Records() {
		got[r.Topic]++
	}
	assert.Equal(t, want, got)
	requireDistinct(t, s.ids())
	assert.Zero(t, s.status().Restarts)
}

func TestASnapshotOutlastsMigrations(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(3000), `CREATE TABLE gone (id int PRIMARY KEY)`))
	g := s.holdAt(nth(1))
	s.start()
	g.wait(t)
	s.awaitReader()
	assert.False(t, s.holds(`SELECT bool_or(xact_start < now() - interval '0.3 s') FROM pg_stat_activity
		WHERE datname = current_database() AND application_name = 'pawl' AND state LIKE 'idle in%'`), "a blocked snapshot holds no transaction")
	migration := s.begin(`DROP TABLE gone; ALTER TABLE docs ALTER id TYPE bigint`)
	close(g.open)
	s.until("the snapshot waits", func() bool { return strings.Contains(s.status().Source.Waiting, "lock on table public.docs") })
	require.NoError(t, migration.Commit())
	s.requireReplica("docs")
	assert.Zero(t, s.status().Restarts)
}

func TestARowFilterThatFailsLateInATableStopsTheStream(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createDocuments, fillDocuments(3000), `CREATE PUBLICATION divided FOR TABLE docs WHERE (1 / (id - 2500) < 9)`)
	newStream(db, pgsource.WithPublication("divided"), pgsource.WithWholePublication()).start().fails(pgsource.ErrSetup, "row filter", "public.docs", "22012")
}

// watchedConn shows each write to a function first.
type watchedConn struct {
	net.Conn
	before func([]byte)
}

func (c watchedConn) Write(p []byte) (int, error) {
	c.before(p)
	return c.Conn.Write(p)
}

func (s *stream) watchWrites(before func([]byte)) {
	s.dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return watchedConn{conn, before}, err
	}
}

func TestAProcessThatFreezesInAChunkDoesNotHoldUpAMigration(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createDocuments, fillDocuments(10)))
	frozen, thaw := make(chan struct{}), make(chan struct{})
	freeze := sync.OnceFunc(func() { close(frozen); <-thaw })
	s.watchWrites(func(p []byte) {
		if bytes.Contains(p, []byte(`FROM ONLY "public"."docs"`)) {
			freeze()
		}
	})
	s.start()
	<-frozen
	_, err := s.ExecContext(t.Context(), `SET LOCAL lock_timeout = '1min'; ALTER TABLE docs ALTER id TYPE bigint`)
	close(thaw)
	require.NoError(t, err)
	s.requireReplica("docs")
}
