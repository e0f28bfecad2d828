package registry_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/mocks"
)

const timeout = 10 * time.Second

var (
	orders  = registry.Stream{ID: "orders", Kind: "file", Source: "/orders", Destination: "main/orders"}
	errLost = errors.New("connection lost")
)

// riggedStore lets a test wrap the calls to a store in memory.
type riggedStore struct {
	*mocks.Store
	onPut    func(put func() (string, error)) (string, error) // ignores the context
	afterGet func()
	getErr   error
}

func (s *riggedStore) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	put := func() (string, error) { return s.Store.Put(context.WithoutCancel(ctx), key, value, version) }
	if s.onPut == nil {
		return put()
	}
	return s.onPut(put)
}

func (s *riggedStore) Get(ctx context.Context, key string) ([]byte, string, error) {
	if s.getErr != nil {
		return nil, "", s.getErr
	}
	value, version, err := s.Store.Get(ctx, key)
	if s.afterGet != nil {
		s.afterGet()
	}
	return value, version, err
}

// onNextPut rigs one call.
func (s *riggedStore) onNextPut(f func(put func() (string, error)) (string, error)) {
	s.onPut = func(put func() (string, error)) (string, error) {
		s.onPut = nil
		return f(put)
	}
}

func setUp() (*riggedStore, *registry.Registry) {
	store := &riggedStore{Store: mocks.NewStore()}
	return store, registry.New(store, timeout)
}

func acquire(t *testing.T, r *registry.Registry) *registry.Lease {
	t.Helper()
	lease, err := r.Acquire(t.Context(), orders)
	require.NoError(t, err)
	return lease
}

func storedPosition(t *testing.T, r *registry.Registry) string {
	t.Helper()
	info, err := r.Get(t.Context(), orders.ID)
	require.NoError(t, err)
	return info.Position
}

func requireFailure(t *testing.T, err, cause error, disposition classify.Disposition) {
	t.Helper()
	require.ErrorAs(t, err, new(*pawl.Error))
	require.ErrorIs(t, err, pawl.ErrCheckpointFailed)
	require.ErrorIs(t, err, cause)
	require.Equal(t, disposition, classify.Classify(err).Disposition)
}

func TestOpeningKeepsThePositionAndItsAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := setUp()
		first := acquire(t, r)
		time.Sleep(time.Hour)
		require.NoError(t, first.Commit(t.Context(), "10"))
		committed := time.Now()
		time.Sleep(time.Hour)

		second := acquire(t, r)
		assert.Equal(t, first.Info().Epoch+1, second.Info().Epoch)
		for _, lease := range []*registry.Lease{first, second} {
			assert.Equal(t, "10", lease.Info().Position)
			assert.WithinDuration(t, committed, lease.Info().UpdatedAt, 0)
		}
	})
}

func TestIdleWriterLearnsWhyItIsFenced(t *testing.T) {
	ctx := t.Context()
	for why, act := range map[string]func(*registry.Registry) error{
		"opened":  func(r *registry.Registry) error { _, err := r.Acquire(ctx, orders); return err },
		"reset":   func(r *registry.Registry) error { return r.Reset(ctx, orders, "") },
		"removed": func(r *registry.Registry) error { return r.Remove(ctx, "orders") },
		"imported": func(r *registry.Registry) error {
			return r.Import(ctx, map[string]string{"streamer.checkpoint.key.v2.orders": ""}, "")
		},
	} {
		store, r := setUp()
		lease := acquire(t, r)
		require.NoError(t, lease.Refresh(ctx))
		require.NoError(t, act(r))
		writes := store.Writes()
		for _, err := range []error{lease.Refresh(ctx), lease.Commit(ctx, "late")} {
			requireFailure(t, err, registry.ErrFenced, classify.Fatal)
			require.ErrorContains(t, err, "has been "+why)
		}
		require.Equal(t, writes, store.Writes())
	}
}

func TestRestoredBackupDoesNotReviveAFencedWriter(t *testing.T) {
	ctx := t.Context()
	store, r := setUp()
	lease := acquire(t, r)
	backup, _, err := store.Get(ctx, "orders")
	require.NoError(t, err)
	acquire(t, r)
	require.ErrorIs(t, lease.Refresh(ctx), registry.ErrFenced)

	_, version, err := store.Get(ctx, "orders")
	require.NoError(t, err)
	_, err = store.Put(ctx, "orders", backup, version)
	require.NoError(t, err)
	require.ErrorIs(t, lease.Commit(ctx, "late"), registry.ErrFenced)
}

func TestLostReplyIsNotTakenForARival(t *testing.T) {
	store, r := setUp()
	lease := acquire(t, r)
	store.LoseNextReply(errLost)
	requireFailure(t, lease.Commit(t.Context(), "10"), errLost, classify.Unknown)
	require.Equal(t, "10", storedPosition(t, r))

	require.NoError(t, lease.Commit(t.Context(), "20"))
	require.Equal(t, "20", storedPosition(t, r))
}

func TestLostReplyDoesNotHideARival(t *testing.T) {
	store, r := setUp()
	lease := acquire(t, r)
	store.LoseNextReply(errLost)
	require.Error(t, lease.Commit(t.Context(), "10"))
	acquire(t, r)
	require.ErrorIs(t, lease.Commit(t.Context(), "10"), registry.ErrFenced)
}

func TestNewTermSurvivesALostReply(t *testing.T) {
	ctx := t.Context()
	// A store that retries inside Put reports its own first try as a conflict.
	for _, lost := range []error{errLost, registry.ErrConflict} {
		store, r := setUp()
		store.LoseNextReply(lost)
		require.NoError(t, r.Add(ctx, orders, "5"))
		require.Equal(t, 2, store.Writes(), "a write that only reads back is not yet known to be durable")

		store.LoseNextReply(lost)
		lease := acquire(t, r)
		require.EqualValues(t, 2, lease.Info().Epoch)
		require.NoError(t, lease.Commit(ctx, "10"))

		store.LoseNextReply(lost)
		require.NoError(t, r.Remove(ctx, "orders"))
	}
}

