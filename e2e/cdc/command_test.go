//go:build e2e && unix

package cdc

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

func buildPawl(t testing.TB) *pawltest.Command {
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	t.Cleanup(cancel)
	return pawltest.Build(ctx, t)
}

func TestAStreamsLifeOnTheCommandLine(t *testing.T) {
	db := newDatabase(t, createItems, `INSERT INTO items VALUES (1, 0)`,
		`CREATE TABLE outbox (id serial PRIMARY KEY, aggregatetype text, aggregateid text, payload jsonb)`)
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	pawl, topics := buildPawl(t), tailTopics(t, kafka.ListenAddrs(), ".")
	stream := []string{"--postgres", db.url, "--topic-prefix", "life", "--state", db.url}
	start := func(args ...string) *pawltest.Process {
		return pawl.Start(nil, append(append([]string{"cdc"}, args...), stream...)...)
	}
	exits := func(status int, text string, args ...string) {
		t.Helper()
		p := start(args...)
		p.Exits(status)
		assert.Contains(t, p.Output(), text)
	}
	await := func(topic string, records int) {
		t.Helper()
		pawl.Until(topic+" has its records", func() bool { topics.poll(); return len(topics.records[topic]) >= records })
	}
	letters := filepath.Join(t.TempDir(), "dead.jsonl")
	run := []string{"--brokers", kafka.ListenAddrs()[0], "--outbox", "outbox", "--dead-letter", letters, "--create-topics"}

	exits(3, "pass --create-topics", run[:4]...)
	exits(3, "the outbox needs the column", append(run, "--outbox", "items")...)
	exits(3, "the outbox outboxx is not among", append(run, "--outbox", "outboxx")...)
	assert.False(t, db.holds(`EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 'pawl_life')`))

	p := start(run...)
	pawl.Until("the snapshot is complete", func() bool { return pawl.Count("the snapshot is complete") == 1 })
	db.exec(`INSERT INTO outbox VALUES (1, 'no good', '7', '{}'), (2, 'order', '7', '{"n": 1}'); CREATE TABLE later AS SELECT 1 AS n`)
	await("outbox.event.order", 1)
	await("life.public.later", 1)
	exits(3, "stop its stream first", "drop")
	exits(0, "asked the stream", "snapshot", "items")
	await("life.public.items", 2)
	p.Stop()
	dead, err := os.ReadFile(letters)
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(dead), "\n"))

	db.exec(`UPDATE items SET v = 1`)
	p = start(run...)
	await("life.public.items", 3)
	p.Stop()
	topics.drain()
	assert.Len(t, topics.records, 3, "the store in the same database has no topic")
	assert.Len(t, topics.records["life.public.items"], 3, "a clean stop repeats nothing")

	db.exec(`SELECT pg_drop_replication_slot('pawl_life')`)
	exits(3, "first run: pawl cdc drop --postgres URL --slot pawl_life --state URL", run...)
	exits(0, "checkpoint pawl_life: dropped", "drop")
	p = start(run...)
	await("life.public.items", 4)
	p.Stop()
	exits(0, "slot pawl_life: dropped", "drop")
	assert.False(t, db.holds(`EXISTS (TABLE pg_publication) OR EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 'pawl_life')`))
	exits(3, "there is no slot pawl_life", "drop")

	p = pawl.Start(nil, "cdc", "--postgres", db.url, "--topic-prefix", "trial", "--embedded", "--tables", "items", "--format", "plain")
	pawl.Until("the trial's snapshot is complete", func() bool { return strings.Contains(p.Output(), "the snapshot is complete") })
	p.Stop()
	assert.Contains(t, p.Output(), "1 record acknowledged")
}

