package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/usercode"
)

// load returns the position to resume from.
func (s *supervisor) load(ctx context.Context) (position string, err error) {
	switch {
	case s.Store == nil:
		return s.confirmed, nil
	case s.lease == nil:
		if s.lease, err = registry.New(s.Store, s.storeTimeout).Acquire(ctx, s.identity()); err == nil {
			s.confirmed = s.lease.Position() // Read is told
		}
	default:
		err = s.lease.Refresh(ctx)
	}
	if err != nil {
		return "", err
	}
	position = s.lease.Position()
	s.board.update(func(st *Status) { st.Position, st.UpdatedAt = position, s.lease.UpdatedAt() })
	if position != "" && position == s.inDoubt {
		s.progressed()
	}
	s.inDoubt = ""
	return position, nil
}

// store commits a mark whose barrier has passed, and tells the source.
func (a *attempt) store(ctx context.Context, m commit.Mark) error {
	if a.lease != nil && m.Position != a.lease.Position() {
		if err := commit.Save(ctx, a.lease, m.Position); err != nil {
			if m.Records > a.covered {
				a.inDoubt = m.Position
			}
			return err
		}
		a.stored(m)
	}
	if m.Position == a.confirmed {
		return nil
	}
	switch err := a.confirm(ctx, m.Position); {
	case errors.Is(err, ErrSkipPosition):
		return nil
	case err != nil:
		return err
	case a.lease == nil:
		a.stored(m)
	}
	a.confirmed = m.Position
	return nil
}

func (a *attempt) stored(m commit.Mark) {
	a.board.update(func(st *Status) { st.Position, st.UpdatedAt = m.Position, time.Now() })
	if m.Records > a.covered {
		a.covered = m.Records
		a.progressed()
	}
}

func (s *supervisor) progressed() {
	s.plan.fruitless = false
	s.refill()
}

// confirm calls Source.Confirm, which is the commit itself if there is no store.
func (a *attempt) confirm(ctx context.Context, position string) error {
	if a.Source.Confirm == nil {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, a.storeTimeout)
	defer cancel()
	_, err := usercode.Await(limited, dialer.UserCode, func() (struct{}, error) {
		return struct{}{}, guarded("the source's Confirm", func() error { return a.Source.Confirm(limited, position) })
	}, nil)
	if err == nil {
		return nil
	}
	if limited.Err() != nil && ctx.Err() == nil {
		err = fault.Unavailable("confirm_timeout", fmt.Errorf("no answer within %v: %w", a.storeTimeout, err))
	}
	code := pawl.CodeSourceFailed
	if a.lease == nil {
		code = pawl.CodeCheckpointFailed
	}
	return fault.Wrap(code, fmt.Errorf("confirming a position: %w", err))
}

// guarded runs the user's code, which what names, and turns a panic into an error.
func guarded(what string, call func() error) error { return usercode.Func{Name: what}.Call(call) }
