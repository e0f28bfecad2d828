package lifecycle

import (
	"log/slog"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/positions/fence"
)

// Action is something for the machine's owner to do. None may make it wait: what takes
// time runs elsewhere, and is answered by an [Event].
type Action interface{ action() }

type (
	// Dial begins an attempt by getting it a sender.
	Dial struct {
		// Standby says that the stream is not ours, so joining a sender that is there proves too little.
		Standby bool
	}

	// UseStore runs one operation on the store. There is never more than one at a time.
	UseStore struct {
		Op       Op
		Position string // for OpSave
		Version  string // for a standby's OpAcquire: the entry must still have it
		// Opens says that the attempt's sender writes next, so the store must learn of it.
		Opens   bool
		Senders fence.Senders
		// Finished tells OpRelease that the input has ended.
		Finished bool
	}

	// CancelStore cuts that operation short. It is answered all the same.
	CancelStore struct{}

	// Read starts the source and the committer.
	Read struct {
		From string
		// Senders is this process's, and Fence has those that the attempt's must fence.
		Senders fence.Senders
		Fence   fence.Log
		// Unconfirmed says that the source has yet to hear that From is stored. If it flushes
		// or finishes before its first mark, From is offered as a Commit.
		Unconfirmed bool
	}

	// Confirm tells the source of a position.
	Confirm struct{ Position string }

	// CommitDone answers Commit. An error stops the committer.
	CommitDone struct{ Err error }

	// StopReading ends the source's context.
	StopReading struct{}

	// CutSender aborts the sender, and refuses all further records and marks with Err.
	CutSender struct{ Err error }

	// Drain refuses further records, and waits until the last mark is committed.
	Drain struct {
		Finished bool // the input has ended
	}

	// CloseSender closes the sender, and waits for its records unless Abort came first.
	CloseSender struct{}

	// Abort ends every wait of the attempt, and with it the sender.
	Abort struct{}

	// Dispose is Abort, and then waits for the attempt's goroutines.
	Dispose struct{}

	// Judge has the user's classifier and disposition decide about a failure.
	Judge struct{ Err error }

	// CountFailure adds a failure to the stream's counts.
	CountFailure struct{ Failure *pawl.Error }

	// Log writes a line.
	Log struct {
		Level   slog.Level
		Message string
		Attrs   []slog.Attr
	}

	// End is the last action. Failure is nil if the stream has finished or was stopped.
	End struct{ Failure *pawl.Error }
)

// Op is an operation on the store.
type Op uint8

// The operations. Package keeper carries them out.
const (
	OpAcquire Op = iota + 1 // take the stream, and fence its writer
	OpSave                  // store a position
	OpSettle                // see that the stream is still ours, and leave no write in doubt
	OpRenew                 // show standbys that we are alive
	OpRelease               // let a standby take over at once
	OpWatch                 // read the entry of a stream that is not ours
)

func (o Op) String() string {
	return [...]string{"none", "acquire", "save", "settle", "renew", "release", "watch"}[o]
}

func (Dial) action()         {}
func (UseStore) action()     {}
func (CancelStore) action()  {}
func (Read) action()         {}
func (Confirm) action()      {}
func (CommitDone) action()   {}
func (StopReading) action()  {}
func (CutSender) action()    {}
func (Drain) action()        {}
func (CloseSender) action()  {}
func (Abort) action()        {}
func (Dispose) action()      {}
func (Judge) action()        {}
func (CountFailure) action() {}
func (Log) action()          {}
func (End) action()          {}
