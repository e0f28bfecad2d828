//go:build e2e && unix

package kafka

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

func TestAnyClusterMissingTopic(t *testing.T) {
	t.Parallel()
	c := anyCluster(t)
	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		j := newJob(t, c, e, uniqueName(), 1)
		failure{category: classify.SourceRead, disposition: classify.Retriable, code: kerr.UnknownTopicOrPartition}.check(t, e, j.run())
		assert.Zero(t, j.checkpoint())

		newTopic(t, c, kafkatest.Topic{Name: j.topic})
		assert.Zero(t, j.keptThePromise().Found)
		j.resume()
	})
}

const (
	badNumber = 51 // of the one bad record in a feed
	smallSize = 64 << 10
)

// badRecords are the ways in which one record can be at fault.
var badRecords = []struct {
	name     string
	maxBytes int // the client's limit
	codec    sarama.CompressionCodec
	configs  map[string]string // the topic's
	spoil    func(*producer.Record)
	code     *kerr.Error
	cause    error
}{
	{name: "over the client's limit", maxBytes: smallSize, spoil: inflate, cause: producer.ErrInvalidRecord},
	{
		name: "over the topic's limit", configs: map[string]string{"max.message.bytes": "65536"},
		spoil: inflate, code: kerr.MessageTooLarge, cause: producer.ErrInvalidRecord,
	},
	{
		// Only the broker can tell the size of a compressed batch.
		name: "over the topic's limit when compressed", codec: sarama.CompressionSnappy,
		configs: map[string]string{"max.message.bytes": "65536"}, spoil: inflate, code: kerr.MessageTooLarge,
	},
	{
		name: "no key on a compacted topic", configs: map[string]string{"cleanup.policy": "compact"},
		spoil: func(r *producer.Record) { r.Key = nil }, code: kerr.InvalidRecord, cause: producer.ErrInvalidRecord,
	},
	{
		name: "timestamp too far ahead", configs: map[string]string{"message.timestamp.after.max.ms": "3600000"},
		spoil: func(r *producer.Record) { r.Timestamp = time.Now().AddDate(1, 0, 0) }, code: kerr.InvalidTimestamp,
	},
}

// inflate makes r too large, in a way that does not compress.
func inflate(r *producer.Record) {
	r.Value = make([]byte, 2*smallSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(r.Value)
}

func spoiling(spoil func(*producer.Record)) func(int64, *producer.Record) {
	return func(n int64, r *producer.Record) {
		if n == badNumber {
			spoil(r)
		}
	}
}

func TestAnyClusterBadRecordIsNotSkipped(t *testing.T) {
	t.Parallel()
	c := anyCluster(t)
	for _, bad := range badRecords {
		t.Run(bad.name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, e kafkaEngine) {
				j := newJob(t, c, e, newTopic(t, c, kafkatest.Topic{Partitions: 2, Configs: bad.configs}), badNumber-1)
				j.client.maxBytes, j.client.codec, j.alter = bad.maxBytes, bad.codec, spoiling(bad.spoil)
				require.NoError(t, j.run())

				j.length.Store(2 * badNumber)
				for range 2 {
					failure{disposition: classify.Fatal, code: bad.code, cause: bad.cause}.check(t, e, j.run())
					assert.EqualValues(t, badNumber-1, j.checkpoint())
					assert.Contains(t, j.keptThePromise().Pending.Examples, audit.Place{Position: badNumber})
				}
				if bad.maxBytes > 0 {
					j.client.maxBytes = 0
					j.resume()
				}
			})
		})
	}
}
