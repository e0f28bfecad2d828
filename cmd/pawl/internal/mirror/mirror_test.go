package mirror

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/testsupport/testlog"
)

// mirrorCluster has the topics "a" and "b", of one partition each.
type mirrorCluster struct {
	*kfake.Cluster
	addr string
}

func newMirrorCluster(t *testing.T, id string) mirrorCluster {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID(id), kfake.SeedTopics(1, "a", "b"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return mirrorCluster{cluster, cluster.ListenAddrs()[0]}
}

func (c mirrorCluster) client(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.addr), kgo.DefaultProduceTopic("a"))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// mirror runs the command until it ends, or has committed an offset of "a".
func (c mirrorCluster) mirror(t *testing.T, until int64, args string) (status int, output string) {
	return c.mirrorUntil(t, args, func(*testlog.Log) bool {
		return until > 0 && c.committed() == until
	})
}

// committed returns the group's offset in the first partition of "a".
func (c mirrorCluster) committed() int64 {
	if info := c.GroupInfo("g"); info != nil {
		return info.Commits["a"][0].Offset
	}
	return 0
}

// mirrorUntil runs the command until it ends, or done returns true.
func (c mirrorCluster) mirrorUntil(t *testing.T, args string, done func(*testlog.Log) bool) (status int, output string) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var log testlog.Log
	ended := make(chan int)
	stopCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		ended <- clitest.Execute(stopCtx, NewCommand(), strings.Fields("mirror --group g --checkpoint-interval 10ms --brokers "+c.addr+" "+args), &log, &log)
	}()
	for {
		select {
		case status = <-ended:
			require.NotErrorIs(t, ctx.Err(), context.DeadlineExceeded, log.With(""))
			return status, strings.Join(log.With(""), "\n")
		case <-time.After(10 * time.Millisecond):
			if done(&log) {
				stop(errors.New("stopped by the test")) // with a cause, as by a signal
			}
		}
	}
}

func TestMirrorKeepsRecordsAsTheyAre(t *testing.T) {
	type kept struct {
		key, value []byte
		headers    []kgo.RecordHeader
		millis     int64
	}
	want := []kept{
		{[]byte("k"), []byte("v"), []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h", Value: []byte{}}, {Key: "null"}}, 1_700_000_000_123},
		{[]byte("k"), nil, nil, 1_600_000_000_000},
		{nil, []byte{}, nil, 1},
		{[]byte{}, []byte{0, 0xff}, nil, 1_700_000_000_000},
	}
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			east, west := newMirrorCluster(t, "east"), newMirrorCluster(t, "west")
			writer := east.client(t)
			for _, r := range want {
				record := &kgo.Record{Key: r.key, Value: r.value, Headers: r.headers, Timestamp: time.UnixMilli(r.millis)}
				require.NoError(t, writer.ProduceSync(t.Context(), record).FirstErr())
			}
			_, output := east.mirror(t, 4, "--from-topic a --topic a --to-brokers "+west.addr+" --engine "+engine)
			require.EqualValues(t, 4, west.PartitionInfo("a", 0).HighWatermark, output)

			var got []kept
			for reader := west.client(t, kgo.ConsumeTopics("a")); len(got) < len(want); {
				for r := range reader.PollFetches(t.Context()).RecordsAll() {
					got = append(got, kept{r.Key, r.Value, append([]kgo.RecordHeader(nil), r.Headers...), r.Timestamp.UnixMilli()})
				}
			}
			assert.Equal(t, want, got)
		})
	}
}

func TestCleanStopOfAMirrorDoesNotWarn(t *testing.T) {
	t.Parallel()
	c := newMirrorCluster(t, "east")
	c.write(t, "a", 0, 3)
	_, output := c.mirror(t, 3, "--from-topic a --topic b")
	assert.Contains(t, output, "mirror stopped: 3 records acknowledged")
	for line := range strings.Lines(output) {
		if !strings.Contains(line, "replica") { // the test's topic has only one
			assert.NotRegexp(t, "level=(WARN|ERROR)", line)
		}
	}
}

