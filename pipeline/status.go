package pipeline

import (
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

// State is where a stream stands.
type State string

// The states of a stream. The last three are final.
const (
	StateStarting   State = "starting"   // the first attempt has not reached the source
	StateRunning    State = "running"    // the source is being read
	StateRestarting State = "restarting" // an attempt has failed, and another will follow
	StateFailed     State = "failed"     // terminal
	StateFinished   State = "finished"   // the input has ended, and is committed
	StateStopped    State = "stopped"    // cancelled
)

// Status is one stream at one instant.
type Status struct {
	Stream string
	State  State

	// Position is the newest safe position, and UpdatedAt when it was stored. That is
	// zero until it is known.
	Position  string
	UpdatedAt time.Time

	// Sender has the counts of all of the stream's senders, and what is pending in
	// the present one: that is what holds the checkpoint back.
	Sender      producer.Stats
	DeadLetters uint64

	Restarts     uint64 // in all, replays in search of a bad record included
	RestartsLeft int

	// LastFailure is the *pawl.Error that ended the last attempt that failed, or nil.
	// Failing says that the stream has made no progress since.
	LastFailure error
	Failing     bool
	Failures    []FailureCount
}

// FailureCount is how many attempts ended in one kind of failure.
type FailureCount struct {
	Code        pawl.Code
	Category    classify.Category
	Disposition classify.Disposition
	Count       uint64
}

// board holds a stream's status for other goroutines to read.
type board struct {
	mu     sync.Mutex
	status Status                           // Sender has the counts of closed senders
	sender *producer.NonTransactionalSender // the present one, or nil
}

func (b *board) update(change func(*Status)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.status)
}

func (b *board) read() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	st := b.status
	st.Failures = slices.Clone(st.Failures)
	if b.sender != nil {
		st.Sender = b.sender.Stats()
		addCounts(&st.Sender, b.status.Sender)
	}
	return st
}

// show makes sender, which may be nil, the present one. The one before is closed.
func (b *board) show(sender *producer.NonTransactionalSender) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sender != nil {
		addCounts(&b.status.Sender, b.sender.Stats())
	}
	b.sender = sender
}

func addCounts(to *producer.Stats, more producer.Stats) {
	to.Accepted += more.Accepted
	to.Acknowledged += more.Acknowledged
	to.Failed += more.Failed
	to.Aborted += more.Aborted
}

func (b *board) countFailure(err *pawl.Error) {
	v := err.Verdict()
	b.update(func(st *Status) {
		st.LastFailure, st.Failing = err, true
		for i, f := range st.Failures {
			if f.Code == err.Code && f.Category == v.Category && f.Disposition == v.Disposition {
				st.Failures[i].Count++
				return
			}
		}
		st.Failures = append(st.Failures, FailureCount{err.Code, v.Category, v.Disposition, 1})
	})
}
