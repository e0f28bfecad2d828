package sender

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

func TestNilStaysNullAndEmptyStaysEmpty(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		full := producer.Record{Key: []byte("k"), Value: []byte("v"), Headers: []producer.Header{{Key: "a", Value: []byte("1")}, {Key: "a"}}}
		empty := producer.Record{Key: []byte{}, Value: []byte{}, Headers: []producer.Header{{Key: "", Value: []byte{}}}}
		sent := []producer.Record{full, {}, empty, {}, full, empty, {Key: []byte("tombstone")}}
		for _, r := range sent {
			r.Topic = single
			require.NoError(t, f.attempt(s, r))
		}
		found := f.read(single)
		require.Len(t, found, len(sent))
		for i, r := range found {
			got := producer.Record{Key: r.Key, Value: r.Value}
			for _, h := range r.Headers {
				got.Headers = append(got.Headers, producer.Header(h))
			}
			assert.Equal(t, fmt.Sprintf("%#v", sent[i]), fmt.Sprintf("%#v", got))
		}
	})
}

func TestRecycledMemoryCarriesNothingOver(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		rng := rand.New(rand.NewPCG(1, 2))
		field := func(sizes ...int) []byte {
			if rng.IntN(5) == 0 {
				return nil
			}
			return bytes.Repeat([]byte{byte(rng.Int())}, sizes[rng.IntN(len(sizes))])
		}
		s := f.dial(client{})
		sent := make([]producer.Record, 4000)
		for i := range sent {
			r := producer.Record{Topic: single, Key: field(0, 8), Value: field(0, 20, 20, 200, 3000), Timestamp: time.UnixMilli(int64(i + 1))}
			for range []int{0, 0, 1, 3, 12}[rng.IntN(5)] {
				r.Headers = append(r.Headers, producer.Header{Key: string(field(4, 4, 300)), Value: field(0, 4)})
			}
			sent[i] = r
			require.NoError(t, s.Send(f.ctx, r))
			if i%100 == 99 {
				require.NoError(t, s.SnapshotState(f.ctx)) // which frees their memory
			}
		}
		found := f.read(single)
		require.Len(t, found, len(sent))
		for i, r := range found {
			got := producer.Record{Topic: r.Topic, Key: r.Key, Value: r.Value, Timestamp: time.UnixMilli(r.Timestamp.UnixMilli())}
			for _, h := range r.Headers {
				got.Headers = append(got.Headers, producer.Header(h))
			}
			require.Equal(t, sent[i], got, "record %d", i)
		}
	})
}

func TestSendCopiesWhatARetrySendsAgain(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var heard results
		s := f.dial(client{}, heard.option())
		retries := f.refuse(single, kerr.NotEnoughReplicas, -1)
		buffer := []byte("mine")
		message := &sarama.ProducerMessage{
			Topic: single, Key: sarama.ByteEncoder(buffer), Value: sarama.ByteEncoder(buffer),
			Headers: []sarama.RecordHeader{{Key: buffer, Value: buffer}}, Metadata: 1, Offset: 77,
		}
		before := *message
		require.NoError(t, s.Send(f.ctx, producer.Record{
			Topic: single, Key: buffer, Value: buffer, Headers: []producer.Header{{Key: "mine", Value: buffer}}, Metadata: 0,
		}))
		require.NoError(t, s.SendMessage(f.ctx, message))
		copy(buffer, "lost")
		require.NoError(t, retries.Wait(f.ctx, 2))
		retries.Remove()
		require.NoError(t, s.Close(f.ctx))

		assert.Equal(t, before, *message)
		assert.Equal(t, []producer.Result{{Metadata: 0, Topic: single}, {Metadata: 1, Topic: single, Offset: 1}}, heard.byNumber(t, 2))
		for _, r := range f.read(single) {
			assert.Equal(t, "mine mine [{mine mine}]", fmt.Sprintf("%s %s %s", r.Key, r.Value, r.Headers))
		}
	})
}

func TestResultsSayWhereRecordsAre(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var heard results
		f.deliver(f.dial(client{}, heard.option()), topic, 0, 200)
		byNumber := heard.byNumber(t, 200)
		for _, r := range f.read(topic) {
			var i int
			_, err := fmt.Sscan(string(r.Value), &i)
			require.NoError(t, err)
			assert.Equal(t, producer.Result{Metadata: i, Topic: topic, Partition: r.Partition, Offset: r.Offset}, byNumber[i])
		}
	})
}

func TestKeysGoWhereJavaPutsThem(t *testing.T) {
	// Each key's murmur2 hash, with the seed of Java's client.
	hashes := map[string]int32{"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107, "": 275646681}
	eachEngine(t, func(t *testing.T, f *fixture) {
		const partitions = 13
		f.createTopic("wide", partitions, nil)
		s := f.dial(client{})
		for key := range hashes {
			require.NoError(t, s.Send(f.ctx, producer.Record{Topic: "wide", Key: append([]byte{}, key...)}))
		}
		require.NoError(t, s.Close(f.ctx))
		found := f.read("wide")
		require.Len(t, found, len(hashes))
		for _, r := range found {
			assert.Equal(t, hashes[string(r.Key)]&0x7fffffff%partitions, r.Partition, "key %q", r.Key)
		}
	})
}

func TestRecordsWithoutAKeyAreSpread(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		// Each record fills a batch. The next partition is a random one, so a few runs in a row may have the same.
		for sent, used := 0, 0; used < 2; sent++ {
			require.Less(t, sent, 40, "all went to one partition")
			require.NoError(t, s.Send(f.ctx, producer.Record{Topic: topic, Value: make([]byte, 600<<10)}))
			require.NoError(t, s.SnapshotState(f.ctx))
			used = 0
			for _, p := range f.PartitionInfos(topic) {
				used += int(min(p.HighWatermark, 1))
			}
		}
	})
}

