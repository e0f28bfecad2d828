package registry_test

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/mocks"
)

func observe(t *testing.T, r *registry.Registry) registry.Sighting {
	t.Helper()
	seen, err := r.Observe(t.Context(), orders)
	require.NoError(t, err)
	return seen
}

func claim(t *testing.T, r *registry.Registry, holder string, lease time.Duration) *registry.Lease {
	t.Helper()
	held, _, err := r.Claim(t.Context(), orders, registry.Claim{Holder: holder, Lease: lease, Version: observe(t, r).Version})
	require.NoError(t, err)
	return held
}

// A standby takes a free stream at once, without waiting for any lease to run out.
func TestStreamIsFreeOnlyIfNobodyCanBeWriting(t *testing.T) {
	ctx := t.Context()
	for name, test := range map[string]struct {
		history func(*registry.Registry)
		free    bool
		holder  string
	}{
		"new":            {func(*registry.Registry) {}, true, ""},
		"added":          {func(r *registry.Registry) { _ = r.Add(ctx, orders, "") }, true, ""},
		"released":       {func(r *registry.Registry) { _ = claim(t, r, "a", time.Minute).Release(ctx, fence.Senders{}, false) }, true, ""},
		"held":           {func(r *registry.Registry) { claim(t, r, "a", time.Minute) }, false, "a"},
		"held, nameless": {func(r *registry.Registry) { acquire(t, r) }, false, ""},
		"reset":          {func(r *registry.Registry) { acquire(t, r); _ = r.Reset(ctx, orders, "") }, false, ""},
		"added again": {func(r *registry.Registry) {
			claim(t, r, "a", time.Minute)
			_ = r.Remove(ctx, orders.ID)
			_ = r.Add(ctx, orders, "")
		}, false, ""},
	} {
		_, r := setUp()
		test.history(r)
		seen := observe(t, r)
		assert.Equal(t, test.free, seen.Free, name)
		assert.Equal(t, test.holder, seen.Holder, name)
	}
}

func TestStoredLeaseIsNeverShorterThanTheHolders(t *testing.T) {
	for lease, want := range map[time.Duration]time.Duration{0: 0, time.Second: time.Second, time.Second + 1: 1001 * time.Millisecond} {
		_, r := setUp()
		claim(t, r, "a", lease)
		assert.Equal(t, want, observe(t, r).Lease)
	}
}

func TestHolderLooksAliveForAWhileAfterEachWrite(t *testing.T) {
	for lease, while := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Minute: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			_, r := setUp()
			held := claim(t, r, "a", lease)
			for range 2 {
				time.Sleep(while - 1)
				assert.True(t, observe(t, r).Alive)
				time.Sleep(time.Nanosecond)
				assert.False(t, observe(t, r).Alive)
				require.NoError(t, held.Renew(t.Context()))
			}
		})
	}
}

func TestWatchingRefusesAnotherJobsStream(t *testing.T) {
	_, r := setUp()
	acquire(t, r)
	_, err := r.Observe(t.Context(), registry.Stream{ID: orders.ID, Kind: orders.Kind, Source: orders.Source})
	require.NoError(t, err, "the destination is not known yet")
	_, err = r.Observe(t.Context(), registry.Stream{ID: orders.ID, Kind: orders.Kind, Source: "/refunds"})
	requireFailure(t, err, registry.ErrMismatch, classify.Fatal)
}

func TestLeaseKnowsItsOwnTermAndWhenThatHasEnded(t *testing.T) {
	store, r := setUp()
	first := acquire(t, r)
	own := observe(t, r)
	assert.True(t, first.Holds(own))
	require.NoError(t, first.Check(t.Context()))

	store.getErr = context.DeadlineExceeded
	require.NoError(t, first.Check(t.Context()), "the store is merely down")
	store.getErr = nil

	acquire(t, r)
	assert.False(t, first.Holds(observe(t, r)))
	requireFailure(t, first.Check(t.Context()), registry.ErrFenced, classify.Fatal)
	assert.False(t, first.Holds(own), "as from a restored backup")
}

func TestSaveTriesAFewTimesIfFailuresAreQuick(t *testing.T) {
	for took, want := range map[time.Duration]int{0: 3, 600 * time.Millisecond: 2, 2 * time.Second: 1} {
		synctest.Test(t, func(t *testing.T) {
			store, r := setUp()
			lease, tries, start := acquire(t, r), 0, time.Now()
			store.onPut = func(func() (string, error)) (string, error) {
				tries++
				time.Sleep(took)
				return "", errLost
			}
			require.ErrorIs(t, lease.Save(t.Context(), "10"), errLost)
			assert.Equal(t, want, tries)
			paused := time.Since(start) - time.Duration(tries)*took
			assert.GreaterOrEqual(t, paused, time.Duration(tries-1)*65*time.Millisecond)
			assert.LessOrEqual(t, paused, time.Duration(tries-1)*130*time.Millisecond)
		})
	}
}

