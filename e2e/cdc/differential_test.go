//go:build e2e && unix

package cdc

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline"
)

var (
	onlySteps  = flag.String("steps", "", "a regular expression for the differential test's steps, to narrow a failure down")
	settleTime = flag.Duration("settle", 2*time.Minute, "how long the differential test waits for the topics to become right")
)

// stepsPerCheck is small enough that a later step seldom hides an earlier one's damage.
const stepsPerCheck = 16

// TestEachTopicEndsUpAsItsTable deals out every step, in the order of -seed and -rounds times, beside
// random writes. The seed fixes the steps and the writes, but not how they interleave.
func TestEachTopicEndsUpAsItsTable(t *testing.T) {
	for i, format := range []string{"debezium", "debezium-schema", "plain"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			d := newDifferential(t, format, rand.New(rand.NewPCG(*chaosSeed, uint64(i))))
			d.createSchema()
			d.resume()
			chosen := regexp.MustCompile(*onlySteps)
			names := slices.DeleteFunc(slices.Sorted(maps.Keys(differentialSteps)), func(name string) bool { return !chosen.MatchString(name) })
			for range *chaosRounds {
				d.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
				for part := range slices.Chunk(names, stepsPerCheck) {
					d.play(part)
				}
			}
			d.mend()
			d.settle()
			d.verify()
			d.plantFaults()
			d.process.Stop()
			t.Logf("%d steps, %d transactions beside them, and these causes of being out of sync: %v", *chaosRounds*len(names), d.commits.Load(), d.codesSeen)
			assert.Positive(t, d.commits.Load())
		})
	}
}

type retainedRow struct {
	table string
	id    int
}

// danger says why a table may be out of sync, and what mends that.
type danger struct {
	codes  []string
	remedy string
}

// differential is one run of the test.
type differential struct {
	database // as the stream's role, which owns the tables
	t        *testing.T
	admin    database
	writers  *sql.DB
	role     string
	kafka    *kfake.Cluster
	client   *kgo.Client
	replayer replayer
	random   *rand.Rand

	pawl             *pawltest.Command
	streamArgs, args []string
	checkpointFile   string
	process          *pawltest.Process
	paused           string // how, or "" while it runs
	pausedSteps      int

	names     int
	keyless   []string // tables that only have inserts
	dangers   map[string]danger
	retained  map[retainedRow]bool // rows of removed partitions that the topic must still have
	codesSeen map[string]bool
	commits   atomic.Int64
	journal   []string
}

func newDifferential(t *testing.T, format string, random *rand.Rand) *differential {
	d := &differential{t: t, random: random, paused: "stop", dangers: map[string]danger{}, retained: map[retainedRow]bool{}, codesSeen: map[string]bool{}}
	server := pgtest.Start(t, append(logical, "deadlock_timeout=100ms")...)
	d.admin, d.role = connectTo(t, server.NewDatabase(t)), "app"
	d.admin.exec(`CREATE ROLE app LOGIN REPLICATION PASSWORD 'app'`, fmt.Sprintf(`ALTER DATABASE %s OWNER TO app`, d.admin.text(`SELECT current_database()`)))
	address, err := url.Parse(d.admin.url)
	require.NoError(t, err)
	address.User = url.UserPassword(d.role, "app")
	d.database, d.writers = connectTo(t, address.String()), pgtest.Connect(t, address.String())
	d.SetMaxIdleConns(1)
	d.admin.SetMaxIdleConns(1)

	d.kafka, err = kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	t.Cleanup(d.kafka.Close)
	d.client, err = kgo.NewClient(kgo.SeedBrokers(d.kafka.ListenAddrs()...))
	require.NoError(t, err)
	t.Cleanup(d.client.Close)
	d.replayer = replayer{t, d.kafka, format, map[string]*replayed{}}

	state := t.TempDir()
	d.pawl, d.checkpointFile = pawltest.Build(t.Context(), t), filepath.Join(state, "stream-pawl_d.ckpt")
	d.streamArgs = []string{"--postgres", d.url, "--topic-prefix", "d", "--state", state}
	d.args = append(slices.Clip(d.streamArgs), "--brokers", d.kafka.ListenAddrs()[0], "--format", format, "--exclude-columns", "users.password",
		"--create-topics", "--topic-partitions", "2", "--checkpoint-interval", "100ms", "--listen", "127.0.0.1:0")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("-seed %d; with -artifacts, every step and log is kept. The last steps were:\n%s", *chaosSeed, strings.Join(d.journal[max(0, len(d.journal)-30):], "\n"))
			assert.NoError(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "steps-"+format), []byte(strings.Join(d.journal, "\n")), 0o600))
		}
	})
	return d
}

