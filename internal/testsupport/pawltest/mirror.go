//go:build unix

package pawltest

import (
	"context"
	"maps"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// MirrorPartitions is how many partitions a mirror's topics have.
const MirrorPartitions = 12

// Mirror is an input topic, an output topic and the group that copies between them.
type Mirror struct {
	*Command
	*History
	In, Out, Group string

	cluster *kafkatest.Cluster
	client  *kgo.Client
	answers answers
}

// NewMirror creates the topics, and watches the group's offsets. It starts no member.
func (c *Command) NewMirror(cluster *kafkatest.Cluster, name string) *Mirror {
	c.t.Helper()
	return c.NewMirrorOf(cluster, name, MirrorPartitions)
}

// NewMirrorOf is NewMirror with another number of partitions.
func (c *Command) NewMirrorOf(cluster *kafkatest.Cluster, name string, partitions int32) *Mirror {
	c.t.Helper()
	m := &Mirror{Command: c, In: name + "-in", Out: name + "-out", Group: name, cluster: cluster}
	require.NoError(c.t, cluster.CreateTopic(c.ctx, kafkatest.Topic{Name: m.In, Partitions: partitions}))
	require.NoError(c.t, cluster.CreateTopic(c.ctx, OutputTopic(m.Out, partitions)))
	var err error
	m.client, err = kgo.NewClient(kgo.SeedBrokers(cluster.Addrs(kafkatest.Plaintext)...),
		kgo.DefaultProduceTopic(m.In), kgo.UnknownTopicRetries(-1), kgo.MaxBufferedRecords(feedChunk), kgo.MetadataMinAge(250*time.Millisecond))
	require.NoError(c.t, err)
	c.t.Cleanup(m.client.Close)
	m.History = c.Watch(m.sample)
	return m
}

// Args returns the command line of a member.
func (m *Mirror) Args(l kafkatest.Listener, more ...string) []string {
	return append([]string{
		"mirror", "--brokers", strings.Join(m.cluster.Addrs(l), ","),
		"--from-topic", m.In, "--topic", m.Out, "--group", m.Group,
	}, more...)
}

// Write adds a feed's records to the input.
func (m *Mirror) Write(ctx context.Context, first, last int64) error {
	count := last - first + 1
	// Three allocations in all, since a long run writes many millions.
	records, slab, text := make([]*kgo.Record, count), make([]kgo.Record, count), make([]byte, 0, 48*count)
	for i := range count {
		key := len(text)
		text = AppendKey(text, first+i)
		value := len(text)
		text = AppendValue(text, first+i)
		slab[i].Key, slab[i].Value, records[i] = text[key:value], text[value:], &slab[i]
	}
	return m.client.ProduceSync(ctx, records...).FirstErr()
}

// Settled returns a condition: the group is stable, with so many members.
func (m *Mirror) Settled(members int) func() bool {
	return func() bool {
		groups, err := kadm.NewClient(m.client).DescribeGroups(m.ctx, m.Group)
		return err == nil && groups[m.Group].State == "Stable" && len(groups[m.Group].Members) == members
	}
}

// Audit is Judge for the test's own goroutine.
func (m *Mirror) Audit() Result {
	m.t.Helper()
	result, err := m.Judge()
	require.NoError(m.t, err)
	return result
}

// Judge compares the topics and the offsets that have been sampled so far. A broker's
// answer can be out of date, so Rewinds are judged by the commits that Kafka has stored.
func (m *Mirror) Judge() (Result, error) {
	tally := NewTally(m.History)
	sampled := maps.Clone(tally.ahead)
	err := m.cluster.ReadTopic(m.ctx, m.In, func(r *kgo.Record) error {
		return tally.Sent(audit.Record{ID: r.Value, Key: r.Key, Partition: r.Partition, Position: r.Offset + 1})
	})
	if err != nil {
		return Result{}, err
	}
	stored, err := m.storedCommits()
	if err != nil {
		return Result{}, err
	}
	result, err := tally.Judge(m.ctx, m.cluster, m.Out)
	result.Rewinds, result.OldAnswers = rewinds(stored, sampled), m.oldAnswers()
	return result, err
}
