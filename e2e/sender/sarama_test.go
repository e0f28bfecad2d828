package sender

import (
	"math"
	"net"
	"reflect"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/internal/delivery/engine"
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

func TestSaramaProducerIsRenewedBeforeItsSequenceOverflows(t *testing.T) {
	f := on(t, saramaEngine)
	const n, renewAfter = 1200, 100
	f.storm(f.dial(client{}, func(s *engine.Settings) { s.RenewAfter = renewAfter }), n)

	f.requireOnceInOrder(topic, n)
	byProducer := map[int64]int{}
	for _, r := range f.read(topic) {
		byProducer[r.ProducerID]++
	}
	assert.Len(t, byProducer, n/renewAfter)
	for _, records := range byProducer {
		assert.Equal(t, renewAfter, records)
	}
}

func TestSaramaRenewalRidesOutAnOutage(t *testing.T) {
	f := on(t, saramaEngine)
	s := f.dial(client{}, func(s *engine.Settings) { s.RenewAfter = 100 })
	f.deliver(s, topic, 0, 100)
	f.set(down)
	_ = f.rideOut(s, func() { f.set(healthy) })
}

func TestSaramaKeepsItsMetricsAfterTheTrialOfALargeRequest(t *testing.T) {
	f := on(t, saramaEngine)
	f.onBroker0("hub", 1)
	registry := sarama.NewConfig().MetricRegistry
	var tried atomic.Bool
	s := f.dial(client{
		sarama: func(cfg *sarama.Config) { cfg.MetricRegistry = registry },
		dialer: func(network, address string) (net.Conn, error) {
			c, err := net.Dial(network, address)
			return &trialConn{Conn: c, ended: &tried}, err
		},
	})
	_, release := f.hold(0) // so that a backlog forms
	for i := range 150 {
		require.NoError(t, s.Send(f.ctx, keyed("hub", i, 10_000)))
	}
	f.eventually("the trial's connection is closed", tried.Load)
	release()
	require.NoError(t, s.SnapshotState(f.ctx))
	assert.NotNil(t, registry.Get("request-latency-in-ms"))
}

// trialConn sets ended when it is closed after carrying the engine's large request.
type trialConn struct {
	net.Conn
	large atomic.Bool
	ended *atomic.Bool
}

func (c *trialConn) Write(p []byte) (int, error) {
	if len(p) >= engine.ProbeBytes {
		c.large.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *trialConn) Close() error {
	if c.large.Load() {
		c.ended.Store(true)
	}
	return c.Conn.Close()
}
