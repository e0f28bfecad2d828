//go:build e2e

package chaos

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/pgstore"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
)

var (
	seed      = flag.Uint64("seed", 0, "seed of the schedule; 0 picks one")
	records   = flag.Int64("records", 400_000, "least number of records, over all streams")
	faults    = flag.Int("faults", 40, "number of faults")
	duration  = flag.Duration("duration", 2*roundTime, "time to spread the records and faults over; slow recoveries add to it")
	recovery  = flag.Duration("recovery", time.Minute, "how soon after a round's last fault each stream must be delivering again")
	pipelines = flag.String("pipeline", "relay,standby,mirror,cdc", "kinds of pipeline to run, side by side")
	engines   = flag.String("engine", "sarama,franz", "engines to run each kind on")
)

func pipelineNames() []string { return strings.Split(*pipelines, ",") }

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is how long the streams get to start, and to work off a backlog.
const patience = 3 * time.Minute

type run struct {
	*testing.T
	ctx     context.Context
	cluster *kafkatest.Cluster
	command *pawltest.Command
	streams []*stream

	sourceServer, storeServer *pgtest.Server
	storeURL                  string
	storeDB                   *sql.DB
	store                     checkpoint.Store

	amidFaults int64 // records that were covered when the last round ended
	inflicted  map[kind]int
	undo       []func() // ends the faults of the present round
}

func TestChaos(t *testing.T) {
	require.True(t, *records > 0 && *faults > 0 && *duration > 0, "-records, -faults and -duration must be positive")
	for _, name := range pipelineNames() {
		require.Contains(t, pipelineKinds, name, "-pipeline takes relay, standby, mirror and cdc")
	}
	for *seed == 0 {
		*seed = uint64(rand.Uint32())
	}
	t.Logf("-seed %d -records %d -faults %d -duration %v -pipeline %s -engine %s", *seed, *records, *faults, *duration, *pipelines, *engines)

	started := time.Now()
	r := startServers(t)
	r.startStreams()
	rounds, began := plan(*seed, *faults, len(r.streams), *duration), time.Now()
	t.Logf("%d streams are running after %v", len(r.streams), began.Sub(started).Round(time.Second))
	for i, faults := range rounds {
		// Rounds that recover quickly must not leave the last records without faults.
		time.Sleep(time.Until(began.Add(*duration * time.Duration(i) / time.Duration(len(rounds)))))
		t.Logf("%4.0fs round %d of %d; %d records are covered", time.Since(began).Seconds(), i+1, len(rounds), r.covered())
		r.play(faults)
		if i == (len(rounds)-1)/10 {
			r.measureFirst()
		}
	}
	r.amidFaults = r.covered()
	t.Logf("%4.0fs stopping", time.Since(began).Seconds())
	r.stop()
	t.Logf("%4.0fs auditing", time.Since(began).Seconds())
	r.audit()
	t.Log(r.summary(len(rounds), time.Since(started)))
}

var brokerSettings = map[string]string{
	// A broker that was killed checks its last segments when it starts.
	"log.segment.bytes": "8388608",
	// Followers fetch in batches. That spares the brokers thousands of small requests a second,
	// and keeps each record unacknowledged for longer, where a fault can meet it.
	"replica.fetch.min.bytes":   "1048576",
	"replica.fetch.wait.max.ms": "50",
}

var sourceSettings = []string{
	"wal_level=logical", "fsync=off", "full_page_writes=off", // its crashes leave the operating system running
	"max_wal_size=256MB", // bounds what it replays after a crash
	"shared_buffers=256MB",
}

func startServers(t *testing.T) *run {
	// Each wait for a stream has a limit of its own. This one is for the servers, and Maven may have to download.
	ctx, cancel := context.WithTimeout(t.Context(), 4**duration+12*time.Minute)
	t.Cleanup(cancel)
	cluster, err := kafkatest.Start(ctx, kafkatest.Config{Brokers: brokers, Properties: brokerSettings})
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s\nthe seed was %d", cluster.Logs(), *seed)
		}
		cluster.Close()
	})
	r := &run{
		T: t, ctx: ctx, cluster: cluster, inflicted: map[kind]int{},
		sourceServer: pgtest.Start(t, sourceSettings...), storeServer: pgtest.Start(t, "fsync=off"),
	}
	r.storeURL = r.storeServer.NewDatabase(t)
	r.storeDB = pgtest.Connect(t, r.storeURL)
	r.storeDB.SetMaxIdleConns(16) // for the samplers
	r.store, err = pgstore.New(r.storeDB)
	require.NoError(t, err)
	r.command = pawltest.Build(ctx, t)
	r.command.SampleEvery, r.command.Nice = 200*time.Millisecond, true
	return r
}

func (r *run) startStreams() {
	all := strings.Split(*engines, ",")
	var shares []int64
	var total int64
	for _, kind := range pipelineNames() {
		add := func(s *stream) {
			s.kind, s.pipeline, s.command = kind, pipelineKinds[kind](r, s.name), r.command
			share := int64(1)
			if slices.Equal(s.engines, []string{"franz"}) { // this one compresses, so its records take least disk
				share, s.args = 2, append(s.args, "--compression", "zstd")
			}
			s.processes = make([]*pawltest.Process, s.replicas)
			for place := range s.processes {
				s.launch(place)
			}
			r.streams, shares, total = append(r.streams, s), append(shares, share), total+share
		}
		for _, engine := range all {
			add(&stream{name: kind + "_" + engine, engines: []string{engine}})
		}
		add(&stream{name: kind + "_killed", engines: all, killable: true})
	}
	r.await("settled", time.Now(), patience, (*stream).isSettled)
	for i, s := range r.streams {
		s.feed = pawltest.StartBursts(r.ctx, r, *records*shares[i]/total+1, *duration, time.Second, s.write)
	}
	r.await("begun to deliver", time.Now(), patience, (*stream).delivering)
}

