//go:build e2e && unix

package cdc

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline/pgsource"
)

func TestAStreamThatWouldSkipStopsAndCanStartAgain(t *testing.T) {
	t.Parallel()
	const dropSlot, makeSlot = `SELECT pg_drop_replication_slot('SLOT')`, `SELECT pg_create_logical_replication_slot('SLOT', 'pgoutput')`
	for name, c := range map[string]struct {
		harm []string
		want string
	}{
		"missing slot":          {[]string{dropSlot}, "does not exist"},
		"recreated slot":        {[]string{dropSlot, makeSlot}, "ahead of the checkpoint"},
		"advanced slot":         {[]string{`SELECT pg_replication_slot_advance('SLOT', pg_current_wal_lsn())`}, "ahead of the checkpoint"},
		"missing publication":   {[]string{`DROP PUBLICATION SLOT`}, "does not exist"},
		"recreated publication": {[]string{`DROP PUBLICATION SLOT; CREATE PUBLICATION SLOT; COMMENT ON PUBLICATION SLOT IS 'Managed by pawl for slot SLOT'`}, "made again"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(newDatabase(t, createItems)).start().settle()
			s.stop()
			s.exec(`INSERT INTO items VALUES (1, 0)`)
			for _, statement := range c.harm {
				s.exec(strings.ReplaceAll(statement, "SLOT", s.slot))
			}
			s.start().fails(pgsource.ErrGap, c.want)

			_, err := pgsource.Drop(t.Context(), s.config(), pgsource.WithSlot(s.slot))
			require.NoError(t, err)
			assert.False(t, s.holds(`EXISTS (TABLE pg_publication)`))
			require.NoError(t, checkpoint.NewRegistry(s.store).Remove(t.Context(), "cdc"))
			s.start().expect(`items r {"id":1,"v":0}`)
		})
	}
}

func TestAPublicationThatIsDroppedUnderTheStreamStopsIt(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	s.exec(`DROP PUBLICATION `+s.slot, `INSERT INTO items VALUES (1, 0)`)
	s.fails(pgsource.ErrGap, "publication")
}

func TestASecondReaderOfASlotLeavesItsPublicationAlone(t *testing.T) {
	t.Parallel()
	first := newStream(newDatabase(t, createItems, `CREATE TABLE others (id int PRIMARY KEY)`)).start().settle()
	second := newStream(first.database, pgsource.WithTables("others"))
	second.slot = first.slot
	second.start().until("it is refused", func() bool { return strings.Contains(second.log.String(), "is in use") })
	first.exec(`INSERT INTO items VALUES (1, 0)`)
	first.expect(`items c {"id":1,"v":0}`)
}

func TestAStreamTakesItsSlotFromAFrozenHolderAndFromNobodyElse(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	s.stop()
	holdSlot := func(application string) *pgconn.PgConn {
		conn, err := pgconn.Connect(t.Context(), s.url+"&replication=database&wal_sender_timeout=0&application_name="+application)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Conn().Close() })
		conn.Frontend().Send(&pgproto3.Query{String: "START_REPLICATION SLOT " + s.slot + " LOGICAL 0/0 (proto_version '1', publication_names '" + s.slot + "')"})
		require.NoError(t, conn.Frontend().Flush())
		reply, err := conn.ReceiveMessage(t.Context())
		require.NoError(t, err)
		require.IsType(t, &pgproto3.CopyBothResponse{}, reply)
		return conn
	}
	other := holdSlot("other")
	s.exec(`INSERT INTO items VALUES (1, 0)`)
	s.start().until("it is refused", func() bool { return strings.Contains(s.log.String(), "is in use") })
	require.NoError(t, other.Conn().Close())
	s.await(1)
	s.stop()

	holdSlot("pawl")
	s.exec(`INSERT INTO items VALUES (2, 0)`)
	s.start().expect(`items c {"id":1,"v":0}`, `items c {"id":2,"v":0}`)
	assert.Zero(t, s.status().Restarts)
}

func TestAServerWithAnotherHistoryStopsTheStream(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, append(logical, "max_slot_wal_keep_size=64MB")...)
	db := connectTo(t, server.NewDatabase(t))
	db.exec(createItems)
	s := newStream(db).start().settle()
	restored, standby := server.StartCopy(t), server.StartStandby(t)
	connectTo(t, standby.Redirect(t, db.url)).exec(`SELECT pg_promote()`)
	db.exec(`SELECT pg_drop_replication_slot('standby') FROM pg_sleep(0.5)`, `SELECT pg_switch_wal()`, `INSERT INTO items VALUES (1, 0)`)
	s.await(1)
	s.stop()

	s.url = restored.Redirect(t, db.url)
	s.start().fails(pgsource.ErrGap, "restored from a backup")
	s.url = standby.Redirect(t, db.url)
	s.start().fails(pgsource.ErrGap, "timeline 2 forked")
	other, name := newDatabase(t), s.text(`SELECT current_database()`)
	other.exec("CREATE DATABASE " + name)
	s.url = strings.Replace(other.url, other.text(`SELECT current_database()`), name, 1)
	s.start().fails(pgsource.ErrGap, "the checkpoint belongs to system")

	s.url = db.url
	until(t, "the slot is invalidated", func() bool {
		db.exec(`INSERT INTO items SELECT max(id) + 1 FROM items`, `SELECT pg_switch_wal()`, `CHECKPOINT`)
		return db.holds(`SELECT wal_status = 'lost' FROM pg_replication_slots`)
	})
	s.start().fails(pgsource.ErrGap, "invalidated", "max_slot_wal_keep_size")
}

// Before PostgreSQL 17 a standby has no copy of the slot, and all that the stream can do is stop.
func TestTheStreamFollowsAFailoverOrStops(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t, append(logical, "hot_standby_feedback=on")...)
	db := connectTo(t, primary.NewDatabase(t))
	db.exec(createItems)
	standby := primary.StartStandby(t)
	spare := connectTo(t, standby.Redirect(t, db.url))
	s := newStream(db)
	s.url = strings.Replace(db.url, primary.Address(), standby.Address()+","+primary.Address(), 1)
	hasFailover := db.holds(`current_setting('server_version_num')::int >= 170000`)
	if hasFailover {
		db.exec(`ALTER SYSTEM SET synchronized_standby_slots = 'standby'`, `SELECT pg_reload_conf()`)
		spare.exec(`ALTER SYSTEM SET sync_replication_slots = on`, `SELECT pg_reload_conf()`)
	}
	s.start().settle()
	rows := 0
	s.until("the standby is ready", func() bool {
		rows++
		db.exec(fmt.Sprintf(`INSERT INTO items VALUES (%d, 0)`, rows), `CHECKPOINT`)
		return !hasFailover || spare.holds(`SELECT synced AND NOT temporary FROM pg_replication_slots`)
	})
	s.await(rows)
	primary.Stop(t)
	spare.exec(`SELECT pg_promote()`)
	s.DB = spare.DB
	if !hasFailover {
		s.fails(pgsource.ErrGap, "a failover or a restore left it behind")
		return
	}
	spare.exec(`UPDATE items SET v = 1`)
	s.requireReplica("items")
	assert.Len(t, s.events(), 2*rows+1)
	s.stop()
	assert.Contains(t, s.status().Position, `"timeline":2`)
}
