package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/multierr"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/producer"
)

// stuckAge is the age at which a pending record makes a stream count as unhealthy.
const stuckAge = 5 * time.Second

var errOutputClosed = fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("closed", errors.New("the Output was used after Read had returned")))

// attempt holds what one run of the source needs, and carries out the machine's actions on it.
// Its methods run on the runner's goroutine, apart from what they hand to start.
type attempt struct {
	runner *runner
	guard  *writeGuard
	sender *producer.Sender // nil until the dial has got one
	shared *connection      // that it has joined, or nil
	out    *Output          // nil until Read

	senders fence.Senders // the machine's, at Read
	fencing sync.Mutex    // guards fenced once Read has begun
	fenced  fence.Log     // whose writers its senders fence
	doubted atomic.Bool   // a search, or an earlier sender with its id, may have left a request in the network

	streamCtx   context.Context
	stopReading context.CancelFunc
	// drainCtx bounds every wait of the attempt. It ends with Abort.
	drainCtx context.Context
	abort    context.CancelFunc
	tasks    sync.WaitGroup // each ends soon after Abort, whatever the user's code does
	// settingAside is held while the sender waits for the dead-letter handler.
	settingAside sync.Mutex

	commitDone     chan error
	senderReported bool
}

// newAttempt starts to dial.
func newAttempt(ctx context.Context, r *runner, do lifecycle.Dial) *attempt {
	a := &attempt{runner: r, guard: &writeGuard{wallClock: time.Now}, streamCtx: ctx, stopReading: func() {}, commitDone: make(chan error, 1)}
	a.drainCtx, a.abort = context.WithCancel(context.WithoutCancel(ctx))
	a.start(func() lifecycle.Event {
		if err := a.dial(do.Standby); err != nil {
			return lifecycle.Dialled{Err: err}
		}
		return lifecycle.Dialled{Cluster: a.sender.ClusterID(), ProducerID: a.sender.ProducerID(), At: time.Now()}
	})
	return a
}

func (a *attempt) post(e lifecycle.Event) { a.runner.post(a, e) }

// start runs task on a goroutine of its own, and posts its event.
func (a *attempt) start(task func() lifecycle.Event) { a.tasks.Go(func() { a.post(task()) }) }

func (a *attempt) perform(action lifecycle.Action) {
	switch do := action.(type) {
	case lifecycle.Read:
		a.read(do)
	case lifecycle.Confirm:
		a.start(func() lifecycle.Event { return a.confirm(do.Position) })
	case lifecycle.CommitDone:
		a.commitDone <- do.Err
	case lifecycle.StopReading:
		a.stopReading()
	case lifecycle.CutSender:
		a.out.refuse(do.Err)
		if a.guard.forbid(do.Err); a.out.search != nil {
			a.out.search.cut()
		}
		a.tasks.Go(func() { cutSender(a.sender) })
	case lifecycle.Drain:
		a.out.refuse(errOutputClosed)
		a.start(func() lifecycle.Event { return a.drain(do.Finished) })
	case lifecycle.CloseSender:
		a.start(a.closeSender)
	case lifecycle.Abort:
		a.abort()
		a.tasks.Go(func() { cutSender(a.sender) })
	case lifecycle.Dispose:
		a.stopReading()
		a.abort()
		go func() { a.post(a.dispose()) }()
	}
}

func (a *attempt) read(do lifecycle.Read) {
	ctx, stop := context.WithCancel(a.streamCtx)
	a.stopReading = stop
	out := newOutput(a, do)
	a.out, a.senders = out, do.Senders
	a.fenced = refence(a.sender, fence.Log{}, do.Fence)
	if out.search != nil {
		a.start(func() lifecycle.Event { return lifecycle.Failed{Err: out.search.run()} })
	}
	usercode.Func{Name: "the source"}.Go(func() error { return a.runner.stream.Source.Read(ctx, do.From, out) }, func(err error) {
		cause := a.runner.stopCause(ctx)
		out.refuse(errOutputClosed)
		a.post(lifecycle.SourceReturned{
			Err: err, Interrupted: cause != nil, Reserved: out.prefix.Open(),
			Echo: errors.Is(err, context.Canceled) || cause != nil && (errors.Is(err, cause) || errors.Is(err, a.runner.pipelineCtx.Err())),
		})
	})
}

