//go:build e2e

package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

// shortFaults is the least that gives every seed all kinds of fault.
const shortFaults = 16

var (
	seed      = flag.Uint64("seed", 0, "seed of the schedule; 0 picks one")
	records   = flag.Int64("records", 200_000, "least number of records for each pipeline")
	faults    = flag.Int("faults", shortFaults, "number of faults")
	duration  = flag.Duration("duration", 35*time.Second, "time to spread the records and faults over; the run fails after twice that, three minutes and a takeover for each round")
	pipelines = flag.String("pipeline", "relay,standby,mirror", "pipelines to run, side by side")
	engines   = flag.String("engine", "sarama,franz", "engines, which take turns as processes start")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type run struct {
	*testing.T
	ctx      context.Context
	cluster  *kafkatest.Cluster
	command  *pawltest.Command
	subjects []*subject
	cut      int // connections
}

func TestChaos(t *testing.T) {
	require.True(t, *records > 0 && *faults > 0 && *duration > 0, "-records, -faults and -duration must be positive")
	for name := range strings.SplitSeq(*pipelines, ",") {
		require.Contains(t, subjects, name, "-pipeline takes relay, standby and mirror")
	}
	for *seed == 0 {
		*seed = uint64(rand.Uint32())
	}
	t.Logf("-seed %d -records %d -faults %d -duration %v -pipeline %s -engine %s", *seed, *records, *faults, *duration, *pipelines, *engines)
	rounds := plan(*seed, *faults, *duration)

	r := setUp(t, len(rounds))
	began := time.Now()
	var slowest time.Duration
	for i, faults := range rounds {
		t.Logf("%4.0fs round %d of %d: %v", time.Since(began).Seconds(), i+1, len(rounds), faults)
		for _, f := range faults {
			r.inflict(f)
			time.Sleep(f.pause)
		}
		r.cluster.LimitLinks(0)
		require.NoError(t, r.cluster.Heal(r.ctx))
		require.NoError(t, r.cluster.SetQuota(r.ctx, clientID, 0))
		healed := time.Now()
		r.awaitProgress()
		slowest = max(slowest, time.Since(healed))
		for _, s := range r.subjects {
			s.thaw()
		}
	}
	t.Logf("every pipeline was delivering again within %v of the cluster's healing", slowest.Round(100*time.Millisecond))
	var counts []string
	for _, k := range kinds {
		counts = append(counts, fmt.Sprintf("%d %ss", census(rounds)[k], k))
	}
	t.Logf("%d faults in %v: %s (%d connections in all); the supervisors restarted %d times", *faults, time.Since(began).Round(time.Second),
		strings.Join(counts, ", "), r.cut, r.command.Count("restarting from its checkpoint"))
	for _, s := range r.subjects {
		r.finish(s)
	}
}

// takeover is the longest that a standby may need.
const takeover = 15 * time.Second

func setUp(t *testing.T, rounds int) *run {
	starting, cancel := context.WithTimeout(t.Context(), 9*time.Minute) // Maven may have to download
	defer cancel()
	cluster, err := kafkatest.Start(starting, kafkatest.Config{Brokers: brokers})
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s\nthe seed was %d", cluster.Logs(), *seed)
		}
		cluster.Close()
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2**duration+3*time.Minute+time.Duration(rounds)*takeover)
	t.Cleanup(cancel)

	r := &run{T: t, ctx: ctx, cluster: cluster, command: pawltest.Build(ctx, t)}
	for name := range strings.SplitSeq(*pipelines, ",") {
		s := subjects[name](ctx, t, cluster, r.command)
		s.name, s.command, s.engines = name, r.command, strings.Split(*engines, ",")
		for place := range s.processes {
			s.launch(place)
		}
		s.feed = pawltest.StartFeed(ctx, t, *records, *duration, s.write)
		r.subjects = append(r.subjects, s)
	}
	r.awaitProgress()
	return r
}

func (r *run) inflict(f fault) {
	switch f.kind {
	case killBroker:
		require.NoError(r, r.cluster.Kill(f.target))
	case freezeBroker:
		require.NoError(r, r.cluster.Freeze(f.target))
	case moveLeaders:
		r.moveLeaders(f.target)
	case cutSockets:
		r.cut += r.cluster.CutConnections()
	case killProcess:
		for _, s := range r.subjects {
			s.launch(s.victim(f.target))
		}
	case freezeProcess:
		for _, s := range r.subjects {
			s.freeze(f.target)
		}
	case quota:
		require.NoError(r, r.cluster.SetQuota(r.ctx, clientID, r.slowRate()))
	case slowLinks:
		r.cluster.LimitLinks(r.slowRate())
	}
}

// clientID is the command's, to which a quota applies.
const clientID = "pawl"

// slowRate is half of the bytes that the feeds give each broker in a second.
func (r *run) slowRate() int64 {
	const recordBytes = 130
	return max(int64(float64(*records)/duration.Seconds())*recordBytes*int64(len(r.subjects))/brokers/2, 50_000)
}

// moveLeaders gives a third of each topic's partitions a new leader.
func (r *run) moveLeaders(first int32) {
	for _, s := range r.subjects {
		for _, topic := range s.topics {
			for partition := first; partition < topicPartitions; partition += brokers {
				leader, err := r.cluster.Leader(r.ctx, topic, partition)
				require.NoError(r, err)
				require.NoError(r, r.cluster.MoveLeader(r.ctx, topic, partition, (leader+1)%brokers))
			}
		}
	}
}

func (r *run) awaitProgress() {
	var conditions []func() bool
	for _, s := range r.subjects {
		conditions = append(conditions, s.history.Advanced(s.partitions))
	}
	for i, s := range r.subjects {
		r.command.Until("the "+s.name+" made progress", conditions[i])
	}
}

func (r *run) finish(s *subject) {
	written := s.feed.End()
	r.command.Until("the "+s.name+" caught up", func() bool { return s.history.Covered() >= written })
	for _, p := range s.processes {
		p.Stop()
	}
	result := s.audit(written)
	r.Logf("%s, in %d processes: %v", s.name, s.starts, result)
	assert.Equal(r, written, result.Sent, s.name)
	assert.Zero(r, result.Lost, s.name)
	assert.Zero(r, result.Late, s.name)
	assert.Zero(r, result.Pending, s.name)
	assert.Zero(r, result.Unexpected, s.name)
	assert.Zero(r, result.Overtaken, s.name)
	assert.Zero(r, result.Stale, s.name)
	assert.Zero(r, result.Rewinds, s.name)
}
