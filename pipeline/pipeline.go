package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/logqueue"
	"github.com/pawl/pawl/internal/usercode"
)

// Pipeline runs streams side by side. Each fails alone. Its methods are safe for
// concurrent use.
type Pipeline struct {
	settings *settings
	dynamic  bool
	running  sync.WaitGroup // each stream's goroutine

	mu      sync.Mutex
	ctx     context.Context // Run's; nil before
	entries []*entry        // in the order in which they were added
	byID    map[string]*entry
}

// entry is a stream in a pipeline.
type entry struct {
	runner *runner
	stop   context.CancelFunc // nil until it is started
	// ended closes when the stream has ended, before its terminal callback. failure is set by then.
	ended   chan struct{}
	failure *pawl.Error

	// Under the pipeline's lock:
	removing bool
	draining bool // a removal has stopped it, and has yet to report how that went
}

// isOver goes by the status, which is final before ended closes: the source's Watch has yet to
// return. That can take the grace period, so nobody waits for ended under the pipeline's lock.
func (e *entry) isOver() bool {
	state := e.runner.status.read().State
	return state == StateFailed || state == StateFinished || state == StateStopped
}

// Run runs one stream: see [Pipeline.Run].
func Run(ctx context.Context, s Stream, opts ...Option) error {
	p, err := New([]Stream{s}, opts...)
	if err != nil {
		return err
	}
	return p.Run(ctx)
}

// New checks the streams and options, and starts nothing.
func New(streams []Stream, opts ...Option) (*Pipeline, error) {
	p, err := newPipeline(opts)
	if err != nil {
		return nil, err
	}
	if len(streams) == 0 {
		return nil, misuse(errors.New("a pipeline needs a stream"))
	}
	for _, s := range streams {
		if err := p.add(s); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func newPipeline(opts []Option) (*Pipeline, error) {
	settings, err := newSettings(opts)
	if err != nil {
		return nil, misuse(err)
	}
	return &Pipeline{settings: settings, byID: map[string]*entry{}}, nil
}

// add lists s, in the place of a stream with its id that has ended, and starts it if Run has begun.
func (p *Pipeline) add(s Stream) error {
	if err := s.check(p.settings); err != nil {
		return err
	}
	ended := p.awaitEnded(s.ID)
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.byID[s.ID]
	switch {
	case p.ctx != nil && p.ctx.Err() != nil:
		return fault.Wrap(pawl.CodeSourceFailed, fmt.Errorf("stream %q: the pipeline has been stopped: %w", s.ID, p.ctx.Err()))
	case old != nil && (old.removing || old != ended):
		return fault.Wrap(pawl.CodeCheckpointFailed,
			fault.Fatal("invalid_option", fmt.Errorf("stream %q %w: another stream has this ID", s.ID, checkpoint.ErrExists)))
	case old != nil:
		p.unlist(old)
	}
	e := &entry{runner: newRunner(s, p.settings), ended: make(chan struct{})}
	p.entries, p.byID[s.ID] = append(p.entries, e), e
	if p.ctx != nil {
		p.start(e)
	}
	return nil
}

// awaitEnded returns the stream with this id if it is over, once its goroutines are too.
func (p *Pipeline) awaitEnded(id string) *entry {
	p.mu.Lock()
	e := p.byID[id]
	p.mu.Unlock()
	if e == nil || !e.isOver() {
		return nil
	}
	<-e.ended
	return e
}

// unlist and start need the lock.
func (p *Pipeline) unlist(e *entry) {
	delete(p.byID, e.runner.stream.ID)
	i := slices.Index(p.entries, e)
	p.entries = slices.Delete(p.entries, i, i+1)
}

func (p *Pipeline) start(e *entry) {
	ctx, stop := context.WithCancel(p.ctx)
	e.stop, e.runner.pipelineCtx = stop, p.ctx
	p.running.Go(func() {
		e.failure = e.runner.run(ctx)
		stop()
		close(e.ended)
		if e.failure != nil && p.settings.onTerminal != nil {
			p.reportTerminal(e)
		}
	})
}

func (p *Pipeline) reportTerminal(e *entry) {
	err := usercode.Func{Name: "the terminal callback", Linger: p.settings.grace}.Await(p.ctx, func() error {
		p.settings.onTerminal(e.runner.status.read(), e.failure)
		return nil
	})
	if err != nil {
		e.runner.log.Error("the terminal callback did not return", "error", err.Error())
	}
}

func misuse(err error) error {
	return fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("invalid_option", err))
}

// Run returns when every stream has ended, and can be called once. A dynamic pipeline also waits
// for ctx to end. It returns:
//
//   - nil, if every input has ended, and is delivered and committed;
//   - the terminal failures, joined, each with a *pawl.Error in its chain;
//   - otherwise exactly ctx.Err(): it was cancelled, and no stream failed.
//
// Cancelling stops the sources, and then drains and commits within the grace
// period. A stream that cannot has failed.
func (p *Pipeline) Run(ctx context.Context) error {
	if err := p.begin(ctx); err != nil {
		return err
	}
	if p.dynamic {
		<-ctx.Done()
		p.list() // an Add that began before has finished, and no other will start a stream
	}
	p.running.Wait()
	logqueue.Flush(p.settings.logger, time.Second)

	entries, stopped := p.list(), p.dynamic
	var failures []error
	for _, e := range entries {
		switch {
		case e.failure == nil:
			stopped = stopped || e.runner.status.read().State == StateStopped
		case len(entries) == 1 && !p.dynamic:
			return e.failure
		default:
			failures = append(failures, fmt.Errorf("%w [stream %s]", e.failure, e.runner.stream.ID))
		}
	}
	if len(failures) == 0 && stopped {
		return ctx.Err()
	}
	return errors.Join(failures...)
}

func (p *Pipeline) begin(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx != nil {
		return misuse(errors.New("this pipeline has been run before"))
	}
	p.ctx = ctx
	for _, e := range p.entries {
		if !e.removing {
			p.start(e)
		}
	}
	return nil
}

func (p *Pipeline) list() []*entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.entries)
}

// Status returns each stream's status, in the order in which they were given.
func (p *Pipeline) Status() []Status {
	entries := p.list()
	all := make([]Status, len(entries))
	for i, e := range entries {
		all[i] = e.runner.status.read()
	}
	return all
}
