package checkpoint

import (
	"context"

	"github.com/pawl/pawl/internal/positions/registry"
)

// Store is where checkpoints are kept: a key-value store with
// compare-and-swap. Packages filestore and pgstore provide one each, and
// package storetest checks yours. The interface will never gain a method.
//
// A key is a valid stream id. A value is any bytes, up to 4 MiB. A version
// is any text but "", and never repeats for a key, even after someone has
// deleted the entry by hand; a random one will do.
//
// Methods are called concurrently, and should return when their context
// ends. pawl stops waiting for one that does not.
type Store interface {
	// Get returns the key's latest value and its version. The error matches
	// [ErrNotFound] if the key is certainly absent, and [ErrCorrupt] if it is
	// present but makes no sense. Any other error means "could not read".
	//
	// With ErrCorrupt, Get may return a version with which Put replaces the
	// damaged entry. [Registry.Remove] needs that to clear the damage.
	Get(ctx context.Context, key string) (value []byte, version string, err error)

	// Put stores value if the key's version is still the given one, where ""
	// means that the key must be absent. It returns the new version once the
	// value is durable. If the version differs, it changes nothing and the
	// error matches [ErrConflict]. After any other error the value may or may
	// not have been stored.
	Put(ctx context.Context, key string, value []byte, version string) (next string, err error)

	// Keys returns every key, damaged or not, in any order.
	Keys(ctx context.Context) ([]string, error)
}

// These errors are matched with [errors.Is]. Outside a [Store], they arrive
// inside a *pawl.Error with the code CHECKPOINT_FAILED, and all but
// ErrConflict are FATAL.
var (
	// ErrNotFound means that there is no such key or stream.
	ErrNotFound = registry.ErrNotFound

	// ErrCorrupt means that a checkpoint exists, but is damaged or in a newer
	// format. Only [Registry.Remove] overwrites it.
	ErrCorrupt = registry.ErrCorrupt

	// ErrConflict means that a [Store.Put] named a version that is not the
	// current one.
	ErrConflict = registry.ErrConflict

	// ErrExists means that [Registry.Add] found the id in use.
	ErrExists = registry.ErrExists

	// ErrMismatch means that a stream was opened for a source or destination
	// other than the one that its checkpoint was made for.
	ErrMismatch = registry.ErrMismatch

	// ErrFenced means that a writer has lost its stream for good, because the
	// stream was opened again, reset, imported or removed.
	ErrFenced = registry.ErrFenced

	// ErrInvalid means that an id, identity or position breaks a rule, which
	// the error's text states.
	ErrInvalid = registry.ErrInvalid
)

// Stream names a checkpoint and what it is valid for. pawl compares Kind,
// Source and Destination byte for byte and never interprets them. Each may
// have up to 64 KiB, and a stream cannot be added or opened without a Source
// and a Destination. They appear in errors and listings, so keep credentials
// out of them.
type Stream struct {
	// ID is unique in a store. It matches [a-z][a-z0-9_]*, up to 128 bytes.
	ID string
	// Kind is the kind of source, which decides how positions are read: "file", say.
	Kind string
	// Source tells this source from others of its kind: a path, say.
	Source string
	// Destination says where the records go: a cluster and a topic, say.
	Destination string
}
