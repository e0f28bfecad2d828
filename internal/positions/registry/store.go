// Package registry keeps streams in a key-value store and fences their
// writers. Packages checkpoint and pipeline share this one implementation.
//
// Each stream is one entry, changed only by compare-and-swap. Every change
// but a commit starts a new term: it raises the entry's epoch and draws a
// new random token. A [Lease] may commit while the entry carries its epoch
// and its token. Removal leaves a tombstone, which remembers the epoch and
// the senders that are still to be fenced.
//
// The methods of [Registry] and [Lease] return only *pawl.Error values, with
// the code CHECKPOINT_FAILED.
package registry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/usercode"
)

// Store is checkpoint.Store, where the contract is written down.
type Store interface {
	Get(ctx context.Context, key string) (value []byte, version string, err error)
	Put(ctx context.Context, key string, value []byte, version string) (next string, err error)
	Keys(ctx context.Context) ([]string, error)
}

// MaxValueBytes bounds the values that the registry hands to a store.
const MaxValueBytes = 4 << 20

var storeCode = usercode.Func{Name: "the store", FatalAs: "store_panicked", Linger: 50 * time.Millisecond}

// boundedStore gives each call a deadline that holds whatever the store does.
type boundedStore struct {
	store   Store
	timeout time.Duration
}

// item is a value and its version.
type item struct {
	value   []byte
	version string
}

// Get implements Store.
func (b boundedStore) Get(ctx context.Context, key string) ([]byte, string, error) {
	got, err := within(ctx, b.timeout, func(ctx context.Context) (item, error) {
		value, version, err := b.store.Get(ctx, key)
		return item{value, version}, err
	})
	return got.value, got.version, err
}

// Put implements Store.
func (b boundedStore) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	return within(ctx, b.timeout, func(ctx context.Context) (string, error) {
		return b.store.Put(ctx, key, value, version)
	})
}

// Keys implements Store.
func (b boundedStore) Keys(ctx context.Context) ([]string, error) {
	return within(ctx, b.timeout, b.store.Keys)
}

// locate names the file behind key, for stores that have one.
func locate(store Store, key string) string {
	if b, ok := store.(boundedStore); ok {
		store = b.store
	}
	if files, ok := store.(interface{ Path(key string) string }); ok {
		return files.Path(key)
	}
	return "its entry"
}

// within runs call on a goroutine of its own, because a store may ignore its
// context or sit in a system call. The goroutine ends when call returns. An
// abandoned write can therefore land at any later time; compare-and-swap
// keeps it from undoing a newer one.
func within[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	value, err := usercode.Await(callCtx, storeCode, func() (T, error) { return call(callCtx) }, nil)
	switch {
	case err == nil, callCtx.Err() == nil, isDefinite(err):
		return value, err
	case ctx.Err() != nil:
		return zero, including(err, ctx.Err())
	default:
		cause := including(err, context.DeadlineExceeded)
		return zero, fault.Unavailable("store_timeout", fmt.Errorf("the store gave no answer within %v: %w", timeout, cause))
	}
}

// isDefinite reports whether err is one of a store's answers, as opposed to
// a failure to answer.
func isDefinite(err error) bool {
	return errors.Is(err, ErrNotFound) || errors.Is(err, ErrCorrupt) || errors.Is(err, ErrConflict)
}

// including makes sure that errors.Is finds the context's error, whatever
// the store made of being interrupted.
func including(err, ctxErr error) error {
	if errors.Is(err, ctxErr) {
		return err
	}
	return fmt.Errorf("%w (%s)", ctxErr, err.Error())
}
