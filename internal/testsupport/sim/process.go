package sim

import (
	"fmt"
	"time"
)

// process is one pawl process, which runs every stream.
type process struct {
	w      *world
	name   string
	born   time.Duration
	speed  float64 // of its clock
	denied bool    // its login is refused

	runners []*runner
	shared  *client // the present one, or nil

	dead, cancelled bool
	frozenUntil     time.Duration
	storeDownUntil  time.Duration
}

func (w *world) startProcess(denied bool) {
	// A lease tolerates clocks whose speeds differ by a fifth.
	p := &process{w: w, name: fmt.Sprint("p", len(w.processes)), born: w.now, speed: 0.92 + 0.16*w.rng.Float64(), denied: denied}
	w.processes = append(w.processes, p)
	w.logf("%s starts; its clock runs at %.3f", p.name, p.speed)
	for _, s := range w.streams {
		p.runners = append(p.runners, newRunner(p, s))
	}
}

// now reads the process's monotonic clock.
func (p *process) now() time.Duration { return time.Duration(float64(p.w.now-p.born) * p.speed) }

// after runs fn once d has passed on the process's clock, unless the process is dead by then. What
// falls due during a freeze runs afterwards, in any order.
func (p *process) after(d time.Duration, fn func()) {
	if d > 0 {
		d = time.Duration(float64(d)/p.speed) + 2 // never early, however it rounds
	}
	p.w.after(d, func() {
		switch {
		case p.dead:
		case p.w.now < p.frozenUntil:
			p.w.after(p.frozenUntil-p.w.now+p.w.between(0, 10*time.Millisecond), func() { p.after(0, fn) })
		default:
			fn()
			if p.advance(); !p.dead && !p.w.calm() && p.w.oneIn(40) {
				p.w.strike(p)
			}
		}
	})
}

// advance lets everything go on that was waiting for something in this process.
func (p *process) advance() {
	for _, r := range p.runners {
		if r.attempt != nil && !p.dead {
			r.attempt.advance()
		}
	}
}

func (p *process) crash() {
	p.dead = true
	for _, r := range p.runners {
		r.abandonStore()
	}
}

// cancel ends Run's context. A source may notice that before its machine does.
func (p *process) cancel() {
	p.w.logf("%s is cancelled", p.name)
	p.cancelled = true
	p.after(0, func() {})
	for _, r := range p.runners {
		p.after(p.w.between(0, 2*time.Millisecond), r.cancel)
	}
}

// runnerEnded ends the process as the command would: when a stream has failed, or all have ended.
func (p *process) runnerEnded(failed bool) {
	if failed && !p.cancelled {
		p.cancel()
	}
	for _, r := range p.runners {
		if !r.ended {
			return
		}
	}
	p.dead = true
	p.w.replace(p)
}
