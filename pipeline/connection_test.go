package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

// withShared runs test on a SharedSender whose dials take a second. Whoever has joined leaves at the end.
func withShared(t *testing.T, test func(t *testing.T, cluster *mocks.Cluster, join func(verify bool) (*connection, error))) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster := mocks.NewCluster()
		shared := NewSharedSender(func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
			time.Sleep(time.Second)
			return cluster.Dial(ctx, opts...)
		})
		test(t, cluster, func(verify bool) (*connection, error) {
			c, err := shared.join(t.Context(), &settings{logger: slog.New(slog.DiscardHandler)}, verify)
			if err == nil {
				t.Cleanup(c.leave)
			}
			return c, err
		})
	})
}

func TestStreamsJoinOneConnectionUntilItHasFailed(t *testing.T) {
	withShared(t, func(t *testing.T, cluster *mocks.Cluster, join func(bool) (*connection, error)) {
		go func() { _, _ = join(false) }()
		first, err := join(false)
		require.NoError(t, err)
		time.Sleep(time.Minute)
		_, err = join(false)
		require.NoError(t, err)
		assert.Equal(t, 1, cluster.Dials())

		cluster.FailRecords(func(producer.Record) error { return errors.New("it has failed") })
		require.Error(t, errors.Join(first.root.Send(t.Context(), producer.Record{Topic: "t"}), first.root.SnapshotState(t.Context())))
		second, err := join(false)
		require.NoError(t, err)
		assert.NotSame(t, first, second)
	})
}

func TestStandbysShareTheProofThatADialWorksForFiveSeconds(t *testing.T) {
	withShared(t, func(t *testing.T, cluster *mocks.Cluster, join func(bool) (*connection, error)) {
		_, err := join(true)
		require.NoError(t, err)
		down := errors.New("it is down")
		cluster.FailDials(down)
		time.Sleep(5*time.Second - 1)
		_, err = join(true)
		require.NoError(t, err)
		time.Sleep(time.Nanosecond)
		for range 2 {
			_, err = join(true)
			require.ErrorIs(t, err, down)
		}
		assert.Equal(t, 2, cluster.Dials())
	})
}

func TestLaterDialsKeepTheirContextUntilOneIsGivenUp(t *testing.T) {
	var d dialContexts
	defer d.end()
	d.next(t.Context())
	second := d.next(t.Context())
	assert.Same(t, second.ctx, d.next(t.Context()).ctx)
	second.cancel()
	assert.NoError(t, d.next(t.Context()).ctx.Err())
}
