//go:build e2e && unix

package kafka

import (
	"context"
	"slices"
	"sort"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

// connect returns a sender that is closed when the test ends.
func (e kafkaEngine) connect(t *testing.T, c clientConfig, opts ...producer.Option) *producer.Sender {
	t.Helper()
	s, err := e.dial(testContext(t), c, append([]producer.Option{producer.WithLogger(testLogger(t))}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close(t.Context()) })
	return s
}

// deliverOne sends r and returns what the barrier after it says.
func deliverOne(ctx context.Context, s *producer.Sender, r producer.Record) error {
	_ = s.Send(ctx, r) // the barrier has any error too
	return s.SnapshotState(ctx)
}

// writer returns a user who may write to topics, and may not read their settings.
func writer(t *testing.T, c *kafkatest.Cluster, topics ...string) clientConfig {
	t.Helper()
	user := newUser(t, c)
	for _, topic := range topics {
		require.NoError(t, c.Grant(testContext(t), kafkatest.TopicACL(user.user, kmsg.ACLOperationWrite, topic)))
	}
	return user
}

func requireVerdict(t *testing.T, err error, disposition classify.Disposition, code string) {
	t.Helper()
	v := classify.Classify(err)
	require.Equal(t, disposition.String()+" "+code, v.Disposition.String()+" "+v.Code, "%v", err)
	t.Log(err)
}

func TestAnotherClusterAtTheSameAddressGetsNothing(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	other, err := kafkatest.Start(ctx, kafkatest.Config{Brokers: 1})
	require.NoError(t, err)
	defer other.Close()
	topic := newTopic(t, c, kafkatest.Topic{Replicas: []int32{0, 1}})
	require.NoError(t, other.CreateTopic(ctx, kafkatest.Topic{Name: topic}))

	for _, e := range engines {
		var replaced atomic.Bool
		s := e.connect(t, clientConfig{addrs: c.Addrs(kafkatest.Proxied), redirect: func(address string) string {
			if replaced.Load() {
				return other.Addrs(kafkatest.Plaintext)[0]
			}
			return address
		}})
		assert.Equal(t, c.ID(), s.ClusterID())
		require.NoError(t, deliverOne(ctx, s, producer.Record{Topic: topic}))

		replaced.Store(true)
		c.CutConnections()
		err := deliverOne(ctx, s, producer.Record{Topic: topic})
		requireVerdict(t, err, classify.Fatal, "cluster_changed")
		assert.ErrorContains(t, err, other.ID())
	}
	ends, err := other.EndOffsets(ctx, topic)
	require.NoError(t, err)
	assert.Zero(t, ends[0])
}

func TestWeakTopicsAreNamedOrRefused(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	anyone, sound := clientConfig{addrs: c.Addrs(kafkatest.Plaintext)}, newTopic(t, c, kafkatest.Topic{})
	var weak []producer.WeakTopic
	for _, w := range []struct {
		reason string
		spec   kafkatest.Topic
	}{
		{"it has one replica", kafkatest.Topic{Replicas: []int32{0}}},
		{"min.insync.replicas is 1", kafkatest.Topic{Configs: map[string]string{"min.insync.replicas": "1"}}},
		{"unclean.leader.election.enable is true", kafkatest.Topic{Configs: map[string]string{"unclean.leader.election.enable": "true"}}},
	} {
		weak = append(weak, producer.WeakTopic{Topic: newTopic(t, c, w.spec), Reason: w.reason})
	}
	blind := writer(t, c, sound, weak[0].Topic, weak[1].Topic)

	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		ctx := testContext(t)
		for _, w := range weak {
			strict := e.connect(t, anyone, producer.WithDurableTopicsOnly())
			require.NoError(t, deliverOne(ctx, strict, producer.Record{Topic: sound}))
			err := strict.Send(ctx, producer.Record{Topic: w.Topic})
			requireVerdict(t, err, classify.Fatal, "weak_topic")
			assert.NotErrorIs(t, err, producer.ErrInvalidRecord)
			assert.Equal(t, []producer.WeakTopic{w}, strict.WeakTopics())
		}

		s := e.connect(t, blind)
		for _, topic := range []string{sound, weak[1].Topic, weak[0].Topic} {
			require.NoError(t, deliverOne(ctx, s, producer.Record{Topic: topic}))
		}
		require.Eventually(t, func() bool { return slices.Equal(weak[:1], s.WeakTopics()) }, patience, 10*time.Millisecond)

		err := e.connect(t, blind, producer.WithDurableTopicsOnly()).Send(ctx, producer.Record{Topic: sound})
		requireVerdict(t, err, classify.Fatal, "weak_topic")
		assert.ErrorContains(t, err, "grant this user DescribeConfigs")
	})
}

// The largest record that Check passes is stored, and the broker refuses one byte more.
func TestCheckKnowsTheTopicsLimitToTheByte(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	roomy := clientConfig{addrs: c.Addrs(kafkatest.Plaintext), maxBytes: 2 << 20}
	topics := []string{
		newTopic(t, c, kafkatest.Topic{}),
		newTopic(t, c, kafkatest.Topic{Configs: map[string]string{"max.message.bytes": "2000"}}),
	}
	blind := writer(t, c, topics...)
	blind.maxBytes = roomy.maxBytes
	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		// This option waits for the settings however busy the machine is.
		ctx, s, zeros := testContext(t), e.connect(t, roomy, producer.WithDurableTopicsOnly()), make([]byte, 1<<20)
		for _, topic := range topics {
			require.NoError(t, deliverOne(ctx, s, producer.Record{Topic: topic}))
			for _, r := range []producer.Record{
				{Topic: topic},
				{Topic: topic, Key: zeros[:64], Headers: []producer.Header{{Key: "h", Value: zeros[:200]}, {}}},
			} {
				size := sort.Search(len(zeros), func(n int) bool { r.Value = zeros[:n]; return s.Check(r) != nil })
				r.Value = zeros[:size-1]
				require.NoError(t, deliverOne(ctx, s, r))

				r.Value = zeros[:size]
				requireVerdict(t, s.Check(r), classify.Fatal, "record_too_large")
				assert.ErrorIs(t, deliverOne(ctx, e.connect(t, blind), r), e.sentinel(kerr.MessageTooLarge))
			}
		}
	})
}

func TestRaisedLimitTakesEffectInARunningSender(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		ctx, s := testContext(t), e.connect(t, clientConfig{addrs: c.Addrs(kafkatest.Plaintext)}, producer.WithDurableTopicsOnly())
		topic := newTopic(t, c, kafkatest.Topic{Configs: map[string]string{"max.message.bytes": "2000"}})
		require.NoError(t, deliverOne(ctx, s, producer.Record{Topic: topic}))
		large := producer.Record{Topic: topic, Value: make([]byte, 5000)}
		require.ErrorIs(t, s.Check(large), producer.ErrInvalidRecord)

		require.NoError(t, c.SetTopicConfig(ctx, topic, "max.message.bytes", "6000"))
		require.Eventually(t, func() bool { return s.Check(large) == nil }, time.Minute, 100*time.Millisecond)
		assert.NoError(t, deliverOne(ctx, s, large))
	})
}
