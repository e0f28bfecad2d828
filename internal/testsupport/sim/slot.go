package sim

import (
	"errors"
	"time"

	"github.com/pawl/pawl/internal/fault"
)

const takenFromSilentHolder = "a slot is taken from a frozen or lost process"

var errEvicted = fault.Unavailable("slot_lost", errors.New("the slot's connection was ended"))

// connect takes the stream's slot, if it has one. A slot serves one connection, as PostgreSQL's does, and
// nothing frees it when its holder is frozen or lost. So a source ends the connection that it finds there.
// That may be the rightful holder's, if this process has been replaced and does not know it yet.
func (s *source) connect() {
	s.connected = true
	if !s.stream.hasSlot {
		return
	}
	if earlier := s.stream.slot; earlier != nil {
		earlier.evict()
	}
	s.stream.slot = s
}

func (s *source) evict() {
	if s.p.dead || s.w.now < s.p.frozenUntil {
		s.w.note(takenFromSilentHolder)
	} else if s.epoch == s.stream.entry.epoch && !s.returned {
		s.w.note("a slot is taken from its rightful holder")
	}
	s.connected = false
	s.p.after(s.w.between(0, time.Second), func() {
		if !s.returned {
			s.finish(errEvicted)
		}
	})
}

func (s *source) releaseSlot() {
	if s.stream.slot == s {
		s.stream.slot = nil
	}
}
