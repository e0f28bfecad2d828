//go:build e2e && unix

package cdc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/debeziumtest"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/pipeline/pgsource"
)

// knownDifferences match the lines "TABLE KEY OP PATH: DEBEZIUM / PAWL" that may differ.
// docs/cdc.md lists each, and each must occur.
var knownDifferences = map[string]string{
	"source.version names pawl":                      `payload.source.version: `,
	"source.snapshot is true for every row":          ` r payload.source.snapshot: "(first|last)\w*" / "true"`,
	"source.sequence has a first LSN from the start": `payload.source.sequence: `,
	"a snapshot's rows have their chunk's position":  ` r payload.source.(lsn|txId|ts_.s): `,
	"types that Debezium drops are strings":          `^t_(composite|jsonpath|lsn|multirange|tsquery|xid8) .*\.(optional|required|list): absent / `,
	"arrays that Debezium drops or nulls are sent":   `^t_\w+ .* (payload.*\.list: (absent|null) / (\[|null)|schema.*\.list: absent / )|^t_bits? .* schema.*\.list\.`,
	"elements of an array may be null":               `^t_(enum|tsvector) .*\.list.items.optional: false / true`,
	"an array of arrays is kept, or is a bad record": `^matrices .*(\.m: \[null,null\] / \[\[1,2\],\[3,4\]\]|event: .* / absent)`,
	"a negative scale is kept":                       `^t_rounded `,
	"a name is never emptied":                        `^t_name .* payload.after.*: (null|"") / "a name"`,
	"an hstore keeps PostgreSQL's order":             `^t_hstore {"id":(10)?3} . payload.after.`,
	"a null is never replaced by the default":        `^defaults .*\.optional: 5 / null`,
	"generated columns are always sent":              `^computed {"id":100} c (payload.after.twice: absent / 200|schema.fields.(before|after).fields.twice: absent / )`,
	"a migration and a TRUNCATE reach the topic":     `^evolving \S+ [dr]?#+ event: absent / `,
	"partitions have no topics of their own":         `^readings_(old|new) .* event: .* / absent`,
}

