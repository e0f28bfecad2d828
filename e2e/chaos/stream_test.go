//go:build e2e

package chaos

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

// pipeline is what sets one kind of stream apart.
type pipeline struct {
	args       []string
	replicas   int
	topics     []string
	partitions int32 // of its source
	history    *pawltest.History
	write      func(ctx context.Context, first, last int64) error
	audit      func(records int64) (pawltest.Result, error)

	holder   func() string // as HOST:PID, if it has standbys
	lockFile string        // if it has the file store
	settled  func() bool   // if its processes need time to share out the work, or to find their start
	capture  *capture      // if it is "pawl cdc"
}

// stream is a pipeline under test, with its processes and its feed.
type stream struct {
	pipeline
	name     string
	kind     string   // of pipeline
	engines  []string // they take turns
	killable bool
	command  *pawltest.Command
	feed     *pawltest.Feed

	processes []*pawltest.Process
	frozen    *pawltest.Process
	starts    int

	slowest     time.Duration // recovery
	first, last footprint
	result      pawltest.Result
}

// commonArgs make commits frequent, and let a long outage end in a restart.
var commonArgs = []string{"--checkpoint-interval", "300ms", "--delivery-timeout", "12s", "--listen", "127.0.0.1:0"}

// launch starts the process in one place, after killing the one that was there.
func (s *stream) launch(place int) {
	if old := s.processes[place]; old != nil {
		old.Kill()
		if old == s.frozen {
			s.frozen = nil
		}
	}
	engine := []string{"--engine", s.engines[s.starts%len(s.engines)]}
	s.processes[place] = s.command.Start(nil, slices.Concat(s.args, commonArgs, engine)...)
	s.starts++
}

// victim returns the place of the process that a fault hits: the holder's if there is
// one. It spares a frozen process if it can, since that one is to wake.
func (s *stream) victim(choice int) int {
	place := choice % len(s.processes)
	if s.holder != nil {
		holder := s.holder()
		holds := func(p *pawltest.Process) bool { return strings.HasSuffix(holder, fmt.Sprint(":", p.ID())) }
		if at := slices.IndexFunc(s.processes, holds); at >= 0 {
			place = at
		}
	}
	if s.processes[place] == s.frozen {
		place = (place + 1) % len(s.processes)
	}
	return place
}

func (s *stream) freeze(choice int) {
	s.frozen = s.processes[s.victim(choice)]
	s.frozen.Freeze()
}

func (s *stream) thaw() {
	if s.frozen != nil {
		s.frozen.Thaw()
		s.frozen = nil
	}
}

// delivering returns a condition: the checkpoint has moved twice in every partition. The
// first move may only store what was delivered earlier.
func (s *stream) delivering() func() bool {
	moves, advanced := 0, s.history.Advanced(s.partitions)
	return func() bool {
		if advanced() {
			moves, advanced = moves+1, s.history.Advanced(s.partitions)
		}
		return moves >= 2
	}
}

// caughtUp returns a condition: the checkpoint covers all that the source holds.
func (s *stream) caughtUp() func() bool {
	return func() bool { return s.history.Covered() >= s.feed.Written() }
}

func (s *stream) isSettled() func() bool {
	return func() bool { return s.settled == nil || s.settled() }
}
