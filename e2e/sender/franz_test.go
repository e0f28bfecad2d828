package sender

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/producer"
)

// tracingHook does what OpenTelemetry's does: it adds a header and a context.
type tracingHook struct{ clients, closed atomic.Int64 }

type spanKey struct{}

func (h *tracingHook) OnNewClient(*kgo.Client)    { h.clients.Add(1) }
func (h *tracingHook) OnClientClosed(*kgo.Client) { h.closed.Add(1) }
func (h *tracingHook) OnProduceRecordBuffered(r *kgo.Record) {
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: "trace"})
	r.Context = context.WithValue(r.Context, spanKey{}, 1)
}

func TestFranzHooksAndLoggerOfTheCallerAreKept(t *testing.T) {
	f := on(t, franzEngine)
	var hook tracingHook
	var log testlog.Log
	s := f.dial(client{manual: true, franz: []kgo.Opt{kgo.WithHooks(&hook), kgo.WithLogger(kgo.BasicLogger(&log, kgo.LogLevelDebug, nil))}})
	f.refuse(topic, kerr.NotEnoughReplicas, 3)
	for i := range 10 {
		require.NoError(t, f.attempt(s, at(0, i)))
	}
	requireFailure(t, f.attempt(s, at(brokers, 10)), classify.Unclassified, classify.Fatal, "kafka_invalid_partition")
	require.Error(t, s.Close(f.ctx))

	for _, r := range f.read(topic) {
		assert.Len(t, r.Headers, 1)
	}
	assert.EqualValues(t, 1, hook.clients.Load())
	assert.EqualValues(t, 1, hook.closed.Load())
	assert.NotEmpty(t, log.With("wrote Produce"))
}

// defaultHeaders gives one slice to all records that have no headers.
type defaultHeaders []kgo.RecordHeader

func (h defaultHeaders) OnProduceRecordBuffered(r *kgo.Record) {
	if len(r.Headers) == 0 {
		r.Headers = h
	}
}

func TestFranzReusesNoSliceOfAHook(t *testing.T) {
	f := on(t, franzEngine)
	hook := defaultHeaders{{Key: "default"}}
	s := f.dial(client{franz: []kgo.Opt{kgo.WithHooks(hook)}})
	for _, headers := range [][]producer.Header{nil, {{Key: "own"}}} {
		for i := range 1000 {
			r := numbered(single, i)
			r.Headers = headers
			require.NoError(t, s.Send(f.ctx, r))
		}
		require.NoError(t, s.SnapshotState(f.ctx))
	}
	assert.Equal(t, "default", hook[0].Key)
}

// writtenHook counts the records of the batches that brokers have taken, as metrics plugins do.
type writtenHook struct{ records atomic.Int64 }

func (h *writtenHook) OnProduceBatchWritten(broker kgo.BrokerMetadata, _ string, _ int32, m kgo.ProduceBatchMetrics) {
	if broker.Host != "" && m.UncompressedBytes > 0 {
		h.records.Add(int64(m.NumRecords))
	}
}

func TestFranzHookHearsOfEachBatch(t *testing.T) {
	f := on(t, franzEngine)
	var hook writtenHook
	f.deliver(f.dial(client{franz: []kgo.Opt{kgo.WithHooks(&hook)}}), topic, 0, 100)
	assert.EqualValues(t, 100, hook.records.Load())
}

func TestLingerEndsWhenTheSourceHasToWait(t *testing.T) {
	eachEngine(t, lingerEnds)
}

func lingerEnds(t *testing.T, f *fixture) {
	send := func(s *producer.Sender, r producer.Record) { require.NoError(t, s.Send(f.ctx, r)) }
	trySend := func(s *producer.Sender, r producer.Record) {
		for {
			taken, err := s.TrySend(r)
			require.NoError(t, err)
			if taken {
				return
			}
			require.NoError(t, s.WaitForRoom(f.ctx))
		}
	}
	for _, send := range []func(*producer.Sender, producer.Record){send, trySend} {
		for _, buffer := range []int{30_000, 32 << 20} { // the buffer fills first, or the window
			s := f.dial(client{linger: time.Minute}, producer.WithMaxBufferedBytes(buffer))
			send(s, numbered(single, 0))
			time.Sleep(5 * tick)
			assert.Zero(t, s.Stats().Acknowledged, "it lingers")
			for i := range 10 {
				send(s, padded(single, i, 10_000))
			}
			require.NoError(t, f.ctx.Err())
			assert.NotZero(t, s.Stats().Acknowledged)
			require.NoError(t, s.SnapshotState(f.ctx))
		}
	}
}

