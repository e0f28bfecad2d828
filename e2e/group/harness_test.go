package group

import (
	"context"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

const (
	input, output, spare = "in", "out", "spare"
	groupID              = "workers"
	partitions           = 4

	// patience bounds every wait. It is only ever reached by a test that fails.
	patience = 45 * time.Second
)

func TestMain(m *testing.M) {
	// The tests mostly wait for timeouts. The command line can still say otherwise.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

// world is a cluster with the three topics.
type world struct {
	begun bool
	*testing.T
	*kfake.Cluster
	addrs   []string
	login   []kgo.Opt // for the test's own clients
	written [partitions]int64
}

func newWorld(t *testing.T, opts ...kfake.Opt) *world {
	t.Parallel()
	w := &world{T: t}
	w.boot(opts...)
	return w
}

func (w *world) boot(opts ...kfake.Opt) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(2), kfake.SeedTopics(partitions, input, output, spare), kfake.GroupMinSessionTimeout(time.Second),
	}, opts...)...)
	require.NoError(w, err)
	w.Cleanup(cluster.Close)
	w.Cluster, w.addrs = cluster, cluster.ListenAddrs()
}

func (w *world) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(append(opts, w.login...), kgo.SeedBrokers(w.addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0), kgo.FetchMaxWait(50*time.Millisecond))...)
	require.NoError(w, err)
	w.Cleanup(client.Close)
	return client
}

func value(partition int32, offset int64) string { return fmt.Sprintf("%d@%d", partition, offset) }

// write adds n messages to each partition of the input.
func (w *world) write(n int) {
	var records []*kgo.Record
	for p := range int32(partitions) {
		for range n {
			records = append(records, &kgo.Record{Topic: input, Partition: p, Key: fmt.Append(nil, p), Value: []byte(value(p, w.written[p]))})
			w.written[p]++
		}
	}
	client := w.client()
	defer client.Close()
	require.NoError(w, client.ProduceSync(w.Context(), records...).FirstErr())
}

// values returns the input's values from one offset up to another, once each.
func values(from, to int64) map[string]int {
	want := map[string]int{}
	for p := range int32(partitions) {
		for offset := from; offset < to; offset++ {
			want[value(p, offset)] = 1
		}
	}
	return want
}

// found counts each value in a topic.
func (w *world) found(topic string) map[string]int {
	var left int64
	for _, p := range w.PartitionInfos(topic) {
		left += p.HighWatermark
	}
	client := w.client(kgo.ConsumeTopics(topic))
	defer client.Close()
	ctx, cancel := context.WithTimeout(w.Context(), patience)
	defer cancel()
	counts := map[string]int{}
	for left > 0 {
		fetches := client.PollFetches(ctx)
		require.NoError(w, fetches.Err())
		for r := range fetches.RecordsAll() {
			counts[string(r.Value)]++
			left--
		}
	}
	return counts
}

// foundAfterAFence requires the values of want, and at most one duplicate for each partition.
func (w *world) foundAfterAFence(topic string, want map[string]int) {
	w.Helper()
	found, duplicates := w.found(topic), 0
	for value, count := range found {
		found[value], duplicates = 1, duplicates+count-1
	}
	require.Equal(w, want, found)
	require.LessOrEqual(w, duplicates, partitions)
}

// committed returns the group's offsets, with 0 for none.
func (w *world) committed() (offsets [partitions]int64) {
	if info := w.GroupInfo(groupID); info != nil {
		for p, commit := range info.Commits[input] {
			if p < partitions {
				offsets[p] = commit.Offset
			}
		}
	}
	return offsets
}

// begin gives the group offset 0 everywhere, and has later faults spare the commit of that offset with which a member joins.
func (w *world) begin() {
	w.begun = true
	var offsets kadm.Offsets
	for p := range int32(partitions) {
		offsets.AddOffset(input, p, 0, -1)
	}
	require.NoError(w, kadm.NewClient(w.client()).CommitAllOffsets(w.Context(), groupID, offsets))
}

func all(offset int64) [partitions]int64 { return [...]int64{offset, offset, offset, offset} }

// fail answers requests of one kind with code, until the handle is removed.
func (w *world) fail(key kmsg.Key, topic string, code *kerr.Error, partitions ...int32) *kfake.FaultHandle {
	fault := kfake.Fault{Keys: []kmsg.Key{key}, Topic: topic, Partitions: partitions, Err: code, Count: -1}
	if key == kmsg.OffsetCommit && w.begun {
		first := map[string]kmsg.Request{} // of each session
		fault.When = func(r kmsg.Request) bool {
			commit := r.(*kmsg.OffsetCommitRequest)
			session := fmt.Sprint(commit.MemberID, commit.Generation)
			if first[session] == nil {
				first[session] = r
			}
			return first[session] != r
		}
	}
	return w.Fault(fault)
}

