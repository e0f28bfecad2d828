package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/keeper"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

// runner runs one stream. It decides nothing: its one goroutine feeds events to a lifecycle
// machine, and starts whatever that asks for. All that takes time runs on another goroutine, and
// answers through the mailbox.
type runner struct {
	stream   Stream
	settings *settings
	log      *slog.Logger
	status   statusHolder
	mailbox  chan letter
	ended    chan struct{} // closed when nobody reads the mailbox any more

	// handlerTurn is full while the dead-letter handler runs.
	handlerTurn chan struct{}
	// These belong to the dials, of which one runs at a time.
	destination  destination
	dialContexts dialContexts
	// plan belongs to an attempt, and then to the judge of its failure.
	plan searchPlan
	// noted says that FenceSenders has been called, so that later notes may name our own senders.
	noted atomic.Bool

	// The rest belongs to the runner's goroutine.
	pipelineCtx context.Context // the parent of the stream's own context
	machine     *lifecycle.Machine
	born        time.Time // zero of the machine's clock
	keeper      *keeper.Keeper
	identity    registry.Stream
	cancelStore context.CancelFunc
	storeAsked  time.Time
	attempt     *attempt // nil between attempts
	cancelled   bool
	end         *lifecycle.End
}

func newRunner(stream Stream, s *settings) *runner {
	r := &runner{
		stream: stream, settings: s, log: s.logger.With("stream", stream.ID), identity: stream.identity(),
		mailbox: make(chan letter, 4), ended: make(chan struct{}), handlerTurn: make(chan struct{}, 1),
	}
	cfg := lifecycle.Config{
		HasStore: stream.Store != nil, HasConfirm: stream.Source.Confirm != nil, OneShot: stream.Source.OneShot,
		Grace: s.grace, MaxRestarts: s.maxRestarts, MinBackoff: s.minBackoff, MaxBackoff: s.maxBackoff, HealthyRefill: s.healthyRefill,
		Jitter: func(limit time.Duration) time.Duration { return rand.N(limit + 1) },
	}
	if s.standby {
		cfg.Lease = s.lease
	}
	r.machine = lifecycle.New(cfg)
	r.keeper = &keeper.Keeper{Registry: registry.New(stream.Store, s.storeTimeout), Holder: s.holder, Lease: cfg.Lease}
	r.status.status.Stream = stream.ID
	r.status.follow(r.machine.Status())
	return r
}

// run returns the stream's terminal failure, or nil if it finished or was stopped.
func (r *runner) run(ctx context.Context) *pawl.Error {
	r.born = time.Now()
	timer := time.NewTimer(0)
	defer timer.Stop()
	defer r.startWatch(ctx)()
	for r.end == nil {
		cancelled := ctx.Done()
		if r.cancelled {
			cancelled = nil
		}
		select {
		case <-cancelled:
			r.step(ctx, lifecycle.Cancelled{})
		case <-timer.C:
			r.step(ctx, r.attempt.tick())
		case <-r.attempt.senderFailed():
			r.step(ctx, r.attempt.senderFailure())
		case l := <-r.mailbox:
			r.receive(ctx, l)
		}
		if wake := r.machine.Wake(); wake == lifecycle.Never {
			timer.Stop()
		} else {
			timer.Reset(wake - time.Since(r.born))
		}
	}
	close(r.ended)
	r.dialContexts.end()
	if r.end.Failure != nil {
		r.logFailure(r.end.Failure)
	}
	return r.end.Failure
}

// logFailure keeps its copy of the status out of the frame that every running stream has on its stack.
func (r *runner) logFailure(failure *pawl.Error) {
	r.log.Error("stream failed for good", "position", fmt.Sprintf("%.256s", r.status.read().Position),
		"code", failure.Code, "verdict", failure.Verdict(), "error", failure.Error())
}

func (r *runner) receive(ctx context.Context, l letter) {
	if l.from != nil && l.from != r.attempt {
		return
	}
	switch e := l.event.(type) {
	case lifecycle.Dialled:
		if e.Err == nil {
			r.identity.Destination = r.destination.name
		}
	case lifecycle.Disposed:
		r.attempt = nil
	}
	r.step(ctx, l.event)
}

// stopCause returns why the stream is being stopped, or nil. A context ends a moment before those
// derived from it, so a source that waits on Run's own can return before ctx has ended.
func (r *runner) stopCause(ctx context.Context) error {
	return cmp.Or(context.Cause(r.pipelineCtx), context.Cause(ctx))
}

func (r *runner) step(ctx context.Context, e lifecycle.Event) {
	if r.stopCause(ctx) != nil && !r.cancelled {
		r.cancelled = true
		r.step(ctx, lifecycle.Cancelled{}) // before any event that it may have caused
	}
	actions := r.machine.Step(time.Since(r.born), e)
	if r.attempt != nil {
		r.attempt.guard.setLease(r.born, r.storeAsked, r.machine.WritesUntil())
	}
	status := r.machine.Status()
	status.Position = r.stream.Source.redact(status.Position)
	r.status.follow(status)
	for _, action := range actions {
		r.perform(ctx, action)
	}
}

func (r *runner) perform(ctx context.Context, action lifecycle.Action) {
	switch do := action.(type) {
	case lifecycle.Dial:
		r.attempt = newAttempt(ctx, r, do)
	case lifecycle.UseStore:
		r.useStore(ctx, do)
	case lifecycle.CancelStore:
		r.cancelStore()
	case lifecycle.Judge:
		go func() { r.post(nil, r.judge(ctx, do.Err)) }()
	case lifecycle.CountFailure:
		r.status.countFailure(do.Failure)
	case lifecycle.Log:
		r.log.LogAttrs(ctx, do.Level, do.Message, do.Attrs...)
	case lifecycle.End:
		r.end = &do
	default:
		r.attempt.perform(action)
	}
}

func (r *runner) useStore(ctx context.Context, u lifecycle.UseStore) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	r.cancelStore, r.storeAsked = cancel, time.Now()
	go func(stream registry.Stream) {
		defer cancel()
		r.post(nil, r.keeper.Do(ctx, stream, u))
	}(r.identity)
}

// letter is an event, with the attempt that it belongs to if it belongs to one.
type letter struct {
	from  *attempt
	event lifecycle.Event
}

// post must not be called on the runner's goroutine. That waits for nothing else, so neither does post.
func (r *runner) post(from *attempt, e lifecycle.Event) {
	select {
	case r.mailbox <- letter{from, e}:
	case <-r.ended:
	}
}
