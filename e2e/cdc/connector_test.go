//go:build e2e && unix

package cdc

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/pawl/pawl/internal/testsupport/debeziumtest"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline/pgsource"
)

var smallJVM = []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}

// connectorDifferences match the lines "TOPIC KEY OP PATH: DEBEZIUM / PAWL" that may differ, beyond
// those of the default settings. docs/connector.md lists each, and each must occur.
var connectorDifferences = map[string]string{
	"the source block is as with the defaults":            `(source\.|__)(version|sequence): | #0 \S*(source\.|__)(source_)?(snapshot|lsn|txId|ts_.s): |^byrow.public.zz_last .* payload: `,
	"arrays that Debezium nulls are sent":                 `\.t_\w+ .* (payload.after.list: null / \[|schema.*list.items.optional: false / true)`,
	"an hstore keeps PostgreSQL's order":                  `\.t_hstore {"id":(10)?3} `,
	"an outbox's schema is named for its own event":       `^enveloped.* schema.name: "enveloped.public.events.Paid.Value" / `,
	"source.snapshot is never null":                       `^strings.* payload.source.snapshot: null / "false"`,
	"an array's objects are optional even if they differ": `^(inferred|avroversioned).Shape2 .* schema.*items`,
	"Debezium fails at the time 24:00":                    `^structured.public.t_time3? .* #0 event: absent / `,
	"Debezium fails at these deletes":                     `^nanos.public.t_timestamp\d? {"id":101} #[12] event: absent / `,
	"logical messages make no transaction":                `^transactions.boundaries .*LogicalDecodingMessage.* / absent`,
}

// javaPatience allows for several JVMs that start at once.
const javaPatience = 4 * time.Minute

func buildBesideJava(t *testing.T) *pawltest.Command {
	ctx, cancel := context.WithTimeout(t.Context(), javaPatience)
	t.Cleanup(cancel)
	return pawltest.Build(ctx, t)
}

func startRegistry(t testing.TB) (debeziumtest.Registry, *sr.Client) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	registry := debeziumtest.Registry{Port: listener.Addr().(*net.TCPAddr).Port}
	require.NoError(t, listener.Close())
	startProgram(t, registry.Command(t, smallJVM))
	client, err := sr.NewClient(sr.URLs(registry.URL()), sr.HTTPClient(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}))
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		_, err := client.Subjects(t.Context())
		return err == nil
	}, javaPatience, 100*time.Millisecond, "the registry does not answer")
	return registry, client
}

func merged(all ...debeziumtest.Properties) debeziumtest.Properties {
	p := debeziumtest.Properties{}
	for _, more := range all {
		maps.Copy(p, more)
	}
	return p
}

