package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
)

// An attempt ends with its first failure. Everything here serves to tell that one
// from the cancellations that it causes.

// fail keeps err if it is the first failure, and ends reading.
func (a *attempt) fail(err error) {
	if err == nil {
		return
	}
	a.mu.Lock()
	if a.failure == nil {
		a.failure = err
	}
	a.mu.Unlock()
	a.stopReading()
}

// failUnlessCancelled leaves out a send that was cancelled. It is the effect of
// something else, which blame will find.
func (a *attempt) failUnlessCancelled(err error) {
	switch {
	case err == nil:
	case fault.IsSendCancelled(err):
		a.leaveHole(err)
		a.stopReading()
	default:
		a.fail(err)
	}
}

func (a *attempt) leaveHole(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.hole == nil {
		a.hole = err
	}
}

func (a *attempt) firstFailure() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.failure
}

// blame picks the failure, if none has come yet, from what the source returned and
// what its sends met. Once ctx has ended, both are only its echo.
func (a *attempt) blame(ctx context.Context, readErr error) {
	a.mu.Lock()
	hole := a.hole
	a.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		if readErr != nil && !errors.Is(readErr, ctx.Err()) && a.firstFailure() == nil {
			a.log.Warn("the source returned an error as it was stopped", "error", fmt.Sprint(readErr))
		}
	case hole != nil && (readErr == nil || errors.Is(readErr, context.Canceled)):
		a.fail(hole)
	case readErr != nil:
		a.fail(readErr)
	}
}

// outOfGrace rewords a wait that the end of the grace period cut short. It must not
// match context.Canceled, by which callers know a clean stop.
func (a *attempt) outOfGrace(err error) error {
	st, late := a.sender.Load().Stats(), *withCode(pawl.CodeSourceFailed, err)
	late.Err = fault.Unavailable("grace_expired", fmt.Errorf("the grace period of %v ended with %d records unconfirmed: %s",
		a.grace, st.Accepted-st.Acknowledged, late.Err.Error()))
	return &late
}