func TestRecordsWithoutAKeyStayTogetherForABatch(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("wide", 13, nil)
		s := f.dial(client{})
		// Of a topic's two first lookups, each of which ends a run, only one can come after this.
		require.NoError(t, s.Send(f.ctx, producer.Record{Topic: "wide", Key: []byte("k")}))
		require.NoError(t, s.SnapshotState(f.ctx))
		for range 50 {
			require.NoError(t, s.Send(f.ctx, producer.Record{Topic: "wide", Value: []byte("v")}))
			require.NoError(t, s.Send(f.ctx, producer.Record{Topic: "wide", Key: []byte("k"), Value: make([]byte, 8<<10)}))
		}
		require.NoError(t, s.Close(f.ctx))
		used := map[int32]bool{}
		for _, r := range f.read("wide") {
			if r.Key == nil {
				used[r.Partition] = true
			}
		}
		assert.LessOrEqual(t, len(used), 2, "the run also ends when the partitions are looked up")
	})
}

func TestTimestampsArriveOrAreRefused(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		start := time.Now().Truncate(time.Millisecond)
		stamps := []time.Time{time.UnixMilli(981173106789), time.UnixMilli(0), time.Date(2262, 1, 1, 0, 0, 0, 0, time.UTC), {}}
		for _, stamp := range stamps {
			require.NoError(t, s.Send(f.ctx, producer.Record{Topic: single, Timestamp: stamp}))
		}
		require.NoError(t, s.SnapshotState(f.ctx))
		found := f.read(single)
		for i, stamp := range stamps[:3] {
			assert.Equal(t, stamp.UnixMilli(), found[i].Timestamp.UnixMilli())
		}
		assert.WithinRange(t, found[3].Timestamp, start, time.Now())

		err := f.attempt(s, producer.Record{Topic: single, Timestamp: time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC)})
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "invalid_timestamp")
		assert.Equal(t, len(stamps), f.stored(single))
	})
}

// largest returns the longest record like r that s.Check accepts.
func largest(s *producer.NonTransactionalSender, r producer.Record) producer.Record {
	value := bytes.Repeat([]byte{'x'}, 2<<20)
	size := 0
	for step := len(value) / 2; step > 0; step /= 2 {
		if r.Value = value[:size+step]; s.Check(r) == nil {
			size += step
		}
	}
	r.Value = value[:size]
	return r
}

func TestWhatCheckAcceptsTheClientSends(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("roomy", 1, map[string]string{"max.message.bytes": "4000000"})
		shapes := []producer.Record{
			{Topic: "roomy"},
			{Topic: "roomy", Key: make([]byte, 200), Headers: []producer.Header{{Key: "h", Value: make([]byte, 100)}, {Key: "i"}}},
		}
		for _, c := range []client{{}, {maxBytes: 600}, {maxBytes: 20_000}, {franz: []kgo.Opt{kgo.BrokerMaxWriteBytes(1048588)}}} {
			s := f.dial(c)
			for _, shape := range shapes {
				require.NoError(t, f.attempt(s, largest(s, shape)))
			}
			over := largest(s, shapes[0])
			over.Value = append(over.Value, 'x')
			err := f.attempt(s, over)
			requireFailure(t, err, classify.Unclassified, classify.Fatal, "record_too_large")
			assert.ErrorIs(t, err, producer.ErrInvalidRecord)
		}
		assert.Equal(t, 8, f.stored("roomy"))
	})
}

func TestBatchOverTheTopicsLimitNamesBothLimits(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("tight", 1, map[string]string{"max.message.bytes": "131072"})
		f.hideSettings()
		err := f.attempt(f.dial(client{maxBytes: 500_000}), producer.Record{Topic: "tight", Value: bytes.Repeat([]byte("secret"), 30_000)})
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "kafka_10")
		assert.ErrorContains(t, err, "max.message.bytes")
		assert.ErrorContains(t, err, f.engine.limitName+" allows 500000")
		assert.NotContains(t, err.Error()+f.logged(), "secret")
	})
}

func TestEndlessSourceBlocksAtTheBufferLimitThroughRetries(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const limit = 8 << 20
		s := f.dial(client{}, producer.WithMaxBufferedBytes(limit))
		retries := f.refuse(topic, kerr.NotEnoughReplicas, -1)
		ctx, stop := context.WithCancel(f.ctx)
		defer stop()
		blocked := make(chan error)
		go func() {
			r := producer.Record{Topic: topic, Value: make([]byte, 8<<10)}
			for {
				if err := s.Send(ctx, r); err != nil {
					blocked <- err
					return
				}
			}
		}()
		f.eventually("the buffer is full", func() bool { return s.Stats().PendingBytes > limit-8<<10-512 })
		full := s.Stats()
		require.NoError(t, retries.Wait(f.ctx, retries.Hits()+5))
		assert.Equal(t, full.Accepted, s.Stats().Accepted)
		assert.LessOrEqual(t, s.Stats().PendingBytes, limit)

		stop()
		assert.ErrorIs(t, <-blocked, context.Canceled)
		retries.Remove()
		f.eventually("the accepted records drain", func() bool { return s.Stats().PendingRecords == 0 })
		assert.EqualValues(t, full.Accepted, f.stored(topic))
	})
}

func TestSendDoesNotWaitForASilentBrokerWhileItHasRoom(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n = 2000 // more than the channels of sarama hold, or than franz-go is told to
		s := f.dial(client{franz: []kgo.Opt{kgo.MaxBufferedRecords(10), kgo.MaxBufferedBytes(100)}})
		f.set(frozen)
		f.send(s, topic, 0, n)
		assert.Equal(t, n, s.Stats().PendingRecords)
	})
}
