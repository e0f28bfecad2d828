package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/fence"
)

// DefaultTimeout bounds a store call when New is given no timeout.
const DefaultTimeout = 10 * time.Second

// Registry is the streams of one store. It is safe for concurrent use, and
// keeps no state of its own.
type Registry struct {
	store   Store
	timeout time.Duration
	host    Host
}

// New returns the registry in store. Each store call gets the timeout.
func New(store Store, timeout time.Duration) *Registry {
	if timeout <= 0 {
		timeout = DefaultTimeout
	}
	return NewOn(realHost{}, boundedStore{store, timeout}, timeout)
}

// NewOn is New for a store that ends its own calls in time. It starts no goroutine.
func NewOn(host Host, store Store, timeout time.Duration) *Registry {
	return &Registry{store, timeout, host}
}

// Info describes a stream, or in Err why it could not be read.
type Info struct {
	Stream    Stream
	Position  string
	Epoch     uint64
	UpdatedAt time.Time
	Senders   fence.Log
	Err       error
}

func (e *entry) info() Info {
	return Info{Stream: e.stream, Position: e.position, Epoch: e.epoch, UpdatedAt: e.updatedAt, Senders: e.senders}
}

// Add registers a stream at a position.
func (r *Registry) Add(ctx context.Context, s Stream, position string) error {
	_, err := r.newTerm(ctx, s, position, eventAdded, func(current stored) (entry, error) {
		if current.live() {
			return entry{}, fault.Fatal("exists", fmt.Errorf("%w, for source %q (kind %q) and destination %q; reset or remove it",
				ErrExists, current.stream.Source, current.stream.Kind, current.stream.Destination))
		}
		return entry{stream: s, position: position, updatedAt: r.now(), senders: current.senders}, nil
	})
	return streamFailure("add", s.ID, err)
}

// Reset moves a stream to a position. The identities that s names replace
// the stored ones.
func (r *Registry) Reset(ctx context.Context, s Stream, position string) error {
	return streamFailure("reset", s.ID, r.move(ctx, s, position, eventReset))
}

func (r *Registry) move(ctx context.Context, s Stream, position string, why event) error {
	_, err := r.newTerm(ctx, s, position, why, func(current stored) (entry, error) {
		if !current.live() {
			return entry{}, notFound()
		}
		bound := Stream{
			ID:          s.ID,
			Kind:        cmp.Or(s.Kind, current.stream.Kind),
			Source:      cmp.Or(s.Source, current.stream.Source),
			Destination: cmp.Or(s.Destination, current.stream.Destination),
		}
		return entry{stream: bound, position: position, updatedAt: r.now(), senders: current.senders.Moved()}, nil
	})
	return err
}

// Remove replaces a stream with a tombstone. Nothing else replaces an
// unreadable entry.
func (r *Registry) Remove(ctx context.Context, id string) error {
	s := Stream{ID: id}
	_, err := r.newTerm(ctx, s, "", eventRemoved, func(current stored) (entry, error) {
		if !current.live() {
			return entry{}, notFound()
		}
		return entry{stream: s, updatedAt: r.now(), senders: current.senders.Moved()}, nil
	})
	return streamFailure("remove", id, err)
}

// Get describes one stream.
func (r *Registry) Get(ctx context.Context, id string) (Info, error) {
	if err := checkID(id); err != nil {
		return Info{}, streamFailure("read", id, err)
	}
	current, err := r.load(ctx, id)
	if err == nil && !current.live() {
		err = notFound()
	}
	if err != nil {
		return Info{}, streamFailure("read", id, err)
	}
	return current.info(), nil
}

// List describes every stream, in the order of their ids.
func (r *Registry) List(ctx context.Context) ([]Info, error) {
	infos, _, err := r.scan(ctx)
	return infos, err
}

// scan reads the whole store: its streams, and the ids of its tombstones.
func (r *Registry) scan(ctx context.Context) (infos []Info, removed []string, err error) {
	ids, err := r.store.Keys(ctx)
	if err != nil {
		return nil, nil, failure("list streams", err)
	}
	for _, id := range slices.Sorted(slices.Values(ids)) {
		if !ValidID(id) {
			continue // not written by pawl
		}
		current, err := r.load(ctx, id)
		err = streamFailure("read", id, err)
		switch {
		case err != nil && (ctx.Err() != nil || classify.Classify(err).Disposition == classify.Retriable):
			// The store is down: do not wait out a timeout for every stream.
			return nil, nil, err
		case err != nil:
			infos = append(infos, Info{Stream: Stream{ID: id}, Err: err})
		case current.live():
			infos = append(infos, current.info())
		case current.event == eventRemoved:
			removed = append(removed, id)
		}
	}
	return infos, removed, nil
}

// stored is an entry and the version under which the store holds it.
type stored struct {
	entry
	version string
}

// load reads an entry; an absent one is the zero value. With ErrCorrupt
// comes the version that replaces the entry, if the store gave one.
func (r *Registry) load(ctx context.Context, id string) (stored, error) {
	value, version, err := r.store.Get(ctx, id)
	switch {
	case errors.Is(err, ErrCorrupt):
		return stored{version: version}, corrupt(id, err)
	case errors.Is(err, ErrNotFound):
		return stored{}, nil
	case err != nil:
		return stored{}, err
	}
	e, err := decodeEntry(id, value)
	if err != nil {
		err = corrupt(id, fmt.Errorf("%w: %s %w", ErrCorrupt, locate(r.store, id), err))
	}
	return stored{e, version}, err
}

// save writes s if the store still holds its version, and then gives it the new one. Entries go by
// pointer on this path because each commit runs on a new goroutine, whose stack is costly to grow.
func (r *Registry) save(ctx context.Context, s *stored) error {
	value, err := s.encode()
	if err != nil {
		return err
	}
	next, err := r.store.Put(ctx, s.stream.ID, value, s.version)
	if err == nil {
		s.version = next
	}
	return err
}

// now is the time as it reads back from an entry.
func (r *Registry) now() time.Time { return r.host.Now().UTC() }