// play inflicts a round's faults, ends them, and times the recovery. That time includes
// what a killed broker needs to start, and the takeover from a process that is still frozen.
func (r *run) play(faults round) {
	var story []string
	for _, f := range faults {
		story = append(story, fmt.Sprintf("%s %s %s", time.Now().Format("15:04:05.0"), f.kind, r.inflict(f)))
		time.Sleep(f.pause)
	}
	r.Log(strings.Join(story, ", "))
	r.repair()
	ended := time.Now()
	var healing sync.WaitGroup
	ctx, cancel := context.WithCancel(r.ctx)
	defer healing.Wait()
	defer cancel()
	healing.Go(func() { assert.NoError(r, r.cluster.Heal(ctx)) })
	times := r.await("begun to deliver again", ended, *recovery, (*stream).delivering)
	for i, s := range r.streams {
		s.slowest = max(s.slowest, times[i])
		s.thaw()
	}
	healing.Wait()
	slowest := slices.Max(times)
	r.Logf("repaired at %s; %s was the last to deliver again, after %.1f s; records behind: %s", ended.Format("15:04:05.0"),
		r.streams[slices.Index(times, slowest)].name, slowest.Seconds(), r.backlogs())
}

func (r *run) covered() (records int64) {
	for _, s := range r.streams {
		records += s.history.Covered()
	}
	return records
}

func (r *run) backlogs() string {
	var list []string
	for _, s := range r.streams {
		list = append(list, fmt.Sprint(s.name, " ", max(0, s.feed.Written()-s.history.Covered())))
	}
	return strings.Join(list, ", ")
}

// await waits for a condition of every stream, and returns how long after since each was met.
// It fails if that exceeds the limit, or if a process ends.
func (r *run) await(what string, since time.Time, limit time.Duration, condition func(*stream) func() bool) []time.Duration {
	times := make([]time.Duration, len(r.streams))
	conditions := make([]func() bool, len(r.streams))
	for i, s := range r.streams {
		conditions[i] = condition(s)
	}
	r.command.Until("every stream had "+what, func() bool {
		var waiting []string
		for i, s := range r.streams {
			switch {
			case times[i] > 0:
			case conditions[i]():
				times[i] = time.Since(since)
			default:
				waiting = append(waiting, s.name)
			}
		}
		if len(waiting) > 0 && time.Since(since) > limit {
			r.Fatalf("%s had not %s after %v", strings.Join(waiting, ", "), what, limit)
		}
		return len(waiting) == 0
	})
	return times
}

// measureFirst pauses the feeds, so that the streams are as idle as they will be at the end.
func (r *run) measureFirst() {
	for _, s := range r.streams {
		defer s.feed.Pause()()
	}
	r.measureAtRest(func(s *stream) *footprint { return &s.first })
}

// stop ends the feeds, and then the processes. All of them must be fit for work, standbys too.
func (r *run) stop() {
	for _, s := range r.streams {
		s.feed.End()
	}
	r.measureAtRest(func(s *stream) *footprint { return &s.last })
	r.await("become ready", time.Now(), patience, func(s *stream) func() bool {
		return func() bool {
			return !slices.ContainsFunc(s.processes, func(p *pawltest.Process) bool { return !r.ready(p) })
		}
	})
	for _, s := range r.streams {
		for _, p := range s.processes {
			p.Stop()
		}
	}
}

func (r *run) audit() {
	var audits sync.WaitGroup
	turns := make(chan struct{}, runtime.GOMAXPROCS(0)) // an audit takes 60 bytes for each record
	for _, s := range r.streams {
		turns <- struct{}{}
		audits.Go(func() {
			defer func() { <-turns }()
			var err error
			s.result, err = s.audit(s.feed.Written())
			assert.NoError(r, err, s.name)
			if s.capture != nil {
				assert.NoError(r, s.capture.compare(r.ctx), s.name)
			}
			r.Logf("audited %s", s.name)
		})
	}
	audits.Wait()
	for _, s := range r.streams {
		for _, answer := range s.result.OldAnswers {
			r.Logf("%s: %s", s.name, answer)
		}
		assert.Equal(r, s.feed.Written(), s.result.Sent, "records in the source of %s", s.name)
		assert.Zero(r, s.result.Lost, "lost by %s", s.name)
		assert.Zero(r, s.result.Pending, "never sent by %s", s.name)
		assert.Zero(r, s.result.Late, "written after their checkpoint by %s", s.name)
		assert.Zero(r, s.result.Unexpected, "made up by %s", s.name)
		assert.Zero(r, s.result.Altered, "with another key in %s", s.name)
		assert.Zero(r, s.result.Overtaken, "out of order in %s", s.name)
		assert.Zero(r, s.result.Stale, "keys with an old value in %s", s.name)
		assert.Zero(r, s.result.Rewinds, "checkpoints of %s that went back", s.name)
		if s.capture != nil {
			s.capture.assertEqual(r, s.name)
		}
		s.assertFlat(r)
	}
}
