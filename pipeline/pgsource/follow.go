package pgsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/pgsource/internal/merge"
	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

const (
	// tickInterval is how often the follower marks its position and looks for other work.
	tickInterval = 100 * time.Millisecond

	// A position that covers no new record is marked once it has gained idleBytes, or after
	// idleInterval. A store in the same server writes to the log itself, and marking each
	// advance would keep it busy for ever.
	idleBytes    = 1 << 20
	idleInterval = 10 * time.Second
)

// follower reads the log, and is the only goroutine that sends and marks.
type follower struct {
	attempt   *attempt
	capture   *capture
	ctx       context.Context // ends at a stop
	describer describer
	sender    *sender

	// These make up the position. It covers exactly what has been sent: each changes after a send, never before.
	pos         position
	log         merge.Progress
	book        notice.Book
	bookChanged bool
	dirty       bool // it has changed by more than a keepalive since it was marked
	marked      uint64
	markedAt    time.Time

	// tables is from the survey that was taken in last, and nil until this attempt's first has come by.
	tables  map[string]*captured
	repairs repairs
	fetcher fetcher
	// ahead has the messages that the fetcher has read, and that are yet to be handled.
	ahead     []wal.Message
	tickIsDue bool

	relations     map[uint32]*relation
	counted       bool   // the transaction in hand has something for Kafka
	encoded       bool   // the format has been given one of its changes
	change        Change // with the fields of the transaction in hand
	event         wal.Event
	before, after Row
	key           []byte
}

func newFollower(a *attempt, pos position) *follower {
	f := &follower{
		attempt: a, capture: a.capture, sender: newSender(a.work, a.out, &a.capture.format, a.facts.uncheckedText),
		describer: describer{capture: a.capture, facts: a.facts, catalog: catalogReader{publication: pos.Publication}},
		pos:       pos, log: merge.Resume(uint64(pos.LSN), pos.Partial), book: pos.book(), dirty: true, relations: map[uint32]*relation{},
	}
	f.report()
	return f
}

// run follows the log until ctx ends or something fails.
func (f *follower) run(ctx context.Context, firstStart bool) error {
	f.ctx = ctx
	defer f.fetcher.close()
	defer f.stopRepairs()
	if firstStart || f.pos.first != nil { // with nothing to compare it with, the first survey need not wait for its signal
		if err := f.adopt(f.attempt.surveyor.next(), f.log.LSN-1, firstStart); err != nil {
			return err
		}
	}
	err := f.store() // from here on, a missing slot is noticed
	if err == nil {
		err = f.follow()
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = nil
	}
	f.dirty = f.dirty || f.log.LSN != f.marked
	if markErr := f.mark(); err != nil || markErr != nil {
		return cmp.Or(err, markErr)
	}
	f.stopRepairs()
	return cmp.Or(f.attempt.out.Flush(f.attempt.work), ctx.Err())
}

func (f *follower) follow() error {
	// The server answers each ping, but may be slow to while it skips a large transaction.
	patience := max(2*f.attempt.facts.senderTimeout, 10*time.Second)
	if f.attempt.facts.senderTimeout == 0 {
		patience = 10 * time.Minute
	}
	for silence := time.Duration(0); f.ctx.Err() == nil; {
		if silence > patience {
			return retriable("postgres_silent", fmt.Errorf("the replication connection has been silent for %v", patience))
		}
		wait, err := f.tick()
		if silence += wait; err != nil {
			return err
		}
		if f.capture.snapshotOnly && f.tables != nil && f.book.Idle() && !f.log.InTransaction() {
			f.pos.Finished, f.dirty = true, true
			return nil
		}
		for f.ctx.Err() == nil && !f.tickIsDue {
			m, err := f.next()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			if err != nil {
				return serverError("read the replication stream", err)
			}
			if silence, err = 0, f.handle(m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *follower) next() (m wal.Message, _ error) {
	if len(f.ahead) == 0 {
		return f.attempt.stream.Next()
	}
	m, f.ahead[0], f.ahead = f.ahead[0], wal.Message{}, f.ahead[1:]
	return m, nil
}

// tick does the work that no message brings, and returns how long the log may then be waited for.
func (f *follower) tick() (wait time.Duration, _ error) {
	if err := f.attempt.work.Err(); err != nil {
		return 0, err
	}
	f.tickIsDue, f.repairs.due = false, true
	f.fetcher.expire()
	if err := f.advance(); err != nil {
		return 0, err
	}
	busy, err := f.sendDeletes()
	if err != nil {
		return 0, err
	}
	if gained := f.log.LSN - f.marked; gained >= idleBytes || gained > 0 && time.Since(f.markedAt) >= idleInterval {
		f.dirty = true
	}
	if wait = tickInterval; busy {
		wait /= 10
	}
	return wait, cmp.Or(f.mark(), serverError("read the replication stream", f.attempt.stream.SetDeadline(time.Now().Add(wait))))
}

func (f *follower) mark() error {
	if f.bookChanged {
		f.book.Tidy()
		f.pos.Pending, f.pos.Notes, f.bookChanged, f.dirty = pack(f.book.Pending), pack(f.book.Notes), false, true
		if f.report(); slices.ContainsFunc(f.book.Names(), f.book.HasWaited) {
			f.attempt.surveyor.hurry()
		}
	}
	if !f.dirty {
		return nil
	}
	f.pos.LSN, f.pos.Partial, f.pos.secrets = wal.LSN(f.log.LSN), f.log.Partial, f.attempt.surveyor.latest().secrets
	f.pos.Horizon = max(f.pos.Horizon, f.attempt.surveyor.horizon())
	f.dirty, f.marked, f.markedAt = false, f.log.LSN, time.Now()
	return f.attempt.out.Mark(f.pos.String())
}

// store returns when the position is stored, and so Kafka has all that has been sent.
func (f *follower) store() error {
	f.dirty, f.sender.unflushed = true, false
	if err := f.mark(); err != nil {
		return err
	}
	return f.attempt.out.Flush(f.attempt.work)
}

func (f *follower) handle(m wal.Message) error {
	if m.Data == nil {
		f.log.Keepalive(uint64(m.LSN))
		return nil
	}
	e := &f.event
	if err := e.Parse(m.Data); err != nil {
		return err
	}
	switch e.Kind {
	case wal.Begin:
		f.begin()
	case wal.Commit:
		return f.commit(uint64(e.LSN))
	case wal.Origin:
		f.change.Origin, f.change.OriginLSN = string(e.Name), uint64(e.LSN)
	case wal.Describe:
		f.relations[e.Relation.OID] = &relation{message: e.Relation}
	case wal.DescribeType:
	default:
		return f.handleChange(m)
	}
	return nil
}

func (f *follower) begin() {
	f.change, f.encoded = Change{XID: f.event.XID, Time: f.event.Time, PreviousLSN: f.log.LSN}, false
	f.log.Begin(uint64(f.event.LSN))
	if s := f.repairs.snapshot; s != nil && !s.begin(f.event.XID) {
		f.stopSnapshot()
	}
}

// count notes that the transaction in hand moves the position and adds to the lag.
func (f *follower) count() {
	if f.dirty = true; !f.counted {
		f.counted = true
		f.attempt.progress.begin(wal.LSN(f.log.At().Commit), f.change.Time)
	}
}

func (f *follower) commit(end uint64) error {
	if f.capture.format.Commit != nil && f.encoded {
		f.count()
		if err := f.sender.sendCommit(f.change, f.log.At().Commit, end); err != nil {
			return err
		}
	}
	f.dirty = f.log.Commit(end) || f.dirty || f.counted
	f.counted = false
	return f.advance()
}