var notInTopic, longRun = regexp.MustCompile(`[^\w.-]`), regexp.MustCompile(`([a-z]{8})[a-z]{40,}|\s\s+`)

func (d *differential) topic(schema, table string) string {
	return notInTopic.ReplaceAllString("d."+schema+"."+table, "_")
}

func abridge(text string) string {
	return fmt.Sprintf("%.1000s", longRun.ReplaceAllString(text, "$1 "))
}

func (d *differential) note(text string) {
	d.journal = append(d.journal, time.Now().UTC().Format("04:05.000 ")+abridge(strings.ReplaceAll(text, differentialColumns, "…")))
}

func (d *differential) hasCheckpoint() bool {
	status, _ := d.status()
	return status.Position != ""
}

// apply runs the texts as one transaction, or each as its own with pauses in which pawl may look.
func (d *differential) apply(texts ...string) {
	d.t.Helper()
	if d.random.IntN(3) == 0 {
		texts = []string{strings.Join(texts, "; ")}
	}
	for _, text := range texts {
		until(d.t, "a statement wins its deadlocks", func() bool {
			_, err := d.ExecContext(d.t.Context(), text)
			if failure, ok := errors.AsType[*pgconn.PgError](err); ok && failure.Code == "40P01" {
				return false
			}
			require.NoError(d.t, err, text)
			return true
		})
		d.note(text)
		time.Sleep(time.Duration(pick(d.random, 0, 0, 0, 10, 30, 100, 300)) * time.Millisecond)
	}
}

func (d *differential) endanger(table, remedy string, codes ...string) {
	d.dangers[table] = danger{codes, remedy}
}

// mend takes away every reason for a table to be out of sync.
func (d *differential) mend() {
	for _, table := range slices.Sorted(maps.Keys(d.dangers)) {
		d.note(d.dangers[table].remedy)
		d.admin.exec(d.dangers[table].remedy)
	}
	clear(d.dangers)
}

func (d *differential) forgetRetained(table string) {
	maps.DeleteFunc(d.retained, func(row retainedRow, _ bool) bool { return row.table == table })
}

// interrupt keeps pawl from working for some steps.
func (d *differential) interrupt(how string, steps int) {
	d.resume()
	d.pawl.Until("pawl has started", d.hasCheckpoint)
	map[string]func(){"kill": d.process.Kill, "stop": d.stop, "freeze": d.process.Freeze}[how]()
	d.note(how + " pawl")
	d.paused, d.pausedSteps = how, steps
}

// stop requires a clean exit, unless a topic has been deleted under records that were on their way.
func (d *differential) stop() {
	require.NoError(d.t, syscall.Kill(d.process.ID(), syscall.SIGTERM))
	if d.process.Wait() != 0 {
		require.Regexp(d.t, `(?m)^pawl: .*UNKNOWN_TOPIC`, d.process.Tail())
	}
}

func (d *differential) resume() {
	switch d.paused {
	case "":
		return
	case "freeze":
		d.process.Thaw()
	default:
		first := !d.admin.holds(`EXISTS (TABLE pg_replication_slots)`)
		if first {
			d.mend() // a first start refuses what a running stream puts out of sync
		}
		d.process = d.pawl.Start(nil, append([]string{"cdc"}, d.args...)...)
		if first {
			d.pawl.Until("the stream has begun", d.hasCheckpoint)
		}
	}
	d.note("pawl goes on")
	d.paused = ""
}

func (d *differential) run(status int, args ...string) string {
	p := d.pawl.Start(nil, args...)
	p.Exits(status)
	return p.Output()
}

// play takes some steps beside the writers, and checks the topics.
func (d *differential) play(steps []string) {
	ctx, cancel := context.WithCancel(d.t.Context())
	var writers sync.WaitGroup
	stopWriters := func() { cancel(); writers.Wait() }
	defer stopWriters()
	for range 2 {
		random := rand.New(rand.NewPCG(d.random.Uint64(), 0))
		writers.Go(func() { d.write(ctx, random) })
	}
	if d.random.IntN(2) == 0 {
		d.mend()
	}
	for _, name := range steps {
		d.note("-- " + name)
		differentialSteps[name](d)
		if d.pausedSteps--; d.pausedSteps < 0 {
			d.resume()
		}
	}
	d.resume()
	if d.random.IntN(2) == 0 { // otherwise pawl gets no help from verify in noticing
		d.verify()
	}
	stopWriters()
	d.settle()
}

