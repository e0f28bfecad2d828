// Package sim runs streams in a simulated world, on one thread and from one seed.
//
// The ledger, the committer's core, the registry, the keeper, the sender's core,
// the log of fences and the lifecycle machine are the real ones. Sources, Kafka, the store, clocks and processes are
// models, and runner.go, attempt.go and sender.go stand in for the goroutines of packages pipeline and producer.
//
// Faults come at random until the world turns calm. Safety is checked at every step, and liveness
// once it has been calm for a while: see checks.go.
package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"
)

const (
	// calmLimit is how long the streams have to deliver everything once faults have stopped.
	calmLimit = 15 * time.Minute
	maxSteps  = 200_000
)

// Result is what one seed gave.
type Result struct {
	// Violation is the first broken rule, or empty.
	Violation string
	// Trace has a line for each thing that happened, if it was asked for.
	Trace string
	// Seen counts what happened, by kind.
	Seen map[string]int
}

// Run runs the schedule that belongs to seed.
func Run(seed uint64, trace bool) Result {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0x7061776c)), tracing: trace, seen: map[string]int{}}
	w.populate()
	for steps := 0; w.violation == "" && !w.done(); steps++ {
		if len(w.queue) == 0 || steps == maxSteps || w.now > w.calmAt+calmLimit {
			w.violate("not everything was delivered, %v after the last fault and after %d steps", w.now-w.calmAt, steps)
			break
		}
		e, _ := heap.Pop(&w.queue).(*event)
		w.now = e.at
		w.step(e)
	}
	if w.violation == "" {
		w.checkLastValues()
	}
	result := Result{w.violation, w.trace.String(), w.seen}
	for _, p := range w.processes {
		p.crash() // which ends its coroutines
	}
	return result
}

type world struct {
	rng   *rand.Rand
	now   time.Duration
	queue queue
	count uint64 // events ever scheduled

	scenario
	processes    []*process
	producerIDs  int64 // ever given out
	inTheNetwork int   // requests

	tracing   bool
	trace     strings.Builder
	seen      map[string]int
	violation string
}

// after runs fn once d has passed. Events at one time run in the order of these calls.
func (w *world) after(d time.Duration, fn func()) {
	w.count++
	heap.Push(&w.queue, &event{w.now + max(d, 0), w.count, fn})
}

func (w *world) calm() bool { return w.now >= w.calmAt }

// between returns a random time from least to most.
func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rng.Int64N(int64(most-least)+1))
}

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

// fault reports whether a fault of this kind strikes now, which it does about once in n times if the
// scenario has it.
func (w *world) fault(kind faultKind, n int) bool {
	if w.calm() || w.faults&(1<<kind) == 0 || !w.oneIn(n) {
		return false
	}
	w.note("fault: " + faultNames[kind])
	return true
}

// note counts something that happened.
func (w *world) note(what string) {
	w.seen[what]++
	if w.tracing {
		w.logf("%s", what)
	}
}

func (w *world) logf(format string, args ...any) {
	if w.tracing {
		fmt.Fprintf(&w.trace, "%10.4fs  %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// step turns a panic into a violation, which has a seed and a trace.
func (w *world) step(e *event) {
	defer func() {
		if value := recover(); value != nil {
			w.violate("panic: %v\n%s", value, debug.Stack())
		}
	}()
	e.run()
}

func (w *world) violate(format string, args ...any) {
	if w.violation == "" {
		w.violation = fmt.Sprintf(format, args...)
		w.logf("VIOLATION: %s", w.violation)
	}
}

type event struct {
	at    time.Duration
	order uint64
	run   func()
}

// queue is a heap of events.
type queue []*event

func (q queue) Len() int      { return len(q) }
func (q queue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q queue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].order < q[j].order
}

func (q *queue) Push(e any) { *q = append(*q, e.(*event)) }

func (q *queue) Pop() any {
	last := len(*q) - 1
	e := (*q)[last]
	*q = (*q)[:last]
	return e
}