func TestUnansweredCommitCannotLandOnceItIsSettled(t *testing.T) {
	store, r := setUp()
	lease := acquire(t, r)
	var late func() (string, error)
	store.onNextPut(func(put func() (string, error)) (string, error) { late = put; return "", errLost })
	require.Error(t, lease.Commit(t.Context(), "10"))
	store.onNextPut(func(func() (string, error)) (string, error) { return "", errLost })
	require.Error(t, lease.Renew(t.Context()))

	store.getErr = errLost
	require.ErrorIs(t, lease.Settle(t.Context()), errLost)
	store.getErr = nil
	require.NoError(t, lease.Settle(t.Context()))
	assert.Equal(t, "10", lease.Info().Position)
	_, err := late()
	require.ErrorIs(t, err, registry.ErrConflict)

	version := observe(t, r).Version
	require.NoError(t, lease.Settle(t.Context()))
	assert.Equal(t, version, observe(t, r).Version, "nothing is in doubt now")
}

func TestSenderIsAnnouncedOnce(t *testing.T) {
	_, r := setUp()
	lease := acquire(t, r)
	var senders fence.Senders
	senders.Dialled("main", 7)
	require.NoError(t, lease.Announce(t.Context(), senders))
	seen := observe(t, r)
	assert.True(t, seen.Senders.Lists(7))
	require.NoError(t, lease.Announce(t.Context(), senders))
	assert.Equal(t, seen.Version, observe(t, r).Version)
}

func TestStoresAnswerCountsThoughItComesAsTheDeadlinePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, r := setUp()
		store.afterGet = func() { time.Sleep(timeout + time.Millisecond) }
		_, err := r.Get(t.Context(), orders.ID)
		requireFailure(t, err, registry.ErrNotFound, classify.Fatal)
	})
}

func TestListGoesOnPastAnUnreadableStreamButNotPastAnOutage(t *testing.T) {
	store, r := setUp()
	acquire(t, r)
	store.getErr = registry.ErrCorrupt
	infos, err := r.List(t.Context())
	require.NoError(t, err)
	require.Len(t, infos, 1)
	require.ErrorIs(t, infos[0].Err, registry.ErrCorrupt)

	store.getErr = syscall.ECONNREFUSED
	_, err = r.List(t.Context())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}

const bareKey = "streamer.checkpoint.key.v2"

func TestExportLeavesTheBareKeyVisibleOnlyToAnUntouchedStream(t *testing.T) {
	const own = bareKey + ".orders"
	for name, test := range map[string]struct {
		position       string
		metadata, want map[string]string
	}{
		"untouched":      {"", map[string]string{bareKey: "5"}, map[string]string{bareKey: "5"}},
		"added later on": {"9", map[string]string{bareKey: "5"}, map[string]string{bareKey: "5", own: "9"}},
		"with a key":     {"", map[string]string{bareKey: "5", own: "7"}, map[string]string{bareKey: "5", own: ""}},
		"no bare key":    {"", nil, map[string]string{own: ""}},
	} {
		_, r := setUp()
		require.NoError(t, r.Add(t.Context(), orders, test.position))
		got, err := r.Export(t.Context(), test.metadata)
		require.NoError(t, err)
		assert.Equal(t, test.want, got, name)
	}
}

func TestImportMovesEveryStreamAndSkipsOnlyTheKeyOfARemovedOne(t *testing.T) {
	_, r := setUp()
	refunds := orders
	refunds.ID = "refunds"
	require.NoError(t, r.Add(t.Context(), orders, "9"))
	require.NoError(t, r.Add(t.Context(), refunds, "9"))
	require.ErrorIs(t, r.Import(t.Context(), map[string]string{bareKey + ".gone": ""}, ""), registry.ErrNotFound)
	require.ErrorIs(t, r.Import(t.Context(), map[string]string{bareKey: "5", bareKey + ".gone": "1"}, ""), registry.ErrNotFound)
	require.ErrorIs(t, r.Import(t.Context(), map[string]string{bareKey: "5", bareKey + ".Bad": ""}, ""), registry.ErrInvalid)

	require.NoError(t, r.Import(t.Context(), map[string]string{bareKey: "5", bareKey + ".gone": "", bareKey + ".refunds": "6"}, "orders"))
	infos, err := r.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"5", "6"}, []string{infos[0].Position, infos[1].Position})
}

// Opening it would start the stream from the beginning, or from now.
func TestOnlyARemovalReplacesADamagedEntry(t *testing.T) {
	store, r := setUp()
	ctx, old := t.Context(), acquire(t, r)
	_, err := store.Put(ctx, orders.ID, []byte("{"), observe(t, r).Version)
	require.NoError(t, err)
	_, err = r.Acquire(ctx, orders)
	for _, err := range []error{err, r.Add(ctx, orders, ""), r.Reset(ctx, orders, "")} {
		requireFailure(t, err, registry.ErrCorrupt, classify.Fatal)
	}
	require.NoError(t, r.Remove(ctx, orders.ID))
	assert.Greater(t, acquire(t, r).Info().Epoch, old.Info().Epoch)
}

func TestWriterThatLosesAFewRacesGetsIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, losses := &riggedStore{Store: mocks.NewStore()}, 0
		store.onPut = func(put func() (string, error)) (string, error) {
			if time.Sleep(time.Second); losses < 5 {
				losses++
				return "", registry.ErrConflict
			}
			return put()
		}
		acquire(t, registry.New(store, 0)) // within the default timeout
	})
}
