//go:build e2e && unix

package kafka

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

// impatient is a delivery timeout that a test's outage outlasts. The same outage
// is shorter than the default, so one fault shows both sides of the timeout.
var impatient = producer.WithDeliveryTimeout(10 * time.Second)

func TestRollingRestartIsRiddenOut(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	js := newJobs(t, c, kafkatest.Topic{Partitions: 6})
	js.start()
	for _, broker := range c.Brokers() {
		require.NoError(t, c.Stop(ctx, broker))
		js.each((*job).advance)
		require.NoError(t, c.Heal(ctx))
	}
	js.each((*job).advance)
	js.each((*job).finishUnharmed)
}

func TestKilledLeaderIsRiddenOut(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	spec := kafkatest.Topic{Partitions: 3, Replicas: []int32{0, 1, 2}}
	js := newJobs(t, c, spec)
	js.start()
	careless := startNaive(t, c, newTopic(t, c, spec), js[0].client)

	require.NoError(t, c.Kill(0))
	careless.stumble()
	js.each((*job).advance)
	require.NoError(t, c.Heal(ctx))

	// The leader comes back with whatever it had not replicated, and leads again.
	for _, j := range js {
		require.NoError(t, c.MoveLeader(ctx, j.topic, 0, 0))
	}
	js.each((*job).advance)
	js.each((*job).finishUnharmed)
	careless.caught()
}

func TestTooFewInSyncReplicas(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	spec := kafkatest.Topic{Partitions: 2, Replicas: []int32{0, 1, 2}}
	short, long := newJobs(t, c, spec), newJobs(t, c, spec, impatient)
	slices.Concat(short, long).start()
	careless := startNaive(t, c, newTopic(t, c, spec), short[0].client)

	require.NoError(t, c.Kill(1))
	require.NoError(t, c.Kill(2))
	require.NoError(t, c.WaitISR(ctx, short[0].topic, 1))
	long.fail(timedOut)
	careless.stumble()
	for _, j := range slices.Concat(short, long) {
		assert.Positive(t, j.keptThePromise().Pending.Count, j.engine.name)
	}

	require.NoError(t, c.Heal(ctx))
	short.each((*job).finishUnharmed)
	long.each((*job).resume)
	careless.caught()
}

func TestFrozenBroker(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	alone := kafkatest.Topic{Replicas: []int32{2}, Configs: map[string]string{"min.insync.replicas": "1"}}
	short, long := newJobs(t, c, alone), newJobs(t, c, alone, impatient)
	replicated := newJobs(t, c, kafkatest.Topic{Partitions: 2, Replicas: []int32{2, 0, 1}})
	slices.Concat(short, long, replicated).start()

	require.NoError(t, c.Freeze(2))
	long.fail(timedOut)
	replicated.each((*job).advance) // through a new leader, while the old one is silent

	require.NoError(t, c.Heal(ctx))
	slices.Concat(short, replicated).each((*job).finishUnharmed)
	for _, j := range long {
		j.keptThePromise()
		j.resume()
	}
}

func TestCutConnectionsAndLeaderMovesAreRiddenOut(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	js := newJobs(t, c, kafkatest.Topic{Partitions: 3})
	js.each(func(j *job) { j.client.addrs = c.Addrs(kafkatest.Proxied) })
	js.start()
	for round := range int32(6) {
		for _, j := range js {
			require.NoError(t, c.MoveLeader(ctx, j.topic, round%3, round/2))
		}
		assert.Positive(t, c.CutConnections())
		js.each((*job).advance)
	}
	js.each((*job).finishUnharmed)
}
