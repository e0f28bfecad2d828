package registry

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Lease is the right to commit a stream's position. It never expires and
// needs no release: it lasts until the stream's next term begins. It is safe
// for concurrent use, and stays usable after any error but ErrFenced.
type Lease struct {
	registry *Registry
	id       string
	turn     chan struct{} // full while a Commit runs; a lock that a context can give up on

	mu     sync.Mutex // guards the fields below; never held over a store call
	held   stored     // always of this lease's term
	fenced error      // set once, so that restoring a backup cannot revive a writer
}

func (l *Lease) state() (stored, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held, l.fenced
}

// Position returns the position as last stored or read.
func (l *Lease) Position() string {
	held, _ := l.state()
	return held.position
}

// Epoch returns the lease's epoch, which never changes.
func (l *Lease) Epoch() uint64 {
	held, _ := l.state()
	return held.epoch
}

// UpdatedAt returns when Position was stored, or the stream added.
func (l *Lease) UpdatedAt() time.Time {
	held, _ := l.state()
	return held.updatedAt
}

// Commit stores position. After an error other than ErrFenced the position
// may have been stored, or may be yet, but never over a later commit's.
func (l *Lease) Commit(ctx context.Context, position string) error {
	return streamFailure("commit", l.id, l.commit(ctx, position))
}

func (l *Lease) commit(ctx context.Context, position string) error {
	if err := checkPosition(position); err != nil {
		return err
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}

	race := l.registry.newRace()
	for {
		next, err := l.state()
		if err != nil {
			return err
		}
		next.position, next.updatedAt = position, now()
		saved, err := l.registry.save(ctx, next.entry, next.version)
		if err == nil {
			l.mu.Lock()
			l.held = saved
			l.mu.Unlock()
			return nil
		}
		if !errors.Is(err, ErrConflict) {
			return err
		}
		// The other write is a rival's, or our own, whose reply was lost.
		if err := l.refresh(ctx); err != nil {
			return err
		}
		if err := race.lost(ctx); err != nil {
			return err
		}
	}
}

// Refresh reads the stream again. It returns ErrFenced if the stream was
// opened, reset, imported or removed since the lease was acquired.
func (l *Lease) Refresh(ctx context.Context) error {
	return streamFailure("check", l.id, l.refresh(ctx))
}

func (l *Lease) refresh(ctx context.Context) error {
	before, err := l.state()
	if err != nil {
		return err
	}
	current, err := l.registry.load(ctx, l.id)
	if err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.fenced != nil:
	case current.epoch == 0:
		l.fenced = fenced("it holds epoch %d, and the stream's entry has been deleted from the store", before.epoch)
	case !current.sameTerm(before.entry):
		l.fenced = fenced("it holds epoch %d, and the stream has been %s elsewhere (epoch %d)", before.epoch, current.event, current.epoch)
	case l.held.version == before.version: // otherwise a commit overtook this read
		l.held = current
	}
	return l.fenced
}
