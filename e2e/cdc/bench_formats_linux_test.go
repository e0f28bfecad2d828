//go:build e2e

package cdc

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/debeziumtest"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// benchTable is a table named t, and what makes its row number i.
type benchTable struct {
	name, columns, row string
	rows               int64
}

func benchTables() []benchTable {
	wide := benchTable{name: "wide", columns: "id bigint PRIMARY KEY", row: "i", rows: 100_000}
	for i := range 49 {
		wide.columns += fmt.Sprintf(", c%d %s", i, [...]string{"int", "varchar(32)", "numeric(12,2)", "timestamptz", "boolean"}[i%5])
		wide.row += ", " + [...]string{"i", "left(md5(i::text), 16)", "i / 100.0", "now()", "i % 2 = 0"}[i%5]
	}
	return []benchTable{{"narrow", "id bigint PRIMARY KEY, n int, s varchar(32), amount numeric(12,2), at timestamptz", "i, i, md5(i::text), i / 100.0, now()", 400_000}, wide}
}

// insertBacklog writes as many rows again as the table starts with, in transactions of 100.
func (t benchTable) insertBacklog(db database) {
	db.exec(fmt.Sprintf(`DO $$ BEGIN FOR low IN %d..%d BY 100 LOOP INSERT INTO t SELECT %s FROM generate_series(low, low + 99) i; COMMIT; END LOOP; END $$`,
		t.rows+1, 2*t.rows, t.row))
}

// BenchmarkConnectorFiles gives Debezium and pawl the same file, for each format and width of row.
func BenchmarkConnectorFiles(b *testing.B) {
	r := newRig(b)
	brokers := r.kafka.Addrs(kafkatest.Plaintext)
	const tuning = "max.batch.size=8192\nmax.queue.size=32768\npoll.interval.ms=20\n"
	for _, format := range []string{"default", "flat", "avro"} {
		b.Run(format, func(b *testing.B) {
			var ours, theirs debeziumtest.Properties
			switch format {
			case "flat":
				ours = settings("transforms=flat\ntransforms.flat.type=io.debezium.transforms.ExtractNewRecordState")
				theirs = ours
			case "avro":
				registry, _ := startRegistry(b)
				ours, theirs = confluentAvro(registry), registry.Converters()
			}
			for _, table := range benchTables() {
				b.Run(table.name+"/debezium", func(b *testing.B) {
					r.race(b, table, func(name, url string) []string {
						return debeziumtest.Command(b, brokers, []string{"-Xmx1g", "-XX:+UseParallelGC"},
							debeziumtest.Properties{"producer.linger.ms": "20", "producer.batch.size": "524288"}, debeziumtest.Connector(b, name, url, merged(settings(tuning), theirs)))
					})
				})
				b.Run(table.name+"/pawl", func(b *testing.B) {
					r.race(b, table, func(name, url string) []string {
						return []string{r.pawl, "cdc", "--connector-config", debeziumtest.Connector(b, name, url, merged(settings(tuning), ours)).File(b), "--state", b.TempDir(), "--brokers", brokers[0]}
					})
				})
			}
		})
	}
	for _, table := range benchTables() {
		b.Run("pg_recvlogical/"+table.name, func(b *testing.B) { r.receive(b, table) })
	}
}

// race has one process take a snapshot, and then work off a backlog that was written while it was frozen.
func (r rig) race(b *testing.B, table benchTable, command func(name, url string) []string) {
	name := strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(b.Name(), "BenchmarkConnectorFiles/")), "/", "_")
	db, topic := connectTo(b, r.server.NewDatabase(b)), name+".public.t"
	db.exec(`CREATE TABLE t (`+table.columns+`)`, fmt.Sprintf(`INSERT INTO t SELECT %s FROM generate_series(1, %d) i`, table.row, table.rows), `VACUUM ANALYZE t`)
	require.NoError(b, r.kafka.CreateTopic(b.Context(), kafkatest.Topic{Name: topic}))
	process := startProgram(b, command(name, db.url))
	until(b, "the slot is made", func() bool {
		return db.holds(`EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())`)
	})
	startUp := cpuSeconds(b, process)
	b.ReportMetric(r.rate(b, topic, 0, table.rows), "snapshot-rows/s")

	db.exec(`INSERT INTO t (id) VALUES (0)`)
	until(b, "streaming has begun", func() bool { return r.count(b, topic) > table.rows })
	require.NoError(b, process.Process.Signal(syscall.SIGSTOP))
	table.insertBacklog(db)
	require.NoError(b, process.Process.Signal(syscall.SIGCONT))
	b.ReportMetric(r.rate(b, topic, table.rows+1, 2*table.rows+1), "stream-rows/s")
	b.ReportMetric(cpuSeconds(b, process)-startUp, "cpu-s")
	b.ReportMetric(peakMiB(b, process), "peak-MiB")
	b.ReportMetric(0, "ns/op")
}

// receive times the server's own client, which throws the backlog away.
func (r rig) receive(b *testing.B, table benchTable) {
	db := connectTo(b, r.server.NewDatabase(b))
	db.exec(`CREATE TABLE t (`+table.columns+`); CREATE PUBLICATION p FOR TABLE t`, `SELECT pg_create_logical_replication_slot('`+table.name+`', 'pgoutput')`)
	table.insertBacklog(db)
	end, began := db.text(`SELECT pg_current_wal_lsn()::text`), time.Now()
	out, err := exec.CommandContext(b.Context(), "pg_recvlogical", "--dbname", db.url, "--slot", table.name, "--start", "--endpos", end,
		"--option", "proto_version=1", "--option", "publication_names=p", "--file", "/dev/null", "--fsync-interval", "0").CombinedOutput()
	require.NoError(b, err, "%s", out)
	b.ReportMetric(float64(table.rows)/time.Since(began).Seconds(), "stream-rows/s")
	b.ReportMetric(0, "ns/op")
}
