package registry

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/fence"
)

// A commit that fails quickly is tried again by Save, for a dropped connection's sake.
const (
	saveTries  = 3
	savePause  = 130 * time.Millisecond
	saveWindow = time.Second
)

// Lease is the right to commit a stream's position. As far as the store is concerned
// it lasts until the stream's next term begins; a holder with standbys times it by
// itself. It is safe for concurrent use, and stays usable after any error but ErrFenced.
type Lease struct {
	registry *Registry
	id       string
	turn     chan struct{} // full while a Commit runs; a lock that a context can give up on

	mu     sync.Mutex // guards the fields below; never held over a store call
	held   *stored    // always of this lease's term; replaced, and never changed
	fenced error      // set once, so that restoring a backup cannot revive a writer
	// inDoubt is the last commit that got no answer, with the version that it would replace.
	inDoubt struct{ position, version string }
}

func (l *Lease) state() (*stored, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held, l.fenced
}

// Info returns the stream as last stored or read. Its epoch never changes.
func (l *Lease) Info() Info {
	held, _ := l.state()
	return held.info()
}

// Holds reports whether seen is of this lease's term.
func (l *Lease) Holds(seen Sighting) bool {
	held, fenced := l.state()
	return fenced == nil && held.term() == seen.term
}

// Commit stores position. After an error other than ErrFenced the position
// may have been stored, or may be yet, but never over a later commit's.
func (l *Lease) Commit(ctx context.Context, position string) error {
	err := checkPosition(position)
	if err == nil {
		err = l.write(ctx, func(e *entry) { e.position, e.updatedAt = position, l.registry.now() })
	}
	return streamFailure("commit", l.id, err)
}

// Save is Commit with a few quick retries. It does nothing if position is stored already.
func (l *Lease) Save(ctx context.Context, position string) error {
	if position == l.Info().Position {
		return nil
	}
	host := l.registry.host
	for try, start := 1, host.Now(); ; try++ {
		err := l.Commit(ctx, position)
		if err == nil || try == saveTries || classify.Classify(err).Disposition == classify.Fatal ||
			host.Now().Sub(start) > saveWindow || !host.Pause(ctx, savePause) {
			return err
		}
	}
}

// Settle is Refresh, and also makes sure that no commit that went unanswered can still
// land. One that landed during a replay would let the next restart skip the rest of that
// replay, and leave keys with the old values that it had written so far.
func (l *Lease) Settle(ctx context.Context) error {
	if err := l.Refresh(ctx); err != nil {
		return err
	}
	l.mu.Lock()
	open, position := l.inDoubt.version == l.held.version, l.inDoubt.position
	l.mu.Unlock()
	if !open {
		return nil
	}
	return l.Commit(ctx, position)
}

// Renew writes the entry again, which shows standbys that its holder is alive. Like any
// write that succeeds, it settles those before it.
func (l *Lease) Renew(ctx context.Context) error {
	return streamFailure("renew", l.id, l.write(ctx, func(*entry) {}))
}

// Announce stores that the holder's present sender is about to write.
func (l *Lease) Announce(ctx context.Context, senders fence.Senders) error {
	held, _ := l.state()
	opened, err := held.senders.Open(senders, l.registry.now())
	if err == nil && !opened.Equal(held.senders) {
		err = l.write(ctx, func(e *entry) { e.senders = opened })
	}
	return streamFailure("open", l.id, err)
}

// Release tells standbys that the holder writes no more, and the next holder which senders need no fence.
func (l *Lease) Release(ctx context.Context, senders fence.Senders, finished bool) error {
	return streamFailure("release", l.id, l.write(ctx, func(e *entry) {
		e.holder.Released, e.senders = e.holder.Name != "", e.senders.Close(senders, finished)
	}))
}

// write stores what change makes of the entry, for as long as the term is the lease's.
func (l *Lease) write(ctx context.Context, change func(*entry)) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}

	race := l.registry.newRace()
	for {
		held, err := l.state()
		if err != nil {
			return err
		}
		next := new(*held)
		if change(&next.entry); next.holder.Name != "" {
			next.holder.SeenAt = l.registry.now()
		}
		if err = l.registry.save(ctx, next); err == nil {
			l.mu.Lock()
			l.held = next
			l.mu.Unlock()
			return nil
		}
		if !errors.Is(err, ErrConflict) {
			if next.position != held.position {
				l.mu.Lock()
				l.inDoubt.position, l.inDoubt.version = next.position, held.version
				l.mu.Unlock()
			}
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

// Check fails once the lease can never commit again. A store that is merely down does not disturb a
// stream with nothing to store.
func (l *Lease) Check(ctx context.Context) error {
	if err := l.Refresh(ctx); classify.Classify(err).Disposition == classify.Fatal {
		return err
	}
	return nil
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
	case current.term() != before.term():
		l.fenced = fenced("it holds epoch %d, and the stream has been %s elsewhere (epoch %d)", before.epoch, current.event, current.epoch)
	case l.held.version == before.version: // otherwise a commit overtook this read
		l.held = &current
	}
	return l.fenced
}
