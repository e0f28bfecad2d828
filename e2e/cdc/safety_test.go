//go:build e2e && unix

package cdc

import (
	"context"
	"io"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline/pgsource"
	"github.com/pawl/pawl/producer"
)

func (s *stream) slotHasPassed(lsn string) bool {
	return s.holds(`SELECT confirmed_flush_lsn + 1 >= $2::pg_lsn FROM pg_replication_slots WHERE slot_name = $1`, s.slot, lsn)
}

func TestTheSlotAdvancesWhenOnlyOthersAreWritten(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems, `CREATE TABLE noise (n int)`), pgsource.WithTables("items")).start().settle()
	s.exec(`INSERT INTO noise VALUES (1)`)
	newDatabase(t, `CREATE TABLE elsewhere AS SELECT 1`)
	end := s.text(`SELECT pg_current_wal_lsn()`)
	s.until("the slot advances", func() bool { return s.slotHasPassed(end) })
	assert.Empty(t, s.events())
}

func TestTheSlotStaysBehindTheStoredCheckpoint(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	acknowledge := make(chan struct{})
	s.kafka.FailRecords(func(producer.Record) error { <-acknowledge; return nil })
	s.exec(`INSERT INTO items VALUES (1, 0)`)
	commit := s.text(`SELECT pg_current_wal_lsn()`)
	s.until("the server knows that the change has been received", func() bool {
		return s.holds(`SELECT write_lsn >= $2::pg_lsn FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = $1`, s.slot, commit)
	})
	assert.False(t, s.slotHasPassed(commit))
	close(acknowledge)
	s.until("the slot advances", func() bool { return s.slotHasPassed(commit) })
}

func TestPublishingNeverMakesAnUpdateFail(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createItems, `CREATE TABLE bare (n int);
		CREATE TABLE deferred (n int PRIMARY KEY DEFERRABLE);
		CREATE TABLE nothing (n int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
		CREATE TABLE parts (n int) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF parts DEFAULT; ALTER TABLE parts REPLICA IDENTITY FULL;
		CREATE TABLE parent (n int PRIMARY KEY); CREATE TABLE heir () INHERITS (parent);
		CREATE TABLE computed (n int, twice int GENERATED ALWAYS AS (2 * n) STORED); ALTER TABLE computed REPLICA IDENTITY FULL;
		CREATE UNLOGGED TABLE scratch (n int)`)
	tables := []string{"bare", "deferred", "nothing", "parts", "heir", "computed", "scratch", "later"}
	if db.holds(`current_setting('server_version_num')::int >= 180000`) {
		db.exec(`CREATE TABLE virtual (n int, twice int GENERATED ALWAYS AS (2 * n) VIRTUAL); ALTER TABLE virtual REPLICA IDENTITY FULL`)
		tables = append(tables, "virtual")
	}
	newStream(db, pgsource.WithTables("bare")).start().fails(pgsource.ErrSetup, `ALTER TABLE "public"."bare" REPLICA IDENTITY FULL;`)
	s := newStream(db).start().settle()
	inPublication := func(suffix, table string) func() bool {
		return func() bool {
			return s.holds(`EXISTS (SELECT FROM pg_publication_tables WHERE pubname = $1 AND tablename = $2)`, s.slot+suffix, table)
		}
	}
	db.exec(`CREATE TABLE later (n int); UPDATE later SET n = 1`)
	s.until("the new table is found", inPublication("_inserts", "later"))
	for _, table := range tables {
		db.exec(strings.ReplaceAll(`INSERT INTO T VALUES (1); UPDATE T SET n = 2; DELETE FROM T`, " T", " "+table))
	}
	s.until("inserts come", func() bool { return slices.Contains(s.events(), `bare c {"n":1}`) })
	assert.Regexp(t, `has no replica identity.*public.parts.*give it a primary key, since a new partition`, s.log.String())

	db.exec(`ALTER TABLE items DROP CONSTRAINT items_pkey; INSERT INTO bare VALUES (5); UPDATE bare SET n = 6; ALTER TABLE bare ADD PRIMARY KEY (n)`)
	s.until("a table that has lost its key is moved", inPublication("_inserts", "items"))
	db.exec(`UPDATE items SET v = 1`)
	s.until("a table that has gained a key is snapshotted", func() bool { return slices.Contains(s.events(), `bare r {"n":6}`) })
}

func TestTheStoreIsNeverCaptured(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createItems)
	store, err := pgstore.Open(t.Context(), db.DB, pgstore.WithSchema("mine"))
	require.NoError(t, err)
	newStream(db, pgsource.WithTables("mine.checkpoints")).start().fails(pgsource.ErrSetup, "never captured")
	s := newStream(db).start().settle()
	_, err = store.Put(t.Context(), "key", []byte("value"), "")
	require.NoError(t, err)
	db.exec(`INSERT INTO items VALUES (1, 0)`)
	s.expect(`items c {"id":1,"v":0}`)
}