func TestEventsEqualDebeziums(t *testing.T) {
	db := newDatabase(t, createWorkload(), insertWorkload(0), `CREATE TABLE zz_last (id int PRIMARY KEY); INSERT INTO zz_last VALUES (0)`,
		`CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)`)
	kafka := startKafka(t, kafkatest.Config{Brokers: 1})
	brokers := kafka.Addrs(kafkatest.Plaintext)
	pawl := buildPawl(t)

	// Without "warn", a NaN would stop Debezium.
	common := debeziumtest.Properties{"publication.name": "everything", "event.processing.failure.handling.mode": "warn"}
	with := func(more debeziumtest.Properties) debeziumtest.Properties { maps.Copy(more, common); return more }
	const text = "org.apache.kafka.connect.storage.StringConverter"
	startProgram(t, debeziumtest.Command(t, brokers, []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}, nil,
		debeziumtest.Connector(t, "dbz_bare", db.url, with(debeziumtest.Properties{"table.exclude.list": `public\.t_.*`})),
		debeziumtest.Connector(t, "dbz_full", db.url, with(debeziumtest.Properties{
			"key.converter.schemas.enable": "true", "value.converter.schemas.enable": "true", "skipped.operations": "none"})),
		debeziumtest.Connector(t, "dbz_box", db.url, with(debeziumtest.Properties{
			"table.include.list": "public.outbox", "key.converter": text, "value.converter": text,
			"transforms": "box", "transforms.box.type": "io.debezium.transforms.outbox.EventRouter"}))))
	args := []string{"cdc", "--postgres", db.url, "--brokers", brokers[0], "--create-topics"}
	bareLetters, fullLetters := filepath.Join(t.TempDir(), "dead"), filepath.Join(t.TempDir(), "dead")
	processes := []*pawltest.Process{
		pawl.Start(nil, append(args, "--topic-prefix", "pawl_bare", "--dead-letter", bareLetters)...),
		pawl.Start(nil, append(args, "--topic-prefix", "pawl_full", "--dead-letter", fullLetters, "--format", "debezium-schema", "--send-truncates")...),
		pawl.Start(nil, append(args, "--outbox", "outbox")...),
	}

	topics := tailTopics(t, brokers, ".")
	arrived := func(last, outboxRows int) func() bool {
		return func() bool {
			topics.poll()
			return len(topics.records["outbox.event.order"]) >= 2*outboxRows && !slices.ContainsFunc([]string{"dbz_bare", "dbz_full", "pawl_bare", "pawl_full"},
				func(prefix string) bool { return len(topics.records[prefix+".public.zz_last"]) <= last })
		}
	}
	until(t, "the snapshots have come", arrived(0, 2))
	pawl.Until("the snapshots are complete", func() bool { return pawl.Count("the snapshot is complete") == len(processes) })
	db.exec(insertWorkload(100))
	db.exec(append(changeWorkload(), `INSERT INTO zz_last VALUES (1)`)...)
	until(t, "the changes have come", arrived(1, 4))
	until(t, "the truncated rows are deleted", func() bool {
		topics.poll()
		return slices.ContainsFunc(topics.records["pawl_bare.public.evolving"], func(r *kgo.Record) bool { return r.Value == nil })
	})
	for _, p := range processes {
		p.Stop()
	}
	topics.drain()
	for path, matrices := range map[string]int{bareLetters: 0, fullLetters: 2} {
		letters, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, 8, bytes.Count(letters, []byte("NaN or infinite")))
		assert.Equal(t, matrices, bytes.Count(letters, []byte("an array of arrays")))
	}

	var differences []string
	compared := 0
	for _, format := range []string{"bare", "full"} {
		theirs, ours := topics.events(t, "dbz_"+format), topics.events(t, "pawl_"+format)
		for _, name := range slices.Sorted(maps.Keys(union(theirs, ours))) {
			if format == "full" || !strings.HasPrefix(name, "t_") { // the wrapper's payload is the same JSON
				compare(name, "event", theirs[name], ours[name], &differences)
				compared++
			}
		}
	}
	t.Logf("compared %d events", compared)
	assert.Greater(t, compared, 800)
	for reason, pattern := range knownDifferences {
		assert.True(t, slices.ContainsFunc(differences, regexp.MustCompile(pattern).MatchString), "no longer differs: %s", reason)
	}
	differences = slices.DeleteFunc(differences, regexp.MustCompile(strings.Join(slices.Collect(maps.Values(knownDifferences)), "|")).MatchString)
	shown := map[string]int{}
	for _, line := range differences {
		table, _, _ := strings.Cut(line, " ")
		if shown[table]++; shown[table] <= 4 {
			t.Errorf("%.300s", line)
		}
	}

	var routed [2][]string
	for _, r := range topics.records["outbox.event.order"] {
		headers := headersOf(r)
		by := min(1, len(headers[pgsource.HeaderID]))
		routed[by] = append(routed[by], fmt.Sprintf("%q %q %t %q", r.Key, r.Value, r.Value == nil, headers["id"]))
	}
	assert.ElementsMatch(t, routed[0], routed[1])
	assert.Equal(t, 1, pawl.Count("a row of the outbox was updated"))
}

func startKafka(t testing.TB, config kafkatest.Config) *kafkatest.Cluster {
	cluster, err := kafkatest.Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

// startProgram runs a command line until the test ends.
func startProgram(t testing.TB, args []string) *exec.Cmd {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // it was killed
		if text, err := os.ReadFile(log.Name()); t.Failed() && err == nil {
			t.Logf("%s:\n%s", args[0], text[max(0, len(text)-1000):])
		}
	})
	return cmd
}

// tail collects the records of the topics that match a pattern.
type tail struct {
	t       testing.TB
	client  *kgo.Client
	records map[string][]*kgo.Record
}

