package manual

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
)

const patience = time.Minute

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

// kafka is an in-process cluster with the topics that the manual names.
type kafka struct {
	t       *testing.T
	brokers []string
	client  *kgo.Client
}

func newKafka(t *testing.T) *kafka {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID(t.Name()+time.Now().Format("150405.000000000")),
		kfake.SeedTopics(1, "orders", "orders.dead", "logs", "errors", "shop.public.orders", "east.shop.public.orders"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.MetadataMinAge(10*time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return &kafka{t, cluster.ListenAddrs(), client}
}

func (k *kafka) produce(topic string, values ...string) {
	for _, value := range values {
		require.NoError(k.t, k.client.ProduceSync(k.t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
	}
}

// count returns how many records these topics hold, or all topics if none is given.
func (k *kafka) count(topics ...string) (n int) {
	ends, _ := kadm.NewClient(k.client).ListEndOffsets(k.t.Context(), topics...) // a missing topic holds none
	ends.Each(func(end kadm.ListedOffset) { n += max(0, int(end.Offset)) })
	return n
}

// runUntil calls run, stops it once the topic has n records, and requires a clean stop.
func (k *kafka) runUntil(topic string, n int, run func(context.Context) error) {
	ctx, stop := context.WithTimeout(k.t.Context(), patience)
	defer stop()
	go func() {
		for ctx.Err() == nil && k.count(topic) < n {
			time.Sleep(10 * time.Millisecond)
		}
		stop()
	}()
	require.Equal(k.t, context.Canceled, run(ctx))
	require.Equal(k.t, n, k.count(topic))
}
