package mocks

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/pawl/pawl/internal/positions/registry"
)

// Store is a checkpoint.Store in memory that fails on demand. It is safe for
// concurrent use, and works inside a testing/synctest bubble.
type Store struct {
	mu      sync.Mutex
	entries map[string]storeEntry
	writes  int

	readErr  error
	writeErr error
	replyErr error         // for the next write that is applied
	held     chan struct{} // not nil while writes are held; closed to release them
}

type storeEntry struct {
	value   []byte
	version string
	damaged bool
}

// NewStore returns an empty store.
func NewStore() *Store {
	return &Store{entries: make(map[string]storeEntry)}
}

// FailReads makes Get and Keys return err, until it is called with nil.
func (s *Store) FailReads(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readErr = err
}

// FailWrites makes Put return err and store nothing, until it is called with nil.
func (s *Store) FailWrites(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeErr = err
}

// LoseNextReply makes the next Put that stores its value return err all the
// same, like a database whose connection breaks just after a commit.
func (s *Store) LoseNextReply(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replyErr = err
}

// HoldWrites makes Put wait until release is called. A Put whose context ends
// first stores nothing. release may be called more than once.
func (s *Store) HoldWrites() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held == nil {
		s.held = make(chan struct{})
	}
	held := s.held
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.held == held {
			s.held = nil
			close(held)
		}
	}
}

// Corrupt damages the entry for key, a stream's id: Get returns
// checkpoint.ErrCorrupt until the entry is replaced.
func (s *Store) Corrupt(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries[key] = storeEntry{version: s.entries[key].version + "-damaged", damaged: true}
}

// Writes returns how many calls of Put have stored their value.
func (s *Store) Writes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writes
}

// Get implements checkpoint.Store.
func (s *Store) Get(ctx context.Context, key string) (value []byte, version string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, ok := s.entries[key]
	switch {
	case ctx.Err() != nil:
		return nil, "", ctx.Err()
	case s.readErr != nil:
		return nil, "", s.readErr
	case !ok:
		return nil, "", registry.ErrNotFound
	case entry.damaged:
		return nil, entry.version, registry.ErrCorrupt
	}
	return bytes.Clone(entry.value), entry.version, nil
}

// Put implements checkpoint.Store.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (next string, err error) {
	s.awaitRelease(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case s.writeErr != nil:
		return "", s.writeErr
	case s.entries[key].version != version:
		return "", registry.ErrConflict
	}
	s.writes++
	next = strconv.Itoa(s.writes)
	s.entries[key] = storeEntry{value: bytes.Clone(value), version: next}
	if err, s.replyErr = s.replyErr, nil; err != nil {
		return "", err
	}
	return next, nil
}

func (s *Store) awaitRelease(ctx context.Context) {
	s.mu.Lock()
	held := s.held
	s.mu.Unlock()
	if held != nil {
		select {
		case <-held:
		case <-ctx.Done():
		}
	}
}

// Keys implements checkpoint.Store.
func (s *Store) Keys(ctx context.Context) ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case s.readErr != nil:
		return nil, s.readErr
	}
	return slices.Collect(maps.Keys(s.entries)), nil
}
