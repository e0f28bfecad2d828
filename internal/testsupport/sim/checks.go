package sim

import (
	"bytes"
	"errors"
	"strconv"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/stream/lifecycle"
)

// settleTime is how long after the last fault its effects may still fail an attempt. The longest is
// a dial that hangs.
const settleTime = lifecycle.DialTimeout + time.Minute

// numberAfter reads a number out of an entry's JSON, which is far quicker than decoding all of it.
func numberAfter(value []byte, field string) int {
	_, rest, _ := bytes.Cut(value, []byte(field))
	n, _ := strconv.Atoi(string(rest[:bytes.IndexAny(rest, `",`)]))
	return n
}

// checkStored checks a write of p's that has just landed in the store.
func (w *world) checkStored(p *process, s *stream) {
	e := &s.entry
	position, epoch := numberAfter(e.value, `"position":"`), numberAfter(e.value, `"epoch":`)
	if w.tracing {
		w.logf("the store has %s at %d, epoch %d, from %s", s.id, position, epoch, p.name)
	}
	for i := range position {
		if !s.safe[i] {
			w.violate("the promise is broken: position %d of %s covers record %d, which was not acknowledged", position, s.id, i)
		}
	}
	switch writer, known := e.writers[epoch]; {
	case position < e.position:
		w.violate("the position of %s went back from %d to %d", s.id, e.position, position)
	case epoch < e.epoch || known && writer != p.name:
		w.violate("%s wrote %s under epoch %d, which is %s's or over", p.name, s.id, epoch, writer)
	case p.denied:
		w.violate("%s took %s though it cannot write", p.name, s.id)
	}
	// The next restart would skip the rest of the replay, and leave keys with the old values that it has written.
	for _, r := range p.runners {
		if a := r.attempt; r.stream == s && !p.dead && a != nil && a.source != nil && position > a.source.next {
			w.violate("position %d of %s landed while its replay was at %d", position, s.id, a.source.next)
		}
	}
	e.crowded = e.crowded || bytes.Count(e.value, []byte("producer_id")) > fence.MaxWriters
	e.position, e.epoch, e.writers[epoch] = position, epoch, p.name
}

// checkWriteStart checks that a standby never writes beside the process that it has replaced.
func (w *world) checkWriteStart(p *process, o outgoing) {
	if w.standby && o.epoch != o.stream.entry.epoch {
		w.violate("%s started a write for %s under epoch %d, after the takeover", p.name, o.stream.id, o.epoch)
	}
}

// checkArrival checks that no record first arrives after a later one with its key.
func (w *world) checkArrival(s *stream, i int) {
	for later := i + 1; later < len(s.input) && !s.arrived[i]; later++ {
		if s.arrived[later] && s.input[later].key == s.input[i].key {
			w.violate("record %d of %s first arrived after record %d, which has its key", i, s.id, later)
		}
	}
}

func (w *world) checkConfirm(s *stream, position string) {
	if n, _ := strconv.Atoi(position); n > s.entry.position {
		w.violate("the source of %s was told of position %d before the store had it", s.id, n)
	}
}

func (w *world) checkDeadLetter(s *stream, i int) {
	if w.note("a dead letter"); s.input[i].flaw == good {
		w.violate("record %d of %s is good, and became a dead letter", i, s.id)
	}
}

// checkFailure checks that nothing fails without a cause.
func (w *world) checkFailure(r *runner, j lifecycle.Judged) {
	if w.now > w.calmAt+settleTime && !r.p.cancelled {
		w.violate("%s of %s failed long after the last fault: %v", r.stream.id, r.p.name, j.Failure)
	}
}

// checkEnd checks that a stream ends only for one of the reasons that it may have.
func (w *world) checkEnd(r *runner, failure *pawl.Error) {
	s, status := r.stream, r.machine.Status()
	w.note("a stream is " + string(status.State))
	switch {
	case status.State == lifecycle.Finished && (s.endless || s.entry.position != len(s.input)):
		w.violate("%s is finished at position %d of %d (endless: %v)", s.id, s.entry.position, len(s.input), s.endless)
	case status.State == lifecycle.Stopped && !r.p.cancelled:
		w.violate("%s stopped though nobody asked it to", s.id)
	case failure == nil, r.p.cancelled, status.RestartsLeft == 0, errors.Is(failure, errDenied):
	case errors.Is(failure, registry.ErrFenced) && !w.standby:
	case w.faults&(1<<hungSource|1<<hungHandler) != 0 && bytes.Contains([]byte(failure.Error()), []byte("did not return")):
	default:
		w.violate("%s failed for good, with restarts left, on %v (%v)", s.id, failure, classify.Classify(failure))
	}
}

// done reports whether the world is calm and every input is stored to its end.
func (w *world) done() bool {
	for _, s := range w.streams {
		if s.entry.position < len(s.input) {
			return false
		}
	}
	return w.calm() && w.inTheNetwork == 0
}

// checkLastValues checks that each key has ended on its last good record, whatever has landed late.
func (w *world) checkLastValues() {
	for _, s := range w.streams {
		var want [4]int
		for i, r := range s.input {
			if r.flaw == good {
				want[r.key] = i + 1
			}
		}
		if want != s.last {
			w.violate("the keys of %s ended on the records before %v, and not %v", s.id, s.last, want)
		}
	}
}
