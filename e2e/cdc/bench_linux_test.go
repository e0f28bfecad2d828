//go:build e2e

package cdc

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/debeziumtest"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

// These benchmarks each run once: pass -benchtime 1x.

const (
	benchRows     = 1_000_000
	createNarrow  = `CREATE TABLE narrow (id bigint PRIMARY KEY, n int, s varchar(32), amount numeric(12,2), at timestamptz)`
	insertNarrow  = `INSERT INTO narrow SELECT i, i, md5(i::text), i / 100.0, now() FROM generate_series(%s, %s) i`
	latencyWarmUp = 3000 // changes, at 1,000 a second
	latencyCount  = 15000
)

// rig is what the contenders of one run share.
type rig struct {
	server *pgtest.Server
	kafka  *kafkatest.Cluster
	pawl   string
}

func newRig(b *testing.B) rig {
	patience = 6 * time.Minute
	r := rig{pawl: filepath.Join(b.TempDir(), "pawl")}
	out, err := exec.CommandContext(b.Context(), "go", "build", "-o", r.pawl, "../../cmd/pawl").CombinedOutput()
	require.NoError(b, err, "%s", out)
	r.server = pgtest.Start(b, append(logical, "shared_buffers=512MB", "max_wal_size=8GB", "autovacuum=off")...)
	r.kafka = startKafka(b, kafkatest.Config{Brokers: 1, FullJIT: true})
	return r
}

func (r rig) pawlCommand(b *testing.B, prefix, url string, more ...string) []string {
	return append([]string{r.pawl, "cdc", "--postgres", url, "--topic-prefix", prefix, "--state", b.TempDir(),
		"--brokers", r.kafka.Addrs(kafkatest.Plaintext)[0], "--engine", "franz"}, more...)
}

// debeziumCommand tunes Debezium for throughput.
func (r rig) debeziumCommand(b *testing.B, prefix, url string, more debeziumtest.Properties) []string {
	maps.Copy(more, debeziumtest.Properties{"max.batch.size": "8192", "max.queue.size": "32768", "poll.interval.ms": "20"})
	return debeziumtest.Command(b, r.kafka.Addrs(kafkatest.Plaintext), []string{"-Xmx1g", "-XX:+UseParallelGC"},
		debeziumtest.Properties{"producer.linger.ms": "20", "producer.batch.size": "524288"}, debeziumtest.Connector(b, prefix, url, more))
}

// count returns the records in a topic of one partition.
func (r rig) count(b *testing.B, topic string) int64 {
	ends, err := r.kafka.EndOffsets(b.Context(), topic)
	require.NoError(b, err)
	return ends[0]
}

// rate returns the records a second with which a topic grows from one size to another. It
// counts from the first record, so it leaves out the time that a program takes to start.
func (r rig) rate(b *testing.B, topic string, from, to int64) float64 {
	var first time.Time
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		require.True(b, time.Now().Before(deadline), "out of time")
		n := r.count(b, topic)
		if n > from && first.IsZero() {
			first, from = time.Now(), n
		}
		if n >= to {
			require.Equal(b, to, n)
			return float64(n-from) / time.Since(first).Seconds()
		}
	}
}

func cpuSeconds(b *testing.B, cmd *exec.Cmd) float64 {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid))
	require.NoError(b, err)
	var user, system float64
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	require.NoError(b, err)
	return (user + system) / 100
}

func peakMiB(b *testing.B, cmd *exec.Cmd) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
	require.NoError(b, err)
	match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)
	require.NotNil(b, match, "the process has ended")
	kib, err := strconv.ParseFloat(string(match[1]), 64)
	require.NoError(b, err)
	return kib / 1024
}

func BenchmarkBesideDebezium(b *testing.B) {
	r := newRig(b)
	b.Run("debezium", func(b *testing.B) {
		r.contend(b, "debezium", func(url string) []string { return r.debeziumCommand(b, "debezium", url, debeziumtest.Properties{}) })
	})
	b.Run("pawl", func(b *testing.B) {
		r.contend(b, "pawl", func(url string) []string { return r.pawlCommand(b, "pawl", url) })
	})
}

