//go:build e2e

package cdc

import (
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/internal/testsupport/debeziumtest"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

var repairRows = flag.Int("rows", 10_000_000, "rows in BenchmarkRepair")

// BenchmarkRepair has one table snapshotted, verified and repaired. Each rate is over the whole
// of its phase, and must be at least half of the snapshot's.
func BenchmarkRepair(b *testing.B) {
	const topic, boundMiB = "mend.public.narrow", 256
	r, rows, state := newRig(b), *repairRows, b.TempDir()
	db := connectTo(b, r.server.NewDatabase(b))
	db.exec(createNarrow, fmt.Sprintf(insertNarrow, "1", fmt.Sprint(rows)), `VACUUM ANALYZE narrow`, `CHECKPOINT`)
	require.NoError(b, r.kafka.CreateTopic(b.Context(), kafkatest.Topic{Name: topic}))
	args := r.pawlCommand(b, "mend", db.url, "--state", state, "--checkpoint-interval", "100ms")
	store, err := filestore.Open(state)
	require.NoError(b, err)
	awaitIdle := func(records int64) {
		until(b, "the table has been read", func() bool {
			info, _ := checkpoint.NewRegistry(store).Get(b.Context(), "pawl_mend") // there is none at first
			return r.count(b, topic) >= records && info.Position != "" && !strings.Contains(info.Position, "pending")
		})
	}
	var snapshotRate float64
	phase := func(name string, run func() (peakMiB float64)) {
		b.Run(name, func(b *testing.B) {
			began := time.Now()
			peak := run()
			rate := float64(rows) / time.Since(began).Seconds()
			if snapshotRate == 0 {
				snapshotRate = rate
			}
			b.ReportMetric(rate, "rows/s")
			b.ReportMetric(rate/snapshotRate, "of-snapshot")
			b.ReportMetric(peak, "peak-MiB")
			assert.GreaterOrEqual(b, rate/snapshotRate, 0.5, "%.0f rows/s, %.0f MiB", rate, peak)
			assert.Less(b, peak, float64(boundMiB), "%.0f rows/s", rate)
		})
	}

	var stream *exec.Cmd
	phase("snapshot", func() float64 {
		stream = startProgram(b, args)
		awaitIdle(int64(rows))
		return peakMiB(b, stream)
	})
	client, err := kgo.NewClient(kgo.SeedBrokers(r.kafka.Addrs(kafkatest.Plaintext)...), kgo.DefaultProduceTopic(topic))
	require.NoError(b, err)
	defer client.Close()
	require.NoError(b, client.ProduceSync(b.Context(), &kgo.Record{Key: []byte(`{"id":1}`)},
		kgo.KeyStringRecord(`{"id":-1}`, `{"before":null,"after":{"id":-1},"source":{"lsn":1},"op":"c"}`)).FirstErr())
	phase("verify", func() float64 {
		verify := exec.CommandContext(b.Context(), args[0], slices.Concat([]string{"verify"}, args[1:], []string{"--repair"})...)
		out, _ := verify.CombinedOutput() // its status is 3
		assert.Regexp(b, fmt.Sprintf(`public.narrow +%d +1 +0 +1 +0 +0 +differs`, rows), string(out))
		return float64(verify.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	})
	phase("repair", func() float64 {
		awaitIdle(int64(2*rows + 4)) // with the two forged records, and a delete with its tombstone
		return peakMiB(b, stream)
	})
}

// BenchmarkBesideALargeValue has each program work off updates that leave a value of 4 KiB alone, so that
// the log lacks it. Debezium sends a placeholder, unless it is told to select the value again.
func BenchmarkBesideALargeValue(b *testing.B) {
	const rows, valueBytes = 40_000, 4096
	r := newRig(b)
	db := connectTo(b, r.server.NewDatabase(b))
	db.exec(createDocuments, fmt.Sprintf(`INSERT INTO docs SELECT i, 0, repeat(md5(i::text), %d) FROM generate_series(1, %d) i`, valueBytes/32, rows))
	debezium := func(more debeziumtest.Properties) func(*testing.B, string) []string {
		return func(b *testing.B, prefix string) []string {
			more["snapshot.mode"] = "no_data"
			return r.debeziumCommand(b, prefix, db.url, more)
		}
	}
	pawl := func(more ...string) func(*testing.B, string) []string {
		return func(b *testing.B, prefix string) []string {
			return r.pawlCommand(b, prefix, db.url, append(more, "--snapshot", "never")...)
		}
	}
	for _, c := range []struct {
		name     string
		command  func(b *testing.B, prefix string) []string
		hasValue bool
	}{
		{"debezium_placeholder", debezium(debeziumtest.Properties{}), false},
		{"debezium_value", debezium(debeziumtest.Properties{"post.processors": "again", "again.reselect.null.values": "false",
			"again.type": "io.debezium.processors.reselect.ReselectColumnsPostProcessor"}), true},
		{"pawl_placeholder", pawl("--placeholders"), false},
		{"pawl_value", pawl(), true},
	} {
		b.Run(c.name, func(b *testing.B) {
			topic := c.name + ".public.docs"
			require.NoError(b, r.kafka.CreateTopic(b.Context(), kafkatest.Topic{Name: topic}))
			process := startProgram(b, c.command(b, c.name))
			until(b, "the stream runs", db.isStreaming)
			db.exec(`UPDATE docs SET v = v + 1 WHERE id = 1`)
			until(b, "streaming has begun", func() bool { return r.count(b, topic) == 1 })
			require.NoError(b, process.Process.Signal(syscall.SIGSTOP))
			db.exec(fmt.Sprintf(`DO $$ BEGIN FOR low IN 1..%d BY 100 LOOP UPDATE docs SET v = v + 1 WHERE id BETWEEN low AND low + 99; COMMIT; END LOOP; END $$`, rows))
			began := time.Now()
			require.NoError(b, process.Process.Signal(syscall.SIGCONT))
			until(b, "the updates have come", func() bool { return r.count(b, topic) > rows })
			b.ReportMetric(rows/time.Since(began).Seconds(), "updates/s")
			b.ReportMetric(peakMiB(b, process), "peak-MiB")
			b.ReportMetric(0, "ns/op")

			whole := 0
			require.NoError(b, r.kafka.ReadTopic(b.Context(), topic, func(record *kgo.Record) error {
				if len(record.Value) > valueBytes {
					whole++
				}
				return nil
			}))
			assert.Equal(b, map[bool]int{true: rows + 1}[c.hasValue], whole)
		})
		until(b, "the stream has ended", func() bool { return !db.isStreaming() })
	}
}

func (db database) isStreaming() bool {
	return db.holds(`EXISTS (SELECT FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid WHERE database = current_database() AND state = 'streaming')`)
}