func TestMirrorStartAndReset(t *testing.T) {
	t.Parallel()
	c := newMirrorCluster(t, "east")
	writer := c.client(t)
	write := func() {
		require.NoError(t, writer.ProduceSync(t.Context(), kgo.StringRecord("1"), kgo.StringRecord("2"), kgo.StringRecord("3")).FirstErr())
	}
	write()
	c.mirror(t, 3, "--from-topic a --topic b --start newest")
	assert.Zero(t, c.PartitionInfo("b", 0).HighWatermark)

	write()
	require.NoError(t, c.DeleteRecords("a", 0, 5))
	status, output := c.mirror(t, 0, "--from-topic a --topic b")
	assert.Equal(t, exit.Failure, status)
	assert.Contains(t, output, "--reset oldest")
	c.mirror(t, 6, "--from-topic a --topic b --reset oldest")
	assert.EqualValues(t, 1, c.PartitionInfo("b", 0).HighWatermark)
}

func (c mirrorCluster) create(t *testing.T, partitions int32, topics ...string) {
	for _, topic := range topics {
		require.NoError(t, c.CreateTopic(topic, partitions, nil))
	}
}

func (c mirrorCluster) write(t *testing.T, topic string, partition int32, n int) {
	writer := c.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i := range n {
		require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Partition: partition, Key: []byte{byte(i)}}).FirstErr())
	}
}

func (c mirrorCluster) count(topic string, partition int32) int64 {
	return c.PartitionInfo(topic, partition).HighWatermark
}

func TestMirrorCopiesSeveralTopicsAndKeepsPartitions(t *testing.T) {
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			c := newMirrorCluster(t, "east")
			c.create(t, 3, "wide", "copy.wide", "copy.a")
			c.write(t, "a", 0, 10)
			c.write(t, "wide", 2, 20)
			_, output := c.mirrorUntil(t, "--from-topic a --from-topic wide --topic copy.{topic} --keep-partitions --engine "+engine,
				func(*testlog.Log) bool { return c.count("copy.a", 0) == 10 && c.count("copy.wide", 2) == 20 })
			assert.Contains(t, output, "30 records acknowledged")
		})
	}
}

func TestKeptPartitionsFollowTopicsThatGrow(t *testing.T) {
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			c := newMirrorCluster(t, "east")
			c.write(t, "a", 0, 1)
			grow := sync.OnceFunc(func() {
				_, err := kadm.NewClient(c.client(t)).CreatePartitions(t.Context(), 1, "b", "a")
				require.NoError(t, err)
				c.write(t, "a", 1, 3)
			})
			dead := filepath.Join(t.TempDir(), "dead")
			_, output := c.mirrorUntil(t, "--from-topic a --topic b --keep-partitions --delivery-timeout 4s --dead-letter "+dead+" --engine "+engine, func(*testlog.Log) bool {
				if c.committed() == 0 {
					return false
				}
				grow()
				return c.count("b", 1) == 3
			})
			assert.EqualValues(t, 3, c.count("b", 1), output)
			assert.NotContains(t, output, "dead letter")
		})
	}
}

func TestMirrorFindsTopicsThatComeLater(t *testing.T) {
	t.Parallel()
	c := newMirrorCluster(t, "east")
	c.create(t, 1, "shop.old", "copy.shop.old", "myshop.other", "copy.myshop.other")
	c.write(t, "shop.old", 0, 2)
	c.write(t, "myshop.other", 0, 2)
	addInput := sync.OnceFunc(func() { c.create(t, 1, "shop.new"); c.write(t, "shop.new", 0, 3) })
	addOutput := sync.OnceFunc(func() { c.create(t, 1, "copy.shop.new") })
	c.mirrorUntil(t, `--from-pattern shop\..* --topic copy.{topic} --discovery-interval 50ms --max-restarts 0`, func(log *testlog.Log) bool {
		if c.count("copy.shop.old", 0) == 2 {
			addInput()
		}
		if len(log.With("create the output")) == 0 {
			return false
		}
		addOutput()
		return c.count("copy.shop.new", 0) == 3
	})
	assert.EqualValues(t, 2, c.count("copy.shop.old", 0))
	assert.EqualValues(t, 3, c.count("copy.shop.new", 0))
	assert.Zero(t, c.count("copy.myshop.other", 0))
}

