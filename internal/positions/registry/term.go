package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/fault"
)

// newTerm checks s and position, and replaces the stream's entry with what
// change makes of it, under the next epoch and a new token. That fences the
// stream's writer. change runs again whenever someone else got in first.
func (r *Registry) newTerm(ctx context.Context, s Stream, position string, why event, change func(stored) (entry, error)) (stored, error) {
	check := s.check
	if why == eventOpened || why == eventAdded {
		check = s.checkWhole
	}
	if err := cmp.Or(check(), checkPosition(position)); err != nil {
		return stored{}, err
	}
	token := r.host.Token()
	race := r.newRace()
	var unanswered error // from a write that may or may not have landed
	for {
		current, err := r.load(ctx, s.ID)
		switch {
		case err == nil && current.token == token:
			return r.confirm(ctx, current)
		case unanswered != nil:
			return stored{}, unanswered
		case why == eventRemoved && errors.Is(err, ErrCorrupt) && current.version != "":
			// The epoch was lost with the entry. The clock, in milliseconds,
			// is ahead of any count of terms.
			current.epoch = uint64(max(r.now().UnixMilli(), 1))
		case err != nil:
			return stored{}, err
		}

		next, err := change(current)
		if err != nil {
			return stored{}, err
		}
		next.epoch, next.token, next.event = current.epoch+1, token, why
		saved := stored{next, current.version}
		switch err := r.save(ctx, &saved); {
		case err == nil:
			return saved, nil
		case !errors.Is(err, ErrConflict):
			unanswered = err
		default:
			if err := race.lost(ctx); err != nil {
				return stored{}, err
			}
		}
	}
}

// confirm finishes a write that landed although its reply was lost. Being
// readable does not make it durable (an fsync may be what failed), so it is
// written once more.
func (r *Registry) confirm(ctx context.Context, landed stored) (stored, error) {
	err := r.save(ctx, &landed)
	if errors.Is(err, ErrConflict) {
		return landed, nil // a later term has already built on it
	}
	return landed, err
}

// race paces the retries of a compare-and-swap, and ends them after one
// store timeout.
type race struct {
	host   Host
	start  time.Time
	limit  time.Duration
	losses int
}

func (r *Registry) newRace() race { return race{host: r.host, start: r.host.Now(), limit: r.timeout} }

// lost returns nil when it is time to try again. The pause is random so as
// to fall out of step with a writer that commits at a steady pace.
func (r *race) lost(ctx context.Context) error {
	r.losses++
	if r.losses == 1 {
		return nil
	}
	if r.host.Now().Sub(r.start) >= r.limit {
		return fault.Unavailable("store_contended", fmt.Errorf("%w: other writers got in first for %v", ErrConflict, r.limit))
	}
	if !r.host.Pause(ctx, time.Duration(min(r.losses, 10))*time.Millisecond) {
		return ctx.Err()
	}
	return nil
}
