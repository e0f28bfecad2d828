//go:build e2e && unix

package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// A broker reads a connection's next request only after it has answered the one before.
// While a follower is away that takes seconds, in which a replay can overtake the request.
func TestRequestQueuedAtTheBrokerDoesNotLandBehindTheReplay(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	for _, e := range engines {
		topic := newTopic(t, c, kafkatest.Topic{Replicas: []int32{0, 1, 2}})
		send := func(s *producer.Sender, value string) {
			require.NoError(t, s.Send(ctx, producer.Record{Topic: topic, Value: []byte(value)}))
		}
		dial := func() *producer.Sender {
			s, err := e.dial(ctx, clientConfig{addrs: c.Addrs(kafkatest.Plaintext)}, producer.WithLogger(testLogger(t)))
			require.NoError(t, err)
			t.Cleanup(func() { _ = s.Close(ctx) })
			send(s, "hello")
			require.NoError(t, s.SnapshotState(ctx))
			return s
		}
		aborted, replay := dial(), dial()

		require.NoError(t, c.Freeze(2))
		send(aborted, "unanswered")
		awaitAppends(t, c, topic, 3)
		send(aborted, "queued")
		time.Sleep(200 * time.Millisecond) // nothing shows that its request has left
		ended, end := context.WithCancel(ctx)
		end()
		_ = aborted.Close(ended)

		send(replay, "replay")
		awaitAppends(t, c, topic, 4)
		require.NoError(t, c.Heal(ctx))
		require.NoError(t, replay.SnapshotState(ctx))
		send(replay, "end")
		require.NoError(t, replay.Close(ctx))

		found := valuesOf(t, c, topic)
		assert.Equal(t, []string{"replay", "end"}, found[len(found)-2:], e.name)
	}
}

// awaitAppends waits until broker 0 has n records in its log, replicated or not.
func awaitAppends(t *testing.T, c *kafkatest.Cluster, topic string, n int64) {
	leader, err := c.Requestor(0)
	require.NoError(t, err)
	const debugger, latest = -2, -1
	request := kmsg.NewPtrListOffsetsRequest()
	request.ReplicaID = debugger
	request.Topics = []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: latest}},
	}}
	require.Eventually(t, func() bool {
		response, err := request.RequestWith(t.Context(), leader)
		return err == nil && response.Topics[0].Partitions[0].Offset >= n
	}, patience, 10*time.Millisecond)
}

// A request with v1 waits in the network. Its process ends without a word, the next one sends v1 and v2,
// and then the request arrives.
func TestRequestHeldInTheNetworkDoesNotLandBehindTheReplay(t *testing.T) {
	c := cluster(t)
	for _, e := range engines {
		for name, prepare := range map[string]func(*testing.T, *kafkatest.Cluster, string) life{
			"pipeline": pipelineLife, "checkpoint.Writer": writerLife, "group": groupLife,
		} {
			t.Run(e.name+"/"+name, func(t *testing.T) {
				ctx, topic := testContext(t), newTopic(t, c, kafkatest.Topic{})
				live := prepare(t, c, topic)
				dial := func(l kafkatest.Listener) pipeline.Dialer {
					return func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
						return e.dial(ctx, clientConfig{addrs: c.Addrs(l)}, opts...)
					}
				}
				held, release := c.HoldWrites()
				defer release()
				doomed, kill := context.WithCancel(ctx)
				go func() { <-held; kill() }()
				require.Error(t, live(doomed, dial(kafkatest.Proxied), "v1"))
				require.NoError(t, live(ctx, dial(kafkatest.Plaintext), "v1", "v2"))
				require.Positive(t, release(), "requests that the broker has now answered")
				assert.Equal(t, []string{"v1", "v1", "v2"}, valuesOf(t, c, topic), "the first is the fence")
			})
		}
	}
}

// life is one process, whose input is values. When ctx ends, it gives up what is pending.
type life func(ctx context.Context, dial pipeline.Dialer, values ...string) error

func versionOf(topic, value string) producer.Record {
	return producer.Record{Topic: topic, Key: []byte("key"), Value: []byte(value)}
}

