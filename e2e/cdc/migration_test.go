//go:build e2e && unix

package cdc

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/pgsource"
)

func TestANamedTableThatIsMadeAgainMissesNoRowWithoutSnapshots(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createItems, `CREATE TABLE others (id int PRIMARY KEY); INSERT INTO others VALUES (1)`)
	s := newStream(db, pgsource.WithTables("items"), pgsource.WithoutSnapshot()).start().settle()
	restartAndInsert := func(insert string) {
		s.start().until("the stream runs", func() bool {
			return s.holds(`SELECT active FROM pg_replication_slots WHERE slot_name = $1`, s.slot)
		})
		before := len(s.events())
		s.exec(insert)
		s.await(before + 1)
		s.settle().stop()
	}
	s.stop()
	s.exec(`DROP TABLE items`, createItems, `INSERT INTO items VALUES (1, 0)`)
	restartAndInsert(`INSERT INTO items VALUES (2, 0)`)
	assert.Contains(t, s.events(), `items r {"id":1,"v":0}`)

	s.options = append(s.options, pgsource.WithTables("others"))
	restartAndInsert(`INSERT INTO others VALUES (2)`)
	assert.NotContains(t, s.events(), `others r {"id":1}`, "a table that is newly named gets no snapshot")
}

// Debezium's own publication is of this kind.
func TestAColumnStaysOutOfPartitionsThatArePublishedUnderTheirOwnNames(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, secret text) PARTITION BY LIST (id);
		CREATE TABLE first (secret text, id int NOT NULL); ALTER TABLE users ATTACH PARTITION first FOR VALUES IN (1);
		INSERT INTO users VALUES (1, 's'); CREATE PUBLICATION theirs FOR ALL TABLES`)
	s := newStream(db, pgsource.WithPublication("theirs"), pgsource.WithWholePublication(), pgsource.WithoutColumns("users.secret")).start().settle()
	s.exec(`CREATE TABLE later PARTITION OF users DEFAULT; INSERT INTO users VALUES (2, 's')`)
	s.await(2)
	assert.Equal(t, []string{`first r {"id":1}`, `later c {"id":2}`}, s.events()[:2])
}

func TestAMigrationThatOvertakesThePublishingOfATableDoesNotStopTheStream(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	s.exec(`CREATE UNLOGGED TABLE staging (id int PRIMARY KEY); INSERT INTO staging VALUES (1); ALTER TABLE staging SET LOGGED`)
	migration := s.begin(`ALTER TABLE staging RENAME TO loaded; CREATE UNLOGGED TABLE staging (id int)`)
	s.until("publishing waits for the migration", func() bool {
		return s.holds(`EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')
			OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = 'public.staging'::text::regclass)`)
	})
	require.NoError(t, migration.Commit())
	s.until("the table's row comes", func() bool {
		return slices.Contains(s.events(), `loaded r {"id":1}`) || slices.Contains(s.events(), `staging r {"id":1}`)
	})
	assert.Zero(t, s.status().Restarts)
}

func TestALockOnANewTableDoesNotHoldUpARestart(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems)).start().settle()
	s.stop()
	s.exec(`CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1); INSERT INTO items VALUES (1, 0)`)
	migration := s.begin(`LOCK later`)
	s.start().expect(`items c {"id":1,"v":0}`)
	require.NoError(t, migration.Commit())
	s.expect(`items c {"id":1,"v":0}`, `later r {"id":1}`)
}

func TestANewPartitionOfATableWithoutAKeyCanBeUpdated(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE parts (n int) PARTITION BY LIST (n); ALTER TABLE parts REPLICA IDENTITY FULL`)
	s := newStream(db).start().settle()
	s.exec(`CREATE TABLE later PARTITION OF parts DEFAULT; INSERT INTO parts VALUES (1); UPDATE parts SET n = 2`)
	assert.Contains(t, s.log.String(), "give it a primary key")
}
