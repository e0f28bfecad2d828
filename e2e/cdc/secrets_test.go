//go:build e2e && unix

package cdc

import (
	"encoding/base64"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/pipeline/pgsource"
)

func (s *stream) storedPosition() string {
	info, _ := checkpoint.NewRegistry(s.store).Get(s.t.Context(), "cdc") // there is none at first
	return info.Position
}

// stopAfterAChunk leaves a checkpoint inside a table of more than one chunk.
func (s *stream) stopAfterAChunk() {
	g := s.holdAt(nth(1))
	s.start()
	g.wait(s.t)
	s.cancel()
	close(g.open)
	s.stop()
	require.Contains(s.t, s.storedPosition(), `"after"`)
}

func TestASnapshotsLastKeyIsNeitherShownNorQuoted(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, `CREATE TYPE diagnosis AS ENUM ('secret'); CREATE TABLE cases (d diagnosis, n int, PRIMARY KEY (d, n));
		INSERT INTO cases SELECT 'secret', generate_series(1, 300)`))
	s.stopAfterAChunk()
	key := base64.StdEncoding.EncodeToString([]byte("secret"))
	assert.Contains(t, s.storedPosition(), key)
	assert.NotContains(t, s.status().Position, key)

	s.exec(`ALTER TYPE diagnosis RENAME VALUE 'secret' TO 'other'`) // the server refuses the stored key, and quotes it
	s.start().until("the last row comes", func() bool { return slices.Contains(s.events(), `cases r {"d":"other","n":300}`) })
	assert.Contains(t, s.log.String(), "its key or its format has changed")
	assert.NotContains(t, s.log.String(), "secret")
}

func TestAnExcludedColumnMayBeDroppedOrRenamedBetweenRuns(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, secret text, pin text); CREATE TABLE gone (id int PRIMARY KEY, secret text)`)
	s := newStream(db, pgsource.WithoutColumns("users.secret", "users.pin", "gone.secret")).start().settle()
	s.stop()
	s.exec(`INSERT INTO users VALUES (1, 's', 'p'); INSERT INTO gone VALUES (1, 's')`,
		`DROP TABLE gone; ALTER TABLE users DROP secret; ALTER TABLE users RENAME pin TO code; INSERT INTO users VALUES (2, 'p')`)
	s.start().expect(`users c {"id":1}`, `gone c {"id":1}`, `users c {"id":2}`)
}

func TestAColumnStaysOutOfAPartitionThatIsDetachedOrDropped(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, secret text) PARTITION BY LIST (id);
		CREATE TABLE first (secret text, id int NOT NULL); ALTER TABLE users ATTACH PARTITION first FOR VALUES IN (1);
		CREATE PUBLICATION theirs FOR ALL TABLES`)
	exclude := pgsource.WithoutColumns("users.secret")
	ours, theirs := newStream(db, exclude).start().settle(), newStream(db, exclude, pgsource.WithPublication("theirs"), pgsource.WithWholePublication()).start().settle()
	db.exec(`CREATE TABLE second PARTITION OF users FOR VALUES IN (2); CREATE TABLE third PARTITION OF users DEFAULT; CREATE TABLE sign AS SELECT 1 AS n`)
	for _, s := range []*stream{ours, theirs} {
		s.until("the new tables are found", func() bool { return slices.Contains(s.events(), `sign r {"n":1}`) })
		s.stop()
	}
	db.exec(`INSERT INTO users VALUES (1, 's'), (2, 's'), (3, 's')`,
		`ALTER TABLE users DETACH PARTITION first; ALTER TABLE users DETACH PARTITION second; DROP TABLE third; ALTER TABLE first RENAME secret TO token`)
	for s, want := range map[*stream][]string{
		ours:   {`first r {"id":1}`, `second r {"id":2}`},
		theirs: {`first c {"id":1}`, `second c {"id":2}`, `third c {"id":3}`},
	} {
		assert.Subset(t, s.start().look().settle().events(), want)
		assert.NotContains(t, strings.Join(s.events(), ""), `"s"`)
	}
}