// settings reads lines of the form KEY=VALUE.
func settings(text string) debeziumtest.Properties {
	p := debeziumtest.Properties{}
	for line := range strings.Lines(strings.TrimSpace(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		p[key] = value
	}
	return p
}

func confluentAvro(registry debeziumtest.Registry) debeziumtest.Properties {
	const class = "io.confluent.connect.avro.AvroConverter"
	return debeziumtest.Properties{
		"key.converter": class, "key.converter.schema.registry.url": registry.URL(),
		"value.converter": class, "value.converter.schema.registry.url": registry.URL(),
	}
}

// The two programs get the same files, and each writes to a cluster of its own.
func TestAConnectorFileMeansWhatItDoesToDebezium(t *testing.T) {
	db := connectTo(t, pgtest.Start(t, append(logical, "max_wal_senders=80", "max_connections=300")...).NewDatabase(t))
	db.exec(createWorkload(), connectorSchema, insertWorkload(0), strings.ReplaceAll(connectorRows, "BASE", "0"),
		`CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)`)
	registry, registryClient := startRegistry(t)
	clusters := [2]*kafkatest.Cluster{startKafka(t, kafkatest.Config{Brokers: 1}), startKafka(t, kafkatest.Config{Brokers: 1})}
	theirs, ours := clusters[0].Addrs(kafkatest.Plaintext), clusters[1].Addrs(kafkatest.Plaintext)
	pawl := buildBesideJava(t)

	var connectors []debeziumtest.Properties
	var processes []*pawltest.Process
	for _, name := range slices.Sorted(maps.Keys(connectorFiles)) {
		file := debeziumtest.Connector(t, name, db.url, merged(settings(connectorDefaults), debeziumtest.Properties{"slot.name": "${env:SIDE}_" + name}, settings(connectorFiles[name])))
		if connectors = append(connectors, file); strings.HasPrefix(name, "avro") {
			connectors[len(connectors)-1], file = merged(file, registry.Converters()), merged(file, confluentAvro(registry))
		}
		processes = append(processes, pawl.Start([]string{"SIDE=pawl"}, "cdc", "--connector-config", file.File(t), "--brokers", ours[0],
			"--dead-letter", filepath.Join(t.TempDir(), "dead")))
	}
	pawl.Until("the snapshots are complete", func() bool { return pawl.Count("the snapshot is complete") >= len(processes)-2 })
	providers := debeziumtest.Properties{"config.providers": "env", "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider"}
	startProgram(t, append([]string{"env", "SIDE=debezium"}, debeziumtest.Command(t, theirs, smallJVM, providers, connectors...)...))

	// Debezium opens its replication connection after its snapshot.
	pawl.Until("Debezium is streaming", func() bool {
		return db.holds(`SELECT count(*) = $1 FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
			WHERE slot_name LIKE 'debezium%' AND database = current_database() AND state = 'streaming'`, len(connectors))
	})
	db.exec(insertWorkload(100), strings.ReplaceAll(connectorRows, "BASE", "100"))
	db.exec(append(changeWorkload(), connectorChanges...)...)
	db.exec(`INSERT INTO zz_last VALUES (1); INSERT INTO events VALUES (9, 'zz_last', 9, '{}', '', now(), 't', 0, 99)`)

	tails := [2]*tail{tailTopics(t, theirs, "."), tailTopics(t, ours, ".")}
	for _, tl := range tails {
		pawl.Until("each connector's last record has come", func() bool {
			tl.poll()
			return !slices.ContainsFunc(connectors, func(c debeziumtest.Properties) bool {
				return len(tl.records[c["name"]+".public.zz_last"]) == 0
			})
		})
		tl.drain()
	}
	for _, p := range processes {
		p.Stop()
	}

	var differences []string
	events := [2]map[string]any{tails[0].everything(t, registryClient), tails[1].everything(t, registryClient)}
	for _, name := range slices.Sorted(maps.Keys(union(events[0], events[1]))) {
		compare(name, "event", events[0][name], events[1][name], &differences)
	}
	t.Logf("compared %d records of %d files", len(events[0]), len(connectors))
	assert.Greater(t, len(events[0]), 1300)
	for reason, pattern := range connectorDifferences {
		assert.True(t, slices.ContainsFunc(differences, regexp.MustCompile(pattern).MatchString), "no longer differs: %s", reason)
	}
	shown := map[string]int{}
	for _, line := range slices.DeleteFunc(differences, regexp.MustCompile(strings.Join(slices.Collect(maps.Values(connectorDifferences)), "|")).MatchString) {
		topic, _, _ := strings.Cut(line, " ")
		if shown[topic]++; shown[topic] <= 4 {
			t.Errorf("%.300s", line)
		}
	}
}

// everything returns the records under the names "TOPIC KEY #N", where N counts the key's earlier records.
func (tl *tail) everything(t *testing.T, registry *sr.Client) map[string]any {
	events, schemas := map[string]any{}, map[int]*avro.Schema{}
	for topic, records := range tl.records {
		if strings.HasSuffix(topic, ".message") || strings.HasPrefix(topic, "__") { // where Debezium puts pawl's markers
			continue
		}
		earlier := map[string]int{}
		for _, r := range records {
			key, event := readPart(t, r.Key, registry, schemas), readPart(t, r.Value, registry, schemas)
			event["key bytes"], event["partition"] = string(r.Key), r.Partition
			if payload, _ := event["payload"].(map[string]any); strings.HasSuffix(topic, ".boundaries") {
				// Debezium also reports transactions without events, and lists the tables in Java's order.
				tables, _ := payload["data_collections"].([]any)
				if len(tables) == 0 {
					continue
				}
				slices.SortFunc(tables, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			}
			for name, value := range headersOf(r) {
				if name == "__debezium.context.runId" {
					event["header "+name] = uuid.Validate(value) == nil
				} else if name != pgsource.HeaderID {
					event["header "+name] = value
				}
			}
			if strings.HasPrefix(topic, "inferred.Shape") { // which the row chooses
				assert.EqualValues(t, (topic[len(topic)-1]-'0')%4, r.Partition, topic)
			}
			if _, stamped := event["header stamped"]; stamped {
				event["time"] = r.Timestamp.UnixMilli()
			}
			name, _ := json.Marshal(key["payload"])
			events[fmt.Sprintf("%s %s #%d", topic, name, earlier[string(name)])] = event
			earlier[string(name)]++
		}
	}
	return events
}

// readPart returns a key or a value as its "payload" and "schema".
func readPart(t *testing.T, data []byte, registry *sr.Client, schemas map[int]*avro.Schema) map[string]any {
	part := map[string]any{}
	decode := func(text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.UseNumber(); !json.Valid(text) || decoder.Decode(&value) != nil {
			return "text " + string(text)
		}
		return value
	}
	switch {
	case data == nil:
		return part
	case len(data) > 4 && data[0] == 0:
		id := int(binary.BigEndian.Uint32(data[1:]))
		if schemas[id] == nil {
			stored, err := registry.SchemaByID(t.Context(), id)
			require.NoError(t, err)
			schemas[id], err = avro.Parse(stored.Schema, avro.WithLaxNames(func(string) error { return nil }))
			require.NoError(t, err)
		}
		var value any
		rest, err := schemas[id].Decode(data[5:], &value)
		require.NoError(t, err)
		require.Empty(t, rest)
		text, err := schemas[id].EncodeJSON(value)
		require.NoError(t, err)
		part["schema"], part["payload"] = decode([]byte(schemas[id].String())), decode(text)
	case bytes.HasPrefix(data, []byte(`{"schema":`)):
		part = decode(data).(map[string]any)
	default:
		part["payload"] = decode(data)
	}
	if payload, isObject := part["payload"].(map[string]any); isObject && payload["status"] == nil {
		for _, name := range []string{"ts_ms", "ts_us", "ts_ns", "__ts_ms"} { // when the event was made
			if n, present := payload[name].(json.Number); present {
				payload[name] = len(n)
			}
		}
	}
	return part
}
