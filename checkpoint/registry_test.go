package checkpoint_test

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/mocks"
)

const bareMetadataKey = "streamer.checkpoint.key.v2"

func tableStream(id string) checkpoint.Stream {
	return checkpoint.Stream{ID: id, Kind: "table", Source: "shop." + id, Destination: "main/" + id}
}

// registryWith returns a registry that holds streams at these positions.
func registryWith(t *testing.T, positions map[string]string) (*checkpoint.Registry, *mocks.Store) {
	t.Helper()
	store := mocks.NewStore()
	r := checkpoint.NewRegistry(store)
	for id, position := range positions {
		require.NoError(t, r.Add(t.Context(), tableStream(id), position))
	}
	return r, store
}

func listedPositions(t *testing.T, r *checkpoint.Registry) map[string]string {
	t.Helper()
	infos, err := r.List(t.Context())
	require.NoError(t, err)
	positions := make(map[string]string)
	for _, info := range infos {
		require.NoError(t, info.Err)
		positions[info.Stream.ID] = info.Position
	}
	return positions
}

func TestRegistryFollowsAStreamsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stream := t.Context(), tableStream("orders")
		r, _ := registryWith(t, map[string]string{"orders": "10"})
		expect := func(position string, epoch uint64) {
			t.Helper()
			info, err := r.Get(ctx, "orders")
			require.NoError(t, err)
			require.Equal(t, checkpoint.Info{Stream: stream, Position: position, Epoch: epoch, UpdatedAt: time.Now().UTC()}, info)
		}
		require.ErrorIs(t, r.Add(ctx, stream, "99"), checkpoint.ErrExists)
		expect("10", 1)

		time.Sleep(time.Minute)
		require.NoError(t, r.Reset(ctx, checkpoint.Stream{ID: "orders"}, "5"))
		expect("5", 2)
		require.NoError(t, r.Reset(ctx, checkpoint.Stream{ID: "orders", Destination: "spare/orders"}, ""))
		stream.Destination = "spare/orders"
		expect("", 3)

		require.NoError(t, r.Remove(ctx, "orders"))
		require.Empty(t, listedPositions(t, r))
		_, err := r.Get(ctx, "orders")
		for _, err := range []error{err, r.Remove(ctx, "orders"), r.Reset(ctx, stream, "")} {
			require.ErrorIs(t, err, checkpoint.ErrNotFound)
			require.ErrorIs(t, err, pawl.ErrCheckpointFailed)
		}

		stream.Kind = "view"
		require.NoError(t, r.Add(ctx, stream, ""))
		expect("", 5)
	})
}

func TestRegistryRefusesBadInputUnwritten(t *testing.T) {
	ctx, bad, long := t.Context(), tableStream("Orders"), strings.Repeat("x", 1<<20+1)
	r, store := registryWith(t, map[string]string{"orders": ""})
	_, err := r.Get(ctx, bad.ID)
	for _, err := range []error{
		err, r.Add(ctx, bad, ""), r.Reset(ctx, bad, ""), r.Remove(ctx, bad.ID),
		r.Add(ctx, tableStream("other"), long), r.Reset(ctx, tableStream("orders"), long),
	} {
		require.ErrorIs(t, err, checkpoint.ErrInvalid)
	}
	require.Equal(t, 1, store.Writes())
}

func TestRegistryListsPastDamage(t *testing.T) {
	r, store := registryWith(t, map[string]string{"c": "3", "a": "1", "b": "2"})
	store.Corrupt("b")
	infos, err := r.List(t.Context())
	require.NoError(t, err)
	require.Len(t, infos, 3)
	require.Equal(t, []string{"1", "b", "3"}, []string{infos[0].Position, infos[1].Stream.ID, infos[2].Position})
	require.ErrorIs(t, infos[1].Err, checkpoint.ErrCorrupt)

	_, err = r.Export(t.Context(), nil)
	require.ErrorIs(t, err, checkpoint.ErrCorrupt, "an export must not look complete")

	down := errors.New("down")
	store.FailReads(down)
	_, err = r.List(t.Context())
	require.ErrorIs(t, err, down)
}

func TestRegistryHonoursTheStoreTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := mocks.NewStore()
		defer store.HoldWrites()()
		start := time.Now()
		err := checkpoint.NewRegistry(store, checkpoint.WithStoreTimeout(3*time.Second)).Add(t.Context(), tableStream("a"), "")
		require.ErrorContains(t, err, "no answer within 3s")
		require.Equal(t, 3*time.Second, time.Since(start))
		require.ErrorContains(t, checkpoint.NewRegistry(store).Add(t.Context(), tableStream("a"), ""), "no answer within 10s")
	})
}

