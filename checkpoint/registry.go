package checkpoint

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/positions/registry"
)

// Registry manages the streams in a store. It is safe for concurrent use,
// and beside writers in this process or others.
//
// Its errors are *pawl.Error values with the code CHECKPOINT_FAILED. A change
// that fails because the store did not answer may still take effect.
type Registry struct {
	streams *registry.Registry
}

// NewRegistry returns the registry kept in store. Of the options, only
// [WithStoreTimeout] applies.
func NewRegistry(store Store, opts ...Option) *Registry {
	return &Registry{registry.New(store, newSettings(opts).storeTimeout)}
}

// Info describes a stored stream.
type Info struct {
	Stream Stream
	// Position is where the stream resumes; "" is the start.
	Position string
	// Epoch rises each time the stream is added, opened, reset, imported or
	// removed.
	Epoch uint64
	// UpdatedAt is when Position was stored, by the clock of whoever stored it.
	UpdatedAt time.Time
	// Err is set by [Registry.List] for a stream that could not be read. Of
	// the other fields, only Stream.ID is then known.
	Err error
}

func newInfo(i registry.Info) Info {
	return Info{Stream: Stream(i.Stream), Position: i.Position, Epoch: i.Epoch, UpdatedAt: i.UpdatedAt, Err: i.Err}
}

// Add registers a stream at a position, where "" is the start, or fails with
// [ErrExists]. Opening a stream adds it too, so Add is for starting elsewhere
// or for reserving an id.
func (r *Registry) Add(ctx context.Context, stream Stream, position string) error {
	return r.streams.Add(ctx, registry.Stream(stream), position)
}

// Get describes one stream, or fails with [ErrNotFound].
func (r *Registry) Get(ctx context.Context, id string) (Info, error) {
	info, err := r.streams.Get(ctx, id)
	return newInfo(info), err
}

// List describes every stream, sorted by id. A stream that cannot be read is
// listed with its [Info.Err], and does not hide the others.
func (r *Registry) List(ctx context.Context) ([]Info, error) {
	listed, err := r.streams.List(ctx)
	if err != nil {
		return nil, err
	}
	infos := make([]Info, len(listed))
	for i, info := range listed {
		infos[i] = newInfo(info)
	}
	return infos, nil
}

// Reset moves a stream to a position, where "" is the start, and fences its
// writer. The caller vouches for the position: records before it will not be
// sent.
//
// Only stream.ID is required. A Kind, Source or Destination that is not empty
// replaces the stored one, in the same write.
func (r *Registry) Reset(ctx context.Context, stream Stream, position string) error {
	return r.streams.Reset(ctx, registry.Stream(stream), position)
}

// Remove forgets a stream, even an unreadable one, and fences its writer. The
// id can then be used for any source, from the start. A small tombstone stays
// in the store, so that the id's epochs are not used again.
func (r *Registry) Remove(ctx context.Context, id string) error {
	return r.streams.Remove(ctx, id)
}

// Export returns a copy of a host's commit metadata, which may be nil, with
// each stream's position under the key "streamer.checkpoint.key.v2.<id>". It
// drops the keys of streams that were removed, and leaves all others alone.
// While metadata has the bare key, a removed stream keeps an empty key, and one
// that was only added gets none. It fails if any stream cannot be read.
func (r *Registry) Export(ctx context.Context, metadata map[string]string) (map[string]string, error) {
	return r.streams.Export(ctx, metadata)
}

// Import resets each stream that has a key "streamer.checkpoint.key.v2.<id>"
// in metadata to that key's value, which fences its writer. Metadata holds no
// identities, so the streams must have been added already. Other keys and
// other streams are left alone.
//
// A single-stream job keeps its position under the bare key
// "streamer.checkpoint.key.v2". Import gives that to the stream adoptInto,
// unless the stream has a key of its own by now. If adoptInto is "", no
// stream gets it, and metadata with no other checkpoint is refused.
//
// Import checks every stream before it changes the first, but changes them
// one at a time. If the store fails midway, call it again.
func (r *Registry) Import(ctx context.Context, metadata map[string]string, adoptInto string) error {
	return r.streams.Import(ctx, metadata, adoptInto)
}