func TestASnapshotAloneEndsOnlyWhenItIsWholeAndDropsOnlyItsOwnSlot(t *testing.T) {
	db := newDatabase(t, createItems, `INSERT INTO items VALUES (1, 0); CREATE TABLE notes (id int PRIMARY KEY, v text);
		INSERT INTO notes VALUES (1, repeat('x', 2000000))`)
	r, state := newCommandRig(t, db, "alone_snapshot", "--tables", "items"), t.TempDir()
	run := func(status int, name string, args ...string) string {
		t.Helper()
		file := filepath.Join(t.TempDir(), "connector.properties")
		require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "name=%s\ntable.include.list=public.%[1]s\n"+
			"connector.class=PostgresConnector\ntopic.prefix=alone\nsnapshot.mode=initial_only\n", name), 0o600))
		p := r.pawl.Start(nil, append(args, "--connector-config", file, "--postgres", db.url, "--state", state,
			"--brokers", r.kafka.ListenAddrs()[0], "--format", "debezium", "--create-topics")...)
		p.Exits(status)
		return p.Output()
	}
	slots := func() string {
		return db.text(`SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots WHERE database = current_database()`)
	}
	other := r.start()
	r.await("alone_snapshot.public.items", `{"id":1,"v":0}`)
	other.Stop()

	assert.Contains(t, run(2, "items", "cdc", "--slot", "pawl_alone_snapshot"), "--slot does not go with")
	assert.Contains(t, run(0, "items", "cdc"), "1 record acknowledged")
	assert.Equal(t, "pawl_alone_snapshot", slots(), "a stream with a like name keeps its slot")
	assert.Contains(t, run(0, "items", "cdc"), "an earlier run has sent the snapshot")
	assert.Regexp(t, `public.items +1 +0 +0 +0 +0 +0 +ok`, run(0, "items", "verify", "cdc"))
	db.exec(`UPDATE items SET v = 1`)
	assert.Regexp(t, `public.items +1 +0 +1 +0`, run(3, "items", "verify", "cdc"))

	run(3, "notes", "cdc") // another connector with the same prefix, whose row is too large
	assert.Contains(t, slots(), "pawl_alone_snapshot_notes_")
	db.exec(`UPDATE notes SET v = 'x'`)
	run(0, "notes", "cdc")
	assert.Regexp(t, `public.notes +1 +0 +0 +0 +0 +0 +ok`, run(0, "notes", "verify", "cdc"))
	assert.Equal(t, "pawl_alone_snapshot", slots())
}

func TestAUserWhoMayNotWriteTakesNoStream(t *testing.T) {
	db := newDatabase(t, createItems, `INSERT INTO items VALUES (1, 0)`)
	allow := func(topic string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: topic, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	const own, other = "acl.public.items", "acl.public.other"
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, own, other), kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.User("PLAIN", "writer", "pw", allow(own, kmsg.ACLOperationWrite), allow(other, kmsg.ACLOperationDescribe)),
		kfake.User("PLAIN", "reader", "pw", allow(own, kmsg.ACLOperationDescribe), allow(other, kmsg.ACLOperationWrite)))
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	pawl, state := buildPawl(t), t.TempDir()
	start := func(user string) *pawltest.Process {
		return pawl.Start([]string{"PAWL_SASL_PASSWORD=pw"}, "cdc", "--postgres", db.url, "--topic-prefix", "acl", "--state", state,
			"--brokers", kafka.ListenAddrs()[0], "--sasl-mechanism", "PLAIN", "--sasl-user", user)
	}
	writer := start("writer")
	pawl.Until("the snapshot is complete", func() bool { return strings.Contains(writer.Output(), "the snapshot is complete") })
	reader := start("reader")
	reader.Exits(3)
	assert.Contains(t, reader.Output(), "grant this user Write")
	writer.Stop()
	show := pawl.Start(nil, "streams", "show", "pawl_acl", "--state", state)
	show.Exits(0)
	assert.Regexp(t, `epoch: +1\n`, show.Output())
}

// commandRig runs the command on one database, and replays its topics.
type commandRig struct {
	replayer
	pawl         *pawltest.Command
	stream, args []string
}

func newCommandRig(t *testing.T, db database, prefix string, more ...string) *commandRig {
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	t.Cleanup(kafka.Close)
	stream := []string{"--postgres", db.url, "--topic-prefix", prefix, "--state", t.TempDir()}
	return &commandRig{replayer{t, kafka, "plain", map[string]*replayed{}}, buildPawl(t), stream,
		slices.Concat(stream, []string{"--brokers", kafka.ListenAddrs()[0], "--create-topics", "--format", "plain", "--checkpoint-interval", "50ms"}, more)}
}

