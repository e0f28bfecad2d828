package sender

import (
	"math"
	"reflect"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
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
}

func TestSaramaRefusesAVersionWithoutBatchesByName(t *testing.T) {
	f := on(t, saramaEngine)
	assert.ErrorContains(t, f.dialError(client{sarama: func(cfg *sarama.Config) { cfg.Version = sarama.V0_10_2_0 }}), "Version must be 0.11")
}
