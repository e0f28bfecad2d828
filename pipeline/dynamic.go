package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/fault"
)

var errNotDynamic = errors.New("this pipeline's streams are fixed; make it with NewDynamic")

// NewDynamic returns a pipeline whose streams come and go. It starts empty, and its Run lasts
// until the context ends. A stream that has ended stays in the status, and a failed one in Run's
// error, until it is removed or added again.
func NewDynamic(opts ...Option) (*Pipeline, error) {
	p, err := newPipeline(opts)
	if err == nil {
		p.dynamic = true
	}
	return p, err
}

// Add adds a stream to a dynamic pipeline, before Run or during it. It replaces a stream with the
// same ID that has ended. If that one has not, the error matches [checkpoint.ErrExists].
func (p *Pipeline) Add(s Stream) error {
	if !p.dynamic {
		return misuse(errNotDynamic)
	}
	return p.add(s)
}

// Remove stops a stream as cancelling Run's context would: it drains and commits within the grace
// period. The stream then leaves the pipeline, and its checkpoint stays. The error is the
// stream's failure if it could not drain, and matches [checkpoint.ErrNotFound] if there is no
// such stream.
//
// If ctx ends first, the stream still stops, and stays listed until Remove is called again.
func (p *Pipeline) Remove(ctx context.Context, id string) error { return p.remove(ctx, id, false) }

// Forget is Remove, and also removes the stream's checkpoint from its store. A stream that is
// added under that ID later starts from the beginning, and standbys in other processes end.
// After an error the stream stays listed, and Forget may be called again.
func (p *Pipeline) Forget(ctx context.Context, id string) error { return p.remove(ctx, id, true) }

func (p *Pipeline) remove(ctx context.Context, id string, forget bool) error {
	e, draining, err := p.beginRemoval(id)
	if err != nil {
		return err
	}
	gone := false
	defer func() { p.endRemoval(e, gone, draining) }()
	if e.stop != nil && !e.await(ctx) { // nothing starts it while it is being removed
		return fault.Wrap(pawl.CodeSourceFailed, fmt.Errorf("stopped waiting for stream %q to drain: %w", id, ctx.Err()))
	}
	if draining {
		if draining = false; e.failure != nil {
			gone = !forget
			return e.failure
		}
	}
	if forget && e.runner.stream.Store != nil {
		streams := e.runner.keeper.Registry
		if _, err := streams.Observe(ctx, e.runner.identity); err != nil && !errors.Is(err, checkpoint.ErrCorrupt) {
			return err // the checkpoint may be another job's
		}
		if err := streams.Remove(ctx, id); err != nil && !errors.Is(err, checkpoint.ErrNotFound) {
			return err
		}
	}
	gone = true
	return nil
}

// beginRemoval stops a stream, and keeps its id from being used until endRemoval.
func (p *Pipeline) beginRemoval(id string) (e *entry, draining bool, err error) {
	if !p.dynamic {
		return nil, false, misuse(errNotDynamic)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if e = p.byID[id]; e == nil || e.removing {
		return nil, false, fault.Wrap(pawl.CodeCheckpointFailed,
			fault.Fatal("not_found", fmt.Errorf("stream %.128q: %w in this pipeline, or being removed already", id, checkpoint.ErrNotFound)))
	}
	if e.removing = true; e.stop == nil {
		return e, false, nil // it has not started
	}
	draining = e.draining || !e.isOver()
	e.stop()
	return e, draining, nil
}

func (p *Pipeline) endRemoval(e *entry, gone, draining bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e.removing, e.draining = false, draining; {
	case gone:
		p.unlist(e)
	case e.stop == nil && p.ctx != nil && p.ctx.Err() == nil: // Run began meanwhile
		p.start(e)
	}
}

// await reports whether the stream has ended by the time that ctx does.
func (e *entry) await(ctx context.Context) bool {
	select {
	case <-e.ended:
	case <-ctx.Done():
	}
	select {
	case <-e.ended:
		return true
	default:
		return false
	}
}
