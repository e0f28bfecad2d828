//go:build e2e && unix

package cdc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource"
)

func TestAStreamThatCannotReachKafkaShowsItsLagAndIsNotDropped(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	s.stop()
	s.dialErr = io.ErrUnexpectedEOF
	s.start().copyItems(5000)
	s.until("the lag shows", func() bool {
		source := s.status().Source
		return source.Lag >= time.Second && source.LagBytes > 100_000 && source.RetainedBytes >= source.LagBytes
	})
	_, err := pgsource.Drop(t.Context(), s.config(), pgsource.WithSlot(s.slot))
	require.ErrorContains(t, err, "stop its stream first")
	s.stop()
	dropped, err := pgsource.Drop(t.Context(), s.config(), pgsource.WithSlot(s.slot))
	require.NoError(t, err)
	assert.True(t, dropped.Slot)
}

func TestCommitsNeverWaitForTheStream(t *testing.T) {
	t.Parallel()
	db := connectTo(t, pgtest.Start(t, logical...).NewDatabase(t))
	setStandbys := func(names string) {
		db.exec(`ALTER SYSTEM SET synchronous_standby_names = '`+names+`'`, `SELECT pg_reload_conf()`)
		until(t, "the setting holds", func() bool { return db.text(`SHOW synchronous_standby_names`) == names })
	}
	db.exec(createItems)
	s := newStream(db)
	setStandbys("*")
	s.start().fails(pgsource.ErrSetup, "ALTER SYSTEM SET synchronous_standby_names")
	setStandbys("")
	s.start().settle()

	setStandbys(`ANY 1 (other, "PAWL")`) // a cluster manager may do so for a while
	s.until("the stream hangs up", func() bool {
		return strings.Contains(s.log.String(), "synchronous standby") && s.holds(`NOT EXISTS (TABLE pg_stat_replication)`)
	})
	setStandbys("")
	db.exec(`INSERT INTO items VALUES (1, 0)`)
	s.expect(`items c {"id":1,"v":0}`)
}

func databaseIn(t *testing.T, encoding string) database {
	admin := newDatabase(t)
	name := admin.text(`SELECT current_database()`)
	admin.exec(`CREATE DATABASE ` + name + `_e TEMPLATE template0 ENCODING ` + encoding)
	return connectTo(t, strings.Replace(admin.url, name, name+"_e", 1))
}

func TestTextThatIsNotUTF8IsABadRecord(t *testing.T) {
	t.Parallel()
	db := databaseIn(t, "SQL_ASCII")
	db.exec(`CREATE TABLE names (id int PRIMARY KEY, name text); INSERT INTO names VALUES (1, E'Ren\xe9'), (2, 'René')`)
	s := newStream(db).start()
	until(t, "the stream fails", func() bool { return s.status().State == pipeline.StateFailed })
	assert.ErrorContains(t, s.status().LastFailure, "column public.names.name")
	assert.NotContains(t, s.log.String(), "0xe9")
	s.cancel()
	require.Error(t, <-s.done)

	letters := make(chan []byte, 2)
	s.deadLetters = letters
	s.start().settle().exec(`INSERT INTO names SELECT id + 2, name FROM names ORDER BY id`)
	s.expect(`names r {"id":2,"name":"René"}`, `names c {"id":4,"name":"René"}`)
	for _, id := range []string{"1", "3"} {
		assert.Equal(t, `{"id":`+id+`,"name":"Ren`+"\xe9"+`"}`, string(<-letters))
	}
}

func TestAByteThatTheDatabasesEncodingLacksGetsAdvice(t *testing.T) {
	t.Parallel()
	db := databaseIn(t, "WIN1252")
	db.exec(`CREATE TABLE names (id int PRIMARY KEY, name text); INSERT INTO names VALUES (1, E'\x81')`)
	assert.NotContains(t, newStream(db).start().fails(pgsource.ErrSetup, "public.names", "correct the row"), "0x81")
}

func TestAPoolerIsNamed(t *testing.T) {
	t.Parallel()
	for name, ignored := range map[string]string{
		"that refuses parameters": "",
		"that ignores them": "replication, intervalstyle, extra_float_digits, bytea_output, lc_monetary, search_path, row_security, statement_timeout, " +
			"lock_timeout, jit, synchronous_commit, default_transaction_read_only, default_transaction_isolation",
	} {
		t.Run(name, func(t *testing.T) {
			s := newStream(newDatabase(t))
			u, err := url.Parse(s.url)
			require.NoError(t, err)
			u.Host = pgtest.StartPooler(t, u, "", "ignore_startup_parameters = "+ignored)
			s.url = u.String()
			s.start().fails(pgsource.ErrSetup, "pooler")
		})
	}
}

// startupOnly drops the start-up parameters that some proxies do not forward.
type startupOnly struct{ net.Conn }

func (c startupOnly) Write(p []byte) (int, error) {
	var m pgproto3.StartupMessage
	if len(p) < 8 || p[0] != 0 || m.Decode(p[4:]) != nil {
		return c.Conn.Write(p)
	}
	maps.DeleteFunc(m.Parameters, func(name, _ string) bool {
		return !slices.Contains([]string{"user", "database", "application_name", "replication"}, name)
	})
	short, err := m.Encode(nil)
	if err == nil {
		_, err = c.Conn.Write(short)
	}
	return len(p), err
}

func TestSettingsHoldBehindAProxyThatDropsThem(t *testing.T) {
	t.Parallel()
	const insert = `INSERT INTO odd VALUES (%d, '2024-07-01 12:00+00', '1 day')`
	db := newDatabase(t, `CREATE TABLE odd (id int PRIMARY KEY, at timestamptz, i interval)`, fmt.Sprintf(insert, 1))
	settings := []string{"timezone = 'Europe/Berlin'", "intervalstyle = iso_8601"}
	if db.holds(`current_setting('server_version_num')::int >= 170000`) {
		settings = append(settings, "transaction_timeout = '1s'")
	}
	for _, setting := range settings {
		db.exec("ALTER DATABASE " + db.text("SELECT current_database()") + " SET " + setting)
	}
	s := newStream(db)
	s.dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return startupOnly{conn}, err
	}
	s.start().settle().exec(fmt.Sprintf(insert, 2))
	const rest = `"at":"2024-07-01T12:00:00+00:00","i":"1 day"}`
	s.expect(`odd r {"id":1,`+rest, `odd c {"id":2,`+rest)
}

func TestASnapshotIgnoresTheRowFilterThatTheServerIgnores(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createT, `CREATE PUBLICATION theirs FOR TABLE t WHERE (id > 10), TABLES IN SCHEMA public`)
	s := newStream(db, pgsource.WithPublication("theirs"), pgsource.WithTables("t")).start().settle()
	s.exec(`UPDATE t SET v = 0 WHERE id = 1`)
	s.requireInSync("t", "t")
}

// Before 15.13, 16.9 and 17.5 the server would never send this table's later changes.
func TestATableThatIsPublishedWhileItIsWrittenMissesNoChange(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	s.stop()
	s.exec(createT)
	open := s.begin(`INSERT INTO t VALUES (21, 0)`)
	s.start().look()
	_, err := open.Exec(`INSERT INTO t VALUES (22, 0)`)
	require.NoError(t, errors.Join(err, open.Commit()))
	s.until("the table is read", func() bool { return len(s.events()) >= 22 })
	s.exec(`INSERT INTO t VALUES (23, 0)`)
	s.requireInSync("t", "t")
}
