package sender

import (
	"fmt"
	"math"
	"reflect"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/rcrowley/go-metrics"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/producer"
)

type tracer struct{ calls atomic.Int64 }

func (i *tracer) OnSend(m *sarama.ProducerMessage) {
	i.calls.Add(1)
	m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte("trace"), Value: []byte("1")})
}

func TestSaramaInterceptorsRunOnceThroughRetries(t *testing.T) {
	f := on(t, saramaEngine)
	var interceptor tracer
	// Without idempotence, a retried record passes sarama's interceptors again.
	s := f.dial(client{sarama: func(cfg *sarama.Config) {
		cfg.Producer.Interceptors = []sarama.ProducerInterceptor{&interceptor}
	}}, producer.WithoutIdempotence())
	retries := f.refuse(single, kerr.NotLeaderForPartition, 4)
	f.deliver(s, single, 0, 10)

	assert.Equal(t, 4, retries.Hits())
	assert.EqualValues(t, 10, interceptor.calls.Load())
	for _, r := range f.read(single) {
		assert.Len(t, r.Headers, 1)
	}
}

func TestSaramaSettingsThatWouldHangOrCrashAreMended(t *testing.T) {
	t.Parallel()
	for name, set := range map[string]func(*sarama.Config){
		"Flush.Messages": func(cfg *sarama.Config) { cfg.Producer.Flush.Messages = 100 },
		"Flush.Bytes":    func(cfg *sarama.Config) { cfg.Producer.Flush.Bytes = 1 << 16 },
		"largest Retry":  func(cfg *sarama.Config) { cfg.Producer.Retry.Max = math.MaxInt32 },
		"no Retry":       func(cfg *sarama.Config) { cfg.Producer.Retry.Max = 0 },
		"the defaults":   func(cfg *sarama.Config) { *cfg = *sarama.NewConfig() },
	} {
		t.Run(name, func(t *testing.T) {
			f := on(t, saramaEngine)
			f.refuse(single, kerr.NotLeaderForPartition, 1)
			f.deliver(f.dial(client{sarama: set}), single, 0, 1)
			f.requireOnceInOrder(single, 1)
		})
	}
}

func TestSaramaConfigOfTheCallerIsUntouched(t *testing.T) {
	f := on(t, saramaEngine)
	f.acceptTokens()
	cfg := sarama.NewConfig()
	cfg.Net.SASL.Enable, cfg.Net.SASL.Mechanism, cfg.Net.SASL.TokenProvider = true, sarama.SASLTypeOAuth, fixedToken{}
	cfg.Net.SASL.Version = sarama.SASLHandshakeV0
	cfg.Producer.Flush.Messages = 100
	cfg.Producer.Interceptors = []sarama.ProducerInterceptor{new(tracer)}
	before := *cfg

	s, err := producer.Dial(f.ctx, f.ListenAddrs(), cfg)
	require.NoError(t, err)
	f.deliver(s, topic, 0, 10)
	require.NoError(t, s.Close(f.ctx))

	assert.Equal(t, reflect.ValueOf(before.Producer.Partitioner).Pointer(), reflect.ValueOf(cfg.Producer.Partitioner).Pointer())
	before.Producer.Partitioner, cfg.Producer.Partitioner = nil, nil // functions are never equal
	assert.Equal(t, before.Producer, cfg.Producer)
	assert.Equal(t, before.Net, cfg.Net)
	assert.Equal(t, before.Metadata, cfg.Metadata)
}

type fixedToken struct{}

func (fixedToken) Token() (*sarama.AccessToken, error) {
	return &sarama.AccessToken{Token: "token"}, nil
}

func TestSaramaPartitionerSeesTheCallersMetadata(t *testing.T) {
	f := on(t, saramaEngine)
	var heard results
	s := f.dial(client{sarama: func(cfg *sarama.Config) {
		cfg.Producer.Partitioner = partitionBy(func(m *sarama.ProducerMessage, n int32) int32 { return int32(m.Metadata.(int)) % n })
	}}, heard.option())
	f.deliver(s, topic, 0, 30)
	for i, r := range heard.byNumber(t, 30) {
		assert.EqualValues(t, i%brokers, r.Partition)
	}
}

func TestSaramaKeepsItsMetrics(t *testing.T) {
	f := on(t, saramaEngine)
	registry := sarama.NewConfig().MetricRegistry
	f.deliver(f.dial(client{sarama: func(cfg *sarama.Config) { cfg.MetricRegistry = registry }}), single, 0, 10)
	for _, name := range []string{"request-latency-in-ms", "request-latency-in-ms-for-broker-0", "record-send-rate"} {
		assert.NotNil(t, registry.Get(name), name)
	}
	assert.EqualValues(t, 10, registry.Get("record-send-rate").(metrics.Meter).Count())
	assert.GreaterOrEqual(t, registry.Get("request-size").(metrics.Histogram).Max(), registry.Get("batch-size").(metrics.Histogram).Max())
}

func TestSaramaCompressesAsConfigured(t *testing.T) {
	for _, codec := range []sarama.CompressionCodec{sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD} {
		for _, level := range []int{sarama.CompressionLevelDefault, 1} {
			t.Run(fmt.Sprint(codec, level), func(t *testing.T) {
				f := on(t, saramaEngine)
				s := f.dial(client{sarama: func(cfg *sarama.Config) { cfg.Producer.Compression, cfg.Producer.CompressionLevel = codec, level }})
				f.deliver(s, single, 0, 100)
				require.NoError(t, f.attempt(s, padded(single, 100, 900_000)))
				f.requireOnceInOrder(single, 101)
				for _, r := range f.read(single) {
					require.EqualValues(t, codec, r.Attrs.CompressionType())
				}
			})
		}
	}
}

// sarama's own encoders would keep 16 MiB each until the process ends.
func TestSaramaZstdLeavesNoMemoryBehind(t *testing.T) {
	c := newCluster(t) // not in parallel, since it weighs the heap
	s, err := saramaEngine.dial(t.Context(), c.ListenAddrs(), client{sarama: func(cfg *sarama.Config) { cfg.Producer.Compression = sarama.CompressionZSTD }})
	require.NoError(t, err)
	defer s.Close(ended())
	before := liveHeap()
	for i := range 30 {
		require.NoError(t, s.Send(t.Context(), padded(topic, i, 900_000)))
	}
	require.NoError(t, s.SnapshotState(t.Context()))
	assert.Less(t, liveHeap()-before, 4.0, "MiB")
}

func TestSaramaRefusesAVersionWithoutBatchesByName(t *testing.T) {
	f := on(t, saramaEngine)
	assert.ErrorContains(t, f.dialError(client{sarama: func(cfg *sarama.Config) { cfg.Version = sarama.V0_10_2_0 }}), "Version must be 0.11")
}
