package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/multierr"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/producer"
)

// attempt is one run of a source, from a checkpoint to its end or first failure.
//
// It winds down in two steps. First reading ends, on a failure or a cancellation.
// What was sent may then drain and commit until work ends, a grace period later.
type attempt struct {
	*supervisor
	reading     context.Context
	stopReading context.CancelFunc
	work        context.Context
	stopWork    context.CancelFunc
	helpers     sync.WaitGroup

	sender      atomic.Pointer[producer.NonTransactionalSender] // a search replaces it
	intercepted atomic.Bool                                     // the sender changes records, so its Check proves nothing
	committer   *commit.Committer
	search      *search     // nil unless the attempt began with one
	searching   atomic.Bool // cleared under the search's lock: records then go straight to the sender

	handled  atomic.Uint64 // records that a mark made now would cover
	marked   atomic.Uint64 // records behind the last mark
	covered  uint64        // records behind the stored position; the committer's
	rejected atomic.Int64  // records in a row that were found bad before they were sent

	mu      sync.Mutex
	failure error // the first, cancellations apart
	hole    error // set once a record was left out; no later mark may count
}

// ending is how an attempt ended.
type ending struct {
	err      error
	state    State  // if err is nil: Finished or Stopped
	stuck    error  // the user's code is still running, so no restart is possible
	suspects uint64 // if a batch was refused: how many records may be the cause
}

func (s *supervisor) attempt(ctx context.Context) ending {
	a := &attempt{supervisor: s}
	a.searching.Store(s.plan.needed())
	from, err := s.load(ctx)
	if err == nil {
		err = a.dial(ctx)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return ending{state: StateStopped}
	case err != nil:
		return ending{err: err}
	}
	a.start(ctx, from)
	s.setState(StateRunning)

	returned, readErr := a.read(from)
	unfinished := a.reading.Err() != nil
	var stuck error
	if !returned {
		stuck = fault.Fatal("source_stuck", fmt.Errorf("the source did not return within %v of its context's end", s.grace))
		a.fail(stuck)
	}
	a.blame(ctx, readErr)
	a.drain()
	if !a.release() {
		stuck = fault.Fatal("handler_stuck", errors.New("the stream's Dial or DeadLetter did not return when its context ended"))
		a.fail(fault.Wrap(pawl.CodeProduceDataFailed, stuck))
	}

	end := ending{err: a.firstFailure(), state: StateFinished, stuck: stuck}
	switch {
	case end.err == nil && unfinished:
		end.state = StateStopped
	case end.err == nil && !s.Source.OneShot && a.marked.Load() < a.handled.Load():
		s.log.Warn("the source sent records after its last mark; call Mark after Send, or they may be sent again or lost",
			"records", a.handled.Load()-a.marked.Load())
	case ctx.Err() != nil && errors.Is(end.err, context.Canceled):
		end.err = a.outOfGrace(end.err)
	case isBatchRefusal(end.err):
		end.suspects = max(a.handled.Load()-a.covered, 1)
	}
	return end
}

// dial makes a new sender the present one.
func (a *attempt) dial(ctx context.Context) error {
	sender, err := a.Dial(ctx, producer.WithLogger(a.log), producer.WithClassifier(a.classifier),
		producer.WithFailureLogLevel(a))
	if err == nil && sender == nil {
		err = fault.Fatal("invalid_option", errors.New("the stream's Dial returned no sender"))
	}
	if err != nil {
		return withCode(pawl.CodeProduceDataFailed, err)
	}
	a.intercepted.Store(sender.HasInterceptors())
	a.sender.Store(sender)
	a.board.show(sender)
	return nil
}

func (a *attempt) start(ctx context.Context, from string) {
	a.work, a.stopWork = context.WithCancel(context.WithoutCancel(ctx))
	a.reading, a.stopReading = context.WithCancel(ctx)
	cfg := commit.Config{
		Interval: a.interval,
		Barrier:  func() *producer.Barrier { return a.sender.Load().Barrier() },
		Store:    a.store,
	}
	if a.lease != nil {
		cfg.Check = commit.Fence(a.lease)
	}
	a.committer = commit.Start(cfg)
	if from != a.confirmed {
		_ = a.commit(from, 0) // it is stored, and the source has yet to hear so
	}
	if a.searching.Load() {
		a.search = &search{attempt: a, reached: from, changed: make(chan struct{})}
	}
	a.helpers.Go(a.watchSender)
	a.helpers.Go(a.watchCommitter)
	a.helpers.Go(a.enforceGrace)
	if a.healthyRefill > 0 {
		a.helpers.Go(a.watchHealth)
	}
}

// read runs the source, and abandons it if it outlasts the grace period.
func (a *attempt) read(from string) (returned bool, err error) {
	out := &Output{a, commit.NewPrefix(a.handled.Load, a.mark)}
	done := make(chan error, 1)
	go func() {
		err := errors.New("the source's goroutine exited without returning")
		defer func() { done <- err }()
		err = guarded("the source", func() error { return a.Source.Read(a.reading, from, out) })
		if err == nil && a.reading.Err() == nil && out.prefix.Open() {
			err = fault.Fatal("open_reservation", errors.New("the source returned before it had released every reservation"))
		}
	}()
	select {
	case err = <-done:
		return true, err
	case <-a.work.Done():
	}
	// The end of work frees a source that waits in Send or Flush.
	_ = a.closeSender() // drain asks again
	timer := time.NewTimer(200 * time.Millisecond)
	defer timer.Stop()
	select {
	case err = <-done:
		return true, err
	case <-timer.C:
		return false, nil
	}
}

// drain delivers and commits what it can before work ends.
func (a *attempt) drain() {
	a.leaveHole(fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("closed", errors.New("the Output was used after Read had returned"))))
	if a.search != nil {
		a.failUnlessCancelled(a.search.settle(a.work))
	}
	commitErr := a.committer.Close(a.work)
	if a.work.Err() == nil {
		a.failUnlessCancelled(commitErr)
	}
	// Records behind the last mark matter only if nothing will send them again.
	if a.firstFailure() != nil && !a.Source.OneShot {
		a.stopWork()
	}
	a.fail(a.closeSender())
	a.failUnlessCancelled(commitErr)
}

// release ends the attempt's goroutines, and reports false if one is stuck in the
// user's code.
func (a *attempt) release() bool {
	a.stopReading()
	a.stopWork()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		a.helpers.Wait()
		abort(a.sender.Load()) // a search may have dialled once more
		a.board.show(nil)
	}()
	timer := time.NewTimer(time.Second)
	defer timer.Stop()
	select {
	case <-ended:
		return true
	case <-timer.C:
		return false
	}
}

// closeSender returns an error if the sender had accepted a record that it could
// not confirm.
func (a *attempt) closeSender() error {
	sender := a.sender.Load()
	err := sender.Close(a.work)
	if st := sender.Stats(); st.Accepted == st.Acknowledged {
		return nil
	}
	// Close joins all that went wrong. The supervisor wants the one that latched.
	for _, e := range multierr.Errors(err) {
		if !fault.IsSendCancelled(e) {
			return e
		}
	}
	return err
}

// Level keeps the failures that a search expects out of the log.
func (a *attempt) Level() slog.Level {
	if a.searching.Load() {
		return slog.LevelDebug
	}
	return slog.LevelError
}
