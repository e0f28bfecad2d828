// Package trial is one measured run of one contestant. It measures the whole
// process, so a run must have the process to itself.
package trial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/pawl/pawl/tools/bench/internal/broker"
	"github.com/pawl/pawl/tools/bench/internal/client"
)

// Kind is the shape of a run.
type Kind string

// The kinds. All but Stream are for pawl alone.
const (
	// Stream sends generated records as fast as the client takes them.
	Stream Kind = "stream"
	// Outage watches the heap while the broker is away.
	Outage Kind = "outage"
	// Command is `pawl relay`, which the caller starts itself.
	Command Kind = "command"
	// Pipeline relays a file through the library, as the command does.
	Pipeline Kind = "pipeline"
	// Bare gives a sender the records that a relay would make, without a file.
	Bare Kind = "bare"
)

// Spec describes a run.
type Spec struct {
	Kind   Kind
	Client client.Name
	client.Config

	// A Stream sends Records records if that is set, and otherwise for Duration
	// after a warm-up. An outage lasts for Duration.
	Records  int64
	Duration time.Duration
	// Goroutines is 1 if zero. More than one rule out barriers before the end.
	Goroutines   int
	BarrierEvery time.Duration
	// PawlWaits has pawl stop sending at each checkpoint, as the peers must.
	PawlWaits bool

	Outage         broker.State
	File, StateDir string // of a relay

	CPUProfile, HeapProfile string
}

// Result is what a run measured.
type Result struct {
	Sent    int64 // with the warm-up: what the broker must hold
	Records int64 // in the measured part, like the next five
	Elapsed time.Duration
	CPU     time.Duration
	// Allocations and AllocatedBytes are -1 if unknown.
	Allocations, AllocatedBytes int64
	Barriers                    []time.Duration // how long each took to pass

	PeakRSS int64
	Heap    Heap // of an Outage
}

// Run runs s. An Outage writes the states that it wants of the broker to control.
func Run(ctx context.Context, s Spec, control io.Writer) (Result, error) {
	m := &meter{cpuProfile: s.CPUProfile, heapProfile: s.HeapProfile}
	var err error
	switch s.Kind {
	case Stream:
		err = runStream(ctx, s, m)
	case Outage:
		err = runOutage(ctx, s, m, control)
	case Pipeline:
		err = runPipeline(ctx, s, m)
	case Bare:
		err = runBare(ctx, s, m)
	default:
		err = fmt.Errorf("a run of the kind %q cannot be made in this process", s.Kind)
	}
	return m.Result, errors.Join(err, m.err)
}

func checkAcknowledged(acknowledged, sent int64) error {
	if acknowledged != sent {
		return fmt.Errorf("%d records were sent, but %d acknowledged", sent, acknowledged)
	}
	return nil
}