func (r *commandRig) start(more ...string) *pawltest.Process {
	return r.pawl.Start(nil, slices.Concat([]string{"cdc"}, r.args, more)...)
}

func (r *commandRig) verify(status int, pattern string, more ...string) {
	r.t.Helper()
	p := r.pawl.Start(nil, slices.Concat([]string{"verify", "cdc"}, r.args, more)...)
	p.Exits(status)
	assert.Regexp(r.t, pattern, p.Output())
}

// await waits until replaying a topic gives these rows.
func (r *commandRig) await(topic string, rows ...string) {
	r.t.Helper()
	r.pawl.Until(fmt.Sprint(topic, " has ", rows), func() bool {
		var got []string
		for _, row := range r.read(topic).latest(false) {
			got = append(got, row.String())
		}
		slices.Sort(got)
		return slices.Equal(got, rows)
	})
}

func TestFiltersAndSomeoneElsesPublication(t *testing.T) {
	db := newDatabase(t, createItems, `INSERT INTO items VALUES (1, 0); CREATE SCHEMA audit;
		CREATE TABLE "Secrets" (LIKE items INCLUDING ALL); CREATE TABLE audit.items (LIKE items INCLUDING ALL); CREATE PUBLICATION theirs FOR ALL TABLES`)
	r := newCommandRig(t, db, "filtered", "--publication", "theirs")
	p := r.start()
	p.Exits(3)
	assert.Contains(t, p.Output(), "--whole-publication")

	p = r.start("--exclude-schemas", "aud*", "--exclude-tables", "secret?,*_tmp,usres")
	r.await("filtered.public.items", `{"id":1,"v":0}`)
	db.exec(`CREATE TABLE items_tmp AS TABLE items; INSERT INTO "Secrets" TABLE items; INSERT INTO audit.items TABLE items`,
		`CREATE TABLE later (LIKE items INCLUDING ALL); INSERT INTO later TABLE items`)
	r.await("filtered.public.later", `{"id":1,"v":0}`)
	p.Stop()
	assert.Regexp(t, `match no table.*usres`, p.Output())
	for _, name := range []string{"public.Secrets", "public.items_tmp", "audit.items"} {
		assert.Nil(t, r.kafka.TopicInfo("filtered."+name), name)
	}

	p = r.start("--whole-publication")
	r.await("filtered.audit.items", `{"id":1,"v":0}`)
	p.Stop()
}

func TestFlagsThatGiveUpARepair(t *testing.T) {
	db := newDatabase(t, createItems, createDocuments, `INSERT INTO items VALUES (1, 0); INSERT INTO docs VALUES (1, 0, repeat('x', 9000));
		CREATE TABLE archive (LIKE items INCLUDING ALL); INSERT INTO archive VALUES (1, 0)`)
	r := newCommandRig(t, db, "manual", "--manual-repair", "items", "--skip-truncates", "--placeholders")
	p := r.start()
	r.pawl.Until("the snapshot is complete", func() bool { return r.pawl.Count("the snapshot is complete") > 0 })
	db.exec(`TRUNCATE archive; INSERT INTO archive VALUES (2, 0)`, `UPDATE docs SET v = 1`)
	r.await("manual.public.docs", `{"big":"__debezium_unavailable_value","id":1,"v":1}`)
	r.verify(0, `public.items +1 +0 +0 +0`)

	db.exec(`ALTER TABLE items ADD w int DEFAULT 7`)
	r.verify(3, `public.items is out of sync`)
	r.await("manual.public.items", `{"id":1,"v":0}`)
	r.await("manual.public.archive", `{"id":1,"v":0}`, `{"id":2,"v":0}`)

	r.pawl.Start(nil, slices.Concat([]string{"cdc", "accept", "items"}, r.stream)...).Exits(0)
	r.verify(3, `public.items +1 +0 +1 +0 .*differs`, "--repair")
	r.await("manual.public.items", `{"id":1,"v":0,"w":7}`)
	p.Freeze()
	r.verify(3, "has stored no checkpoint for 1s", "--timeout", "1s")
	p.Thaw()
	p.Stop()
	db.exec(`UPDATE items SET v = 1`)
	r.verify(3, "the stream is not running")
}