func pipelineLife(t *testing.T, _ *kafkatest.Cluster, topic string) life {
	store := mocks.NewStore()
	return func(ctx context.Context, dial pipeline.Dialer, values ...string) error {
		return pipeline.Run(ctx, pipeline.Stream{ID: "a", Destination: topic, Store: store, Dial: dial, Source: pipeline.Source{
			Identity: "values", Read: func(ctx context.Context, _ string, out *pipeline.Output) error {
				for _, value := range values {
					_ = out.Send(ctx, versionOf(topic, value)) // Mark has its error
				}
				return out.Mark("end")
			},
		}}, pipeline.WithGracePeriod(time.Millisecond), pipeline.WithLogger(testLogger(t)))
	}
}

func writerLife(t *testing.T, _ *kafkatest.Cluster, topic string) life {
	store := mocks.NewStore()
	return func(ctx context.Context, dial pipeline.Dialer, values ...string) error {
		s, err := dial(ctx, producer.WithLogger(testLogger(t)))
		require.NoError(t, err)
		w, err := checkpoint.Open(ctx, store, checkpoint.Stream{ID: "a", Source: "values", Destination: topic}, s)
		require.NoError(t, err)
		for _, value := range values {
			require.NoError(t, s.Send(ctx, versionOf(topic, value)))
		}
		return errors.Join(w.Mark("end"), s.Close(ctx), w.Close(context.WithoutCancel(ctx)))
	}
}

func groupLife(t *testing.T, c *kafkatest.Cluster, topic string) life {
	input, addrs := newTopic(t, c, kafkatest.Topic{}), c.Addrs(kafkatest.Plaintext)
	return func(ctx context.Context, dial pipeline.Dialer, values ...string) error {
		last := values[len(values)-1]
		sendAll(t, saramaEngine, clientConfig{addrs: addrs}, []producer.Record{versionOf(input, last)})
		source, err := group.NewSource(addrs, input, []string{input}, func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
			return []producer.Record{group.Copy(m, topic)}, nil
		}, group.WithLogger(testLogger(t)))
		require.NoError(t, err)
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		p, err := pipeline.New([]pipeline.Stream{{ID: "a", Source: source, Dial: dial}}, pipeline.WithGracePeriod(3*time.Second), pipeline.WithLogger(testLogger(t)))
		require.NoError(t, err)
		go func() {
			for p.Status()[0].Sender.Acknowledged < uint64(len(values)) && ctx.Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			stop()
		}()
		if err := p.Run(ctx); err != context.Canceled { //nolint:errorlint // a clean stop
			return err
		}
		return nil
	}
}

// Old timestamps make a broker forget a busy producer, and it then takes any sequence number.
func TestNothingLandsBehindARefusedRecordOfAForgottenProducer(t *testing.T) {
	ctx := testContext(t)
	c, err := kafkatest.Start(ctx, kafkatest.Config{Brokers: 1, Properties: map[string]string{"producer.id.expiration.check.interval.ms": "20"}})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	for _, e := range engines {
		const limit = 2000
		topic := newTopic(t, c, kafkatest.Topic{Configs: map[string]string{"retention.ms": "-1"}})
		s, err := e.dial(ctx, clientConfig{addrs: c.Addrs(kafkatest.Plaintext), maxBytes: 2 * limit}, producer.WithLogger(testLogger(t)))
		require.NoError(t, err)
		send := func(value string) {
			r := versionOf(topic, value)
			r.Timestamp = time.Now().Add(-48 * time.Hour)
			_ = s.Send(ctx, r) // the barrier has any error too
		}
		send("v1")
		send("v2")
		require.NoError(t, s.SnapshotState(ctx))
		require.NoError(t, c.SetTopicConfig(ctx, topic, "max.message.bytes", fmt.Sprint(limit)))
		time.Sleep(500 * time.Millisecond) // nothing that the sender may ask shows the expiry
		send("v3" + strings.Repeat(" ", 2*limit-200))
		send("v4" + strings.Repeat(" ", limit/2))
		require.Error(t, s.Close(ctx))
		assert.Equal(t, []string{"v1", "v2"}, valuesOf(t, c, topic), e.name)
	}
}
