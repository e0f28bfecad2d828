package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/internal/totals"
	"github.com/pawl/pawl/producer"
)

// State is where a stream stands.
type State string

// The states of a stream. The last three are final.
const (
	StateStarting   State = "starting"   // the first attempt has not reached the source
	StateStandby    State = "standby"    // another process holds the stream; see WithStandby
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
	// Added is when the stream became part of the pipeline. Its counts began then.
	Added time.Time

	// Position is the newest safe position, and UpdatedAt when it was stored. That is
	// zero until it is known. [Source.Redact] may have left a part of the position out.
	Position  string
	UpdatedAt time.Time
	// CheckpointLatency has the time that each commit took: the store's write, and the source's Confirm.
	CheckpointLatency producer.Histogram

	// Sender has the counts of all of the stream's senders, and what is pending in
	// the present one: that is what holds the checkpoint back.
	Sender      producer.Stats
	Traffic     producer.Traffic // of all of its senders
	DeadLetters uint64
	// WeakTopics are those of the stream's topics where one broker's failure can lose records.
	WeakTopics []producer.WeakTopic

	Restarts     uint64 // in all, replays in search of a bad record included
	RestartsLeft int    // -1 if there is no limit

	// LastFailure is the *pawl.Error that ended the last attempt that failed, or nil.
	// Failing says that the stream has made no progress since. Both also show trouble that a running
	// stream is riding out: a record that has waited for 10 seconds, or [SourceStatus.Retrying].
	LastFailure error
	Failing     bool
	Failures    []FailureCount

	// Holding says that this process has the stream's checkpoint, under Epoch. For a standby,
	// Holder names the process that does, by its host name and process id.
	Holding bool
	Holder  string
	Epoch   uint64

	Source SourceStatus
}

// SourceStatus is what a source says about itself, through [Output.Report]. A source fills in
// what it knows, and leaves the rest zero.
type SourceStatus struct {
	// Waiting says why the source cannot read for now, such as a file that is missing.
	Waiting string
	// Incomplete says that the source is leaving out a part of its input, which Waiting names, until
	// someone acts. The stream is then not ready.
	Incomplete bool
	// Retrying is an error that the source keeps retrying, such as that of a server that is down.
	// While it is set, the stream is Failing, with this as its LastFailure.
	Retrying error

	// How far the source is behind the end of its input.
	LagBytes, LagRecords int64
	Lag                  time.Duration
	// RetainedBytes is what the source's server has to keep for this stream.
	RetainedBytes int64

	// SnapshotRows counts the rows that a snapshot has read, and SnapshotTablesLeft the tables
	// that it has yet to finish.
	SnapshotRows       int64
	SnapshotTablesLeft int

	// Losses counts the times that the source went on past input that was gone.
	Losses int64

	// OutOfSync has the tables whose topics no longer match them. While there is one, /readyz fails.
	// The slice must not be changed once it is reported.
	OutOfSync []OutOfSync
}

// OutOfSync is a table whose topic its source cannot keep equal to it.
type OutOfSync struct {
	Table  string `json:"table"`
	Code   string `json:"code"`   // the kind of cause, for programs
	Reason string `json:"reason"` // the cause and what mends it, for people
}

// FailureCount is how many attempts ended in one kind of failure.
type FailureCount struct {
	Code        pawl.Code
	Category    classify.Category
	Disposition classify.Disposition
	Count       uint64
}

// statusHolder holds a stream's status for other goroutines to read.
type statusHolder struct {
	mu     sync.Mutex
	status Status           // Sender and Traffic have the counts of closed senders
	sender *producer.Sender // the present one, or nil
	// own is the attempt's sender, until the machine has left the attempt. A search's probes are meant to fail.
	own *producer.Sender
}

func (h *statusHolder) update(change func(*Status)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change(&h.status)
}

