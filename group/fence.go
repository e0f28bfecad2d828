package group

import (
	"slices"

	"github.com/pawl/pawl/internal/offsetmeta"
)

// A member notes its sender in each offset's metadata before it reads, and withdraws it when it has
// drained. So the next owner of a partition finds a sender there only if that may have left a request
// in the network, and fences it.

// fenceSenders puts the session's note into its bindings.
func (s *session) fenceSenders(stored map[partition]storedOffset) error {
	var notes []string
	for _, p := range s.partitions {
		notes = append(notes, stored[p].Senders)
	}
	note, err := s.out.FenceSenders(slices.Compact(notes)...)
	for topic, b := range s.bindings {
		b.Senders = note
		s.bindings[topic] = b
	}
	return err
}

// withdrawSender commits the session's last offsets again, without its sender. The caller holds claims.
func (s *session) withdrawSender() {
	if len(s.starts) == 0 || !s.allCommitted() {
		return
	}
	note := s.bindingOf(s.starts[0].partition).Senders
	closing := s.out.ClosingNote(note)
	if closing == note {
		return
	}
	c := &s.committed
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, start := range s.starts {
		if next, ok := c.offsets[start.partition]; ok {
			s.starts[i].next = next
		}
	}
	// If this fails, the next owner writes a few duplicates, and this member may need a new sender.
	_ = s.coordinator.commit(s.commitCtx, s.membership, s.starts, func(p partition) offsetmeta.Binding {
		b := s.bindingOf(p)
		b.Senders = closing
		return b
	})
}