type streamStatus struct {
	Position string
	Source   struct {
		OutOfSync []pipeline.OutOfSync `json:"out_of_sync"`
	}
}

var listening = regexp.MustCompile(`(?:serving|listening).*?(127\.0\.0\.1:\d+)`)

// status returns nothing until the process serves it.
func (d *differential) status() (status streamStatus, ready bool) {
	address := listening.FindStringSubmatch(d.process.Output())
	if address == nil {
		return status, false
	}
	get := func(route string, body any) bool {
		request, err := http.NewRequestWithContext(d.t.Context(), http.MethodGet, "http://"+address[1]+route, nil)
		require.NoError(d.t, err)
		request.Close = true
		reply, err := http.DefaultClient.Do(request)
		if err != nil { // the process has ended, which the caller reports
			return false
		}
		defer reply.Body.Close()
		return reply.StatusCode == http.StatusOK && (body == nil || json.NewDecoder(reply.Body).Decode(body) == nil)
	}
	var body struct{ Streams []streamStatus }
	if !get("/status", &body) || len(body.Streams) == 0 {
		return status, false
	}
	return body.Streams[0], get("/readyz", nil)
}

func (d *differential) rows(query string) (rows []jsonRow) {
	require.NoError(d.t, json.Unmarshal([]byte(d.admin.text(`SELECT coalesce(json_agg(to_jsonb(t) - 'password'), '[]') FROM (`+query+`) t`)), &rows))
	for _, row := range rows {
		row.withoutNulls()
	}
	return rows
}

// compare says how a table's topic differs from it, if it does.
func (d *differential) compare(schema, table string) string {
	name := fmt.Sprintf(`%q.%q`, schema, table)
	partitioned := d.admin.holds(`SELECT relkind = 'p' FROM pg_class WHERE oid = $1::regclass`, name)
	held := map[int]bool{}
	if partitioned {
		for n := range partitionCount {
			held[n] = d.hasPartition(table, n)
		}
	} else {
		name = "ONLY " + name
	}
	want, topic := d.rows("SELECT * FROM "+name), d.replayer.read(d.topic(schema, table))
	for order, byLSN := range map[string]bool{"offset": false, "source.lsn": d.replayer.format != "plain"} {
		got := topic.latest(byLSN)
		if len(topic.keys) == 0 && !d.admin.holds(`EXISTS (SELECT FROM pg_index WHERE indrelid = $1::regclass AND indisunique)`, strings.TrimPrefix(name, "ONLY ")) {
			byText := map[string]jsonRow{} // without a key, a row may come twice
			for _, row := range topic.keyless {
				byText[row.String()] = row
			}
			got = slices.Collect(maps.Values(byText))
		}
		for kept := range d.retained {
			if kept.table == table && !slices.ContainsFunc(got, func(row jsonRow) bool { return row.id() == kept.id }) {
				return fmt.Sprintf("by %s, row %d was deleted, although only its partition was removed%s", order, kept.id, topic.history(kept.id))
			}
		}
		got = slices.DeleteFunc(got, func(row jsonRow) bool { return partitioned && !held[row.id()/100] })
		if text, id := difference(want, got); text != "" {
			return fmt.Sprintf("by %s, %s%s", order, text, topic.history(id))
		}
	}
	return ""
}

// awaitTable waits for a while until the rows that no writer touches are in a table's topic, and reports whether they are.
func (d *differential) awaitTable(table string) (arrived bool) {
	want, deadline := d.rows(fmt.Sprintf(`SELECT * FROM %s WHERE id %% 100 = 0`, table)), time.Now().Add(10*time.Second)
	d.pawl.Until(table+" arrives", func() bool {
		topic := d.replayer.read(d.topic("public", table))
		got := append(topic.latest(false), topic.keyless...)
		arrived = !slices.ContainsFunc(want, func(row jsonRow) bool {
			return !slices.ContainsFunc(got, func(other jsonRow) bool { return other.id() == row.id() && other.String() == row.String() })
		})
		time.Sleep(100 * time.Millisecond)
		return arrived || time.Now().After(deadline)
	})
	return arrived
}

