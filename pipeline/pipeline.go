package pipeline

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
)

// Pipeline runs streams side by side. Each fails alone. Its methods are safe for
// concurrent use.
type Pipeline struct {
	streams []*supervisor
	ran     atomic.Bool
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
	settings, err := newSettings(opts)
	if err != nil {
		return nil, misuse(err)
	}
	if len(streams) == 0 {
		return nil, misuse(errors.New("a pipeline needs a stream"))
	}
	p, seen := &Pipeline{}, map[string]bool{}
	for _, s := range streams {
		if err := s.check(); err != nil {
			return nil, err
		}
		if seen[s.ID] {
			return nil, s.invalid(pawl.CodeCheckpointFailed, "another stream has this ID")
		}
		seen[s.ID] = true
		p.streams = append(p.streams, newSupervisor(s, settings))
	}
	return p, nil
}

func misuse(err error) error {
	return fault.Wrap(pawl.CodeSourceFailed, fault.Fatal("invalid_option", err))
}

// Run returns when every stream has ended, and can be called once. It returns:
//
//   - nil, if every input has ended, and is delivered and committed;
//   - the terminal failures, joined, each with a *pawl.Error in its chain;
//   - otherwise exactly ctx.Err(): it was cancelled, and no stream failed.
//
// Cancelling stops the sources, and then drains and commits within the grace
// period. A stream that cannot has failed.
func (p *Pipeline) Run(ctx context.Context) error {
	if p.ran.Swap(true) {
		return misuse(errors.New("this pipeline has been run before"))
	}
	failures := make([]error, len(p.streams))
	var running sync.WaitGroup
	for i, s := range p.streams {
		running.Go(func() {
			if failures[i] = s.run(ctx); failures[i] != nil && len(p.streams) > 1 {
				failures[i] = fmt.Errorf("%w [stream %s]", failures[i], s.ID)
			}
		})
	}
	running.Wait()
	if len(failures) == 1 && failures[0] != nil {
		return failures[0]
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	for _, st := range p.Status() {
		if st.State == StateStopped {
			return ctx.Err()
		}
	}
	return nil
}

// Status returns each stream's status, in the order in which they were given.
func (p *Pipeline) Status() []Status {
	all := make([]Status, len(p.streams))
	for i, s := range p.streams {
		all[i] = s.board.read()
	}
	return all
}
