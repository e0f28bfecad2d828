//go:build e2e && unix

package cdc

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/internal/testsupport/debeziumtest"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/pipeline/pgsource/pgformat"
)

func TestMovingFromALiveConnector(t *testing.T) {
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, email text, password text, n int);
		CREATE TABLE private (id int PRIMARY KEY, note text);
		CREATE TABLE visits (id int, day int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
		CREATE TABLE visits_0 PARTITION OF visits FOR VALUES IN (0); CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1);
		CREATE PUBLICATION dbz_publication FOR ALL TABLES;
		CREATE ROLE mover LOGIN REPLICATION PASSWORD 'secret'; GRANT SELECT ON users, visits, visits_0, visits_1 TO mover`)
	address, err := url.Parse(db.url)
	require.NoError(t, err)
	address.User = url.UserPassword("mover", "secret")
	brokers, pawl := startKafka(t, kafkatest.Config{Brokers: 1}).Addrs(kafkatest.Plaintext), buildBesideJava(t)
	connector := debeziumtest.Connector(t, "shop", address.String(), settings(`
		publication.name=dbz_publication
		publication.autocreate.mode=disabled
		table.include.list=public.users,public.visits_\d
		column.exclude.list=public.users.password
		column.mask.with.3.chars=public.users.email
		topic.creation.default.partitions=4
		heartbeat.interval.ms=60000`))
	text, err := json.Marshal(map[string]any{"name": "shop", "config": connector})
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "shop.json")
	require.NoError(t, os.WriteFile(file, text, 0o600))
	run := func(status int, args ...string) string {
		p := pawl.Start(nil, append(args, "--connector-config", file)...)
		p.Exits(status)
		return p.Output()
	}

	// Each round inserts a visit that nothing touches again, so a change that is lost shows.
	rounds, stop := 0, make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for ticks := time.Tick(10 * time.Millisecond); t.Context().Err() == nil; rounds++ {
			select {
			case <-stop:
				return
			case <-ticks:
			}
			_, err := db.ExecContext(t.Context(), fmt.Sprintf(`INSERT INTO users VALUES (%d %% 20, 'SECRET', 'SECRET', 0) ON CONFLICT (id) DO UPDATE SET n = %[1]d;
				DELETE FROM users WHERE id = %[1]d %% 7; INSERT INTO private VALUES (%[1]d, 'SECRET'); INSERT INTO visits VALUES (%[1]d, %[1]d %% 2)`, rounds))
			assert.True(t, err == nil || t.Context().Err() != nil, err)
		}
	})
	t.Cleanup(writer.Wait)
	topics := tailTopics(t, brokers, `^shop\.public`)
	count := func(text string) (n int) {
		topics.poll()
		for _, r := range topics.records["shop.public.users"] {
			n += strings.Count(string(r.Value), text)
		}
		return n
	}
	debezium := startProgram(t, debeziumtest.Command(t, brokers, smallJVM, nil, connector))
	pawl.Until("Debezium streams", func() bool { return count(`"op":"u"`) > 100 })

	report := run(0, "cdc", "--check")
	assert.Contains(t, report, "public.users\n  topic       shop.public.users\n  key         id\n  left out    password\n  masked      email (3 asterisks)\n")
	assert.Regexp(t, `(?s)slot shop exists.*shop.public.visits_1\n  key +id, day.*no effect: heartbeat.interval.ms`, report)
	assert.NotContains(t, report, "private")

	require.NoError(t, debezium.Process.Signal(syscall.SIGTERM))
	pawl.Until("Debezium has let go", func() bool { return db.holds(`SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'shop'`) })
	// Without a snapshot, only the slot can bring what is written meanwhile.
	time.Sleep(300 * time.Millisecond)
	process := pawl.Start(nil, "cdc", "--connector-config", file, "--brokers", brokers[0], "--snapshot", "never")
	pawl.Until("pawl streams", func() bool { return count(`Final-pawl`) > 100 })
	close(stop)
	writer.Wait()
	run(0, "verify", "cdc", "--brokers", brokers[0])
	process.Stop()
	topics.drain()

	assert.Len(t, topics.records, 3)
	visits, partitions := map[string]bool{}, map[string]int32{}
	for topic, records := range topics.records {
		for _, r := range records {
			require.NotContains(t, string(r.Value), "SECRET")
			if earlier, seen := partitions[topic+string(r.Key)]; seen {
				require.Equal(t, earlier, r.Partition, "%s", r.Key)
			}
			if partitions[topic+string(r.Key)] = r.Partition; strings.Contains(topic, "visits") {
				visits[string(r.Key)] = true
			}
		}
	}
	assert.Len(t, visits, rounds)
	assert.Contains(t, run(0, "cdc", "drop"), "slot shop: dropped\npublication: none dropped")
}

func TestAFilesPartitionsAndPublication(t *testing.T) {
	db := newDatabase(t, `CREATE TABLE visits (id int PRIMARY KEY, secret text) PARTITION BY LIST (id); CREATE TABLE other (id int PRIMARY KEY, n int);
		CREATE TABLE visits_0 PARTITION OF visits FOR VALUES IN (0); CREATE TABLE visits_1 PARTITION OF visits FOR VALUES IN (1);
		INSERT INTO visits VALUES (0, 'SECRET'), (1, 'SECRET'); CREATE PUBLICATION few FOR TABLE visits`)
	brokers, pawl := startKafka(t, kafkatest.Config{Brokers: 1}).Addrs(kafkatest.Plaintext), buildBesideJava(t)
	file := func(text string) string { return debeziumtest.Connector(t, "parts", db.url, settings(text)).File(t) }
	for text, want := range map[string]string{
		"publication.autocreate.mode=disabled":                       "publication parts does not exist",
		"publication.autocreate.mode=filtered\npublication.name=few": `ALTER PUBLICATION "few" ADD TABLE "public"."other"`,
		"message.key.columns=public.other:n":                         `ALTER TABLE "public"."other" REPLICA IDENTITY FULL`,
		"column.exclude.list=public.other.id":                        "part of its table's key",
	} {
		for _, args := range [][]string{{"--check"}, {"--brokers", brokers[0]}} {
			p := pawl.Start(nil, append([]string{"cdc", "--connector-config", file(text)}, args...)...)
			p.Exits(3)
			assert.Contains(t, strings.ReplaceAll(p.Output(), `\"`, `"`), want)
		}
	}
	assert.True(t, db.holds(`(SELECT count(*) = 1 FROM pg_publication) AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 'parts')`))

	path := file("table.exclude.list=public.(visits_1|other)\ncolumn.exclude.list=public.visits_..secret\nsnapshot.mode=always")
	topics := tailTopics(t, brokers, `^parts\.`)
	await := func(topic string, records int) {
		pawl.Until(topic+" has its records", func() bool { return topics.poll() && len(topics.records["parts.public."+topic]) >= records })
	}
	process := pawl.Start(nil, "cdc", "--connector-config", path, "--brokers", brokers[0])
	await("visits_0", 1)
	db.exec(`CREATE TABLE visits_2 PARTITION OF visits FOR VALUES IN (2); INSERT INTO visits VALUES (2, 'SECRET'); UPDATE visits SET secret = 'SECRET too'`)
	await("visits_2", 1)
	process.Stop()
	topics.drain()
	process = pawl.Start(nil, "cdc", "--connector-config", path, "--brokers", brokers[0])
	await("visits_0", 3)
	process.Stop()
	assert.Len(t, topics.records, 2)
	for _, records := range topics.records {
		for _, r := range records {
			assert.NotContains(t, string(r.Value), "SECRET")
		}
	}
}

func TestAFilesColumnListsSayNothingOfOtherTables(t *testing.T) {
	db := newDatabase(t, `CREATE TABLE visits (id int PRIMARY KEY, page text, secret text) PARTITION BY LIST (id);
		CREATE TABLE visits_0 PARTITION OF visits DEFAULT; CREATE TABLE twin (LIKE visits INCLUDING ALL)`)
	pawl := buildBesideJava(t)
	for text, want := range map[string]string{
		"table.include.list=public.visits_.\ncolumn.include.list=public.visits_..(id|page)": "public.visits_0 topic lists.public.visits_0 key id left out secret no effect",
		"table.include.list=public.twin\ncolumn.include.list=public.twin.(id|page)":         "public.twin topic lists.public.twin key id left out secret no effect",
		"column.exclude.list=public.visits.secret":                                          "public.twin topic lists.public.twin key id public.visits_0 topic lists.public.visits_0 key id left out secret no effect",
		"column.mask.with.3.chars=public.visits.secret":                                     "public.twin topic lists.public.twin key id public.visits_0 topic lists.public.visits_0 key id left out secret no effect",
	} {
		p := pawl.Start(nil, "cdc", "--check", "--connector-config", debeziumtest.Connector(t, "lists", db.url, settings(text)).File(t))
		p.Exits(0)
		assert.Contains(t, strings.Join(strings.Fields(p.Output()), " "), want)
	}
}

func TestAFilesMasksAndExclusionsOutlastARenameButNotTheirRemoval(t *testing.T) {
	db := newDatabase(t, `CREATE TABLE users (id int PRIMARY KEY, email text, pin text, city text, zip text);
		INSERT INTO users VALUES (1, 'SECRET', 'SECRET', 'Oslo', '0150')`)
	brokers, pawl := startKafka(t, kafkatest.Config{Brokers: 1}).Addrs(kafkatest.Plaintext), buildBesideJava(t)
	start := func(masked, excluded string) *pawltest.Process {
		file := settings("column.mask.with.3.chars=public.users." + masked + "\ncolumn.exclude.list=public.users." + excluded)
		return pawl.Start(nil, "cdc", "--connector-config", debeziumtest.Connector(t, "hiding", db.url, file).File(t), "--brokers", brokers[0], "--create-topics")
	}
	topics := tailTopics(t, brokers, `^hiding\.`)
	await := func(topic, row string) {
		pawl.Until(topic+" has "+row, func() bool {
			topics.poll()
			return slices.ContainsFunc(topics.records["hiding.public."+topic], func(r *kgo.Record) bool { return strings.Contains(string(r.Value), `"after":`+row) })
		})
	}
	process := start("(email|city)", "(pin|zip)")
	await("users", `{"id":1,"email":"***","city":"***"}`)
	db.exec(`INSERT INTO users VALUES (2, 'SECRET', 'SECRET', 'Oslo', '0150')`)
	await("users", `{"id":2,"email":"***","city":"***"}`)
	db.exec(`ALTER TABLE users RENAME email TO mail; ALTER TABLE users RENAME pin TO code; INSERT INTO users VALUES (3, 'SECRET', 'SECRET')`,
		`CREATE TABLE backup (LIKE users INCLUDING ALL); INSERT INTO backup SELECT * FROM users`)
	await("users", `{"id":3,"city":"***"}`)
	await("backup", `{"id":3}`)
	process.Stop()
	process = start("email", "pin")
	await("users", `{"id":1,"city":"Oslo","zip":"0150"}`)
	process.Stop()
	topics.drain()
	for _, records := range topics.records {
		for _, r := range records {
			assert.NotContains(t, string(r.Value), "SECRET")
		}
	}
}

func TestATransactionsCountsSurviveARestartInsideIt(t *testing.T) {
	t.Parallel()
	s := newStream(newDatabase(t, createItems))
	newFormat := func() (err error) {
		s.format, err = pgformat.New(pgformat.Config{Prefix: "p", Transactions: "transaction"})
		return err
	}
	require.NoError(t, newFormat())
	g := s.holdAt(nth(40))
	s.start().settle().exec(`INSERT INTO items SELECT generate_series(1, 100)`)
	g.wait(t)
	s.cancel()
	close(g.open)
	s.stop()
	require.NoError(t, newFormat())
	s.start().await(102)
	events, boundaries := s.topic("p.public.items"), s.topic("p.transaction")
	require.Len(t, events, 100)
	for i, r := range events {
		assert.Contains(t, string(r.Value), fmt.Sprintf(`"total_order":%d,"data_collection_order":%[1]d}`, i+1))
	}
	require.Len(t, boundaries, 2)
	assert.Contains(t, string(boundaries[0].Value), `"status":"BEGIN"`)
	assert.Contains(t, string(boundaries[1].Value), `"event_count":100,"data_collections":[{"data_collection":"public.items","event_count":100}]`)
	requireDistinct(t, s.ids())
}

// The sink reads with Apache Avro and a Connect converter, so nothing of pawl's.
func TestDebeziumsSinkRebuildsADatabaseFromAvro(t *testing.T) {
	db, replica := newDatabase(t, `CREATE TABLE items (id int PRIMARY KEY, name text NOT NULL, price numeric(8,2), at timestamptz, data bytea, u uuid, gone int, j jsonb DEFAULT '{}');
		INSERT INTO items SELECT i, 'é' || i, i / 7.0, '2026-01-01'::timestamptz + i * interval '1.5 s', int4send(i), md5(i::text)::uuid, i FROM generate_series(1, 300) i`), newDatabase(t)
	registry, client := startRegistry(t)
	require.NoError(t, client.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatBackward})[0].Err)
	brokers, pawl := startKafka(t, kafkatest.Config{Brokers: 1}).Addrs(kafkatest.Plaintext), buildBesideJava(t)
	args := []string{"cdc", "--postgres", db.url, "--topic-prefix", "sunk", "--brokers", brokers[0], "--create-topics", "--format", "avro", "--schema-registry", registry.URL()}
	process := pawl.Start(nil, args...)
	pawl.Until("the snapshot is complete", func() bool { return pawl.Count("the snapshot is complete") > 0 })

	address, err := url.Parse(replica.url)
	require.NoError(t, err)
	password, _ := address.User.Password()
	startProgram(t, debeziumtest.SinkCommand(t, brokers, smallJVM, merged(registry.Converters(), debeziumtest.Properties{
		"name": "sink", "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector", "topics": "sunk.public.items", "collection.name.format": "items",
		"connection.url": "jdbc:postgresql://" + address.Host + address.Path, "connection.username": address.User.Username(), "connection.password": password,
		"insert.mode": "upsert", "primary.key.mode": "record_key", "delete.enabled": "true", "schema.evolution": "basic", "use.reduction.buffer": "true",
	})))
	rebuilt := func(columns string) {
		t.Helper()
		query := fmt.Sprintf(`SELECT coalesce(md5(string_agg((%s)::text, '' ORDER BY id)), '') FROM items`, columns)
		pawl.Until("the sink has "+columns, func() bool {
			var got string
			return replica.QueryRowContext(t.Context(), query).Scan(&got) == nil && got == db.text(query)
		})
	}
	const columns = "id, name, price, at, data, u, j::jsonb"
	rebuilt(columns)
	db.exec(`ALTER TABLE items ADD note text; UPDATE items SET note = 'n' WHERE id % 3 = 0; DELETE FROM items WHERE id % 5 = 0; UPDATE items SET id = -1 WHERE id = 1`,
		`ALTER TABLE items ADD stock int NOT NULL DEFAULT 7, DROP gone`, `ALTER TABLE items ALTER price TYPE numeric(8,2) USING price * 2`)
	rebuilt(columns + ", note, stock")
	db.exec(`TRUNCATE items; INSERT INTO items (id, name) VALUES (2, 'kept'), (1000, 'new')`)
	rebuilt(columns + ", note, stock")

	process.Stop()
	db.exec(`ALTER TABLE items ADD code int; UPDATE items SET code = id; ALTER TABLE items ALTER code SET NOT NULL`)
	process = pawl.Start(nil, args...)
	process.Exits(3)
	assert.Regexp(t, `table public.items: .* at the column \S*code.*NONE`, process.Output())
	require.NoError(t, client.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatNone})[0].Err)
	replica.exec(`ALTER TABLE items ADD code int`) // the sink adds no column that is required and has no default
	process = pawl.Start(nil, args...)
	rebuilt(columns + ", note, stock, code")
	pawl.Start(nil, append([]string{"verify"}, args...)...).Exits(0)
	process.Stop()
}

func TestASnapshotAloneIsDebeziumsAndLeavesNoSlot(t *testing.T) {
	db := newDatabase(t, `CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items SELECT i, i FROM generate_series(1, 50) i`,
		`SELECT pg_create_logical_replication_slot('once', 'pgoutput')`)
	clusters := [2]*kafkatest.Cluster{startKafka(t, kafkatest.Config{Brokers: 1}), startKafka(t, kafkatest.Config{Brokers: 1})}
	theirs, ours, pawl := clusters[0].Addrs(kafkatest.Plaintext), clusters[1].Addrs(kafkatest.Plaintext), buildBesideJava(t)
	connector := debeziumtest.Connector(t, "once", db.url, settings("snapshot.mode=initial_only\ntransforms=flat\ntransforms.flat.type=io.debezium.transforms.ExtractNewRecordState"))
	startProgram(t, debeziumtest.Command(t, theirs, smallJVM, nil, connector))
	run := func(args ...string) {
		pawl.Start(nil, append(args, "--connector-config", connector.File(t))...).Exits(0)
	}
	run("cdc", "--brokers", ours[0])
	assert.Equal(t, "once", db.text(`SELECT string_agg(slot_name, ',') FROM pg_replication_slots WHERE database = current_database()`), "the file's slot is not pawl's")
	assert.True(t, db.holds(`NOT EXISTS (SELECT FROM pg_publication WHERE pubname LIKE 'pawl%')`))
	tails := [2]*tail{tailTopics(t, theirs, `^once\.public`), tailTopics(t, ours, `^once\.public`)}
	pawl.Until("Debezium's snapshot has come", func() bool { return tails[0].poll() && len(tails[0].records["once.public.items"]) == 50 })

	db.exec(`INSERT INTO items VALUES (51)`)
	run("cdc", "--brokers", ours[0])
	tails[0].drain()
	tails[1].drain()
	assert.Equal(t, tails[0].everything(t, nil), tails[1].everything(t, nil))

	run("cdc", "drop")
	run("cdc", "--brokers", ours[0])
	tails[1].drain()
	assert.Len(t, tails[1].records["once.public.items"], 50+51)
}