func TestAnExcludedColumnStaysOutUnderANameThatTheCatalogHasLost(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE a (id int PRIMARY KEY, pin text); INSERT INTO a VALUES (1, 'hidden'); CREATE TABLE b (id int PRIMARY KEY, note text, pin text)`)
	s := newStream(db, pgsource.WithoutColumns("a.pin", "b.pin")).start().settle()
	s.stop()
	s.exec(`ALTER TABLE a RENAME pin TO old; ALTER TABLE a ADD pin text; UPDATE a SET pin = upper(old); ALTER TABLE a DROP old`,
		`ALTER TABLE b RENAME pin TO code; INSERT INTO b VALUES (1, 'n', 'hidden'); ALTER TABLE b DROP note; ALTER TABLE b RENAME code TO token`)
	s.start().expectFirst(`a r {"id":1}`, `a u {"id":1}`, `b c {"id":1}`)
	assert.Contains(t, s.log.String(), "public.a.old")
}

func TestAnExcludedColumnStaysOutWhenAnotherTakesItsPlaceOrName(t *testing.T) {
	t.Parallel()
	const hide = `ALTER TABLE a RENAME pin TO old; INSERT INTO a (id, old) VALUES (1, 'hidden');`
	const swap = `ALTER TABLE a RENAME pin TO x; ALTER TABLE a RENAME note TO pin; ALTER TABLE a RENAME x TO note;`
	for name, c := range map[string]struct{ columns, before, whileDown, want string }{
		"a new column has its place": {
			columns: `id int PRIMARY KEY, pin text`, want: `{"id":1}`,
			whileDown: hide + `ALTER TABLE a DROP old; ALTER TABLE a ADD note text`,
		},
		"a later column has moved up": {
			columns: `id int PRIMARY KEY, first text, pin text, last text`, want: `{"id":1,"last":null}`,
			whileDown: hide + `ALTER TABLE a DROP first; ALTER TABLE a RENAME old TO older; ALTER TABLE a RENAME last TO note`,
		},
		"the key has moved up": {
			columns: `pin text, id text PRIMARY KEY`, before: `ALTER TABLE a REPLICA IDENTITY FULL`, want: `{"id":"1"}`,
			whileDown: hide + `ALTER TABLE a DROP old; ALTER TABLE a RENAME id TO code`,
		},
		"a new column has its name": {
			columns: `id int PRIMARY KEY, pin text`, want: `{"id":1}`,
			whileDown: hide + `ALTER TABLE a RENAME old TO older; ALTER TABLE a ADD old text`,
		},
		"names were swapped for a while": {
			columns: `id int PRIMARY KEY, early text, note text, pin text`, before: `ALTER TABLE a DROP early`, want: `{"id":1}`,
			whileDown: swap + `INSERT INTO a (id, note) VALUES (1, 'hidden');` + swap,
		},
		"a new column has its name, after it was dropped": {
			columns: `id int PRIMARY KEY, pin text`, want: `{"id":1}`,
			whileDown: hide + `ALTER TABLE a DROP old; ALTER TABLE a ADD old text`,
		},
		"the table is gone": {
			columns: `id int PRIMARY KEY, pin text, note text`, want: `{"id":1,"note":null}`,
			whileDown: hide + `DROP TABLE a`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStream(newDatabase(t, `CREATE TABLE a (`+c.columns+`);`+c.before), pgsource.WithoutColumns("a.pin")).start().settle()
			s.stop()
			s.exec(c.whileDown)
			s.start().expectFirst(`a c ` + c.want)
			assert.NotContains(t, strings.Join(s.look().settle().events(), ""), "hidden")
			assert.Contains(t, s.log.String(), "may be an excluded one")
		})
	}
}

func TestColumnsBesideAnExcludedOneAreSent(t *testing.T) {
	t.Parallel()
	const columns = `(id int PRIMARY KEY, x int, pin int, y int, z int);`
	db := newDatabase(t, `CREATE TABLE changed`+columns+`CREATE TABLE dropped`+columns+`CREATE TABLE gone`+columns+`CREATE TABLE listed`+columns+
		`CREATE PUBLICATION theirs FOR TABLE changed, dropped, gone, listed (id, y, z)`)
	s := newStream(db, pgsource.WithPublication("theirs"), pgsource.WithWholePublication(), pgsource.WithoutColumns("changed.pin", "dropped.pin", "gone.pin", "listed.pin")).start().settle()
	s.stop()
	s.exec(`INSERT INTO changed VALUES (1, 2, 3, 4, 5); ALTER TABLE changed RENAME x TO w; ALTER TABLE changed DROP y`,
		`ALTER TABLE dropped DROP pin; INSERT INTO dropped VALUES (1, 2, 4, 5); ALTER TABLE dropped ADD later int`,
		`INSERT INTO gone VALUES (1, 2, 3, 4, 5); DROP TABLE gone`,
		`INSERT INTO listed VALUES (1, 2, 3, 4, 5)`)
	const row = ` c {"id":1,"x":2,"y":4,"z":5}`
	// y stands where pin did, and may be pin under another name. So it comes only with the repair.
	s.start().expectFirst(`changed`+row, `dropped c {"id":1,"x":2,"z":5}`, `gone`+row, `listed c {"id":1,"y":4,"z":5}`)
	assert.Contains(t, s.look().settle().events(), `dropped r {"id":1,"x":2,"y":4,"z":5,"later":null}`)
}

func TestColumnsBesideOneThatWasReplacedAreSent(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE a (id int PRIMARY KEY, x int, y int, pin int);
		CREATE TABLE b (x int, id int PRIMARY KEY, y int, pin int); ALTER TABLE b REPLICA IDENTITY FULL`)
	s := newStream(db, pgsource.WithoutColumns("a.pin", "b.pin")).start().settle()
	s.stop()
	s.exec(`INSERT INTO a VALUES (1, 2, 3, 4); ALTER TABLE a ADD x2 bigint; ALTER TABLE a DROP x; ALTER TABLE a RENAME x2 TO x`,
		`INSERT INTO b VALUES (2, 1, 3, 4); ALTER TABLE b DROP x; ALTER TABLE b ADD x bigint`)
	s.start().expectFirst(`a c {"id":1,"x":2,"y":3}`, `b c {"x":2,"id":1,"y":3}`)
}

