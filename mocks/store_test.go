package mocks_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/storetest"
	"github.com/pawl/pawl/mocks"
)

func TestStoreConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) checkpoint.Store { return mocks.NewStore() })
}

func TestStoreFailsUntilHealed(t *testing.T) {
	ctx, store, down := t.Context(), mocks.NewStore(), errors.New("down")
	store.FailReads(down)
	store.FailWrites(down)
	_, _, getErr := store.Get(ctx, "key")
	_, keysErr := store.Keys(ctx)
	_, putErr := store.Put(ctx, "key", nil, "")
	require.Equal(t, []error{down, down, down}, []error{getErr, keysErr, putErr})

	store.FailReads(nil)
	store.FailWrites(nil)
	_, _, err := store.Get(ctx, "key")
	require.ErrorIs(t, err, checkpoint.ErrNotFound)
	_, err = store.Put(ctx, "key", nil, "")
	require.NoError(t, err)
}

func TestStoreLosesOneReply(t *testing.T) {
	ctx, store, lost := t.Context(), mocks.NewStore(), errors.New("lost")
	store.LoseNextReply(lost)
	_, err := store.Put(ctx, "key", nil, "stale")
	require.ErrorIs(t, err, checkpoint.ErrConflict, "a refused write keeps its reply")
	_, err = store.Put(ctx, "key", []byte("stored"), "")
	require.ErrorIs(t, err, lost)

	value, version, err := store.Get(ctx, "key")
	require.NoError(t, err)
	require.Equal(t, "stored", string(value))
	_, err = store.Put(ctx, "key", nil, version)
	require.NoError(t, err)
	require.Equal(t, 2, store.Writes())
}

func TestStoreHoldsWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := mocks.NewStore()
		release := store.HoldWrites()
		defer release()
		go func() {
			_, err := store.Put(t.Context(), "patient", nil, "")
			assert.NoError(t, err)
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := store.Put(ctx, "hasty", nil, "")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Zero(t, store.Writes())

		release()
		synctest.Wait()
		require.Equal(t, 1, store.Writes())
	})
}