func TestExportLeavesOtherKeysAlone(t *testing.T) {
	r, _ := registryWith(t, map[string]string{"a": "\x00\xff", "fresh": "", "gone": "3"})
	require.NoError(t, r.Remove(t.Context(), "gone"))
	others := map[string]string{"schema": "s", bareMetadataKey + ".elsewhere": "9", bareMetadataKey + "0.a": "x"}
	given, want := maps.Clone(others), maps.Clone(others)
	given[bareMetadataKey+".a"], given[bareMetadataKey+".gone"] = "stale", "3"
	want[bareMetadataKey+".a"], want[bareMetadataKey+".fresh"] = "\x00\xff", ""

	got, err := r.Export(t.Context(), given)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.Equal(t, "stale", given[bareMetadataKey+".a"], "the caller's map is not written to")
}

func TestBareKeyIsAdoptedExactlyOnce(t *testing.T) {
	ctx := t.Context()
	r, _ := registryWith(t, map[string]string{"a": ""})
	metadata := map[string]string{bareMetadataKey: "500"}
	roundTrip := func(want map[string]string) {
		t.Helper()
		var err error
		metadata, err = r.Export(ctx, metadata)
		require.NoError(t, err)
		require.Equal(t, "500", metadata[bareMetadataKey])
		require.NoError(t, r.Import(ctx, metadata, "a"))
		require.Equal(t, want, listedPositions(t, r))
	}
	roundTrip(map[string]string{"a": "500"}) // an export before the first import hides nothing
	roundTrip(map[string]string{"a": "500"})
	require.NoError(t, r.Remove(ctx, "a"))
	roundTrip(map[string]string{})

	require.NoError(t, r.Add(ctx, tableStream("a"), ""))
	require.NoError(t, r.Import(ctx, metadata, "a"))
	require.Equal(t, map[string]string{"a": ""}, listedPositions(t, r))
	roundTrip(map[string]string{"a": ""})
}

func TestImport(t *testing.T) {
	const bare = bareMetadataKey
	type texts = map[string]string
	before := texts{"a": "1", "b": "2"}
	for name, tc := range map[string]struct {
		metadata  texts
		adoptInto string
		want      texts
		err       error
	}{
		"nothing":                     {want: before},
		"only the streams named":      {metadata: texts{bare + ".a": "\xff", "b": "x", bare + "0.b": "x"}, want: texts{"a": "\xff", "b": "2"}},
		"back to the start":           {metadata: texts{bare + ".a": ""}, want: texts{"a": "", "b": "2"}},
		"bare key adopted":            {metadata: texts{bare: "7"}, adoptInto: "b", want: texts{"a": "1", "b": "7"}},
		"no bare key to adopt":        {adoptInto: "b", want: before},
		"own key beats the bare key":  {metadata: texts{bare: "7", bare + ".b": ""}, adoptInto: "b", want: texts{"a": "1", "b": ""}},
		"leftover bare key ignored":   {metadata: texts{bare: "7", bare + ".a": "8"}, want: texts{"a": "8", "b": "2"}},
		"bare key with no name":       {metadata: texts{bare: "7"}, err: checkpoint.ErrInvalid},
		"bare key for unknown stream": {metadata: texts{bare: "7"}, adoptInto: "z", err: checkpoint.ErrNotFound},
		"unknown stream":              {metadata: texts{bare + ".a": "8", bare + ".z": "9"}, err: checkpoint.ErrNotFound},
		"bad id":                      {metadata: texts{bare + ".a": "8", bare + ".z-1": "9"}, err: checkpoint.ErrInvalid},
		"long position":               {metadata: texts{bare + ".a": "8", bare + ".b": strings.Repeat("x", 1<<20+1)}, err: checkpoint.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := registryWith(t, before)
			require.ErrorIs(t, r.Import(t.Context(), tc.metadata, tc.adoptInto), tc.err)
			if tc.err != nil {
				tc.want = before
			}
			require.Equal(t, tc.want, listedPositions(t, r))
		})
	}
}

func TestImportDoesNotGuessEvenWithOneStream(t *testing.T) {
	r, _ := registryWith(t, map[string]string{"only": ""})
	err := r.Import(t.Context(), map[string]string{bareMetadataKey: "7"}, "")
	require.ErrorContains(t, err, "name the stream that adopts it")
	require.Equal(t, map[string]string{"only": ""}, listedPositions(t, r))
}
