//go:build e2e && unix

package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/pgtest"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func openWriter(t *testing.T, store checkpoint.Store, stream checkpoint.Stream) *checkpoint.Writer {
	t.Helper()
	sender, _ := mocks.NewProducer(t)
	writer, err := checkpoint.Open(t.Context(), store, stream, sender)
	require.NoError(t, err)
	t.Cleanup(func() { _ = writer.Close(context.Background()) })
	return writer
}

func TestStreamsTakeTurns(t *testing.T) {
	formats := map[checkpoint.Stream]string{
		orders: "%d",
		{ID: "refunds", Kind: "file", Source: "/data/refunds.jsonl", Destination: "cluster/orders"}: "%d000",
		{ID: "mirror", Kind: "kafka", Source: "old/orders", Destination: "cluster/orders"}:          "orders,0:%d,1:10",
	}
	for _, backend := range backends {
		t.Run(backend.name, func(t *testing.T) {
			state, last := backend.newState(t), map[string]string{}
			for turn := range 3 {
				for stream, format := range formats {
					writer := openWriter(t, open(t, state), stream)
					require.Equal(t, last[stream.ID], writer.Position())
					last[stream.ID] = fmt.Sprintf(format, 10+turn)
					require.NoError(t, errors.Join(writer.Mark(last[stream.ID]), writer.Close(t.Context())))
				}
			}
		})
	}
}

func TestIdleWritersAreInterrupted(t *testing.T) {
	var writers []*checkpoint.Writer
	for _, backend := range backends {
		state := backend.newState(t)
		reset, removed := checkpoint.Stream{ID: "reset", Source: "s", Destination: "d"}, checkpoint.Stream{ID: "removed", Source: "s", Destination: "d"}
		writers = append(writers, openWriter(t, open(t, state), reset), openWriter(t, open(t, state), removed))
		operator := checkpoint.NewRegistry(open(t, state))
		require.NoError(t, operator.Reset(t.Context(), reset, ""))
		require.NoError(t, operator.Remove(t.Context(), removed.ID))
		require.NoError(t, operator.Add(t.Context(), removed, ""))
	}
	for _, writer := range writers {
		select {
		case <-writer.Failed():
			require.ErrorIs(t, writer.Err(), checkpoint.ErrFenced)
		case <-time.After(patience):
			require.FailNow(t, "an idle writer did not notice that it is fenced")
		}
	}
}

// counter is a job that sends the numbers from 1 up, and checkpoints each.
type counter struct {
	t        *testing.T
	store    checkpoint.Store
	kafka    *mocks.Cluster
	flushed  atomic.Int64 // the highest position that Flush has vouched for
	failures atomic.Int64
}

// run reopens the stream after each failure, until ctx ends.
func (c *counter) run(ctx context.Context) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		err := c.attempt(ctx)
		if ctx.Err() != nil {
			return
		}
		assert.ErrorIs(c.t, err, pawl.ErrCheckpointFailed)
		assert.Equal(c.t, classify.Retriable, classify.Classify(err).Disposition, "%v", err)
		c.failures.Add(1)
	}
}

func (c *counter) attempt(ctx context.Context) error {
	sender, err := c.kafka.Dial(ctx)
	if err != nil {
		return err
	}
	defer sender.Close(context.WithoutCancel(ctx))
	writer, err := checkpoint.Open(ctx, c.store, orders, sender)
	if err != nil {
		return err
	}
	defer writer.Close(ctx)

	n, err := strconv.ParseInt("0"+writer.Position(), 10, 64)
	assert.GreaterOrEqual(c.t, n, c.flushed.Load(), "a stored position was lost")
	for err == nil && ctx.Err() == nil {
		n++
		text := strconv.FormatInt(n, 10)
		err = errors.Join(sender.Send(ctx, producer.Record{Topic: "orders", Value: []byte(text)}), writer.Mark(text), writer.Flush(ctx))
		if err == nil {
			c.flushed.Store(n)
		}
	}
	return err
}

func TestPostgreSQLRestartsMidRun(t *testing.T) {
	server := pgtest.Start(t)
	c := &counter{t: t, store: open(t, server.NewDatabase(t)), kafka: mocks.NewCluster()}
	ctx, stop := context.WithCancel(t.Context())
	var job sync.WaitGroup
	defer job.Wait()
	defer stop()
	job.Go(func() { c.run(ctx) })
	awaitRise := func(n *atomic.Int64, by int64) {
		t.Helper()
		target := n.Load() + by
		require.Eventually(t, func() bool { return n.Load() >= target }, patience, time.Millisecond)
	}

	for _, halt := range []func(testing.TB){server.Stop, server.Crash, server.Stop, server.Crash} {
		awaitRise(&c.flushed, 50)
		halt(t)
		awaitRise(&c.failures, 2)
		server.Restart(t)
	}
	awaitRise(&c.flushed, 50)
	stop()
	job.Wait()

	stored := number(t, storedPosition(t, c.store, orders.ID))
	require.GreaterOrEqual(t, int64(stored), c.flushed.Load())
	inKafka := map[string]bool{}
	for _, record := range c.kafka.Records() {
		inKafka[string(record.Value)] = true
	}
	for n := 1; n <= stored; n++ {
		require.True(t, inKafka[strconv.Itoa(n)], "record %d is behind the checkpoint and not in Kafka", n)
	}
}
