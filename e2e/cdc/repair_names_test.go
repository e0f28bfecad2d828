//go:build e2e && unix

package cdc

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// createNaming has a table a.x, and a table t that names it.
const createNaming = `CREATE SCHEMA a; CREATE UNLOGGED TABLE a.x (); CREATE TABLE t (id int PRIMARY KEY, v regclass); INSERT INTO t VALUES (1, 'a.x');`

func TestAValueFollowsTheNameOfItsObject(t *testing.T) {
	t.Parallel()
	const rename, renameSchema = `ALTER TABLE a.x RENAME TO y`, `ALTER SCHEMA a RENAME TO b`
	column := func(create, kind, value string) string {
		return fmt.Sprintf(`CREATE SCHEMA a; %s; CREATE TABLE t (id int PRIMARY KEY, v %s); INSERT INTO t VALUES (1, '%s')`, create, kind, value)
	}
	const function, operator = `CREATE FUNCTION a.f(int) RETURNS int RETURN 1`, `CREATE OPERATOR a.+ (FUNCTION = abs, RIGHTARG = int)`
	for name, c := range map[string]struct{ before, change string }{
		"renamed":          {createNaming, rename},
		"dropped":          {createNaming, `DROP TABLE a.x`},
		"its schema":       {createNaming, renameSchema},
		"swapped":          {createNaming + `CREATE UNLOGGED TABLE a.y ()`, `ALTER TABLE a.x RENAME TO z; ALTER TABLE a.y RENAME TO x; ALTER TABLE a.z RENAME TO y`},
		"new, and renamed": {createNaming, `CREATE UNLOGGED TABLE a.n (); INSERT INTO t VALUES (2, 'a.n'); ALTER TABLE a.n RENAME TO m`},
		"in the key":       {createNaming + `ALTER TABLE t DROP id, ADD PRIMARY KEY (v)`, rename},
		"nested":           {column(`CREATE UNLOGGED TABLE a.x (); CREATE DOMAIN d AS regclass`, "d[]", "{a.x}"), rename},
		"regtype":          {column(`CREATE DOMAIN a.d AS int`, "regtype", "a.d"), `ALTER DOMAIN a.d RENAME TO e`},
		"regnamespace":     {column(``, "regnamespace", "a"), renameSchema},
		"regproc":          {column(function, "regproc", "a.f"), `ALTER FUNCTION a.f RENAME TO g`},
		"regprocedure":     {column(function, "regprocedure", "a.f(int)"), renameSchema},
		"regoper":          {column(operator, "regoper", "a.+"), renameSchema},
		"regoperator":      {column(operator, "regoperator", "a.+(NONE,int)"), renameSchema},
		"regconfig":        {column(`CREATE TEXT SEARCH CONFIGURATION a.c (COPY = simple)`, "regconfig", "a.c"), renameSchema},
		"regdictionary":    {column(`CREATE TEXT SEARCH DICTIONARY a.d (TEMPLATE = simple)`, "regdictionary", "a.d"), renameSchema},
		"regcollation":     {column(`CREATE COLLATION a.c FROM "C"`, "regcollation", "a.c"), renameSchema},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, c.before)
			running, stopped := newStream(db).start().settle(), newStream(db).start().settle()
			stopped.stop()
			db.exec(c.change)
			running.requireInSync("t", "t")
			stopped.start().requireInSync("t", "t")
		})
	}
}

// Roles belong to the server, so any other test's would be news to this one's streams.
func TestAValueFollowsTheNameOfItsRole(t *testing.T) {
	db := newDatabase(t)
	role := "r_" + db.text(`SELECT current_database()`)
	db.exec(fmt.Sprintf(`CREATE ROLE %s; CREATE TABLE t (id int PRIMARY KEY, v regrole); INSERT INTO t VALUES (1, '%[1]s');
		CREATE TABLE n (id int PRIMARY KEY, v aclitem); INSERT INTO n VALUES (1, '%[1]s=r/%[1]s')`, role))
	s := newStream(db).start().settle()
	db.exec(fmt.Sprintf(`ALTER ROLE %s RENAME TO %[1]s_2`, role))
	s.requireInSync("t", "t")
	s.requireInSync("n", "n")
}

func TestATransactionThatIsOpenAtARenameLeavesNoOldName(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createNaming, `UPDATE t SET v = 'pg_class'`)).start().settle()
	open := s.begin(`INSERT INTO t VALUES (2, 'a.x')`)
	s.exec(`ALTER TABLE a.x RENAME TO y`)
	s.look()
	require.NoError(t, open.Commit())
	s.look().requireInSync("t", "t")
}

func TestAKeyThatNamesARenamedTableHoldsUpNoFetch(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createNaming, `ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v), ADD big text;
		ALTER TABLE t ALTER big SET STORAGE EXTERNAL; UPDATE t SET big = repeat('x', 9000)`)).start().settle()
	s.stop()
	s.exec(`UPDATE t SET id = 2`, `ALTER TABLE a.x RENAME TO y`)
	s.start().requireInSync("t", "t")
}

func TestAnObjectThatNoValueNamesSendsNothing(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createNaming, `CREATE UNLOGGED TABLE other (n int)`)).start().settle()
	s.exec(`CREATE TEMPORARY TABLE brief ()`, `VACUUM FULL t`)
	assert.NotContains(t, s.look().settle().log.String(), "repairing")
	s.exec(`DROP TABLE other`)
	s.requireInSync("t", "t")
	assert.Len(t, s.events(), 1)
}

func TestAWindowOfPartitionsMovesOnForNothing(t *testing.T) {
	t.Parallel()
	const day = `CREATE TABLE d%d PARTITION OF t FOR VALUES FROM ('2024-01-%02[1]d') TO ('2024-01-%02d'); INSERT INTO t VALUES ('2024-01-%02[1]d');`
	s := newStream(newDatabase(t, `CREATE TABLE t (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at)`, fmt.Sprintf(day, 1, 2))).start().settle()
	for _, step := range [][2]int{{1, 2}, {2, 9}, {9, 10}} {
		s.exec(fmt.Sprintf(`DROP TABLE d%d;`, step[0]) + fmt.Sprintf(day, step[1], step[1]+1))
		s.look().settle()
	}
	assert.NotContains(t, s.log.String(), "repairing")
	assert.Len(t, s.events(), 4)
}
