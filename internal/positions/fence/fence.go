// Package fence remembers, beside a position, which cluster its records went to, and which senders
// may still have a request in the network. The next sender fences those at the brokers, so that an old
// record cannot land behind its replay. The package has no I/O, clock, lock or goroutine.
package fence

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
)

const (
	// A sender fences a partition only when it first writes there, and may stop before its replay has
	// reached them all. So those that begin within horizon of an unclean end fence the same writers again.
	// That is about as long as TCP keeps trying to deliver a request.
	horizon = 15 * time.Minute
	// MaxWriters bounds what a crash loop costs. The oldest are forgotten.
	MaxWriters = 8
)

// Log is what is stored. It is never changed in place.
type Log struct {
	Cluster string `json:"cluster,omitempty"`
	// Reset says that an operator has set the position since, which may be for another cluster.
	Reset   bool     `json:"reset,omitempty"`
	Writers []Writer `json:"writers,omitempty"`
}

// Writer is a sender that has not been seen to end cleanly.
type Writer struct {
	ProducerID int64 `json:"producer_id"`
	// Since is when its horizon began, in seconds since 1970. It is zero until another sender sets out to fence it.
	Since int64 `json:"since,omitempty"`
}

func (w Writer) toFence() bool { return w.Since != 0 }

// Senders is what a process knows of its own senders for one position. A copy is safe to keep.
type Senders struct {
	cluster string
	last    int64 // the producer id of the present or the last one
	known   bool  // it has one
	doubted bool  // one under that id has ended in doubt
	quiet   []int64
}

// Dialled notes a new sender. Its producer id is negative if it has none.
func (s *Senders) Dialled(cluster string, producerID int64) {
	s.doubted = s.doubted && s.last == producerID
	s.cluster, s.last, s.known = cluster, producerID, producerID >= 0
	s.quiet = slices.DeleteFunc(slices.Clone(s.quiet), func(id int64) bool { return id == producerID })
}

// Ended notes that the sender writes no more, and whether one of its requests may yet land.
func (s *Senders) Ended(inDoubt bool) {
	if s.doubted = s.doubted || inDoubt; s.known && !s.doubted && !slices.Contains(s.quiet, s.last) {
		s.quiet = append(slices.Clone(s.quiet[max(len(s.quiet)-MaxWriters, 0):]), s.last)
	}
}

// Inherit takes the log as another holder of the position has left it. Senders that share connections share
// an id, so that holder's may have had the present one. If it has not been seen to end cleanly, no clean end
// of ours says that its requests have landed.
func (s *Senders) Inherit(l Log) { s.doubted = s.doubted || l.Lists(s.last) }

// Lists reports whether the log has a writer with this id.
func (l Log) Lists(producerID int64) bool {
	return slices.ContainsFunc(l.Writers, func(w Writer) bool { return w.ProducerID == producerID })
}

// Moved returns the log for a position that an operator has set or discarded.
func (l Log) Moved() Log {
	l.Reset = l.Cluster != ""
	return l
}

// Open returns the log to store before the present sender writes. That sender then fences its other Writers.
//
// A shared sender can come back with an id that another has set out to fence. Its entry then stays, so
// it is told to fence itself, fails, and gives way to a sender with a new id.
func (l Log) Open(s Senders, now time.Time) (Log, error) {
	if s.cluster != "" && l.Cluster != "" && s.cluster != l.Cluster {
		if !l.Reset {
			return l, fmt.Errorf("%w, or reset the stream to move it to the new cluster", kafkaconn.ClusterChanged(l.Cluster, s.cluster))
		}
		l = Log{} // those ids belong to other producers here
	}
	if s.cluster != "" {
		l.Cluster, l.Reset = s.cluster, false
	}
	if !s.known {
		return l, nil
	}
	l = l.Close(s, false)
	// A sender that has not ended cleanly may have left a fence in the network, under any of these ids.
	unclean := slices.ContainsFunc(l.Writers, func(w Writer) bool { return !w.toFence() })
	// A merged log is in no order, and those that nobody has set out to fence must be the last to be forgotten.
	slices.SortStableFunc(l.Writers, func(a, b Writer) int {
		return cmp.Compare(cmp.Or(a.Since, math.MaxInt64), cmp.Or(b.Since, math.MaxInt64))
	})
	var writers []Writer
	for _, w := range l.Writers {
		if w.ProducerID == s.last && !w.toFence() {
			continue
		}
		if unclean {
			w.Since = now.Unix()
		}
		if now.Sub(time.Unix(w.Since, 0)) < horizon {
			writers = append(writers, w)
		}
	}
	l.Writers = slices.Clone(writers[max(len(writers)-MaxWriters, 0):])
	if !l.Lists(s.last) {
		l.Writers = append(l.Writers, Writer{ProducerID: s.last})
	}
	return l, nil
}

// Close returns the log without this process's senders that have ended cleanly. One that another
// sender has set out to fence stays, since that one's copy may still be in the network under its id. Once the
// input has finished, the replay has fenced all of those too.
func (l Log) Close(s Senders, finished bool) Log {
	l.Writers = slices.DeleteFunc(slices.Clone(l.Writers), func(w Writer) bool {
		return slices.Contains(s.quiet, w.ProducerID) && !w.toFence() || finished && w.toFence()
	})
	if len(l.Writers) == 0 {
		l.Writers = nil
	}
	return l
}

// Merge returns a log with the writers of both.
func (l Log) Merge(other Log) Log {
	l.Cluster, l.Writers = cmp.Or(l.Cluster, other.Cluster), slices.Clone(l.Writers)
	for _, w := range other.Writers {
		switch i := slices.IndexFunc(l.Writers, func(known Writer) bool { return known.ProducerID == w.ProducerID }); {
		case i < 0:
			l.Writers = append(l.Writers, w)
		case w.Since > l.Writers[i].Since:
			l.Writers[i] = w
		}
	}
	return l
}

// Earlier returns a log of only the writers that are being fenced.
func (l Log) Earlier() Log {
	return Log{Writers: slices.DeleteFunc(slices.Clone(l.Writers), func(w Writer) bool { return !w.toFence() })}
}

// Equal reports whether storing other in place of l would change nothing.
func (l Log) Equal(other Log) bool {
	return l.Cluster == other.Cluster && l.Reset == other.Reset && slices.Equal(l.Writers, other.Writers)
}

// Apply calls a sender's Fence for each of its predecessors. The newest comes first, since a sender that
// cannot reach a partition leaves its first fence in the network, and that id is remembered longest.
func (l Log) Apply(fence func(producerID int64)) {
	for _, w := range slices.Backward(l.Writers) {
		if w.toFence() {
			fence(w.ProducerID)
		}
	}
}
