//go:build e2e

package kafka

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// reader is a group's member that only notes the values which it reads. It never restarts.
type reader struct {
	t      *testing.T
	values chan string
	log    testlog.Log
	stop   func()
}

func startReader(t *testing.T, c *kafkatest.Cluster, on kafkatest.Listener, name string, cfg *sarama.Config, topics ...string) *reader {
	r := &reader{t: t, values: make(chan string, 100)}
	source, err := group.NewSource(c.Addrs(on), name, topics, func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		r.values <- string(m.Value)
		return nil, nil
	}, group.WithConfig(cfg), group.WithLogger(r.log.Logger()))
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(testContext(t))
	ended := make(chan error, 1)
	go func() {
		defer close(r.values)
		stream := pipeline.Stream{ID: "a", Source: source, Dial: pipeline.Brokers(c.Addrs(kafkatest.Plaintext), nil)}
		ended <- pipeline.Run(ctx, stream, pipeline.WithMaxRestarts(0), pipeline.WithLogger(testLogger(t)))
	}()
	r.stop = sync.OnceFunc(func() {
		time.Sleep(100 * time.Millisecond) // a stop drops the result of a transform that has yet to return
		cancel()
		assert.Equal(t, context.Canceled, <-ended)
	})
	t.Cleanup(r.stop)
	return r
}

func (r *reader) expect(values ...string) {
	r.t.Helper()
	for _, want := range values {
		require.Equal(r.t, want, <-r.values, r.log.With(""))
	}
}

func writeValues(t *testing.T, c *kafkatest.Cluster, topic string, codec kgo.CompressionCodec, values ...string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs(kafkatest.Plaintext)...), kgo.ProducerBatchCompression(codec), kgo.DisableIdempotentWrite())
	require.NoError(t, err)
	defer client.Close()
	for _, value := range values { // the key is there to be compressed
		require.NoError(t, client.ProduceSync(testContext(t), &kgo.Record{Topic: topic, Key: make([]byte, 1000), Value: []byte(value)}).FirstErr())
	}
}

func TestGroupReadsWhatAnUncleanElectionPutsBelowItsOffset(t *testing.T) {
	c, ctx, plain := cluster(t), testContext(t), kgo.NoCompression()
	first, second := c.Brokers()[0], c.Brokers()[1]
	topic := newTopic(t, c, kafkatest.Topic{
		Replicas: []int32{first, second}, Configs: map[string]string{"min.insync.replicas": "1", "unclean.leader.election.enable": "true"},
	})
	writeValues(t, c, topic, plain, "a", "b")
	r := startReader(t, c, kafkatest.Plaintext, topic, nil, topic)
	r.expect("a", "b")
	require.NoError(t, c.Stop(ctx, second))
	writeValues(t, c, topic, plain, "lost", "lost too")
	r.expect("lost", "lost too")
	r.stop()

	require.NoError(t, c.Stop(ctx, first))
	require.NoError(t, c.Restart(ctx, second))
	writeValues(t, c, topic, plain, "c", "d", "e")
	require.NoError(t, c.Heal(ctx))
	r = startReader(t, c, kafkatest.Plaintext, topic, nil, topic)
	r.expect("c", "d", "e")
	r.stop()
}

type subject string

func (s subject) Token() (*sarama.AccessToken, error) {
	return &sarama.AccessToken{Token: kafkatest.Token(string(s))}, nil
}

func TestGroupReadsEveryCompressionThroughExpiringLogins(t *testing.T) {
	t.Parallel()
	c, user := cluster(t), uniqueName()
	topic := newTopic(t, c, kafkatest.Topic{})
	require.NoError(t, c.Grant(testContext(t), kafkatest.TopicACL(user, kmsg.ACLOperationRead, topic),
		kafkatest.ACL{User: user, Operation: kmsg.ACLOperationRead, Resource: kmsg.ACLResourceTypeGroup, Name: topic}))
	cfg := sarama.NewConfig()
	cfg.Net.SASL.Enable, cfg.Net.SASL.Mechanism, cfg.Net.SASL.TokenProvider = true, sarama.SASLTypeOAuth, subject(user)
	r := startReader(t, c, kafkatest.SASL, topic, cfg, topic)
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		writeValues(t, c, topic, codec, name)
		r.expect(name)
		time.Sleep(kafkatest.OAuthSession * 2 / 3)
	}
	r.stop()
	assert.Len(t, r.log.With("joined the group"), 1)
	assert.Empty(t, r.log.With("retrying"))
}

func TestGroupsStaticLeaderReadsATopicThatWasAddedWhileItWasAway(t *testing.T) {
	t.Parallel()
	c, cfg := cluster(t), sarama.NewConfig()
	cfg.Consumer.Group.InstanceId = "host-1"
	topics := []string{newTopic(t, c, kafkatest.Topic{}), newTopic(t, c, kafkatest.Topic{})}
	for i, topic := range topics {
		writeValues(t, c, topic, kgo.NoCompression(), topic)
		r := startReader(t, c, kafkatest.Plaintext, topics[0], cfg, topics[:i+1]...)
		r.expect(topic)
		r.stop()
	}
}

func TestGroupsStaticFollowerComesBackWithOtherTopics(t *testing.T) {
	t.Parallel()
	c, name := cluster(t), uniqueName()
	start := func(instance string) *reader {
		cfg, topic := sarama.NewConfig(), newTopic(t, c, kafkatest.Topic{})
		cfg.Consumer.Group.InstanceId, cfg.Consumer.Group.Heartbeat.Interval = instance, 200*time.Millisecond
		writeValues(t, c, topic, kgo.NoCompression(), topic)
		r := startReader(t, c, kafkatest.Plaintext, name, cfg, topic)
		r.expect(topic)
		return r
	}
	start("leader")
	start("follower").stop()
	start("follower")
}