// faults returns what is wrong now. A table may be out of sync only for a reason that the test has given it.
func (d *differential) faults() (faults []string) {
	status, ready := d.status()
	if status.Position == "" || ready != (len(status.Source.OutOfSync) == 0) {
		return []string{fmt.Sprintf("/readyz says %v, and /status %+v", ready, status)}
	}
	excused := map[string]bool{}
	for _, o := range status.Source.OutOfSync {
		table := strings.Trim(strings.TrimPrefix(o.Table, "public."), `"`)
		if excused[table], d.codesSeen[o.Code] = true, true; !slices.Contains(d.dangers[table].codes, o.Code) {
			faults = append(faults, fmt.Sprintf("%s is out of sync with %s: %s", o.Table, o.Code, o.Reason))
		}
	}
	for name := range strings.FieldsSeq(d.admin.text(`SELECT string_agg(relnamespace::regnamespace || '.' || relname, ' ') FROM pg_class
		WHERE relkind IN ('r', 'p') AND NOT relispartition AND relnamespace::regnamespace::text IN ('public', 'attic')`)) {
		if schema, table, _ := strings.Cut(name, "."); !excused[table] {
			if fault := d.compare(schema, table); fault != "" {
				faults = append(faults, name+": "+fault)
			}
		}
	}
	return faults
}

// settle waits until each topic is right, which must come about by itself.
func (d *differential) settle() {
	d.t.Helper()
	d.resume()
	deadline := time.Now().Add(*settleTime)
	d.pawl.Until("the topics are right", func() bool {
		time.Sleep(500 * time.Millisecond)
		faults := d.faults()
		if len(faults) > 0 && time.Now().After(deadline) {
			d.t.Fatal(strings.Join(faults, "\n"))
		}
		return len(faults) == 0
	})
	d.note("-- every topic is right")
}

var verifyRow = regexp.MustCompile(`(?m)^(\w+)\."?([^\s"]+)"? +\d+ +(\d+ +\d+ +\d+) +\d+ +\d+ +(.*)$`)

// runVerify returns what "pawl verify cdc" holds against each table, as "MISSING STALE EXTRA" or "out of sync".
func (d *differential) runVerify(more ...string) (findings map[string]string, output string) {
	d.pawl.Until("the stream runs", func() bool { return d.hasCheckpoint() && d.admin.holds(`SELECT active FROM pg_replication_slots`) })
	d.note("verify")
	p := d.pawl.Start(nil, slices.Concat([]string{"verify", "cdc", "--timeout", settleTime.String()}, d.args, more)...)
	status := p.Wait()
	findings, output = map[string]string{}, p.Output()
	rows := verifyRow.FindAllStringSubmatch(output, -1)
	require.Greater(d.t, len(rows), len(ordinaryTables)+len(partitionedTables), output)
	for _, row := range rows {
		if counts := strings.Join(strings.Fields(row[3]), " "); row[4] == "out of sync" {
			findings[row[2]] = row[4]
		} else if counts != "0 0 0" {
			findings[row[2]] = counts
		}
	}
	require.Equal(d.t, min(len(findings), 1)*3, status, output)
	return findings, output
}

// verify requires that "pawl verify cdc" raises no false alarm.
func (d *differential) verify() {
	d.t.Helper()
	findings, output := d.runVerify()
	for table, finding := range findings {
		require.Contains(d.t, d.dangers, table, "verify says of %s: %s\n%s", table, finding, output)
	}
}

// plantFaults damages a topic in three ways, which verify must find, and --repair mend.
func (d *differential) plantFaults() {
	topic := d.topic("public", "planted")
	for _, versions := range d.replayer.read(topic).keys {
		last := versions[len(versions)-1]
		forged := &kgo.Record{Topic: topic, Key: last.record.Key, Headers: last.record.Headers}
		replace := func(text []byte, from, to string) []byte { return bytes.ReplaceAll(text, []byte(from), []byte(to)) }
		switch last.row.id() { // the first gets a tombstone
		case 2:
			forged.Value = replace(last.record.Value, `"v":1002`, `"v":0`)
		case 3:
			forged.Key, forged.Value = replace(forged.Key, `"id":3`, `"id":9`), replace(last.record.Value, `"id":3`, `"id":9`)
		}
		require.NoError(d.t, d.client.ProduceSync(d.t.Context(), forged).FirstErr())
	}
	require.NotEmpty(d.t, d.compare("public", "planted"), "the test's own comparison must see them")
	findings, output := d.runVerify("--repair")
	require.Equal(d.t, map[string]string{"planted": "1 1 1"}, findings, output)
	d.verify()
	assert.Empty(d.t, d.faults())
}
