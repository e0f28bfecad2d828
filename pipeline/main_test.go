package pipeline_test

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type readFunc = func(ctx context.Context, from string, out *pipeline.Output) error

// rig is one stream on mocks. Its records are numbered, and the position n covers
// those below n. Every commit is checked against the promise.
type rig struct {
	pipeline.Stream
	t        *testing.T
	cluster  *mocks.Cluster
	store    *mocks.Store
	log      testlog.Log
	pipeline *pipeline.Pipeline

	mu   sync.Mutex
	dead []int
}

func inBubble(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, "orders")) })
}

func newRig(t *testing.T, id string) *rig {
	r := &rig{t: t, cluster: mocks.NewCluster(), store: mocks.NewStore()}
	r.Stream = pipeline.Stream{ID: id, Source: pipeline.Source{Identity: "rows"}, Destination: "mock", Dial: r.cluster.Dial, Store: r.store}
	r.Source.Confirm = func(_ context.Context, position string) error {
		if n, err := strconv.Atoi(position); err == nil {
			assert.Empty(t, r.missingBelow(n), "position %d covers records that are nowhere", n)
		}
		return nil
	}
	return r
}

func numbered(i int) producer.Record {
	return producer.Record{Topic: "orders", Key: []byte("secret"), Value: []byte(strconv.Itoa(i)), Timestamp: time.Unix(1, 0)}
}

func number(r producer.Record) int {
	i, _ := strconv.Atoi(string(bytes.TrimRight(r.Value, " ")))
	return i
}

// count sends the records below n, and marks after every so many.
func count(n, markEvery int) readFunc { return countOf(n, markEvery, numbered) }

func countOf(n, markEvery int, record func(int) producer.Record) readFunc {
	return func(ctx context.Context, from string, out *pipeline.Output) error {
		start, _ := strconv.Atoi(from)
		for i := start; i < n; i++ {
			if err := out.SendAt(ctx, record(i), pipeline.Locator{Name: "row", Number: int64(i)}); err != nil {
				return err
			}
			if (i+1)%markEvery == 0 || i == n-1 {
				if err := out.Mark(strconv.Itoa(i + 1)); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// thenIdle keeps a source open after it has sent everything.
func thenIdle(read readFunc) readFunc {
	return func(ctx context.Context, from string, out *pipeline.Output) error {
		if err := read(ctx, from, out); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}
}

func (r *rig) keepDeadLetters() {
	r.DeadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.dead = append(r.dead, number(d.Record))
		return nil
	}
}

// refuse makes the cluster answer the given records with err.
func (r *rig) refuse(err error, numbers ...int) {
	r.cluster.FailRecords(func(record producer.Record) error {
		if slices.Contains(numbers, number(record)) {
			return err
		}
		return nil
	})
}

func (r *rig) missingBelow(n int) (missing []int) {
	found := map[int]bool{}
	for _, record := range r.cluster.Records() {
		found[number(record)] = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range n {
		if !found[i] && !slices.Contains(r.dead, i) {
			missing = append(missing, i)
		}
	}
	return missing
}

// start runs the stream in the background, until it ends or all of it is blocked.
func (r *rig) start(ctx context.Context, read readFunc, opts ...pipeline.Option) <-chan error {
	r.t.Helper()
	r.Source.Read = read
	var err error
	r.pipeline, err = pipeline.New([]pipeline.Stream{r.Stream}, append(opts, pipeline.WithLogger(r.log.Logger()))...)
	require.NoError(r.t, err)
	done := make(chan error, 1)
	go func() { done <- r.pipeline.Run(ctx) }()
	synctest.Wait()
	return done
}

func (r *rig) run(read readFunc, opts ...pipeline.Option) error {
	r.t.Helper()
	err := <-r.start(r.t.Context(), read, opts...)
	assert.Empty(r.t, r.log.With("secret"))
	return err
}

func (r *rig) status() pipeline.Status { return r.pipeline.Status()[0] }

func (r *rig) info() checkpoint.Info {
	r.t.Helper()
	info, err := checkpoint.NewRegistry(r.store).Get(r.t.Context(), r.ID)
	require.NoError(r.t, err)
	return info
}
