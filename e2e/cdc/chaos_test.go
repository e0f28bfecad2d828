//go:build e2e && unix

package cdc

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/pipeline/pgsource"
)

var (
	chaosRounds  = flag.Int("rounds", 1, "how often the chaos and differential tests deal out each step")
	chaosBrokers = flag.Int("brokers", 1, "brokers in the chaos test")
	chaosSeed    = flag.Uint64("seed", 1, "seed of the chaos and differential tests")
)

// Each of pgbench's keyed rows counts its updates in v, so that a topic shows any that is lost or out of order.
const countUpdates = `CREATE FUNCTION count_update() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = OLD.v + 1; RETURN NEW; END';`

var benchKeys = map[string]string{"pgbench_accounts": "aid", "pgbench_tellers": "tid", "pgbench_branches": "bid"}

func TestChaos(t *testing.T) {
	server := pgtest.Start(t, logical...)
	db := connectTo(t, server.NewDatabase(t))
	out, err := exec.CommandContext(t.Context(), server.Program("pgbench"), "--initialize", "--scale=2", db.url).CombinedOutput()
	require.NoError(t, err, "%s", out)
	db.exec(countUpdates)
	for table := range benchKeys {
		db.exec(fmt.Sprintf(`ALTER TABLE %s DROP filler, ADD v int NOT NULL DEFAULT 0;
			CREATE TRIGGER count BEFORE UPDATE ON %[1]s FOR EACH ROW EXECUTE FUNCTION count_update()`, table))
	}
	kafka, pawl, state := startKafka(t, kafkatest.Config{Brokers: *chaosBrokers}), pawltest.Build(t.Context(), t), t.TempDir()
	store, err := filestore.Open(state)
	require.NoError(t, err)
	position := func() string {
		info, _ := checkpoint.NewRegistry(store).Get(t.Context(), "pawl_chaos") // there is none at first
		return info.Position
	}
	stream := []string{"--postgres", db.url, "--topic-prefix", "chaos", "--state", state}
	start := func(more ...string) *pawltest.Process {
		return pawl.Start(nil, append(append([]string{"cdc", "--brokers", strings.Join(kafka.Addrs(kafkatest.Plaintext), ","),
			"--create-topics", "--checkpoint-interval", "50ms"}, stream...), more...)...)
	}
	catchUp := func() {
		end := db.text(`SELECT pg_current_wal_lsn()`)
		pawl.Until("the checkpoint catches up", func() bool {
			lsn, _, _ := strings.Cut(position(), " ")
			return lsn != "" && db.holds(`$1::pg_lsn >= $2::pg_lsn`, lsn, end)
		})
	}
	// inSnapshot waits for a checkpoint inside a table, other than the last one seen.
	var lastCursor string
	inSnapshot := func() {
		pawl.Until("a snapshot is under way", func() bool {
			_, cursor, _ := strings.Cut(position(), `"after"`)
			if cursor == "" || cursor == lastCursor {
				return false
			}
			lastCursor = cursor
			return true
		})
	}
	stopLoad := startPgbench(t, server, db.url)

	p := start()
	inSnapshot()
	p.Kill()
	require.Contains(t, position(), `"pending"`, "the kill was meant to fall in the snapshot")
	p = start()
	random := rand.New(rand.NewPCG(*chaosSeed, 0))
	faults := []func(){
		func() { p.Kill(); p = start() },
		func() { server.Restart(t) },
		func() { server.Crash(t); server.Restart(t) },
		func() {
			broker := int32(random.IntN(*chaosBrokers))
			require.NoError(t, kafka.Kill(broker))
			require.NoError(t, kafka.Restart(t.Context(), broker))
			require.NoError(t, kafka.WaitHealthy(t.Context()))
		},
		func() {
			standby := start("--standby")
			pawl.Until("the standby waits", func() bool { return strings.Contains(standby.Output(), "standing by") })
			p.Kill()
			p = standby
		},
	}
	for round := range *chaosRounds {
		for _, i := range random.Perm(len(faults)) {
			if round%2 == 1 { // these faults fall in a snapshot
				pawl.Start(nil, append([]string{"cdc", "snapshot", "pgbench_accounts"}, stream...)...).Exits(0)
				inSnapshot()
			}
			faults[i]()
			catchUp()
		}
	}
	pawl.Until("the snapshot ends", func() bool { return !strings.Contains(position(), "pending") })
	stopLoad()
	db.exec(`DELETE FROM pgbench_accounts WHERE aid % 1000 = 0`)
	catchUp()
	p.Stop()

	for table, key := range benchKeys {
		auditKeyed(t, kafka, "chaos.public."+table).requireEqual(t, db.replicaOf(table, key))
	}
	history := map[string]bool{}
	require.NoError(t, kafka.ReadTopic(t.Context(), "chaos.public.pgbench_history", func(r *kgo.Record) error {
		var event struct{ After json.RawMessage }
		err := json.Unmarshal(r.Value, &event)
		history[string(event.After)] = true
		return err
	}))
	assert.Equal(t, db.text(`SELECT count(DISTINCT h) FROM pgbench_history h`), fmt.Sprint(len(history)), "the table without a key")
}

// startPgbench runs pgbench, again whenever a restart of the server has ended it, until stop is called.
func startPgbench(t *testing.T, server *pgtest.Server, url string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			_ = exec.CommandContext(t.Context(), server.Program("pgbench"), "--no-vacuum", "--client=4", "--rate=300", "--time=2", url).Run()
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// auditKeyed replays a topic, and checks the order promise: leaving out repeats, each key's
// updates come one by one, and no snapshot row is older than what came before it.
func auditKeyed(t *testing.T, kafka *kafkatest.Cluster, topic string) replica {
	rep, versions, seen := replica{}, map[string]int{}, map[string]bool{}
	var records, updates int
	require.NoError(t, kafka.ReadTopic(t.Context(), topic, func(r *kgo.Record) error {
		records++
		id, key := headersOf(r)[pgsource.HeaderID], string(r.Key)
		repeat := seen[id]
		seen[id] = true
		var event struct {
			Op    string
			After json.RawMessage
		}
		var row struct{ V int }
		if r.Value == nil || json.Unmarshal(r.Value, &event) != nil || event.Op == "d" {
			return rep.apply(r.Key, nil)
		}
		if err := json.Unmarshal(event.After, &row); err != nil {
			return err
		}
		last, known := versions[key]
		if event.Op == "r" && row.V < last || event.Op == "u" && !repeat && known && row.V != last+1 {
			return fmt.Errorf("%s, key %s: %s with version %d follows version %d", topic, key, event.Op, row.V, last)
		}
		if versions[key] = max(last, row.V); event.Op == "u" && !repeat {
			updates++
		}
		return rep.apply(r.Key, event.After)
	}))
	t.Logf("%s: %d records, %d of them repeats, %d updates", topic, records, records-len(seen), updates)
	assert.Positive(t, updates)
	return rep
}