func TestMirrorCopiesARecordThatFitsOnlyCompressed(t *testing.T) {
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			c := newMirrorCluster(t, "east")
			writer := c.client(t, kgo.ProducerBatchMaxBytes(4<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
			require.NoError(t, writer.ProduceSync(t.Context(), kgo.StringRecord(strings.Repeat("seventeen letters", 100_000))).FirstErr())
			args := "--from-topic a --topic b --max-buffered-bytes 100000 --engine " + engine
			status, output := c.mirror(t, 0, args+" --compression none")
			assert.Equal(t, exit.Failure, status, output)
			_, output = c.mirror(t, 1, args)
			assert.EqualValues(t, 1, c.count("b", 0), output)
		})
	}
}

func TestMirrorRefusesAFinishedGroupForAnotherDestination(t *testing.T) {
	t.Parallel()
	east, west := newMirrorCluster(t, "east"), newMirrorCluster(t, "west")
	east.write(t, "a", 0, 3)
	east.mirror(t, 3, "--from-topic a --topic b")
	status, output := east.mirror(t, 0, "--from-topic a --topic b --to-brokers "+west.addr)
	assert.Equal(t, exit.Failure, status)
	assert.Regexp(t, `"kafka:east/b".*"kafka:west/b"`, output)
	assert.Contains(t, output, "another --group")
}

func TestMirrorRefusals(t *testing.T) {
	t.Parallel()
	c := newMirrorCluster(t, "east")
	c.create(t, 3, "wide")
	c.create(t, 2, "narrow")
	for _, bad := range []struct {
		args   string
		status int
		want   string
	}{
		{"--topic b", exit.Usage, "--from-topic is required"},
		{"--from-topic a", exit.Usage, "--topic is required"},
		{"--from-topic a --topic b --group=", exit.Usage, "--group is required"},
		{"--from-topic a --topic a", exit.Usage, "the same topic"},
		{"--from-topic a --topic b --start first", exit.Usage, "--start must"},
		{"--from-topic a --topic b --reset first", exit.Usage, "--reset must"},
		{"--from-topic a --topic b --session-timeout 0", exit.Usage, "--session-timeout must"},
		{"--from-topic a --topic b --rebalance-timeout 999h", exit.Usage, "--rebalance-timeout must"},
		{"--from-topic a --topic b --to-tls", exit.Usage, "--to-brokers is required"},
		{"--from-topic a --topic a --to-brokers " + c.addr, exit.Failure, "copied into itself"},
		{"--from-topic a,b --topic b", exit.Usage, "the same topic"},
		{"--from-topic a --topic x.{name}", exit.Usage, "only placeholder"},
		{"--from-pattern ( --topic b", exit.Usage, "--from-pattern: "},
		{"--from-pattern .* --topic copy.{topic}", exit.Failure, "copied into itself"},
		{"--from-pattern z.* --topic b", exit.Failure, "no topic that matches"},
		{"--from-pattern a --topic copy.{topic}", exit.Failure, `create the output "copy.a" for "a"`},
		{"--from-topic a --topic narrow --from-topic wide --keep-partitions", exit.Failure, "add partitions"},
		{"--from-topic misspelt --topic b", exit.Failure, `"misspelt" does not exist`},
	} {
		status, output := c.mirror(t, 0, bad.args)
		assert.Equal(t, bad.status, status, bad.args)
		assert.Contains(t, output, bad.want)
	}
}
