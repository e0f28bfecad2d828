//go:build e2e && unix

package kafka

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/producer"
)

var paceBytes = flag.Int("pace-bytes", 0, "bytes to send over the slow link and under the quota, in place of a few seconds' worth")

// oneBroker starts a cluster of the test's own.
func oneBroker(t *testing.T, properties map[string]string) *kafkatest.Cluster {
	t.Helper()
	c, err := kafkatest.Start(testContext(t), kafkatest.Config{Brokers: 1, Properties: properties})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// flood is a sender with its defaults, whose source never rests.
type flood struct {
	*producer.Sender
	t       *testing.T
	cluster *kafkatest.Cluster
	topic   string
	log     testlog.Log
	sent    int
	oldest  time.Duration // the age of the oldest pending record, at its highest
}

func newFlood(t *testing.T, c *kafkatest.Cluster, e kafkaEngine, l kafkatest.Listener, topic kafkatest.Topic) *flood {
	f := &flood{t: t, cluster: c, topic: newTopic(t, c, topic)}
	config := clientConfig{addrs: c.Addrs(l)}
	if e.name == franzEngine.name {
		config.linger = time.Millisecond
	}
	var err error
	f.Sender, err = e.dial(t.Context(), config, producer.WithLogger(f.log.Logger()))
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = f.Close(t.Context())
		t.Log(strings.Join(f.log.With(""), ""))
	})
	return f
}

func (f *flood) record(size int) producer.Record {
	f.sent++
	return producer.Record{Topic: f.topic, Key: strconv.AppendInt(nil, int64(f.sent), 10), Value: make([]byte, size)}
}

// deliver sends bytes in records of size, and returns the bytes of values in a second.
func (f *flood) deliver(bytes, size int) float64 {
	start := time.Now()
	for range bytes / size {
		require.NoError(f.t, f.Send(f.t.Context(), f.record(size)))
		f.oldest = max(f.oldest, f.Stats().OldestPendingAge)
	}
	require.NoError(f.t, f.SnapshotState(f.t.Context()))
	return float64(bytes) / time.Since(start).Seconds()
}

// requireStored checks that the topic has the first n records, once each and in order.
func (f *flood) requireStored(n int) {
	last, found := map[int32]int{}, 0
	require.NoError(f.t, f.cluster.ReadTopic(testContext(f.t), f.topic, func(r *kgo.Record) error {
		i, err := strconv.Atoi(string(r.Key))
		if err == nil && (i <= last[r.Partition] || i > n) {
			err = fmt.Errorf("record %d follows %d, of %d", i, last[r.Partition], n)
		}
		last[r.Partition] = i
		found++
		return err
	}))
	require.Equal(f.t, n, found)
}

func orFlag(bytes int) int { return max(bytes, *paceBytes) }

func TestSenderKeepsThePaceOfTheCluster(t *testing.T) {
	c := oneBroker(t, nil)

	t.Run("slow link", func(t *testing.T) {
		const link = 1 << 20
		c.LimitLinks(link)
		for _, e := range engines {
			t.Run(e.name, func(t *testing.T) {
				f := newFlood(t, c, e, kafkatest.Proxied, kafkatest.Topic{Partitions: 48})
				rate := f.deliver(orFlag(5*link), 4000)
				t.Logf("%.0f%% of the link; no record waited longer than %v", 100*rate/link, f.oldest)
				f.requireStored(f.sent)
			})
		}
	})

	t.Run("quota", func(t *testing.T) {
		const quota = 100_000
		eachEngine(t, func(t *testing.T, e kafkaEngine) {
			clientID := map[string]string{saramaEngine.name: "sarama", franzEngine.name: "kgo"}[e.name]
			require.NoError(t, c.SetQuota(testContext(t), clientID, quota))
			defer func() { require.NoError(t, c.SetQuota(testContext(t), clientID, 0)) }()
			f := newFlood(t, c, e, kafkatest.Plaintext, kafkatest.Topic{Partitions: 12})
			rate := f.deliver(orFlag(25*quota), 400)
			stats := f.Stats()
			t.Logf("%.0f%% of the quota; throttled for %v; no record waited longer than %v", 100*rate/quota, stats.ThrottledTime, f.oldest)
			assert.True(t, stats.Throttled)
			assert.NotEmpty(t, f.log.With("producer_byte_rate"))
			f.requireStored(f.sent)

			for taken := true; taken; {
				var err error
				taken, err = f.TrySend(f.record(400))
				require.NoError(t, err)
			}
			ended, end := context.WithCancel(t.Context())
			end()
			_ = f.Close(ended) // TestMain finds a goroutine that sits out the broker's pause
		})
	})

	t.Run("order", func(t *testing.T) {
		for _, before := range []int{0, 10} { // at 0, the broker has no state for the producer
			for _, e := range engines {
				topic := kafkatest.Topic{Configs: map[string]string{"message.timestamp.before.max.ms": "3600000"}}
				f := newFlood(t, c, e, kafkatest.Plaintext, topic)
				f.deliver(before, 1)
				refused := f.record(1)
				refused.Timestamp = time.Unix(1, 0)
				for err := f.Send(t.Context(), refused); err == nil; {
					err = f.Send(t.Context(), f.record(1))
				}
				require.ErrorIs(t, f.Close(testContext(t)), e.sentinel(kerr.InvalidTimestamp))
				f.requireStored(before)
			}
		}
	})
}

func TestDefaultsFitTheRequestLimitOfEventHubs(t *testing.T) {
	c := oneBroker(t, map[string]string{"socket.request.max.bytes": "1046528"})
	for _, e := range engines {
		for _, partitions := range []int32{1, 48} {
			t.Run(fmt.Sprint(e.name, "/", partitions), func(t *testing.T) {
				f := newFlood(t, c, e, kafkatest.Plaintext, kafkatest.Topic{Partitions: partitions})
				f.deliver(20<<20, 10_460) // a batch of 100 is just over the limit
				f.deliver(3_000_000, 1_000_000)
				f.requireStored(f.sent)
			})
		}
	}
}
