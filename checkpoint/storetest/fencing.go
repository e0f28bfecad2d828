package storetest

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/positions/registry"
)

// The checks in this file run the registry on the store, as a writer would.

// patience is the store timeout, long enough for a busy test machine.
const patience = time.Minute

var orders = registry.Stream{ID: "orders", Kind: "kafka", Source: "cluster/orders", Destination: "sink"}

func acquire(t *testing.T, r *registry.Registry, stream registry.Stream) *registry.Lease {
	t.Helper()
	lease, err := r.Acquire(t.Context(), stream)
	require.NoError(t, err)
	return lease
}

func streamsKeepTheirOwnPositions(t *testing.T, s checkpoint.Store) {
	r := registry.New(s, patience)
	positions := map[registry.Stream][]string{
		orders: {"", "orders,0:10,1:10", "orders,0:25,1:12"},
		{ID: "east", Kind: "file", Source: "/east", Destination: "sink"}:         {"", "100", "200"},
		{ID: "west", Kind: "file", Source: "/west\xff", Destination: "sink\x00"}: {"", "\x00", "\xff\xfe\n"},
	}
	for turn := range 3 {
		for stream, own := range positions {
			lease := acquire(t, r, stream)
			require.Equal(t, own[turn], lease.Info().Position, "stream %s must resume from its own position", stream.ID)
			if turn+1 < len(own) {
				require.NoError(t, lease.Commit(t.Context(), own[turn+1]))
			}
		}
	}
}

func largestStreamFits(t *testing.T, s checkpoint.Store) {
	// Quotes grow the most when an entry is encoded.
	identity, position := strings.Repeat(`"`, registry.MaxIdentityBytes), strings.Repeat(`"`, registry.MaxPositionBytes)
	stream := registry.Stream{ID: strings.Repeat("z", registry.MaxIDBytes), Kind: identity, Source: identity, Destination: identity}
	r := registry.New(s, patience)
	require.NoError(t, r.Add(t.Context(), stream, position))
	info, err := r.Get(t.Context(), stream.ID)
	require.NoError(t, err)
	require.True(t, info.Stream == stream && info.Position == position, "a stream at every limit must come back whole")
}

func everyNewEpochFences(t *testing.T, s checkpoint.Store) {
	r, ctx := registry.New(s, patience), t.Context()
	var epoch uint64
	for _, rival := range []struct {
		name     string
		act      func() error
		position string
	}{
		{"opening", func() error { _, err := r.Acquire(ctx, orders); return err }, "mine"},
		{"resetting", func() error { return r.Reset(ctx, orders, "reset") }, "reset"},
		{"removing", func() error { return r.Remove(ctx, orders.ID) }, ""},
	} {
		old := acquire(t, r, orders)
		require.Greater(t, old.Info().Epoch, epoch, "an epoch must never be used again")
		require.NoError(t, old.Commit(ctx, "mine"))
		require.NoError(t, rival.act())
		require.ErrorIs(t, old.Commit(ctx, "late"), checkpoint.ErrFenced, "%s a stream must fence its writer", rival.name)

		next := acquire(t, r, orders)
		require.Equal(t, rival.position, next.Info().Position, "after %s, the fenced commit must have changed nothing", rival.name)
		require.Greater(t, next.Info().Epoch, old.Info().Epoch, "an epoch must never be used again")
		epoch = next.Info().Epoch
	}
}

// busyWriterIsFenced needs a store in which a writer that hardly pauses does
// not starve everyone else.
func busyWriterIsFenced(t *testing.T, s checkpoint.Store) {
	r := registry.New(s, patience)
	lease := acquire(t, r, orders)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()

	var stopped error
	busy := make(chan struct{})
	writer.Go(func() {
		for n := 0; stopped == nil; n++ {
			stopped = lease.Commit(ctx, strconv.Itoa(n))
			if n == 0 {
				close(busy)
			}
			time.Sleep(time.Millisecond)
		}
	})
	<-busy
	require.NoError(t, r.Reset(ctx, orders, "reset"), "a reset must get in between a writer's commits")
	writer.Wait()
	require.ErrorIs(t, stopped, checkpoint.ErrFenced)
	require.Equal(t, "reset", acquire(t, r, orders).Info().Position, "no commit may land after the reset")
}
