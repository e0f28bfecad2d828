//go:build e2e && unix

package kafka

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

const (
	jobID          = "job"
	commitInterval = 100 * time.Millisecond
)

// job relays a feed to its topic as a user would: a sender, a checkpoint writer
// and a file store. The feed and the store outlive each run.
type job struct {
	feed
	t      *testing.T
	ctx    context.Context
	engine kafkaEngine
	client clientConfig
	opts   []producer.Option
	store  checkpoint.Store

	done chan struct{} // closes when the latest run has ended
	err  error         // of that run
}

func newJob(t *testing.T, c *kafkatest.Cluster, e kafkaEngine, topic string, length int64, opts ...producer.Option) *job {
	t.Helper()
	store, err := filestore.Open(t.TempDir())
	require.NoError(t, err)
	j := &job{
		feed: feed{cluster: c, topic: topic},
		t:    t, ctx: testContext(t), engine: e, store: store, opts: opts,
		client: clientConfig{addrs: c.Addrs(kafkatest.Plaintext)},
	}
	j.length.Store(length)
	return j
}

func parsePosition(position string) (int64, error) {
	return strconv.ParseInt(cmp.Or(position, "0"), 10, 64)
}

func (j *job) dial(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	logger := producer.WithLogger(testLogger(j.t).With("engine", j.engine.name))
	return j.engine.dial(ctx, j.client, append(append([]producer.Option{logger}, j.opts...), opts...)...)
}

// relay is one life of the job: from the checkpoint to the feed's end or a failure.
func (j *job) relay(ctx context.Context) (err error) {
	sender, err := j.dial(ctx)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, sender.Close(ctx)) }()
	stream := checkpoint.Stream{ID: jobID, Kind: "feed", Source: "numbers", Destination: j.topic}
	writer, err := checkpoint.Open(ctx, j.store, stream, sender, checkpoint.WithInterval(commitInterval))
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, writer.Close(ctx)) }()
	from, err := parsePosition(writer.Position())
	if err != nil {
		return err
	}
	return j.play(ctx, from, func(n int64, r producer.Record) error {
		// The mark is made even after a failed Send, which must not move the checkpoint.
		err := cmp.Or(sender.Send(ctx, r), writer.Mark(strconv.FormatInt(n, 10)))
		if cut, ok := errors.AsType[*producer.CutOffError](err); ok { // the broker was quicker than the feed
			return cut.First
		}
		return err
	})
}

// launch begins a run in the background.
func (j *job) launch(run func(context.Context) error) {
	done := make(chan struct{})
	j.done = done
	go func() {
		defer close(done)
		j.err = run(j.ctx)
	}()
	j.t.Cleanup(func() { <-done })
}

func (j *job) start() { j.launch(j.relay) }

func (j *job) wait() error {
	<-j.done
	return j.err
}

func (j *job) run() error {
	j.start()
	return j.wait()
}

// checkpoint reads the stored position.
func (j *job) checkpoint() int64 {
	j.t.Helper()
	info, err := checkpoint.NewRegistry(j.store).Get(j.t.Context(), jobID)
	if !errors.Is(err, checkpoint.ErrNotFound) {
		require.NoError(j.t, err)
	}
	n, err := parsePosition(info.Position)
	require.NoError(j.t, err)
	return n
}

// await waits for a condition that only the running job can bring about.
func (j *job) await(what string, holds func() bool) {
	j.t.Helper()
	for !holds() {
		select {
		case <-j.done:
			require.FailNow(j.t, "the run ended", "%s, waiting for %s: %v", j.engine.name, what, j.err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// advance waits until the checkpoint covers a record that is yet to be sent.
func (j *job) advance() {
	j.t.Helper()
	read := j.read.Load()
	j.await("progress", func() bool { return j.checkpoint() > read })
}

// keptThePromise asserts that the topic has all that the checkpoint covers.
func (j *job) keptThePromise() audit.Report {
	j.t.Helper()
	report := j.auditAt(j.t, j.checkpoint())
	j.t.Logf("%s: %v", j.engine.name, report)
	assert.Zero(j.t, report.Lost, j.engine.name)
	assert.Zero(j.t, report.Unexpected, j.engine.name)
	return report
}

// delivered asserts that the whole feed is in the topic and checkpointed, and
// that every key ends with its newest value.
func (j *job) delivered() audit.Report {
	j.t.Helper()
	assert.Equal(j.t, j.length.Load(), j.checkpoint(), j.engine.name)
	report := j.keptThePromise()
	assert.Zero(j.t, report.Stale, j.engine.name)
	return report
}

// finishUnharmed ends a running job, and asserts that it met no error and wrote
// every record once, in order.
func (j *job) finishUnharmed() {
	j.t.Helper()
	j.end()
	require.NoError(j.t, j.wait(), j.engine.name)
	n := j.length.Load()
	assert.Equal(j.t, audit.Report{Sent: n, Found: n}, j.delivered(), j.engine.name)
}

// resume runs a job again after a failure, and asserts that it makes up for it.
func (j *job) resume() {
	j.t.Helper()
	if j.length.Load() == endless {
		j.end()
	}
	require.NoError(j.t, j.run(), j.engine.name)
	j.delivered()
}

// jobs run side by side under one fault, each with a topic of its own.
type jobs []*job

// newJobs returns an endless job for each engine.
func newJobs(t *testing.T, c *kafkatest.Cluster, spec kafkatest.Topic, opts ...producer.Option) jobs {
	t.Helper()
	var js jobs
	for _, e := range engines {
		js = append(js, newJob(t, c, e, newTopic(t, c, spec), endless, opts...))
	}
	return js
}

func (js jobs) each(do func(*job)) {
	for _, j := range js {
		do(j)
	}
}

// start returns once every job has stored a checkpoint.
func (js jobs) start() {
	js.each((*job).start)
	js.each((*job).advance)
}

// fail waits for every job to fail in this way, short of what it has read.
func (js jobs) fail(want failure) {
	for _, j := range js {
		want.check(j.t, j.engine, j.wait())
		assert.Less(j.t, j.checkpoint(), j.read.Load(), j.engine.name)
	}
}
