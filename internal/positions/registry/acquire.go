package registry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/positions/fence"
)

// ErrChanged is the cause when a conditional claim finds that the entry has changed.
var ErrChanged = errors.New("its entry has changed")

// recently is how long a holder without a lease counts as alive after its last write.
const recently = 10 * time.Second

// Claim says who opens a stream, and on what terms.
type Claim struct {
	Holder string
	// Senders has the one that is about to write.
	Senders fence.Senders
	// Lease, if not zero, is for how long after each write to the store the holder may
	// go on writing to Kafka. The claim then holds only if the entry still has Version.
	Lease   time.Duration
	Version string
}

// Sighting is a stream's entry as a rival sees it.
type Sighting struct {
	Info
	Version string
	Holder  string        // empty if it is unknown, or if there is none
	Lease   time.Duration // the holder's, or zero if it promised nothing
	Free    bool          // nobody can be writing: the stream is new, or was released
	Removed bool
	// Alive says that the holder wrote a moment ago. That compares two clocks, so it
	// serves for a warning and never for a decision.
	Alive bool

	term term
}

func (r *Registry) sighting(s stored) Sighting {
	seen := Sighting{
		Info: s.info(), Version: s.version, Removed: s.event == eventRemoved, term: s.term(),
		Free: s.epoch == 0 || s.epoch == 1 && s.event == eventAdded || s.holder.Released,
	}
	if h := s.holder; h.Name != "" && !h.Released {
		seen.Holder, seen.Lease = h.Name, time.Duration(h.LeaseMillis)*time.Millisecond
		seen.Alive = r.now().Sub(h.SeenAt) < cmp.Or(seen.Lease, recently)
	}
	return seen
}

// Observe reads a stream without disturbing its writer. It refuses one that is stored
// with other identities; an empty destination matches any.
func (r *Registry) Observe(ctx context.Context, s Stream) (Sighting, error) {
	current, err := r.load(ctx, s.ID)
	s.Destination = cmp.Or(s.Destination, current.stream.Destination)
	if err == nil && current.live() && current.stream != s {
		err = mismatch(current.stream, s)
	}
	return r.sighting(current), streamFailure("watch", s.ID, err)
}

// Acquire makes the caller the stream's one writer. It adds a stream that is
// new, and refuses one that is stored with other identities.
func (r *Registry) Acquire(ctx context.Context, s Stream) (*Lease, error) {
	l, _, err := r.Claim(ctx, s, Claim{})
	return l, err
}

// Claim is Acquire for a holder that names itself. It also returns what it replaced.
func (r *Registry) Claim(ctx context.Context, s Stream, c Claim) (*Lease, Sighting, error) {
	var replaced Sighting
	held, err := r.newTerm(ctx, s, "", eventOpened, func(current stored) (entry, error) {
		next := current.entry
		switch {
		case c.Lease > 0 && current.version != c.Version:
			return entry{}, ErrChanged
		case !current.live():
			next = entry{stream: s, updatedAt: r.now(), senders: current.senders}
		case current.stream != s:
			return entry{}, mismatch(current.stream, s)
		}
		replaced, next.holder = r.sighting(current), holder{}
		if c.Holder != "" {
			next.holder = holder{Name: c.Holder, LeaseMillis: (c.Lease + time.Millisecond - 1).Milliseconds(), SeenAt: r.now()}
		}
		var err error
		next.senders, err = next.senders.Open(c.Senders, r.now())
		return next, err
	})
	if err != nil {
		return nil, Sighting{}, streamFailure("open", s.ID, err)
	}
	return &Lease{registry: r, id: s.ID, turn: make(chan struct{}, 1), held: &held}, replaced, nil
}
