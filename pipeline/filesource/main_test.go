package filesource_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/testsupport/logtest"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/filesource"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

const live = logtest.Live

// rig relays a folder's log to a mock cluster.
type rig struct {
	*logtest.Folder
	path       string
	cluster    *mocks.Cluster
	store      *mocks.Store
	deadLetter pipeline.DeadLetterFunc
	options    []pipeline.Option                 // of a set's pipeline
	pipeline   atomic.Pointer[pipeline.Pipeline] // the last to run
}

func newRig(t *testing.T) *rig {
	f := logtest.New(t)
	return &rig{Folder: f, path: f.Path(live), cluster: mocks.NewCluster(), store: mocks.NewStore()}
}

func inFolder(t *testing.T, test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t)) })
}

func withFile(t *testing.T, content string, test func(r *rig)) {
	t.Helper()
	inFolder(t, func(r *rig) {
		r.Add(live, content)
		test(r)
	})
}

func (r *rig) relay(ctx context.Context, opts ...filesource.Option) error {
	source, err := filesource.New(r.path, "logs", append(opts, filesource.WithLogger(r.Logger()))...)
	if err != nil {
		return err
	}
	return r.run(ctx, source)
}

// expect relays to the end, and checks what that adds to the topic.
func (r *rig) expect(want []string, opts ...filesource.Option) {
	r.Helper()
	before := len(r.values())
	require.NoError(r, r.relay(r.Context(), opts...))
	require.Equal(r, append([]string{}, want...), append([]string{}, r.values()[before:]...))
}

// follow relays until the returned function is called, which expects no failure.
func (r *rig) follow(opts ...filesource.Option) (stop func()) {
	cancel := background(r.Context(), func(ctx context.Context) error { return r.relay(ctx, append(opts, filesource.WithFollow())...) })
	r.pass(5 * time.Second)
	return func() {
		r.Helper()
		r.pass(time.Minute)
		require.ErrorIs(r, cancel(), context.Canceled)
	}
}

func (r *rig) config() tail.Config {
	return tail.Config{Path: r.path, Lines: lines.Config{MaxBytes: 1024}}
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) status() pipeline.SourceStatus { return r.pipeline.Load().Status()[0].Source }

func (r *rig) headers(i int) (values []string) {
	for _, record := range r.cluster.Records() {
		values = append(values, string(record.Headers[i].Value))
	}
	return values
}

func (r *rig) reset(position string) {
	require.NoError(r, checkpoint.NewRegistry(r.store).Reset(r.Context(), checkpoint.Stream{ID: "app"}, position))
}

func (r *rig) run(ctx context.Context, source pipeline.Source) error {
	stream := pipeline.Stream{ID: "app", Source: source, Destination: "mock", Dial: r.cluster.Dial, Store: r.store, DeadLetter: r.deadLetter}
	p, err := pipeline.New([]pipeline.Stream{stream}, pipeline.WithLogger(quiet))
	if err != nil {
		return err
	}
	r.pipeline.Store(p)
	return p.Run(ctx)
}

// background runs until the returned function cancels it.
func background(ctx context.Context, run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	return func() error {
		cancel()
		return <-done
	}
}

func (r *rig) values() (values []string) {
	for _, record := range r.cluster.Records() {
		values = append(values, string(record.Value))
	}
	return values
}

func (r *rig) position() string {
	info, err := checkpoint.NewRegistry(r.store).Get(r.Context(), "app")
	require.NoError(r, err)
	return info.Position
}

func (r *rig) shortPosition() string {
	short, err := tail.ShortPosition(r.position())
	require.NoError(r, err)
	return short
}

func (r *rig) requireFatal(err error, cause string) {
	r.Helper()
	require.ErrorContains(r, err, cause)
	assert.Equal(r, classify.Fatal, classify.Classify(err).Disposition)
}