func (h *statusHolder) read() Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	st := h.status
	st.Failures, st.WeakTopics = slices.Clone(st.Failures), slices.Clone(st.WeakTopics)
	st.Source.OutOfSync = slices.Clone(st.Source.OutOfSync)
	var latch error
	if h.own != nil {
		latch = h.own.Err()
	}
	if h.sender != nil {
		st.Sender = h.sender.Stats()
		totals.AddStats(&st.Sender, h.status.Sender)
		totals.AddTraffic(&st.Traffic, h.sender.Traffic())
		st.WeakTopics = h.weakTopics()
	}
	if err := trouble(&st, latch); err != nil && st.State == StateRunning {
		st.Failing, st.LastFailure = true, err
	}
	return st
}

func (h *statusHolder) oldestPendingAge() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sender == nil {
		return 0
	}
	return h.sender.Stats().OldestPendingAge
}

// failingAge is the age at which a pending record makes its stream show as failing.
const failingAge = 10 * time.Second

// trouble returns what the sender or the source is riding out, or nil. A latch counts at once, or a stalled
// stream would look healthy while its attempt winds down.
func trouble(st *Status, latch error) *pawl.Error {
	switch sender := &st.Sender; {
	case latch != nil && !errors.Is(latch, producer.ErrAborted) && !errors.Is(latch, producer.ErrSendCancelled):
		return fault.WithCode(pawl.CodeProduceDataFailed, latch)
	case sender.OldestPendingAge >= failingAge && !sender.Throttled:
		cause := fmt.Errorf("a record has waited for %v", sender.OldestPendingAge.Round(time.Second))
		if sender.LastCause != nil {
			cause = fmt.Errorf("%w; last seen: %w", cause, sender.LastCause)
		}
		return &pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: sender.OldestPendingTopic, Partition: -1, Err: fault.Unavailable("delivery_stalled", cause)}
	case st.Source.Retrying != nil:
		return fault.WithCode(pawl.CodeSourceFailed, st.Source.Retrying)
	}
	return nil
}

// follow copies the machine's part of the status.
func (h *statusHolder) follow(m lifecycle.Status) {
	h.update(func(st *Status) {
		if m.State == lifecycle.Standby && st.State != StateStandby { // what Read reported is the holder's to know now
			st.Source = SourceStatus{SnapshotRows: st.Source.SnapshotRows, Losses: st.Source.Losses}
		}
		st.State, st.Position, st.UpdatedAt = State(m.State), m.Position, m.UpdatedAt
		st.Restarts, st.RestartsLeft, st.Failing = m.Restarts, m.RestartsLeft, m.Failing
		st.Holding, st.Holder, st.Epoch = m.Holding, m.Holder, m.Epoch
		if st.Added.IsZero() {
			st.Added = time.Now()
		}
		if m.LastFailure != nil {
			st.LastFailure = m.LastFailure
		}
		if m.State != lifecycle.Running {
			st.Source.Waiting, st.Source.Incomplete, st.Source.Retrying = "", false, nil
			h.own = h.sender
		}
	})
}

// showSender makes sender, which may be nil, the present one. The one before is closed.
func (h *statusHolder) showSender(sender *producer.Sender) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sender != nil {
		totals.AddStats(&h.status.Sender, h.sender.Stats())
		totals.AddTraffic(&h.status.Traffic, h.sender.Traffic())
		h.status.WeakTopics = h.weakTopics()
	} else {
		h.own = sender
	}
	h.sender = sender
}

// weakTopics gives what earlier senders found until the present one has delivered something.
func (h *statusHolder) weakTopics() []producer.WeakTopic {
	if weak := h.sender.WeakTopics(); len(weak) > 0 || h.sender.Stats().Acknowledged > 0 {
		return weak
	}
	return slices.Clone(h.status.WeakTopics)
}

func (h *statusHolder) committed(took time.Duration) {
	h.update(func(st *Status) { st.CheckpointLatency.Observe(took, 1) })
}

func (h *statusHolder) countFailure(err *pawl.Error) {
	v := err.Verdict()
	h.update(func(st *Status) {
		for i, f := range st.Failures {
			if f.Code == err.Code && f.Category == v.Category && f.Disposition == v.Disposition {
				st.Failures[i].Count++
				return
			}
		}
		st.Failures = append(st.Failures, FailureCount{err.Code, v.Category, v.Disposition, 1})
	})
}
