package sender

import (
	"context"
	"flag"
	"fmt"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"go.uber.org/goleak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/producer"
)

const (
	// patience bounds every wait for something that must happen.
	patience = 30 * time.Second
	// slack is added to each promised time, for a loaded machine. It stays well
	// below the timeouts that a broken engine would run into.
	slack = 3 * time.Second
	tick  = 10 * time.Millisecond

	// metricsTicker is the one goroutine that sarama's metrics start for the whole process.
	metricsTicker = "github.com/rcrowley/go-metrics.(*meterArbiter).tick"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so the number of cores is no guide. -parallel still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction(metricsTicker))
}

// fixture is one test's cluster and engine. When the test ends, it checks that the
// senders have left no socket and no goroutine.
type fixture struct {
	*cluster
	engine kafkaEngine
	ctx    context.Context
	log    testlog.Log
}

// eachEngine runs test on each engine, beside the other tests.
func eachEngine(t *testing.T, test func(*testing.T, *fixture), opts ...kfake.Opt) {
	t.Parallel()
	for _, e := range []kafkaEngine{saramaEngine, franzEngine} {
		t.Run(e.name, func(t *testing.T) { test(t, on(t, e, opts...)) })
	}
}

// on starts a test of one engine, beside the other tests.
func on(t *testing.T, e kafkaEngine, opts ...kfake.Opt) *fixture {
	t.Parallel()
	f := &fixture{cluster: newCluster(t, opts...), engine: e}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	f.ctx = ctx
	// Goroutines inherit this label, which tells them from those of other tests.
	pprof.SetGoroutineLabels(pprof.WithLabels(ctx, pprof.Labels("test", t.Name())))
	t.Cleanup(func() {
		cancel()
		if t.Failed() {
			t.Log(f.logged())
			return
		}
		f.requireNoSocket()
		f.requireNoGoroutine()
	})
	return f
}

func (f *fixture) requireNoSocket() {
	f.t.Helper()
	f.eventually("every socket is closed", func() bool {
		open, _ := f.sockets()
		return open == 0
	})
}

// requireNoGoroutine allows those that run in one of the functions except.
func (f *fixture) requireNoGoroutine(except ...string) {
	f.t.Helper()
	except = append(except, "testing.tRunner", "kfake.", metricsTicker)
	for deadline := time.Now().Add(slack); ; time.Sleep(5 * tick) {
		var profile, left strings.Builder
		require.NoError(f.t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	stacks:
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			for _, name := range except {
				if strings.Contains(stack, name) {
					continue stacks
				}
			}
			if strings.Contains(stack, fmt.Sprintf(`"test":%q`, f.t.Name())) {
				left.WriteString(stack + "\n")
			}
		}
		if left.Len() == 0 {
			return
		}
		require.True(f.t, time.Now().Before(deadline), "goroutines are left:\n%s", &left)
	}
}

func (f *fixture) tryDial(ctx context.Context, c client, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	return f.engine.dial(ctx, f.ListenAddrs(), c, append([]producer.Option{producer.WithLogger(f.log.Logger())}, opts...)...)
}

// dial returns a sender that is aborted when the test ends.
func (f *fixture) dial(c client, opts ...producer.Option) *producer.NonTransactionalSender {
	f.t.Helper()
	s, err := f.tryDial(f.ctx, c, opts...)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = s.Close(ended()) })
	return s
}

// numbered is a record whose key and value are i.
func numbered(topic string, i int) producer.Record {
	text := []byte(strconv.Itoa(i))
	return producer.Record{Topic: topic, Key: text, Value: text, Metadata: i}
}

// at is a numbered record for a manual partitioner.
func at(partition int32, i int) producer.Record {
	r := numbered(topic, i)
	r.Partition = partition
	return r
}

// send sends the numbered records from..to-1.
func (f *fixture) send(s *producer.NonTransactionalSender, topic string, from, to int) {
	f.t.Helper()
	for i := from; i < to; i++ {
		require.NoError(f.t, s.Send(f.ctx, numbered(topic, i)))
	}
}

// deliver is send, and waits for the acknowledgements.
func (f *fixture) deliver(s *producer.NonTransactionalSender, topic string, from, to int) {
	f.t.Helper()
	f.send(s, topic, from, to)
	require.NoError(f.t, s.SnapshotState(f.ctx))
}

// attempt sends r and returns what the barrier after it says.
func (f *fixture) attempt(s *producer.NonTransactionalSender, r producer.Record) error {
	_ = s.Send(f.ctx, r) // the barrier has any error too
	return s.SnapshotState(f.ctx)
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(tick) {
		require.True(f.t, time.Now().Before(deadline), "still waiting until %s", what)
	}
}

func (f *fixture) await(what string, event <-chan struct{}) {
	f.t.Helper()
	select {
	case <-event:
	case <-f.ctx.Done():
		require.FailNow(f.t, "still waiting until "+what)
	}
}

// within fails the test if call takes longer than promised.
func (f *fixture) within(promised time.Duration, call func()) {
	f.t.Helper()
	start := time.Now()
	call()
	assert.Less(f.t, time.Since(start), promised+slack)
}

func (f *fixture) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, d)
	f.t.Cleanup(cancel)
	return ctx
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// place is where a failure says that it happened.
type place struct {
	Topic     string
	Partition int32
}

// requireFailure checks that err is the sender's, with this verdict.
func requireFailure(t *testing.T, err error, category classify.Category, disposition classify.Disposition, code string) place {
	t.Helper()
	require.ErrorIs(t, err, pawl.ErrProduceDataFailed)
	var failure *pawl.Error
	require.ErrorAs(t, err, &failure)
	v := classify.Classify(err)
	require.Equal(t, fmt.Sprint(category, disposition, " ", code), fmt.Sprint(v.Category, v.Disposition, " ", v.Code), "%v", err)
	return place{failure.Topic, failure.Partition}
}

// logged returns all that the senders have logged.
func (f *fixture) logged() string { return strings.Join(f.log.With(""), "\n") }

// results collects what the result callback hears.
type results struct {
	mu  sync.Mutex
	all []producer.Result
}

func (r *results) option() producer.Option {
	return producer.WithResultCallback(func(result producer.Result) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.all = append(r.all, result)
	})
}

// byNumber returns the results of the numbered records 0 to n-1, which must have one each.
func (r *results) byNumber(t *testing.T, n int) []producer.Result {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	require.Len(t, r.all, n)
	sorted := make([]producer.Result, n)
	for _, result := range r.all {
		i := result.Metadata.(int)
		require.Nil(t, sorted[i].Metadata, "record %d has two results", i)
		sorted[i] = result
	}
	return sorted
}