func TestFailedOpenReportsTheStoresErrorAndFencesNobody(t *testing.T) {
	store, r := setUp()
	lease := acquire(t, r)
	for _, fail := range []func(error){store.FailWrites, store.FailReads} {
		fail(errLost)
		_, err := r.Acquire(t.Context(), orders)
		requireFailure(t, err, errLost, classify.Unknown)
		fail(nil)
		require.NoError(t, lease.Commit(t.Context(), "10"))
	}
}

func TestDeadlineHoldsWhenTheStoreIgnoresIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, r := setUp()
		lease := acquire(t, r)
		thaw := make(chan struct{})
		defer close(thaw)
		store.afterGet = func() { <-thaw }
		store.onPut = func(func() (string, error)) (string, error) { <-thaw; return "", errLost }

		ctx := t.Context()
		for name, call := range map[string]func() error{
			"Commit":  func() error { return lease.Commit(ctx, "10") },
			"Refresh": func() error { return lease.Refresh(ctx) },
			"Acquire": func() error { _, err := r.Acquire(ctx, orders); return err },
			"List":    func() error { _, err := r.List(ctx); return err },
		} {
			start := time.Now()
			requireFailure(t, call(), context.DeadlineExceeded, classify.Retriable)
			require.WithinRange(t, time.Now(), start.Add(timeout), start.Add(timeout+time.Second), name)
		}

		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(time.Second, cancel)
		start := time.Now()
		require.ErrorIs(t, lease.Commit(ctx, "10"), context.Canceled)
		require.Less(t, time.Since(start), 2*time.Second)
	})
}

func TestTimedOutWriteMayLandButNeverOverALaterOne(t *testing.T) {
	for _, landsFirst := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			store, r := setUp()
			lease := acquire(t, r)
			store.onNextPut(func(put func() (string, error)) (string, error) {
				time.Sleep(2 * timeout)
				return put()
			})
			require.ErrorIs(t, lease.Commit(t.Context(), "10"), context.DeadlineExceeded)
			synctest.Wait()
			if landsFirst {
				time.Sleep(2 * timeout)
				synctest.Wait()
				require.Equal(t, "10", storedPosition(t, r))
			}
			require.NoError(t, lease.Commit(t.Context(), "20"))
			time.Sleep(2 * timeout)
			require.Equal(t, "20", storedPosition(t, r))
		})
	}
}

func TestSlowRefreshDoesNotUndoACommit(t *testing.T) {
	store, r := setUp()
	lease := acquire(t, r)
	store.afterGet = func() { assert.NoError(t, lease.Commit(t.Context(), "10")) }
	require.NoError(t, lease.Refresh(t.Context()))
	require.Equal(t, "10", lease.Info().Position)
}

func TestOpeningSeesACommitThatGotInFirst(t *testing.T) {
	store, r := setUp()
	old := acquire(t, r)
	store.onNextPut(func(put func() (string, error)) (string, error) {
		assert.NoError(t, old.Commit(t.Context(), "10"))
		return put()
	})
	require.Equal(t, "10", acquire(t, r).Info().Position)
}

func TestEndlessConflictsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := mocks.NewStore()
		r := registry.New(store, time.Second)
		lease := acquire(t, r)
		store.FailWrites(registry.ErrConflict)
		requireFailure(t, lease.Commit(t.Context(), "10"), registry.ErrConflict, classify.Retriable)
		requireFailure(t, r.Reset(t.Context(), orders, ""), registry.ErrConflict, classify.Retriable)
	})
}

func TestCommitRefusesALongPosition(t *testing.T) {
	_, r := setUp()
	lease := acquire(t, r)
	err := lease.Commit(t.Context(), strings.Repeat("x", registry.MaxPositionBytes+1))
	requireFailure(t, err, registry.ErrInvalid, classify.Fatal)
	require.ErrorContains(t, err, "1 MiB")
	require.Empty(t, storedPosition(t, r))
}

// TestOnlyTheNewestLeaseCommits drives random operations, some of whose replies
// are lost, against a model that is just a position and its owner.
func TestOnlyTheNewestLeaseCommits(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		ctx := t.Context()
		store, r := setUp()
		owner := acquire(t, r)
		leases := []*registry.Lease{owner}
		position := ""
		for step := range 100 {
			next := strconv.Itoa(step)
			lose := random.IntN(3) == 0
			store.LoseNextReply(nil)
			if lose {
				store.LoseNextReply(errLost)
			}
			switch random.IntN(10) {
			case 0, 1:
				owner = acquire(t, r)
				require.Greater(t, owner.Info().Epoch, leases[len(leases)-1].Info().Epoch, "seed %d", seed)
				require.Equal(t, position, owner.Info().Position, "seed %d", seed)
				leases = append(leases, owner)
			case 2:
				require.NoError(t, r.Reset(ctx, orders, next), "seed %d", seed)
				owner, position = nil, next
			case 3:
				require.NoError(t, errors.Join(r.Remove(ctx, "orders"), r.Add(ctx, orders, "")), "seed %d", seed)
				owner, position = nil, ""
			default:
				lease := leases[max(0, len(leases)-1-random.IntN(2))]
				var want error
				if lease != owner {
					want = registry.ErrFenced
				} else if position = next; lose {
					want = errLost
				}
				require.ErrorIs(t, lease.Commit(ctx, next), want, "seed %d", seed)
			}
			require.Equal(t, position, storedPosition(t, r), "seed %d", seed)
		}
	}
}
