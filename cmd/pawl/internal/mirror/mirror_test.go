package mirror

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var log testlog.Log
	ended := make(chan int)
	go func() {
		ended <- clitest.Execute(ctx, NewCommand(), strings.Fields("mirror --group g --checkpoint-interval 10ms --brokers "+c.addr+" "+args), io.Discard, &log)
	}()
	for {
		select {
		case status = <-ended:
			return status, strings.Join(log.With(""), "\n")
		case <-time.After(10 * time.Millisecond):
			if info := c.GroupInfo("g"); info != nil && until > 0 && info.Commits["a"][0].Offset == until {
				cancel()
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

func TestMirrorRefusals(t *testing.T) {
	c := newMirrorCluster(t, "east")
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
		{"--from-topic misspelt --topic b", exit.Failure, `"misspelt" does not exist`},
	} {
		status, output := c.mirror(t, 0, bad.args)
		assert.Equal(t, bad.status, status, bad.args)
		assert.Contains(t, output, bad.want)
	}
}
