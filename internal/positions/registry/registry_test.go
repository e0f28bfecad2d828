package registry_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/registry"
)

func TestOpeningForAnotherSourceOrDestinationNamesBoth(t *testing.T) {
	for _, tc := range []struct {
		kind, source, destination string
		want                      []string
	}{
		{"file", "/refunds", "main/orders", []string{`"/orders"`, `"/refunds"`}},
		{"table", "/orders", "main/orders", []string{`"file"`, `"table"`}},
		{"file", "/orders", "spare/orders", []string{`"main/orders"`, `"spare/orders"`}},
		{"file", "/orders\x00", "x", []string{`"/orders"`, `"/orders\x00"`, `"main/orders", not "x"`}},
	} {
		ctx := t.Context()
		_, r := setUp()
		lease := acquire(t, r)
		other := registry.Stream{ID: "orders", Kind: tc.kind, Source: tc.source, Destination: tc.destination}
		_, err := r.Acquire(ctx, other)
		requireFailure(t, err, registry.ErrMismatch, classify.Fatal)
		for _, want := range append(tc.want, "`pawl streams remove orders`") {
			require.ErrorContains(t, err, want)
		}
		require.NoError(t, lease.Commit(ctx, "10"), "the rightful writer carries on")

		require.NoError(t, r.Remove(ctx, "orders"))
		lease, err = r.Acquire(ctx, other)
		require.NoError(t, err, "the way out works")
		require.Empty(t, lease.Info().Position)
	}
}

func TestStreamWithoutIdentitiesIsRefused(t *testing.T) {
	_, r := setUp()
	for _, s := range []registry.Stream{{ID: "a", Source: "s"}, {ID: "a", Destination: "d"}} {
		_, err := r.Acquire(t.Context(), s)
		requireFailure(t, err, registry.ErrInvalid, classify.Fatal)
		requireFailure(t, r.Add(t.Context(), s, ""), registry.ErrInvalid, classify.Fatal)
	}
}

func TestChecksStateTheRule(t *testing.T) {
	for _, id := range []string{"a", "a1_", "a09", "con", strings.Repeat("z", 128)} {
		require.NoError(t, registry.CheckID(id))
	}
	for _, id := range []string{"", "1a", "_a", "A", "aB", "a-b", "a.b", "a\n", "é", strings.Repeat("z", 129), strings.Repeat("z", 1<<20)} {
		err := registry.CheckID(id)
		requireFailure(t, err, registry.ErrInvalid, classify.Fatal)
		require.ErrorContains(t, err, "[a-z][a-z0-9_]* and be at most 128 bytes")
		require.Less(t, len(err.Error()), 300)
	}
	require.NoError(t, registry.CheckPosition(strings.Repeat("x", 1<<20)))
	require.ErrorContains(t, registry.CheckPosition(strings.Repeat("x", 1<<20+1)), "1 MiB")
	require.NoError(t, registry.CheckStream(registry.Stream{ID: "a", Source: strings.Repeat("x", 64<<10), Destination: "d"}))
	require.ErrorContains(t, registry.CheckStream(registry.Stream{ID: "a", Source: strings.Repeat("x", 64<<10+1)}), "64 KiB")
}
