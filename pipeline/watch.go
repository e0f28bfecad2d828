package pipeline

import (
	"errors"
	"time"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/wait"
)

// stuckAge is the age at which a pending record spoils a healthy spell.
const stuckAge = 5 * time.Second

// The functions here are an attempt's goroutines. Each ends with its work.

// watchSender interrupts a source that is not sending when its sender fails. A
// search expects failures, and handles them itself while it lasts.
func (a *attempt) watchSender() {
	if a.search != nil && !a.search.run() {
		return
	}
	sender := a.sender.Load()
	select {
	case <-sender.Failed():
		a.failUnlessCancelled(sender.Err())
	case <-a.work.Done():
	}
}

func (a *attempt) watchCommitter() {
	select {
	case <-a.committer.Failed():
		if a.work.Err() != nil {
			return // drain knows better why the commit was late
		}
		err := a.committer.Err()
		a.failUnlessCancelled(err)
		if errors.Is(err, checkpoint.ErrFenced) {
			// The stream has a new writer, whose records ours must not follow.
			abort(a.sender.Load())
		}
	case <-a.work.Done():
	}
}

func (a *attempt) enforceGrace() {
	<-a.reading.Done()
	wait.Sleep(a.work, a.grace)
	a.stopWork()
}

func (a *attempt) watchHealth() {
	for pause := a.healthyRefill; wait.Sleep(a.reading, pause); pause = time.Second {
		// A sender that has just timed out has nothing pending either.
		sender := a.sender.Load()
		if sender.Stats().OldestPendingAge < min(stuckAge, a.healthyRefill/2) && sender.Err() == nil {
			a.refill()
			return
		}
	}
}