func tailTopics(t testing.TB, brokers []string, pattern string) *tail {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeRegex(), kgo.ConsumeTopics(pattern),
		kgo.MetadataMinAge(time.Second), kgo.MetadataMaxAge(time.Second), kgo.FetchMaxWait(200*time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &tail{t, client, map[string][]*kgo.Record{}}
}

func (tl *tail) poll() (got bool) {
	ctx, cancel := context.WithTimeout(tl.t.Context(), 3*time.Second)
	defer cancel()
	for _, r := range tl.client.PollFetches(ctx).Records() {
		tl.records[r.Topic], got = append(tl.records[r.Topic], r), true
	}
	return got
}

func (tl *tail) drain() {
	for more := true; more; {
		more = tl.poll()
	}
}

func headersOf(r *kgo.Record) map[string]string {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	return headers
}

// events returns a prefix's records under the names "TABLE KEY OP", with a # for each
// earlier record of the key, so that equal names mean the same order for each key.
func (tl *tail) events(t *testing.T, prefix string) map[string]any {
	events := map[string]any{}
	for topic, records := range tl.records {
		table, found := strings.CutPrefix(topic, prefix+".")
		if !found || table == "message" { // where Debezium puts pawl's watermarks
			continue
		}
		earlier := map[string]int{}
		for _, r := range records {
			key, event := bytes.ReplaceAll(r.Key, []byte(prefix), []byte("P")), map[string]any{}
			if r.Value != nil {
				decoder := json.NewDecoder(bytes.NewReader(bytes.ReplaceAll(r.Value, []byte(prefix), []byte("P"))))
				decoder.UseNumber()
				require.NoError(t, decoder.Decode(&event), "%s", r.Value)
			}
			if event["payload"] == nil {
				event = map[string]any{"payload": event}
			}
			payload := event["payload"].(map[string]any)
			op, _ := payload["op"].(string)
			for _, name := range []string{"ts_ms", "ts_us", "ts_ns"} { // when the event was made
				if n, present := payload[name].(json.Number); present {
					payload[name] = len(n)
				}
			}
			event["key bytes"] = string(key)
			for name, value := range headersOf(r) {
				if name != pgsource.HeaderID && !strings.HasPrefix(name, "__debezium.context.") {
					event[name] = value
				}
			}
			if _, inner, wrapped := bytes.Cut(key, []byte(`"payload":`)); wrapped {
				key = inner[:len(inner)-1]
			}
			events[fmt.Sprintf("%s %s %s", strings.TrimPrefix(table, "public."), key, op+strings.Repeat("#", earlier[string(key)]))] = event
			earlier[string(key)]++
		}
	}
	return events
}

func union(a, b map[string]any) map[string]any {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return all
}

// compare adds a line for each field in which two JSON values differ.
func compare(name, path string, theirs, ours any, lines *[]string) {
	a, aIsObject := asObject(path, theirs)
	b, bIsObject := asObject(path, ours)
	if aIsObject && bIsObject {
		for _, field := range slices.Sorted(maps.Keys(union(a, b))) {
			compare(name, strings.TrimPrefix(path+"."+field, "event."), valueOf(a, field), valueOf(b, field), lines)
		}
	} else if !reflect.DeepEqual(theirs, ours) {
		*lines = append(*lines, fmt.Sprintf("%s %s: %s / %s", name, path, render(path, theirs), render(path, ours)))
	}
}

type absent struct{}

func valueOf(object map[string]any, field string) any {
	if value, found := object[field]; found {
		return value
	}
	return absent{}
}

// asObject also takes a schema's list of fields, by their names.
func asObject(path string, value any) (map[string]any, bool) {
	list, isList := value.([]any)
	if !isList || !strings.HasSuffix(path, ".fields") {
		object, isObject := value.(map[string]any)
		return object, isObject
	}
	object := map[string]any{}
	for _, field := range list {
		object[fmt.Sprint(field.(map[string]any)["field"])] = field
	}
	return object, true
}

func render(path string, value any) string {
	if _, isAbsent := value.(absent); isAbsent || path == "event" && value == nil {
		return "absent"
	}
	text, _ := json.Marshal(value)
	return string(text)
}