func TestAnExcludedColumnStaysOutBehindOneThatWasPublishedLater(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ n, list, publish string }{
		"column list": {n: `int`, list: `(id, pin)`, publish: `ALTER PUBLICATION theirs SET TABLE a`},
		"generated":   {n: `int GENERATED ALWAYS AS (id) STORED`, publish: `ALTER TABLE a ALTER n DROP EXPRESSION`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, `CREATE TABLE a (id int PRIMARY KEY, n `+c.n+`, pin text); CREATE PUBLICATION theirs FOR TABLE a `+c.list)
			s := newStream(db, pgsource.WithPublication("theirs"), pgsource.WithWholePublication(), pgsource.WithoutColumns("a.pin")).start().settle()
			s.exec(`ALTER TABLE a RENAME pin TO old`)
			s.settle().stop()
			s.exec(`INSERT INTO a (id, old) VALUES (1, 'hidden')`, c.publish, `ALTER TABLE a DROP old`)
			s.start().await(1)
			assert.Equal(t, `a c {"id":1}`, s.events()[0]) // a snapshot may follow
		})
	}
}

func TestAnExcludedColumnStaysOutOfLaterTables(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, name text, password text, loud text GENERATED ALWAYS AS (upper(password)) STORED);
		INSERT INTO users VALUES (1, 'n', 'hidden'); CREATE TABLE early AS SELECT * FROM users; CREATE PUBLICATION theirs FOR ALL TABLES`)
	exclude := pgsource.WithoutColumns("users.password")
	ours, theirs := newStream(db, exclude).start().settle(), newStream(db, exclude, pgsource.WithPublication("theirs"), pgsource.WithWholePublication()).start().settle()
	theirs.stop()
	db.exec(`CREATE TABLE backup AS SELECT * FROM users`, `CREATE TABLE aliased AS SELECT id, password AS pw, to_jsonb(u) AS whole FROM users u`,
		`CREATE TABLE alike (LIKE users INCLUDING ALL); INSERT INTO alike SELECT id, name, password FROM users`,
		`CREATE TABLE brief AS SELECT password AS pw FROM users; DROP TABLE brief`,
		`CREATE TABLE doors (id serial PRIMARY KEY, password text, room text); INSERT INTO doors VALUES (1, 'sesame', 'r')`,
		`CREATE TABLE orders (id serial PRIMARY KEY, note text); INSERT INTO orders VALUES (1, 'o')`)
	for _, s := range []*stream{ours, theirs.start()} {
		events := s.look().settle().events()
		assert.Subset(t, events, []string{`backup r {"id":1,"name":"n"}`, `aliased r {"id":1}`, `doors r {"id":1,"room":"r"}`, `orders r {"id":1,"note":"o"}`})
		assert.NotContains(t, strings.ToLower(strings.Join(events, "")), "hidden")
		assert.Contains(t, s.awaitOutOfSync("aliased", "doubtful_columns"), "public.aliased.pw,public.aliased.whole")
		s.awaitOutOfSync("doors", "doubtful_columns")
	}
	db.exec(`ALTER TABLE alike RENAME password TO pw; UPDATE alike SET name = 'm'`)
	ours.look().stop()
	ours.options = append(ours.options, pgsource.WithKeptColumns("doors.password"))
	ours.start().look().settle().awaitOutOfSync("doors", "")
	assert.Contains(t, ours.events(), `doors r {"id":1,"password":"sesame","room":"r"}`)
	assert.NotContains(t, strings.ToLower(strings.Join(ours.events(), "")), "hidden")
}

func (db database) repack(table string) {
	u, err := url.Parse(db.url)
	require.NoError(db.t, err)
	password, _ := u.User.Password()
	db.exec(`CREATE EXTENSION IF NOT EXISTS pg_repack`)
	cmd := exec.CommandContext(db.t.Context(), db.text(`SELECT setting FROM pg_config WHERE name = 'BINDIR'`)+"/pg_repack",
		"--host", u.Hostname(), "--port", u.Port(), "--username", u.User.Username(), "--dbname", u.Path[1:], "--table", table)
	cmd.Env = append(os.Environ(), "PGPASSWORD="+password)
	out, err := cmd.CombinedOutput()
	require.NoError(db.t, err, "%s", out)
}

func TestRepackingLeaksNothingAndCostsNothing(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, password text); INSERT INTO users SELECT i, 'hidden' FROM generate_series(1, 50) i`)
	if os.Getenv("PAWL_POSTGRES_BIN") != "" && !db.holds(`EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pg_repack')`) {
		t.Skip("the chosen server has no pg_repack")
	}
	db.exec(`CREATE PUBLICATION theirs FOR ALL TABLES`)
	exclude := pgsource.WithoutColumns("users.password")
	ours, theirs := newStream(db, exclude).start().settle(), newStream(db, exclude, pgsource.WithPublication("theirs"), pgsource.WithWholePublication()).start().settle()
	db.repack("users")
	for _, s := range []*stream{ours, theirs} {
		assert.Len(t, s.look().settle().events(), 50)
		assert.NotContains(t, strings.Join(s.events(), ""), "hidden")
	}
	assert.NotContains(t, ours.log.String(), "repairing")
}

