package lifecycle

import (
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/positions/registry"
)

// Event is something that has happened to a stream. Events that come from an attempt
// must not be fed in after its Disposed.
type Event interface{ applyTo(*Machine) }

type (
	// Tick says that the time given by [Machine.Wake] has come. It also starts the machine.
	Tick struct {
		// Healthy says that the attempt has a sender that has not failed, and no record
		// that has been pending for long.
		Healthy bool
	}

	// Cancelled asks the stream to stop.
	Cancelled struct{}

	// Dialled answers Dial.
	Dialled struct {
		Err        error
		Cluster    string
		ProducerID int64
		At         time.Time
	}

	// StoreAnswered answers UseStore. After Err, a write is in doubt.
	StoreAnswered struct {
		Err error
		// Entry is the stream as it is now stored.
		Entry registry.Info
		// Seen is what OpWatch saw, or what OpAcquire replaced. Mine says that it is of the
		// term that this process held last.
		Seen registry.Sighting
		Mine bool
	}

	// Failed reports a failure of the attempt's sender or search, or a record
	// that the source could not hand over.
	Failed struct{ Err error }

	// Lost says that the committer has looked at the store, and found that it can never commit again.
	Lost struct{ Err error }

	// SourceReturned says that Read has returned.
	SourceReturned struct {
		Err error
		// Interrupted says that Read's context, or the stream's, had ended by then. It is
		// noted at the return itself, because Cancelled may be fed in before or after.
		Interrupted bool
		// Echo says that Err is just the end of such a context.
		Echo bool
		// Reserved says that a reservation is still open.
		Reserved bool
	}

	// Commit offers a position whose barrier has passed. CommitDone answers it.
	Commit struct {
		Position string
		Records  uint64 // that the attempt has taken from the source up to there
	}

	// Confirmed answers Confirm.
	Confirmed struct {
		Err     error
		Skipped bool // the source did not commit it, and that is no failure
		At      time.Time
	}

	// Drained answers Drain.
	Drained struct{ Err error }

	// SenderClosed answers CloseSender. Err is set if a record that matters is unconfirmed.
	SenderClosed struct {
		Err         error
		Unconfirmed uint64
	}

	// Disposed answers Dispose.
	Disposed struct {
		Unmarked     uint64 // records that the source sent after its last mark
		InDoubt      bool   // a request may yet land
		HandlerStuck bool   // the dead-letter handler is still running
	}

	// Judged answers Judge.
	Judged struct {
		Failure *pawl.Error
		Fatal   bool
		Search  bool // the next attempt looks for a bad record
	}
)
