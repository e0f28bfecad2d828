//go:build e2e && unix

package cdc

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
)

// The tables of the differential test all have the columns id, k, v and big. Partition N of
// a table holds the ids from 100*N. No writer touches an id that ends in 00.
const (
	differentialColumns = `id int NOT NULL, k int NOT NULL DEFAULT 0, v int, big text`
	partitionCount      = 6
	secretMark          = "hunter2"
)

var (
	ordinaryTables    = []string{"t0", "t1", "t2", "t3"}
	partitionedTables = []string{"p0", "p1"}
	writtenTables     = []string{"t0", "t0", "t1", "t2", "t3", "p0", "p0", "p1", "p1", "renamed", "staged", "parent", "child", "p0_1", "p1_4", "users"}
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// largeValue is SQL for a text that is stored apart from its row.
func largeValue(random *rand.Rand) string {
	return fmt.Sprintf("repeat('%c', %d)", 'a'+random.IntN(26), 2100+random.IntN(2000))
}

// randomWrite returns a statement that may fail, as when it meets a key that exists.
func randomWrite(random *rand.Rand) string {
	id := func() int { return 100*random.IntN(partitionCount) + 1 + random.IntN(30) }
	return strings.NewReplacer("$T", pick(random, writtenTables...), "$ID", fmt.Sprint(id()), "$OTHER", fmt.Sprint(id()),
		"$V", fmt.Sprint(random.IntN(1000)), "$BIG", pick(random, largeValue(random), "'small'", "NULL")).Replace(pick(random,
		`INSERT INTO $T (id, v, big) VALUES ($ID, $V, $BIG) ON CONFLICT DO NOTHING`,
		`INSERT INTO $T (id, v, big) SELECT i, $V, $BIG FROM generate_series($ID, $ID + 3) i ON CONFLICT DO NOTHING`,
		`UPDATE $T SET v = $V WHERE id = $ID`,
		`UPDATE $T SET v = $V WHERE id BETWEEN $ID AND $ID + 9`,
		`UPDATE $T SET v = $V WHERE id > 1000 AND id % 500 = $ID % 500`,
		`UPDATE $T SET big = $BIG WHERE id = $ID`,
		`UPDATE $T SET id = $OTHER WHERE id = $ID AND NOT EXISTS (SELECT FROM $T WHERE id = $OTHER)`,
		`DELETE FROM $T WHERE id BETWEEN $ID AND $ID + 2`,
		`SAVEPOINT s; DELETE FROM $T WHERE id = $ID; ROLLBACK TO s`))
}

func (d *differential) create(table, more string) string {
	return fmt.Sprintf(`CREATE TABLE %s (%s%s); ALTER TABLE %[1]s ALTER big SET STORAGE EXTERNAL`, table, differentialColumns, more)
}

// fill inserts some of the ids of the partitions from first to last, and always their lowest.
func (d *differential) fill(table string, first, last int) string {
	return fmt.Sprintf(`INSERT INTO %s (id, v, big) SELECT i, %d, CASE WHEN i %% 3 = 1 THEN %s END FROM generate_series(%d, %d) i
		WHERE i %% 100 = 0 OR i %% 100 < 30 AND i %% 7 <> %d ON CONFLICT DO NOTHING`,
		table, d.random.IntN(1000), largeValue(d.random), 100*first, 100*last+99, d.random.IntN(7))
}

func (d *differential) createFilled(table, more string) string {
	return d.create(table, more) + "; " + strings.TrimSuffix(d.fill(table, 0, partitionCount-1), "ON CONFLICT DO NOTHING") // which a deferrable key refuses
}

func (d *differential) createKeyed(table string) string {
	return d.createFilled(table, ", PRIMARY KEY (id)")
}

func bounds(n int) string { return fmt.Sprintf("FOR VALUES FROM (%d) TO (%d)", 100*n, 100*n+100) }

func (d *differential) createPartitioned(table string) string {
	text := fmt.Sprintf(`CREATE TABLE %s (%s, PRIMARY KEY (id)) PARTITION BY RANGE (id); ALTER TABLE %[1]s ALTER big SET STORAGE EXTERNAL; `, table, differentialColumns)
	for n := range partitionCount {
		text += fmt.Sprintf(`DROP TABLE IF EXISTS %s_%d; CREATE TABLE %[1]s_%[2]d PARTITION OF %[1]s %[3]s; `, table, n, bounds(n))
	}
	return text + d.fill(table, 0, partitionCount-1)
}

func (d *differential) createSchema() {
	d.apply(`CREATE TYPE mood AS ENUM ('mood0')`, d.createFilled("parent", ", PRIMARY KEY (id)"),
		`CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent)`, d.fill("child", 1, 2),
		d.createFilled("users", ", password varchar(40) DEFAULT '"+secretMark+"', PRIMARY KEY (id)"),
		`CREATE TABLE planted (id int PRIMARY KEY, v int); INSERT INTO planted VALUES (1, 1001), (2, 1002), (3, 1003)`)
	for _, table := range ordinaryTables {
		d.apply(d.createKeyed(table))
	}
	d.apply(`INSERT INTO t0 (id, v, big) SELECT i, 0, repeat('x', 1500) FROM generate_series(1001, 3000) i`) // several chunks
	for _, table := range partitionedTables {
		d.apply(d.createPartitioned(table))
	}
}

func (d *differential) ordinary() string { return pick(d.random, ordinaryTables...) }

func (d *differential) anyTable() string {
	return pick(d.random, d.ordinary(), d.ordinary(), pick(d.random, partitionedTables...), "parent")
}

// newName returns a name that has not been used.
func (d *differential) newName(prefix string) string { d.names++; return fmt.Sprint(prefix, d.names) }

func (d *differential) dropKey(table string) string {
	return fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT %s", table, d.text(`SELECT conname FROM pg_constraint WHERE conrelid = $1::regclass AND contype = 'p'`, table))
}

func (d *differential) hasPartition(table string, n int) bool {
	return d.holds(`SELECT relispartition FROM pg_class WHERE oid = to_regclass($1)`, fmt.Sprintf("%s_%d", table, n))
}

// partition returns one that is attached.
func (d *differential) partition() (table, partition string, n int) {
	table, n = pick(d.random, partitionedTables...), d.random.IntN(partitionCount)
	if partition = fmt.Sprintf("%s_%d", table, n); !d.hasPartition(table, n) {
		d.attach(table, n)
	}
	return table, partition, n
}

func (d *differential) attach(table string, n int) {
	delete(d.retained, retainedRow{table, 100 * n})
	partition := fmt.Sprintf("%s_%d", table, n)
	d.apply(fmt.Sprintf(`DROP TABLE IF EXISTS %s; CREATE TABLE %[1]s (LIKE %[2]s INCLUDING ALL, CHECK (id / 100 = %[3]d)); %[4]s`, partition, table, n, d.fill(partition, n, n)),
		fmt.Sprintf(`ALTER TABLE %s ATTACH PARTITION %s %s`, table, partition, bounds(n)))
}

// retire removes a partition, whose rows must stay in the topic if they have reached it.
func (d *differential) retire(statement string) {
	table, partition, n := d.partition()
	d.apply(d.fill(table, n, n))
	d.resume()
	if d.awaitTable(table) {
		d.retained[retainedRow{table, 100 * n}] = true
	}
	d.apply(strings.NewReplacer("$T", table, "$P", partition).Replace(statement))
}

// on makes a step of statements about a table $T and a new name $N.
func on(table func(*differential) string, statements ...string) func(*differential) {
	return func(d *differential) {
		r := strings.NewReplacer("$T", table(d), "$N", d.newName("c"))
		var texts []string
		for _, s := range statements {
			texts = append(texts, r.Replace(s))
		}
		d.apply(texts...)
	}
}

var ordinary, anyTable = (*differential).ordinary, (*differential).anyTable

// differentialSteps are each valid in any state that the others can leave.
var differentialSteps = map[string]func(d *differential){
	// Rows go.
	"truncate": func(d *differential) {
		table := d.ordinary()
		d.apply("TRUNCATE "+table, d.fill(table, 0, d.random.IntN(partitionCount)))
	},
	"truncate twice": on(ordinary, `TRUNCATE $T`, `INSERT INTO $T (id) VALUES (0), (100)`, `TRUNCATE $T`, `INSERT INTO $T (id) VALUES (100)`),
	"truncate a partitioned table": func(d *differential) {
		table, _, n := d.partition()
		d.forgetRetained(table)
		d.apply("TRUNCATE "+table, d.fill(table, n, n))
	},
	"truncate a partition": func(d *differential) { _, partition, _ := d.partition(); d.apply("TRUNCATE " + partition) },
	"truncate a family":    func(d *differential) { d.apply(`TRUNCATE parent`, d.fill("parent", 0, 3), d.fill("child", 2, 5)) },
	"drop and create":      func(d *differential) { table := d.ordinary(); d.apply("DROP TABLE "+table, d.createKeyed(table)) },
	"drop and create a partitioned table": func(d *differential) {
		table := pick(d.random, partitionedTables...)
		d.forgetRetained(table)
		d.apply("DROP TABLE "+table, d.createPartitioned(table))
	},
	"write and drop": func(d *differential) {
		d.apply(`DROP TABLE IF EXISTS brief`, d.createKeyed("brief"), `UPDATE brief SET v = 1; DELETE FROM brief WHERE id < 9`, `DROP TABLE brief`)
	},

	// A name comes to mean another table.
	"rename": func(d *differential) {
		table := d.ordinary()
		d.apply(`DROP TABLE IF EXISTS renamed`, fmt.Sprintf("ALTER TABLE %s RENAME TO renamed", table), d.createKeyed(table))
	},
	"swap in a copy": func(d *differential) {
		table := d.ordinary()
		d.apply(`DROP TABLE IF EXISTS renamed`, d.createKeyed("staged"),
			fmt.Sprintf("ALTER TABLE %s RENAME TO renamed; ALTER TABLE staged RENAME TO %[1]s", table), fmt.Sprintf("DELETE FROM %s WHERE id = 0", table))
	},
	"swap two tables": func(d *differential) {
		d.apply(`ALTER TABLE t1 RENAME TO staged`, `ALTER TABLE t2 RENAME TO t1`, `ALTER TABLE staged RENAME TO t2`)
	},
	"rename and back": on(ordinary, `ALTER TABLE $T RENAME TO staged`, `UPDATE staged SET v = -1 WHERE id < 9; DELETE FROM staged WHERE id BETWEEN 110 AND 119`, `ALTER TABLE staged RENAME TO $T`),
	"move to a schema": func(d *differential) {
		table := d.ordinary()
		d.apply(`DROP SCHEMA IF EXISTS attic CASCADE; CREATE SCHEMA attic`, fmt.Sprintf("ALTER TABLE %s SET SCHEMA attic", table), d.createKeyed(table))
	},

	// Rows change without the log.
	"rewrite a column":         on(anyTable, `ALTER TABLE $T ALTER v TYPE bigint USING v % 1000 * 100`),
	"rewrite in the same type": on(ordinary, `ALTER TABLE $T ALTER v TYPE int USING v % 1000 + 1`),
	"widen the key":            on(ordinary, `ALTER TABLE $T ALTER id TYPE bigint`),
	"rewrite the key":          on(ordinary, `ALTER TABLE $T ALTER id TYPE int USING CASE WHEN id BETWEEN 1 AND 9 THEN -id - 1000 * (txid_current() % 1000000) ELSE id END`),
	"add a default":            on(anyTable, `ALTER TABLE $T ADD $N int NOT NULL DEFAULT 7`),
	"add and drop a default":   on(anyTable, `ALTER TABLE $T ADD $N int DEFAULT 7`, `ALTER TABLE $T ALTER $N DROP DEFAULT`),
	"add a volatile default":   on(anyTable, `ALTER TABLE $T ADD $N int DEFAULT (random() * 100)::int`),
	"add a generated column":   on(anyTable, `ALTER TABLE $T ADD $N int GENERATED ALWAYS AS (k + length(big)) STORED`),
	"add, fill and require": on(anyTable, `ALTER TABLE $T ADD $N text`, `UPDATE $T SET v = 5 WHERE id < 9`,
		`LOCK $T; UPDATE $T SET $N = 'filled'; ALTER TABLE $T ALTER $N SET NOT NULL, ALTER $N SET DEFAULT lower('NEW')`),
	"add and drop a column": on(anyTable, `ALTER TABLE $T ADD $N int`, `UPDATE $T SET $N = 1 WHERE id < 200`, `ALTER TABLE $T DROP $N`),
	"replace a column":      on(anyTable, `ALTER TABLE $T DROP v, ADD v int`),
	"rename a column":       on(anyTable, `ALTER TABLE $T ADD $N int`, `UPDATE $T SET $N = 1 WHERE id < 200`, `ALTER TABLE $T RENAME $N TO $Nx`),
	"rename an enum's label": func(d *differential) {
		table, label := d.ordinary(), d.text(`SELECT (enum_range(NULL::mood))[1]::text`)
		d.apply(fmt.Sprintf(`ALTER TABLE %s ADD IF NOT EXISTS mood mood; UPDATE %[1]s SET mood = '%[2]s' WHERE id < 200`, table, label),
			fmt.Sprintf(`ALTER TYPE mood RENAME VALUE '%s' TO '%s'`, label, d.newName("mood")))
	},
	"attach a partition": func(d *differential) {
		table, partition, n := d.partition()
		d.apply("DROP TABLE " + partition)
		d.attach(table, n)
	},
	"detach, write and attach": func(d *differential) {
		table, partition, n := d.partition()
		d.apply(fmt.Sprintf("ALTER TABLE %s DETACH PARTITION %s; ALTER TABLE %[2]s ADD CHECK (id / 100 = %[3]d)", table, partition, n),
			fmt.Sprintf("UPDATE %s SET v = -2; DELETE FROM %[1]s WHERE id %% 2 = 1", partition), fmt.Sprintf("ALTER TABLE %s ATTACH PARTITION %s %s", table, partition, bounds(n)))
	},
	"drop a partition":   func(d *differential) { d.retire(`DROP TABLE $P`) },
	"detach a partition": func(d *differential) { d.retire(`ALTER TABLE $T DETACH PARTITION $P`) },

	// Keys and identities change.
	"change the key": func(d *differential) {
		table := d.ordinary()
		d.apply(d.dropKey(table) + fmt.Sprintf(", ADD PRIMARY KEY (%s)", pick(d.random, "id", "id, k", "k, id")))
	},
	"lose the key for a while": func(d *differential) {
		table := d.ordinary()
		d.apply(d.dropKey(table), fmt.Sprintf("INSERT INTO %s (id) VALUES (900)", table),
			fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL; DELETE FROM %[1]s a USING %[1]s b WHERE a.id = b.id AND a.ctid < b.ctid; ALTER TABLE %[1]s ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT", table))
	},
	"log whole rows": on(ordinary, `ALTER TABLE $T REPLICA IDENTITY FULL`),

	// No row changes.
	"vacuum full":  func(d *differential) { d.apply("VACUUM FULL " + d.anyTable()) },
	"add an index": on(anyTable, `CREATE INDEX $N ON $T (v)`, `ALTER TABLE $T ADD $Nx text`),
	"cluster":      on(ordinary, `CREATE INDEX $N ON $T (v)`, `CLUSTER $T USING $N`),
	"repack": func(d *differential) {
		if !d.holds(`EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pg_repack')`) { // it is built for one server
			d.apply(`VACUUM FULL users`)
			return
		}
		d.note("pg_repack users")
		d.admin.exec(`CREATE EXTENSION IF NOT EXISTS pg_repack`)
		server, err := pgconn.ParseConfig(d.admin.url) // pg_repack takes no URL
		require.NoError(d.t, err)
		repack := exec.CommandContext(d.t.Context(), "pg_repack", "--table=users", "--no-kill-backend",
			"--host="+server.Host, fmt.Sprint("--port=", server.Port), "--username="+server.User, "--dbname="+server.Database)
		repack.Env = []string{"PGPASSWORD=" + server.Password}
		out, err := repack.CombinedOutput()
		require.NoError(d.t, err, "%s", out)
	},

	// pawl cannot keep these tables right until they are mended.
	"copy an excluded column": func(d *differential) {
		d.endanger("users_backup", `DROP TABLE IF EXISTS users_backup`, "doubtful_columns", "no_key") // the second if it replaces an earlier copy
		d.apply(`DROP TABLE IF EXISTS users_backup`, fmt.Sprintf(`CREATE TABLE users_backup AS SELECT id, %s FROM users`, pick(d.random, "password", "password AS pw")))
	},
	"insert without a key": func(d *differential) {
		table := d.newName("log")
		d.keyless = append(d.keyless, table)
		d.apply(d.createFilled(table, ""), fmt.Sprintf(`INSERT INTO %s (id) VALUES (900)`, table))
	},
	"update without a key": func(d *differential) {
		d.hazard("", `ALTER TABLE $T ADD PRIMARY KEY (id)`, "no_key", pick(d.random, `UPDATE $T SET v = -3`, `DELETE FROM $T WHERE id < 9`, `TRUNCATE $T`, `ALTER TABLE $T ADD w int DEFAULT 1`))
	},
	"update without an identity": func(d *differential) {
		d.hazard(", CONSTRAINT $T_id UNIQUE (id)", `ALTER TABLE $T REPLICA IDENTITY USING INDEX $T_id`, "no_identity", `UPDATE $T SET v = -3; DELETE FROM $T WHERE id < 9`)
	},
	"shift a deferrable key": func(d *differential) {
		d.hazard(", CONSTRAINT $T_id PRIMARY KEY (id) DEFERRABLE", `ALTER TABLE $T DROP CONSTRAINT $T_id, ADD PRIMARY KEY (id)`, "deferrable_key",
			`ALTER TABLE $T REPLICA IDENTITY FULL; UPDATE $T SET id = id + 1`)
	},
	"give a partition another identity": func(d *differential) {
		table := d.newName("odd")
		d.endanger(table, fmt.Sprintf(`ALTER TABLE %s_0 REPLICA IDENTITY DEFAULT`, table), "partition_identity")
		d.apply(d.createPartitioned(table), fmt.Sprintf(`UPDATE %s_0 SET k = id; CREATE UNIQUE INDEX %[1]s_k ON %[1]s_0 (k); ALTER TABLE %[1]s_0 REPLICA IDENTITY USING INDEX %[1]s_k`, table),
			fmt.Sprintf(`DELETE FROM %s WHERE id < 9; UPDATE %[1]s SET id = 99 WHERE id = 15`, table))
	},
	"make a partition unlogged": func(d *differential) {
		table := d.newName("unlogged")
		d.endanger(table, fmt.Sprintf(`ALTER TABLE %s_0 SET LOGGED`, table), "unlogged")
		d.apply(d.createPartitioned(table), fmt.Sprintf(`ALTER TABLE %s_0 SET UNLOGGED`, table), fmt.Sprintf(`DELETE FROM %s WHERE id < 9; UPDATE %[1]s SET v = -4`, table))
	},
	"create another role's table": func(d *differential) {
		table := d.newName("foreign")
		d.endanger(table, fmt.Sprintf(`ALTER TABLE %s OWNER TO %s`, table, d.role), "not_published", "not_readable")
		d.note("as the superuser: create " + table)
		d.admin.exec(d.createKeyed(table))
	},
	"create an unreadable table": func(d *differential) {
		table := d.newName("hidden")
		d.endanger(table, fmt.Sprintf(`GRANT SELECT ON %s TO %s`, table, d.role), "not_readable")
		d.apply(d.createKeyed(table) + fmt.Sprintf(`; REVOKE SELECT ON %s FROM %s`, table, d.role))
	},
	"share a topic": func(d *differential) {
		prefix := d.newName("shared")
		d.endanger(prefix+"注文", fmt.Sprintf(`DROP TABLE %s注文`, prefix), "shared_topic")
		d.endanger(prefix+"顧客", `SELECT`, "shared_topic")
		d.apply(d.createKeyed(prefix+"注文"), d.createKeyed(prefix+"顧客"))
	},

	// Kafka and pawl have their own troubles.
	"delete a topic": func(d *differential) {
		table := d.anyTable()
		d.note("delete the topic of " + table)
		d.forgetRetained(table)
		_ = d.kafka.DeleteTopic(d.topic("public", table)) // it may not exist yet
	},
	"add partitions to a topic": func(d *differential) {
		table := d.newName("grown")
		d.apply(d.createKeyed(table))
		d.resume()
		d.pawl.Until(table+" arrives", func() bool { return d.awaitTable(table) })
		d.note("add partitions to the topic of " + table)
		d.endanger(table, "DROP TABLE "+table, "topic_partitions")
		replies, err := kadm.NewClient(d.client).CreatePartitions(d.t.Context(), 1, d.topic("public", table))
		require.NoError(d.t, err)
		require.NoError(d.t, replies.Error())
		d.apply(fmt.Sprintf(`UPDATE %s SET v = -5; DELETE FROM %[1]s WHERE id < 9`, table))
	},
	"kill":          func(d *differential) { d.interrupt("kill", 0) },
	"kill again":    func(d *differential) { d.interrupt("kill", 0) },
	"kill and wait": func(d *differential) { d.interrupt("kill", 2+d.random.IntN(6)) },
	"stop":          func(d *differential) { d.interrupt("stop", 0) },
	"stop and wait": func(d *differential) { d.interrupt("stop", 2+d.random.IntN(6)) },
	"freeze":        func(d *differential) { d.interrupt("freeze", 2+d.random.IntN(4)) },
	"lose the last checkpoint": func(d *differential) {
		d.resume()
		read := func() []byte { text, _ := os.ReadFile(d.checkpointFile); return text } // there is none at first
		var before []byte
		for changes := 0; changes < 3; { // the first may only take the stream
			before = read()
			d.pawl.Until("a checkpoint is stored", func() bool { return string(read()) != string(before) })
			changes++
		}
		d.interrupt("kill", 1)
		d.note("lose the last checkpoint")
		require.NoError(d.t, os.WriteFile(d.checkpointFile, before, 0o600))
	},
	"lose the slot": func(d *differential) {
		d.interrupt("stop", 2+d.random.IntN(4))
		d.note("drop the stream")
		d.run(0, append([]string{"cdc", "drop"}, d.streamArgs...)...)
		for _, table := range d.keyless { // its topic now has another stream's records
			d.endanger(table, fmt.Sprintf(`ALTER TABLE %s ADD PRIMARY KEY (id)`, table), "no_key")
		}
		d.keyless = nil
	},
}

// hazard makes a table that is in danger of going out of sync with code, and runs a statement on it.
func (d *differential) hazard(constraints, remedy, code, statement string) {
	table := d.newName(code)
	r := strings.NewReplacer("$T", table)
	d.endanger(table, r.Replace(remedy), code)
	if code == "deferrable_key" { // such a key is no replica identity
		d.endanger(table, r.Replace(remedy), code, "no_identity", "no_key")
	}
	d.apply(r.Replace(d.createFilled(table, constraints)))
	if d.random.IntN(3) > 0 {
		d.resume()
		d.awaitTable(table)
	}
	d.apply(r.Replace(statement) + "; SELECT pg_stat_force_next_flush()") // or the server's counts of writes lag by 10 seconds
}

// write commits random transactions until ctx ends, some of which stay open for 100 ms.
func (d *differential) write(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		text := "BEGIN; "
		for range 1 + random.IntN(3) {
			text += randomWrite(random) + "; "
			if random.IntN(10) == 0 {
				text += "SELECT pg_sleep(0.1); "
			}
		}
		conn, err := d.writers.Conn(context.WithoutCancel(ctx))
		if err != nil {
			d.t.Error(err)
			return
		}
		if _, err := conn.ExecContext(context.WithoutCancel(ctx), text+"COMMIT"); err == nil {
			d.commits.Add(1)
		} else { // it has met a migration, or another writer
			_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
		}
		_ = conn.Close()
	}
}
