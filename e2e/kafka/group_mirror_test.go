//go:build e2e

package kafka

import (
	"context"
	"flag"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

var mirrorRecords = flag.Int64("mirror-records", 100_000, "least number of records in each TestGroup test with faults")

// mirrorRig is a group of pawl mirror processes, which take turns at the engines.
type mirrorRig struct {
	*pawltest.Mirror
	t       *testing.T
	ctx     context.Context
	cluster *kafkatest.Cluster
	feed    *pawltest.Feed
	members []*pawltest.Process
	starts  int
}

func newMirrorRig(t *testing.T) *mirrorRig {
	r := &mirrorRig{t: t, cluster: cluster(t)}
	r.ctx = testContext(t)
	r.Mirror = pawltest.Build(r.ctx, t).NewMirror(r.cluster, uniqueName())
	t.Cleanup(func() {
		if !t.Failed() {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			defer cancel()
			require.NoError(t, r.cluster.DeleteTopic(ctx, r.In))
			require.NoError(t, r.cluster.DeleteTopic(ctx, r.Out))
		}
	})
	return r
}

func (r *mirrorRig) startFeed(records int64, span time.Duration) {
	r.feed = pawltest.StartFeed(r.ctx, r.t, records, span, r.Write)
}

func (r *mirrorRig) add(args ...string) {
	args = append(args, "--engine", engines[r.starts%len(engines)].name)
	r.members, r.starts = append(r.members, r.Start(nil, r.Args(kafkatest.Plaintext, args...)...)), r.starts+1
}

// remove takes the oldest member off the list.
func (r *mirrorRig) remove() (oldest *pawltest.Process) {
	oldest, r.members = r.members[0], r.members[1:]
	return oldest
}

// settle waits until the group has just the listed members, and is at work.
func (r *mirrorRig) settle() {
	r.t.Helper()
	r.Until("the group settled", r.Settled(len(r.members)))
	r.Until("every partition advanced", r.Advanced(pawltest.MirrorPartitions))
}

// finish asserts that the whole feed was copied, and no offset ever ran ahead.
func (r *mirrorRig) finish() pawltest.Result {
	r.t.Helper()
	written := r.feed.End()
	r.Until("the group caught up", func() bool { return r.Covered() >= written })
	for _, p := range r.members {
		p.Stop()
	}
	result := r.Audit()
	r.t.Logf("%d processes: %v", r.starts, result)
	assert.Equal(r.t, written, result.Sent)
	assert.Zero(r.t, result.Lost)
	assert.Zero(r.t, result.Late)
	assert.Zero(r.t, result.Pending)
	assert.Zero(r.t, result.Unexpected)
	assert.Zero(r.t, result.Overtaken)
	return result
}

// ordeal kills a member, adds one, perhaps freezes one, and restarts a broker.
func ordeal(t *testing.T, sessionTimeout string, freeze bool) pawltest.Result {
	r := newMirrorRig(t)
	flags := []string{"--session-timeout", sessionTimeout, "--checkpoint-interval", "200ms"}
	r.add("--session-timeout", sessionTimeout, "--checkpoint-interval", "1h") // it will die with work uncommitted
	r.add(flags...)
	r.add(flags...)
	r.startFeed(*mirrorRecords, 25*time.Second)
	r.Until("the group formed", r.Settled(3))
	r.untilCopying()

	r.remove().Kill()
	r.add(flags...)
	r.settle()

	if freeze {
		frozen := r.remove()
		frozen.Freeze()
		r.settle() // it is out, and the others have passed its offsets
		frozen.Thaw()
		r.members = append(r.members, frozen)
		r.settle()
	}

	require.NoError(t, r.cluster.Kill(0))
	r.add(flags...)
	require.NoError(t, r.cluster.Heal(r.ctx))
	r.settle()

	result := r.finish()
	// A member restarts to drop what it holds when its session may have ended, or once the next owner
	// has fenced it. The short session that goes with the freeze does not outlast a failover either.
	for _, restart := range r.Lines("restarting from its checkpoint") {
		lost := strings.Contains(restart, "verdict.code=partitions_lost") || strings.Contains(restart, "verdict.code=producer_fenced")
		assert.True(t, freeze && lost, "nothing else is a failure: %s", restart)
	}
	assert.Zero(t, result.Rewinds)
	assert.Positive(t, result.Duplicates.Count, "nothing was replayed")
	return result
}

func TestGroupSurvivesKillsAndFreezes(t *testing.T) {
	assert.Zero(t, ordeal(t, "3s", true).Stale)
}

func TestGroupKeepsLastValuesThroughKills(t *testing.T) {
	assert.Zero(t, ordeal(t, "8s", false).Stale)
}

func TestGroupRebalancesGracefully(t *testing.T) {
	r := newMirrorRig(t)
	// Only the drain of a rebalance or a stop commits.
	add := func() { r.add("--checkpoint-interval", "1h", "--session-timeout", "10s") }
	r.startFeed(*mirrorRecords/2, 10*time.Second)
	add()
	r.Until("the group formed", r.Settled(1))
	for _, change := range []func(){add, add, func() { r.remove().Stop() }, add} {
		r.untilCopying()
		advanced := r.Advanced(pawltest.MirrorPartitions)
		change()
		r.Until("the group settled", r.Settled(len(r.members)))
		r.Until("the rebalance committed", advanced)
	}
	r.add()
	for len(r.members) > 1 {
		r.remove().Stop()
	}
	result := r.finish()
	assert.Equal(t, audit.Report{Sent: result.Sent, Found: result.Sent}, result.Report)
}

// untilCopying waits until the members have read, from every partition, past what
// the input holds now. The two topics place a key alike.
func (r *mirrorRig) untilCopying() {
	r.t.Helper()
	written, err := r.cluster.EndOffsets(r.ctx, r.In)
	require.NoError(r.t, err)
	r.Until("the members were copying", func() bool {
		copied, err := r.cluster.EndOffsets(r.ctx, r.Out)
		require.NoError(r.t, err)
		return maps.EqualFunc(written, copied, func(in, out int64) bool { return out > in })
	})
}

func TestGroupStopsAtARevokedACL(t *testing.T) {
	r := newMirrorRig(t)
	user := newUser(t, r.cluster)
	write := kafkatest.TopicACL(user.user, kmsg.ACLOperationWrite, r.Out)
	require.NoError(t, r.cluster.Grant(r.ctx, write,
		kafkatest.TopicACL(user.user, kmsg.ACLOperationRead, r.In),
		kafkatest.ACL{User: user.user, Operation: kmsg.ACLOperationRead, Resource: kmsg.ACLResourceTypeGroup, Name: r.Group}))
	for _, e := range engines {
		r.members, r.starts = append(r.members, r.Start([]string{"PAWL_SASL_PASSWORD=" + user.password}, r.Args(kafkatest.SASL,
			"--sasl-mechanism", string(user.mechanism), "--sasl-user", user.user, "--engine", e.name, "--checkpoint-interval", "10ms")...)), r.starts+1
	}
	r.startFeed(20_000, 5*time.Second)
	r.settle()

	require.NoError(t, r.cluster.Revoke(r.ctx, write))
	for len(r.members) > 0 {
		member := r.remove()
		member.Exits(3)
		assert.Contains(t, member.Output(), "[PRODUCE_DATA_FAILED")
		assert.Contains(t, member.Output(), "verdict.category=AUTH")
	}
	last, err := r.Committed(r.ctx)
	require.NoError(t, err)
	r.Until("the last offsets were sampled", func() bool { return maps.Equal(last, r.Latest()) })
	r.feed.End()
	result := r.Audit()
	t.Log(result)
	assert.Zero(t, result.Lost)
	assert.Zero(t, result.Late)
	assert.Positive(t, result.Pending.Count)

	r.add()
	r.finish()
}

func TestGroupPassesTransactionMarkers(t *testing.T) {
	r := newMirrorRig(t)
	writer, err := kgo.NewClient(kgo.SeedBrokers(r.cluster.Addrs(kafkatest.Plaintext)...), kgo.TransactionalID(uniqueName()),
		kgo.DefaultProduceTopic(r.In), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, err)
	defer writer.Close()
	for _, text := range []string{"aborted first", "committed", "aborted next", "aborted last"} {
		require.NoError(t, writer.BeginTransaction())
		require.NoError(t, writer.ProduceSync(r.ctx, kgo.StringRecord(text)).FirstErr())
		require.NoError(t, writer.EndTransaction(r.ctx, kgo.TransactionEndTry(!strings.HasPrefix(text, "aborted"))))
	}
	r.add("--checkpoint-interval", "10ms")
	r.Until("the group had no lag", func() bool { return r.Covered() == 8 })
	r.remove().Stop()

	var copied []string
	require.NoError(t, r.cluster.ReadTopic(r.ctx, r.Out, func(record *kgo.Record) error {
		copied = append(copied, string(record.Value))
		return nil
	}))
	assert.Equal(t, []string{"committed"}, copied)
}
