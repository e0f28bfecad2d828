package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/keeper"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

const lease = 10 * time.Second

// runner owns one stream's machine in one process.
type runner struct {
	w      *world
	p      *process
	stream *stream

	machine *lifecycle.Machine
	keeper  *keeper.Keeper
	store   *storeClient
	attempt *attempt
	mailbox []letter
	wake    lifecycle.Time // when the next timer is due; one for another time is ignored
	ended   bool
}

type letter struct {
	from  *attempt
	event lifecycle.Event
}

func newRunner(p *process, s *stream) *runner {
	w := p.w
	r := &runner{w: w, p: p, stream: s, wake: lifecycle.Never}
	cfg := lifecycle.Config{
		HasStore: true, HasConfirm: s.hasConfirm, Grace: w.grace, MaxRestarts: w.maxRestarts,
		MinBackoff: time.Second, MaxBackoff: 10 * time.Second, Jitter: func(limit time.Duration) time.Duration { return w.between(0, limit) },
	}
	if w.standby {
		cfg.Lease = lease
	}
	r.machine, r.store = lifecycle.New(cfg), &storeClient{runner: r}
	r.keeper = &keeper.Keeper{Registry: registry.NewOn(r.store, r.store, storeTimeout), Holder: p.name, Lease: cfg.Lease}
	r.post(lifecycle.Tick{})
	return r
}

func (r *runner) cancel() { r.step(lifecycle.Cancelled{}) }

func (r *runner) abandonStore() {
	if r.store.stop != nil {
		r.store.stop()
	}
}

func (r *runner) post(e lifecycle.Event) { r.postFrom(nil, e) }

// postFrom delivers e a little later, but in order.
func (r *runner) postFrom(from *attempt, e lifecycle.Event) {
	r.mailbox = append(r.mailbox, letter{from, e})
	r.p.after(r.w.between(0, 100*time.Microsecond), func() {
		l := r.mailbox[0]
		if r.mailbox = r.mailbox[1:]; l.from != nil && l.from != r.attempt {
			return
		}
		if _, disposed := l.event.(lifecycle.Disposed); disposed {
			r.attempt = nil
		}
		r.step(l.event)
	})
}

func (r *runner) step(e lifecycle.Event) {
	r.trace("<-", e)
	for _, action := range r.machine.Step(r.p.now(), e) {
		r.trace("    ->", action)
		r.perform(action)
	}
	if wake := r.machine.Wake(); wake < r.wake {
		r.wake = wake
		r.p.after(wake-r.p.now(), func() {
			if r.wake == wake {
				r.wake = lifecycle.Never
				r.step(r.attempt.tick())
			}
		})
	}
}

// trace takes an event or an action.
func (r *runner) trace(arrow string, what any) {
	if !r.w.tracing {
		return
	}
	text := fmt.Sprintf("%T%+v", what, what)
	switch e := what.(type) {
	case lifecycle.StoreAnswered:
		text = fmt.Sprintf("StoreAnswered{Err:%v Position:%s Holder:%s}", e.Err, e.Entry.Position+e.Seen.Position, e.Seen.Holder)
	case lifecycle.Confirmed:
		text = fmt.Sprintf("Confirmed{Err:%v}", e.Err)
	}
	r.w.logf("%s %s %s %s", r.p.name, r.stream.id, arrow, strings.TrimPrefix(text, "lifecycle."))
}

func (r *runner) perform(action lifecycle.Action) {
	switch do := action.(type) {
	case lifecycle.Dial:
		r.attempt = newAttempt(r)
	case lifecycle.UseStore:
		r.store.do(do)
	case lifecycle.CancelStore:
		r.store.cancelOperation()
	case lifecycle.Judge:
		failure := fault.WithCode(pawl.CodeSourceFailed, do.Err)
		judged := lifecycle.Judged{Failure: failure, Fatal: classify.Classify(failure).Disposition == classify.Fatal}
		r.w.checkFailure(r, judged)
		r.post(judged)
	case lifecycle.Log:
		r.w.seen[do.Message]++
	case lifecycle.CountFailure:
	case lifecycle.End:
		r.ended = true
		r.w.checkEnd(r, do.Failure)
		r.p.runnerEnded(do.Failure != nil)
	default:
		r.attempt.perform(action)
	}
}