type closingMechanism struct {
	sasl.Mechanism
	closed atomic.Int64
}

func (m *closingMechanism) Close() { m.closed.Add(1) }

func TestFranzFallsBackToTheNextMechanismAndClosesItOnce(t *testing.T) {
	f := on(t, franzEngine, withLogin...)
	second := &closingMechanism{Mechanism: plain.Auth{User: user, Pass: password}.AsMechanism()}
	s := f.dial(client{franz: []kgo.Opt{kgo.SASL(oauth.Auth{Token: "token"}.AsMechanism(), second)}})
	f.deliver(s, topic, 0, 30)
	assert.Zero(t, second.closed.Load())
	require.NoError(t, s.Close(f.ctx))
	assert.EqualValues(t, 1, second.closed.Load())
}

func TestFranzLimitsOfTheCallerDoNotFailRecords(t *testing.T) {
	f := on(t, franzEngine)
	s := f.dial(client{franz: []kgo.Opt{
		kgo.RecordRetries(1), kgo.RecordDeliveryTimeout(time.Second), kgo.WithContext(ended()),
		kgo.MetadataMinAge(time.Minute), kgo.MaxProduceRequestsInflightPerBroker(9), kgo.SeedBrokers(closedPort(t)),
	}})
	f.deliver(s, topic, 0, 100)
	cause := f.rideOut(s, f.refuse(topic, kerr.NotEnoughReplicas, -1).Remove)
	assert.ErrorIs(t, cause, kerr.NotEnoughReplicas)
}

func TestFranzPartitionersKeepTheirOptionalMethods(t *testing.T) {
	f := on(t, franzEngine)
	for _, p := range []kgo.Partitioner{kgo.StickyPartitioner(), kgo.LeastBackupPartitioner()} {
		var heard results
		s := f.dial(client{franz: []kgo.Opt{kgo.RecordPartitioner(p)}}, heard.option())
		for i := range 30 {
			f.deliver(s, topic, i, i+1)
		}
		used := map[int32]bool{}
		for _, r := range heard.byNumber(t, 30) {
			used[r.Partition] = true
		}
		assert.Greater(t, len(used), 1, "%T moves on with each new batch", p)
	}
}

func TestFranzDoesNotDropIdempotenceSilently(t *testing.T) {
	f := on(t, franzEngine)
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.InitProducerID.Int16(), -1)
	old := client{franz: []kgo.Opt{kgo.MaxVersions(versions)}}
	err := f.dialError(old)
	requireFailure(t, err, classify.Unclassified, classify.Fatal, "kafka_configuration")
	assert.ErrorContains(t, err, "WithoutIdempotence")
	f.deliver(f.dial(old, producer.WithoutIdempotence()), topic, 0, 10)
}

func TestFranzLatchesAsRetriableOnARecreatedTopic(t *testing.T) {
	f := on(t, franzEngine)
	s := f.dial(client{})
	f.deliver(s, single, 0, 10)
	require.NoError(t, f.DeleteTopic(single))
	f.createTopic(single, 1, nil)
	requireFailure(t, f.attempt(s, numbered(single, 0)), classify.SourceRead, classify.Retriable, "kafka_100")
}

// unbufferedHook counts the records that have failed.
type unbufferedHook struct{ failed atomic.Int64 }

func (h *unbufferedHook) OnProduceRecordUnbuffered(_ *kgo.Record, err error) {
	if err != nil {
		h.failed.Add(1)
	}
}

func TestFranzHookHearsOfASendThatFailsInAResultCallback(t *testing.T) {
	f := on(t, franzEngine)
	var hook unbufferedHook
	var s *producer.Sender
	refused := make(chan error, 1)
	s = f.dial(client{franz: []kgo.Opt{kgo.WithHooks(&hook)}}, producer.WithResultCallback(func(producer.Result) {
		refused <- s.Send(f.ctx, producer.Record{Topic: "not a name"})
	}))
	require.NoError(t, s.Send(f.ctx, numbered(single, 0)))
	require.ErrorIs(t, <-refused, producer.ErrInvalidRecord)
	assert.EqualValues(t, 1, hook.failed.Load())
}
