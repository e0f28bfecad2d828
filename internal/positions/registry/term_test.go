package registry_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/mocks"
)

func TestWriterIsFencedByAnotherWithTheSameEpoch(t *testing.T) {
	store, r := setUp()
	first := acquire(t, r)

	store.Store = mocks.NewStore() // as if the entry had been deleted by hand
	second := acquire(t, r)
	require.Equal(t, first.Info().Epoch, second.Info().Epoch)
	require.NoError(t, second.Commit(t.Context(), "1"))

	seen, err := r.Observe(t.Context(), orders)
	require.NoError(t, err)
	assert.False(t, first.Holds(seen))
	assert.ErrorIs(t, first.Commit(t.Context(), "100"), registry.ErrFenced)
	assert.Equal(t, "1", storedPosition(t, r))
}