func TestSomeoneElsesPublicationIsAdoptedOnlyByChoice(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, createT, createOther, `CREATE PUBLICATION theirs FOR ALL TABLES`)
	newStream(db, pgsource.WithPublication("theirs")).start().fails(pgsource.ErrSetup, "--whole-publication")
	s := newStream(db, pgsource.WithPublication("theirs"), pgsource.WithTableFilter(func(t pgsource.TableName) bool { return t.Name != "n" })).start().settle()
	db.exec(`UPDATE n SET v = 0`)
	assert.Len(t, s.look().events(), 20)
}

func TestAnExcludedColumnStaysOutOfACopyThatOutlivesIt(t *testing.T) {
	t.Parallel()
	const like = `CREATE TABLE backup (LIKE users INCLUDING ALL); INSERT INTO backup SELECT * FROM users;`
	for name, migration := range map[string]string{
		"dropped":           like + `ALTER TABLE users DROP pin`,
		"renamed":           like + `ALTER TABLE users RENAME pin TO code`,
		"its table is gone": `CREATE TABLE backup AS SELECT * FROM users; DROP TABLE users`,
		"an heir of another": `CREATE TABLE base (id int NOT NULL); CREATE TABLE backup (pin int) INHERITS (base);
			INSERT INTO backup SELECT * FROM users`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, pin bigint); INSERT INTO users VALUES (1, 4711)`)
			s := newStream(db, pgsource.WithoutColumns("users.pin")).start().settle()
			db.exec(migration)
			assert.Contains(t, s.look().settle().events(), `backup r {"id":1}`)
			assert.NotContains(t, strings.Join(s.events(), ""), "4711")
		})
	}
}

func TestAKnownTableKeepsItsColumnsWhenItIsDroppedBesideAnExcludedOne(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, pin text); CREATE TABLE orders (id text PRIMARY KEY, note text)`)
	s := newStream(db, pgsource.WithoutColumns("users.pin")).start().settle()
	s.stop()
	s.exec(`INSERT INTO orders VALUES ('a', 'n')`, `DROP TABLE orders`)
	assert.Equal(t, []string{`orders c {"id":"a","note":"n"}`}, s.start().look().events())
}

func TestAUniqueColumnMayBeExcludedFromATableWithoutAPrimaryKey(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE visits (n int, token text NOT NULL UNIQUE); INSERT INTO visits VALUES (1, 'hidden')`)
	s := newStream(db, pgsource.WithoutColumns("visits.token")).start().settle()
	s.exec(`INSERT INTO visits VALUES (2, 'hidden too')`)
	s.look().settle().expect(`visits r {"n":1}`, `visits c {"n":2}`)
}

func TestACopyOfADoubtedColumnStaysOutToo(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, password text); INSERT INTO users VALUES (1, 'hidden')`)
	s := newStream(db, pgsource.WithoutColumns("users.password")).start().settle()
	db.exec(`CREATE TABLE aliased AS SELECT id, password AS pw FROM users`, `ALTER TABLE aliased ADD PRIMARY KEY (id)`,
		`CREATE TABLE alike (LIKE aliased INCLUDING ALL); INSERT INTO alike TABLE aliased`)
	events := s.look().settle().events()
	assert.Contains(t, events, `alike r {"id":1}`)
	require.NotContains(t, strings.Join(events, ""), "hidden")
	s.awaitOutOfSync("alike", "doubtful_columns")
}
