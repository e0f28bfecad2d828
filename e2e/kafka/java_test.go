//go:build e2e && unix

package kafka

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

func sendAll(t *testing.T, e kafkaEngine, client clientConfig, records []producer.Record) {
	t.Helper()
	ctx := testContext(t)
	sender, err := e.dial(ctx, client, producer.WithLogger(testLogger(t)))
	require.NoError(t, err)
	for _, r := range records {
		assert.NoError(t, sender.Send(ctx, r))
	}
	require.NoError(t, sender.Close(ctx))
}

// consoleLine is a record as Kafka's console consumer prints it.
func consoleLine(r producer.Record) string {
	text := func(b []byte) string {
		if b == nil {
			return "<null>"
		}
		return string(b)
	}
	headers := "NO_HEADERS"
	if len(r.Headers) > 0 {
		var pairs []string
		for _, h := range r.Headers {
			pairs = append(pairs, h.Key+":"+text(h.Value))
		}
		headers = strings.Join(pairs, ",")
	}
	return fmt.Sprintf("CreateTime:%d\tPartition:%d\t%s\t%s\t%s", r.Timestamp.UnixMilli(), r.Partition, headers, text(r.Key), text(r.Value))
}

func TestAnyClusterJavaReadsWhatWasSent(t *testing.T) {
	t.Parallel()
	c, ctx := anyCluster(t), testContext(t)
	codecs := []sarama.CompressionCodec{
		sarama.CompressionNone, sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4, sarama.CompressionZSTD,
	}
	topic := newTopic(t, c, kafkatest.Topic{Partitions: int32(len(codecs)), Configs: map[string]string{"retention.ms": "-1"}})
	long := []byte(strings.Repeat("compressible ", 200))

	var want []string
	for _, e := range engines {
		for partition, codec := range codecs {
			at := time.Date(2024, 2, 29, 12, 0, 0, 123e6, time.UTC)
			records := []producer.Record{
				{Key: []byte(e.name), Value: long, Timestamp: at},
				{Key: []byte("tombstone"), Timestamp: at.Add(time.Millisecond)},
				{Key: []byte{}, Value: []byte{}, Timestamp: at.Add(-time.Hour)},
				{Value: []byte("no key"), Timestamp: time.UnixMilli(1)},
				{Key: []byte("ключ"), Value: []byte("\x00\xff binary"), Timestamp: at, Headers: []producer.Header{
					{Key: "twice", Value: []byte("1")}, {Key: "twice", Value: []byte("2")},
					{Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "", Value: []byte("unnamed")},
				}},
			}
			for i := range records {
				records[i].Topic, records[i].Partition = topic, int32(partition)
				want = append(want, consoleLine(records[i]))
			}
			sendAll(t, e, clientConfig{addrs: c.Addrs(kafkatest.Plaintext), codec: codec, manual: true, linger: 50 * time.Millisecond}, records)
		}
	}

	args := []string{
		"--bootstrap-server", c.Addrs(kafkatest.Plaintext)[0], "--topic", topic,
		"--from-beginning", "--max-messages", strconv.Itoa(len(want)),
	}
	for _, property := range []string{"print.timestamp=true", "print.partition=true", "print.headers=true", "print.key=true", "null.literal=<null>"} {
		args = append(args, "--property", property)
	}
	out, err := c.Tool(ctx, nil, "org.apache.kafka.tools.consumer.ConsoleConsumer", args...)
	require.NoError(t, err)
	var got []string
	for line := range strings.SplitSeq(string(out), "\n") {
		if strings.HasPrefix(line, "CreateTime:") { // the rest is the tool's own talk
			got = append(got, line)
		}
	}
	assert.ElementsMatch(t, want, got)

	// Java does not say which codec it met.
	require.NoError(t, c.ReadTopic(ctx, topic, func(r *kgo.Record) error {
		if len(r.Value) == len(long) {
			assert.EqualValues(t, codecs[r.Partition], r.Attrs.CompressionType(), "%s", r.Key)
		}
		return nil
	}))
}

func TestAnyClusterKeysLandWhereJavaPutsThem(t *testing.T) {
	t.Parallel()
	c, ctx := anyCluster(t), testContext(t)
	topic := newTopic(t, c, kafkatest.Topic{Partitions: 7})
	keys := []string{""}
	for i := range 200 { // murmur2 treats a tail of 0 to 3 bytes apart, and Java's bytes are signed
		keys = append(keys, fmt.Sprint(strings.Repeat("k", i%9), i), fmt.Sprint(i, "-é日"))
	}

	typed := strings.NewReader(strings.Join(keys, "\tjava\n") + "\tjava\n")
	_, err := c.Tool(ctx, typed, "org.apache.kafka.tools.ConsoleProducer",
		"--bootstrap-server", c.Addrs(kafkatest.Plaintext)[0], "--topic", topic, "--property", "parse.key=true",
		"--message-send-max-retries", "100", "--request-timeout-ms", "30000")
	require.NoError(t, err)
	for _, e := range engines {
		var records []producer.Record
		for _, key := range keys {
			records = append(records, producer.Record{Topic: topic, Key: []byte(key), Value: []byte(e.name)})
		}
		sendAll(t, e, clientConfig{addrs: c.Addrs(kafkatest.Plaintext)}, records)
	}

	placed := map[string]map[string]int32{} // by writer, then by key
	require.NoError(t, c.ReadTopic(ctx, topic, func(r *kgo.Record) error {
		if placed[string(r.Value)] == nil {
			placed[string(r.Value)] = map[string]int32{}
		}
		placed[string(r.Value)][string(r.Key)] = r.Partition
		return nil
	}))
	require.Len(t, placed["java"], len(keys))
	for _, e := range engines {
		assert.Equal(t, placed["java"], placed[e.name], e.name)
	}
}