func TestABlockedStreamKeepsItsConnectionAndLetsTheServerStop(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, append(logical, "wal_sender_timeout=3s")...)
	db := connectTo(t, server.NewDatabase(t))
	db.exec(createDocuments)
	s := newStream(db)
	g := s.holdAt(nth(1))
	s.start().settle().exec(fillDocuments(5000)) // more than the sockets hold
	g.wait(t)
	const sender = `SELECT active_pid FROM pg_replication_slots`
	before := db.text(sender)
	time.Sleep(7 * time.Second)
	assert.Equal(t, before, db.text(sender))
	assert.Zero(t, s.status().Restarts)

	server.Restart(t) // which would never return if the server waited for us
	s.requireReplica("docs")
}

func TestTheServerStopsWhileKafkaHasNotAcknowledged(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, logical...)
	db := connectTo(t, server.NewDatabase(t))
	db.exec(createItems)
	s := newStream(db).start().settle()
	sent, refuse := make(chan struct{}), make(chan struct{})
	var once sync.Once
	s.kafka.FailRecords(func(producer.Record) (err error) {
		once.Do(func() { close(sent); <-refuse; err = io.ErrUnexpectedEOF })
		return err
	})
	db.exec(`INSERT INTO items VALUES (1, 0)`)
	<-sent
	server.Restart(t)
	close(refuse)
	s.expect(`items c {"id":1,"v":0}`)
}

func TestASilentReplicationConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, append(logical, "wal_sender_timeout=3s")...)
	db := connectTo(t, server.NewDatabase(t))
	db.exec(createItems)
	s := newStream(db)
	var muted atomic.Pointer[atomic.Bool]
	s.url = strings.Replace(s.url, server.Address(), startProxy(t, server.Address(), func(startup []byte) *atomic.Bool {
		mute := new(atomic.Bool)
		if strings.Contains(string(startup), "replication") {
			muted.Store(mute)
		}
		return mute
	}), 1)
	s.start().settle()
	muted.Load().Store(true)
	db.exec(`INSERT INTO items VALUES (1, 0)`)
	s.expect(`items c {"id":1,"v":0}`)
	assert.Contains(t, s.log.String(), "has been silent")
}

// startProxy forwards connections to a server. inspect sees a connection's first
// message, and returns a switch that drops all that the server sends.
func startProxy(t *testing.T, target string, inspect func(startup []byte) *atomic.Bool) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(client net.Conn) {
		defer client.Close()
		server, err := new(net.Dialer).DialContext(context.Background(), "tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		buffer := make([]byte, 32<<10)
		n, _ := client.Read(buffer)
		mute := inspect(buffer[:n])
		_, _ = server.Write(buffer[:n])
		go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
		for err == nil {
			if n, err = server.Read(buffer); !mute.Load() {
				_, _ = client.Write(buffer[:n])
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	return listener.Addr().String()
}

// mendingSQL matches the statements that an error tells the user to run.
var mendingSQL = regexp.MustCompile(`run: ((?:(?:ALTER|GRANT|SELECT) [^;]*; ?)+)`)

func TestEachSetupMistakeComesWithTheSQLThatMendsIt(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "fsync=off")
	admin := connectTo(t, server.NewDatabase(t))
	admin.exec(`ALTER SYSTEM SET max_replication_slots = 1`, `SELECT pg_create_physical_replication_slot('taken')`,
		`CREATE ROLE "the app" LOGIN PASSWORD 'secret'; CREATE SCHEMA private; CREATE UNLOGGED TABLE private.a (id int);
		INSERT INTO private.a VALUES (1); ALTER TABLE private.a ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	s := newStream(admin, pgsource.WithTables("private.a"))
	u, err := url.Parse(s.url)
	require.NoError(t, err)
	u.User = url.UserPassword("the app", "secret")
	s.url = u.String()
	for _, mistake := range []string{"wal_level is replica", "may not replicate", "slots are taken", "unlogged", "only its owner",
		"cannot be read", "row security", "no replica identity", "may not create a publication"} {
		text := s.start().fails(pgsource.ErrSetup, mistake)
		assert.NotContains(t, text, "secret")
		assert.True(t, admin.holds(`SELECT count(*) = 1 AND NOT EXISTS (TABLE pg_publication) FROM pg_replication_slots`), "a refusal leaves nothing behind")
		if mistake == "only its owner" { // which is no advice that a DBA can take for every table
			assert.Contains(t, text, "--exclude-tables")
			admin.exec(`ALTER TABLE private.a OWNER TO "the app"`)
			continue
		}
		statements := mendingSQL.FindStringSubmatch(text)
		require.NotNil(t, statements, text)
		if admin.exec(statements[1]); strings.Contains(text, "restart PostgreSQL") {
			server.Restart(t)
		}
	}
	s.start().expect(`p.private.a r {"id":1}`)
	newStream(admin, pgsource.WithTables("absent")).start().fails(pgsource.ErrSetup, "table absent does not exist")
	newStream(admin, pgsource.WithSlot("taken")).start().fails(pgsource.ErrSetup, "someone else's")
	newStream(admin, pgsource.WithPublication(s.slot)).start().fails(pgsource.ErrSetup, "belongs to the stream on slot "+s.slot)
}
