package keeper

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/mocks"
)

// unreadable is a store whose reads fail with err, if that is set.
type unreadable struct {
	registry.Store
	err error
}

func (s *unreadable) Get(ctx context.Context, key string) (value []byte, version string, err error) {
	if s.err != nil {
		return nil, "", s.err
	}
	return s.Store.Get(ctx, key)
}

func TestAttemptIsNotOpenedUnlessItsWritesAreSettled(t *testing.T) {
	store, stream := &unreadable{Store: mocks.NewStore()}, registry.Stream{ID: "orders", Source: "rows", Destination: "orders"}
	k := Keeper{Registry: registry.New(store, time.Second)}
	require.NoError(t, k.Do(t.Context(), stream, lifecycle.UseStore{Op: lifecycle.OpAcquire, Opens: true}).Err)
	store.err = errors.New("the store is down")
	assert.ErrorIs(t, k.Do(t.Context(), stream, lifecycle.UseStore{Op: lifecycle.OpSettle, Opens: true}).Err, store.err)
}

func TestSenderThatEndedCleanlyIsNotLeftToBeFenced(t *testing.T) {
	k, stream := Keeper{Registry: registry.New(mocks.NewStore(), time.Second)}, registry.Stream{ID: "orders", Source: "rows", Destination: "orders"}
	var senders fence.Senders
	senders.Dialled("main", 7)
	assert.True(t, k.Do(t.Context(), stream, lifecycle.UseStore{Op: lifecycle.OpAcquire, Opens: true, Senders: senders}).Entry.Senders.Lists(7))
	senders.Ended(false)
	assert.False(t, k.Do(t.Context(), stream, lifecycle.UseStore{Op: lifecycle.OpRelease, Senders: senders}).Entry.Senders.Lists(7))
}