// confirm calls Source.Confirm, which is the commit itself if there is no store.
func (a *attempt) confirm(position string) lifecycle.Confirmed {
	stream, timeout := &a.runner.stream, a.runner.settings.storeTimeout
	if stream.Source.Confirm == nil {
		return lifecycle.Confirmed{At: time.Now()}
	}
	ctx, cancel := context.WithTimeout(a.drainCtx, timeout)
	defer cancel()
	err := usercode.Func{Name: "the source's Confirm"}.Await(ctx, func() error { return stream.Source.Confirm(ctx, position) })
	if err == nil || errors.Is(err, ErrSkipPosition) {
		return lifecycle.Confirmed{Skipped: err != nil, At: time.Now()}
	}
	if ctx.Err() != nil && a.drainCtx.Err() == nil {
		err = fault.Unavailable("confirm_timeout", fmt.Errorf("no answer within %v: %w", timeout, err))
	}
	code := pawl.CodeSourceFailed
	if stream.Store == nil {
		code = pawl.CodeCheckpointFailed
	}
	return lifecycle.Confirmed{Err: fault.Wrap(code, fmt.Errorf("confirming a position: %w", err))}
}

func (a *attempt) drain(finished bool) lifecycle.Drained {
	if finished {
		a.out.offerStart()
	}
	var held error
	if a.out.search != nil {
		held = a.out.search.newest().Wait(a.drainCtx)
	}
	committed := a.out.committer.Close(a.drainCtx)
	if held == nil || committed != nil && fault.IsSendCancelled(held) {
		return lifecycle.Drained{Err: committed}
	}
	return lifecycle.Drained{Err: held}
}

func (a *attempt) closeSender() lifecycle.Event {
	err := a.sender.Close(a.drainCtx)
	st := a.sender.Stats()
	closed := lifecycle.SenderClosed{Unconfirmed: st.Accepted - st.Acknowledged - st.SetAside}
	if err == nil || closed.Unconfirmed == 0 {
		return closed
	}
	// Close joins all that went wrong, and the one that latched is wanted.
	closed.Err = err
	for _, e := range multierr.Errors(err) {
		if !fault.IsSendCancelled(e) {
			closed.Err = e
			break
		}
	}
	return closed
}

func (a *attempt) dispose() lifecycle.Disposed {
	a.tasks.Wait()
	if a.sender != nil {
		cutSender(a.sender)
		a.runner.status.showSender(nil)
	}
	if a.shared != nil {
		a.shared.leave()
	} else { // a shared client would take it for a lost lease, and cut the others' requests
		a.guard.forbid(errOutputClosed) // for a sender that a Dial which was given up may yet return
	}
	a.settingAside.Lock() // that ends soon after Abort
	defer a.settingAside.Unlock()
	a.runner.plan.attemptEnded(a.out)
	if a.out == nil {
		return lifecycle.Disposed{}
	}
	return lifecycle.Disposed{Unmarked: a.out.handled.Load() - a.out.marked.Load(), HandlerStuck: len(a.runner.handlerTurn) > 0, InDoubt: a.inDoubt()}
}

// tick may be called on a nil attempt, and so may senderFailed.
func (a *attempt) tick() lifecycle.Tick {
	if a == nil || a.out == nil {
		return lifecycle.Tick{}
	}
	patience := stuckAge
	if refill := a.runner.settings.healthyRefill; refill > 0 {
		patience = min(patience, refill/2)
	}
	// A sender that has just timed out has nothing pending either.
	return lifecycle.Tick{Healthy: a.runner.status.oldestPendingAge() < patience && a.sender.Err() == nil}
}

// senderFailed lets the runner interrupt a source that is not sending when its sender fails.
func (a *attempt) senderFailed() <-chan struct{} {
	if a == nil || a.out == nil || a.senderReported {
		return nil
	}
	return a.sender.Failed()
}

func (a *attempt) senderFailure() lifecycle.Failed {
	a.senderReported = true
	return lifecycle.Failed{Err: a.sender.Err()}
}