// stall keeps a topic's records unacknowledged, and their sender retrying.
func (w *world) stall(topic string) *kfake.FaultHandle {
	return w.fail(kmsg.Produce, topic, kerr.NotEnoughReplicas)
}

func copyTo(topic string) group.Transform {
	return func(_ context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		return []producer.Record{group.Copy(m, topic)}, nil
	}
}

// spec describes a member. The zero value copies the input, and never restarts.
type spec struct {
	transform  group.Transform
	mirror     bool // NewMirror stands in for the transform
	topics     []string
	tune       func(*sarama.Config)
	sender     *sarama.Config
	source     []group.Option
	pipeline   []pipeline.Option
	deadLetter pipeline.DeadLetterFunc
}

// onlyOnDrain leaves a member no commits but those of a rebalance or a stop.
var onlyOnDrain = []pipeline.Option{pipeline.WithCheckpointInterval(time.Hour)}

// member is a running pipeline.
type member struct {
	*world
	pipeline *pipeline.Pipeline
	log      testlog.Log
	cancel   context.CancelFunc
	done     chan struct{}
	err      error
	failure  *pawl.Error // set by fails
}

func (w *world) join(s spec) *member {
	m := &member{world: w, done: make(chan struct{})}
	cfg := sarama.NewConfig()
	cfg.Consumer.Group.Heartbeat.Interval = 50 * time.Millisecond
	cfg.Consumer.MaxWaitTime = 20 * time.Millisecond
	if s.tune != nil {
		s.tune(cfg)
	}
	if s.transform == nil {
		s.transform = copyTo(output)
	}
	if s.topics == nil {
		s.topics = []string{input}
	}
	opts := append([]group.Option{group.WithConfig(cfg), group.WithLogger(m.log.Logger())}, s.source...)
	source, err := group.NewSource(w.addrs, groupID, s.topics, s.transform, opts...)
	if s.mirror {
		source, err = group.NewMirror(w.addrs, groupID, s.topics, func(string) string { return output }, opts...)
	}
	require.NoError(w, err)
	m.pipeline, err = pipeline.New([]pipeline.Stream{{
		ID: "copy", Source: source, DeadLetter: s.deadLetter,
		Dial: pipeline.Brokers(w.addrs, s.sender),
	}}, append([]pipeline.Option{
		pipeline.WithLogger(m.log.Logger()), pipeline.WithMaxRestarts(0),
		pipeline.WithCheckpointInterval(10 * time.Millisecond), pipeline.WithBackoff(time.Millisecond, time.Millisecond),
	}, s.pipeline...)...)
	require.NoError(w, err)

	ctx, cancel := context.WithCancel(w.Context())
	m.cancel = cancel
	go func() {
		defer close(m.done)
		m.err = m.pipeline.Run(ctx)
	}()
	w.Cleanup(func() {
		<-m.done
		if w.Failed() {
			w.Log(m.log.With(""), m.err)
		}
	})
	return m
}

func (m *member) status() pipeline.Status { return m.pipeline.Status()[0] }

// until waits for a condition while the member runs.
func (m *member) until(what string, holds func() bool) {
	m.Helper()
	for deadline := time.After(patience); !holds(); {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-m.done:
			m.Fatalf("the member ended before %s: %v", what, m.err)
		case <-deadline:
			m.Fatalf("timed out before %s; the offsets are %v", what, m.committed())
		}
	}
}

func (m *member) untilCommitted(want [partitions]int64) {
	m.Helper()
	m.until(fmt.Sprint("the offsets were ", want), func() bool { return m.committed() == want })
}

func (m *member) untilAccepted(n uint64) {
	m.Helper()
	m.until(fmt.Sprint(n, " records were sent"), func() bool { return m.status().Sender.Accepted >= n })
}

func (m *member) untilLogged(text string, times int) {
	m.Helper()
	m.until("it logged "+text, func() bool { return len(m.log.With(text)) >= times })
}

func (m *member) wait() error {
	m.Helper()
	select {
	case <-m.done:
	case <-time.After(patience):
		m.Fatal("the member did not end")
	}
	return m.err
}

// stop requires a clean end.
func (m *member) stop() {
	m.Helper()
	m.cancel()
	require.Equal(m, context.Canceled, m.wait())
}

// fails waits for a terminal failure of this kind.
func (m *member) fails(code pawl.Code, verdict string, disposition classify.Disposition) {
	m.Helper()
	require.ErrorAs(m, m.wait(), &m.failure)
	err := m.failure
	assert.Equal(m, code, err.Code, err)
	assert.Equal(m, verdict, err.Verdict().Code, err)
	assert.Equal(m, disposition, err.Verdict().Disposition, err)
}
