package producer_test

import (
	"context"
	"fmt"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
	"github.com/pawl/pawl/producer"
)

// brokers is a transport for a bubble, in which hours pass at once. Each topic has one partition, and all have the same settings.
type brokers struct {
	life context.Context

	mu       sync.Mutex
	replicas int
	code     int16 // of every topic
	down     error
	configs  transport.Configs
	silent   bool           // about settings
	asked    map[string]int // how often for each topic's settings
	written  []batch.Producer
	largest  int // the most records in a batch
	tooLarge int // batches above this size are refused, unless it is zero
	warnings []string

	placing func() // is called by the partitioner, which is asked about records without a key
}

func (b *brokers) Partition(*producer.Record, *transport.Layout) (int32, error) {
	if b.placing != nil {
		b.placing()
	}
	return 0, nil
}

func (b *brokers) with(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *brokers) dial(t *testing.T, opts ...producer.Option) *producer.Sender {
	b.asked = map[string]int{}
	warn := producer.WithWeakTopicHandler(func(w producer.WeakTopic) { b.with(func() { b.warnings = append(b.warnings, w.Reason) }) })
	s, err := producer.DialTransport(t.Context(), []string{"broker:9092"}, func(env transport.Env) (*transport.Transport[producer.Record], error) {
		b.life = env.Life
		return &transport.Transport[producer.Record]{
			Client: b, LikeJava: true, Dialer: &dialer.Dialer{Gate: env.Gate},
			Partitioner: func(string) transport.Partitioner[producer.Record] { return b },
			Limits: transport.Limits{
				RecordBytes: 1 << 20, BatchBytes: func(string) int { return 1 << 20 }, Batching: core.Config{RequestBytes: 1 << 20, Linger: time.Millisecond},
			},
		}, nil
	}, append(opts, quiet, warn)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close(cancelled()) })
	return s
}

func (*brokers) Reach() error                        { return nil }
func (*brokers) ProducerID() (batch.Producer, error) { return batch.Producer{ID: 1}, nil }
func (*brokers) Error(code int16) error              { return sarama.KError(code) }
func (*brokers) Close()                              {}

func (b *brokers) Metadata(names []string, _ bool) (map[string]transport.Topic, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.down != nil {
		return nil, b.down
	}
	found := map[string]transport.Topic{}
	for _, name := range names {
		found[name] = transport.Topic{Name: name, Code: b.code, Leaders: []int32{0}, Replicas: b.replicas}
	}
	return found, nil
}

func (b *brokers) Configs(topics, _ []string) (map[string]transport.Configs, error) {
	if b.silent {
		<-b.life.Done()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	found := map[string]transport.Configs{}
	for _, name := range topics {
		found[name] = b.configs
		b.asked[name]++
	}
	return found, nil
}

func (b *brokers) Produce(r *core.Request) (response core.Response, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, sent := range r.Batches {
		result := core.Result{Answered: true}
		if b.tooLarge > 0 && sent.Data.Size() > b.tooLarge {
			result.Code = core.CodeTooLarge
		} else {
			b.written, b.largest = append(b.written, sent.Producer), max(b.largest, sent.Data.Count)
		}
		response.Results = append(response.Results, result)
	}
	return response, nil
}

func limited(bytes, minInSync string) transport.Configs {
	return transport.Configs{Values: map[string]string{"max.message.bytes": bytes, "min.insync.replicas": minInSync}}
}

func deliver(t *testing.T, s *producer.Sender, topic string, n int) {
	t.Helper()
	for range n {
		require.NoError(t, s.Send(t.Context(), producer.Record{Topic: topic, Key: []byte("key"), Value: make([]byte, 100)}))
	}
	require.NoError(t, s.SnapshotState(t.Context()))
}

func TestSettingsFollowTheTopicAndOutlastAFailedLookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{configs: limited("2000", "1")}
		s, large := b.dial(t), producer.Record{Topic: "orders", Value: make([]byte, 3000)}
		require.ErrorIs(t, s.Check(large), producer.ErrInvalidRecord)

		b.with(func() { b.configs = transport.Configs{Err: io.EOF} })
		time.Sleep(30 * time.Minute)
		deliver(t, s, "orders", 100)
		b.with(func() { assert.Less(t, b.largest, 20, "records in a batch") })
		assert.Len(t, s.WeakTopics(), 1)

		b.with(func() { b.configs = limited("9000", "2") })
		time.Sleep(6 * time.Minute)
		assert.Empty(t, s.WeakTopics())
		assert.NoError(t, s.Check(large))
		b.with(func() { assert.Equal(t, []string{"min.insync.replicas is 1"}, b.warnings) })
	})
}

func TestSilentBrokersCostOneWaitInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := (&brokers{silent: true}).dial(t), time.Now()
		deliver(t, s, "orders", 100)
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestDenialIsNotRetriedSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{replicas: 1, configs: transport.Configs{Err: sarama.ErrTopicAuthorizationFailed}}
		s := b.dial(t)
		deliver(t, s, "orders", 1)
		time.Sleep(4 * time.Minute)
		assert.Equal(t, []producer.WeakTopic{{Topic: "orders", Reason: "it has one replica"}}, s.WeakTopics())
		b.with(func() { assert.Equal(t, 1, b.asked["orders"]) })
	})
}

func TestTopicIsMissingOnlyAfterTheBrokersHaveSaidSoForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{down: io.EOF}
		s := b.dial(t, producer.WithDurableTopicsOnly())
		sent := background(func() error { return s.Send(t.Context(), record(0)) })
		time.Sleep(time.Minute)

		b.with(func() { b.down, b.code = nil, core.CodeUnknownTopic }) // as from a broker that has just started
		since := time.Now()
		assert.ErrorIs(t, <-sent, sarama.ErrUnknownTopicOrPartition)
		assert.InDelta(t, 11, time.Since(since).Seconds(), 1.5)
	})
}

func TestEarlierCheckDoesNotShortenTheWaitForANewTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{code: core.CodeUnknownTopic}
		s := b.dial(t)
		require.NoError(t, s.Check(record(0)))
		time.Sleep(time.Minute)
		time.AfterFunc(5*time.Second, func() { b.with(func() { b.code = 0 }) })
		deliver(t, s, "orders", 1)
	})
}

func TestIdleTopicIsForgottenAndComesBackUnderANewEpoch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{replicas: 1}
		s := b.dial(t)
		for i := range 100 {
			deliver(t, s, fmt.Sprint("idle", i), 1)
		}
		for range 7 {
			deliver(t, s, "busy", 1)
			time.Sleep(11 * time.Minute)
		}
		assert.Equal(t, []producer.WeakTopic{{Topic: "busy", Reason: "it has one replica"}}, s.WeakTopics())
		b.with(func() { clear(b.asked) })
		time.Sleep(11 * time.Minute)
		b.with(func() { assert.Equal(t, map[string]int{"busy": 2}, b.asked) })

		b.with(func() { b.written = nil })
		deliver(t, s, "idle0", 1)
		deliver(t, s, "busy", 1)
		b.with(func() { assert.Equal(t, []batch.Producer{{ID: 1, Epoch: 1}, {ID: 1, Sequence: 7}}, b.written) })
	})
}

// Under a freed route, the record could be overtaken by the next, and its retry would find no route.
func TestTopicIsNotForgottenWhileItsFirstRecordIsPlaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{down: io.EOF}
		b.placing = func() {
			b.with(func() { b.down = io.EOF }) // or a refresh would wait for a lock, and the bubble's clock with it
			time.Sleep(6 * time.Minute)
			b.with(func() { b.down = nil })
		}
		s := b.dial(t, producer.WithDeliveryTimeout(24*time.Hour))
		require.NoError(t, s.Send(t.Context(), producer.Record{Topic: "orders"}))
		time.Sleep(61 * time.Minute)
		b.with(func() { b.down = nil })
		require.NoError(t, s.SnapshotState(t.Context()))
		deliver(t, s, "orders", 1)
		b.with(func() { assert.Equal(t, []batch.Producer{{ID: 1}, {ID: 1, Sequence: 1}}, b.written) })
	})
}

func TestBatchesGrowAgainAfterAHiddenLimitIsRaised(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{tooLarge: 1000, configs: transport.Configs{Err: sarama.ErrTopicAuthorizationFailed}}
		s := b.dial(t)
		deliver(t, s, "orders", 100)
		b.with(func() { b.tooLarge = 0 })
		time.Sleep(6 * time.Minute)
		deliver(t, s, "orders", 100)
		b.with(func() { assert.Equal(t, 100, b.largest) })
	})
}

func TestRecordsBeforeOneThatTheHandlerWillNotTakeStillDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(brokers).dial(t, producer.WithBadRecordHandler(func(producer.BadRecord) error { return io.ErrClosedPipe }))
		send(t, s, 3)
		before := s.Barrier()
		requireLatched(t, s.Send(t.Context(), producer.Record{}), io.ErrClosedPipe)
		assert.NoError(t, before.Wait(t.Context()))
		requireLatched(t, s.SnapshotState(t.Context()), io.ErrClosedPipe)
		requireLatched(t, s.Close(t.Context()), io.ErrClosedPipe)
	})
}