// contend has one process take a snapshot, work off a backlog, and then follow a steady load.
func (r rig) contend(b *testing.B, prefix string, command func(url string) []string) {
	db, topic := connectTo(b, r.server.NewDatabase(b)), prefix+".public.narrow"
	db.exec(createNarrow, fmt.Sprintf(insertNarrow, "1", fmt.Sprint(benchRows)), `VACUUM ANALYZE narrow`, `CHECKPOINT`)
	require.NoError(b, r.kafka.CreateTopic(b.Context(), kafkatest.Topic{Name: topic}))
	process := startProgram(b, command(db.url))

	until(b, "the slot is made", func() bool {
		return db.holds(`EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())`)
	})
	startUp := cpuSeconds(b, process)
	b.ReportMetric(r.rate(b, topic, 0, benchRows), "snapshot-rows/s")
	b.ReportMetric(cpuSeconds(b, process)-startUp, "snapshot-cpu-s")

	// The process is frozen while the backlog is written, so that it has the machine to itself afterwards.
	db.exec(`INSERT INTO narrow (id) VALUES (0)`)
	until(b, "streaming has begun", func() bool { return r.count(b, topic) > benchRows })
	require.NoError(b, process.Process.Signal(syscall.SIGSTOP))
	db.exec(fmt.Sprintf(`DO $$ BEGIN FOR low IN %d..%d BY 100 LOOP %s; COMMIT; END LOOP; END $$`,
		benchRows+1, 2*benchRows, fmt.Sprintf(insertNarrow, "low", "low + 99")))
	before := cpuSeconds(b, process)
	require.NoError(b, process.Process.Signal(syscall.SIGCONT))
	b.ReportMetric(r.rate(b, topic, benchRows+1, 2*benchRows+1), "stream-rows/s")
	b.ReportMetric(cpuSeconds(b, process)-before, "stream-cpu-s")

	latencies := r.latencies(b, db, topic)
	b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(latencies[len(latencies)*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(peakMiB(b, process), "peak-MiB")
	b.ReportMetric(0, "ns/op")
}

// latencies commits 1,000 rows a second, one by one, and returns the sorted times from each commit to a consumer.
func (r rig) latencies(b *testing.B, db database, topic string) (latencies []time.Duration) {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(r.kafka.Addrs(kafkatest.Plaintext)...),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().At(r.count(b, topic))}}))
	require.NoError(b, err)
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(b.Context(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, db.url)
	require.NoError(b, err)
	defer conn.Close(ctx)
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		began := time.Now()
		for i := range latencyWarmUp + latencyCount {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Millisecond)))
			if _, err := conn.Exec(ctx, fmt.Sprintf(insertNarrow, "$1::int", "$1::int"), 3*benchRows+i); !assert.NoError(b, err) {
				return
			}
		}
	})
	for len(latencies) < latencyWarmUp+latencyCount {
		fetches, now := consumer.PollFetches(ctx), time.Now()
		require.NoError(b, fetches.Err())
		for _, record := range fetches.Records() {
			var event struct {
				Source struct {
					Committed int64 `json:"ts_us"`
				}
			}
			require.NoError(b, json.Unmarshal(record.Value, &event))
			latencies = append(latencies, now.Sub(time.UnixMicro(event.Source.Committed)))
		}
	}
	return slices.Sorted(slices.Values(latencies[latencyWarmUp:]))
}

// BenchmarkSize bounds the memory that a large transaction, a large value and many tables take.
func BenchmarkSize(b *testing.B) {
	r := newRig(b)
	start := func(b *testing.B, prefix string, db database, more ...string) *exec.Cmd {
		process := startProgram(b, r.pawlCommand(b, prefix, db.url, append(more, "--create-topics")...))
		until(b, "the stream runs", db.isStreaming)
		return process
	}
	within := func(b *testing.B, process *exec.Cmd, boundMiB float64) {
		b.ReportMetric(peakMiB(b, process), "peak-MiB")
		assert.Less(b, peakMiB(b, process), boundMiB)
	}
	const baseMiB = 150

	b.Run("transaction", func(b *testing.B) {
		db := connectTo(b, r.server.NewDatabase(b))
		db.exec(createNarrow)
		process := start(b, "large", db, "--snapshot", "never")
		db.exec(fmt.Sprintf(insertNarrow, "1", "5000000"))
		b.ReportMetric(r.rate(b, "large.public.narrow", 0, 5_000_000), "rows/s")
		within(b, process, baseMiB)
	})
	for _, use := range []string{"excluded", "dead_letter"} {
		b.Run("value/"+use, func(b *testing.B) {
			db, topic := connectTo(b, r.server.NewDatabase(b)), use+".public.docs"
			db.exec(createDocuments, `INSERT INTO docs VALUES (1, 0, repeat('x', 100000000)), (2, 0, 'small')`)
			args, records := []string{"--exclude-columns", "docs.big"}, int64(2)
			if use == "dead_letter" {
				args, records = []string{"--dead-letter", filepath.Join(b.TempDir(), "dead")}, 1
			}
			process := start(b, use, db, args...)
			until(b, "the snapshot has come", func() bool { return r.count(b, topic) == records })
			db.exec(`INSERT INTO docs SELECT id + 2, v, big FROM docs ORDER BY id`)
			until(b, "the inserts have come", func() bool { return r.count(b, topic) == 2*records })
			within(b, process, baseMiB+8*100)
		})
	}
	b.Run("tables", func(b *testing.B) {
		const tables = 1000
		db := connectTo(b, r.server.NewDatabase(b))
		forEach := func(statements string) {
			db.exec(fmt.Sprintf(`DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE format('%s', i); COMMIT; END LOOP; END $$`, tables, statements))
		}
		forEach(`CREATE TABLE t%s (id int PRIMARY KEY, v int); INSERT INTO t%1$s VALUES (1, 0)`)
		began := time.Now()
		process, topics := start(b, "many", db), tailTopics(b, r.kafka.Addrs(kafkatest.Plaintext), `^many\.`)
		await := func(records int) {
			until(b, "every topic has its records", func() bool {
				topics.poll()
				for i := range tables {
					if len(topics.records[fmt.Sprint("many.public.t", i+1)]) != records {
						return false
					}
				}
				return true
			})
		}
		await(1)
		b.ReportMetric(time.Since(began).Seconds(), "s-to-snapshot")
		forEach(`UPDATE t%s SET v = 1`)
		await(2)
		within(b, process, baseMiB)
	})
}
