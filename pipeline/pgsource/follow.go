package pgsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pglogrepl"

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
	*attempt
	describer *describer
	relations map[uint32]*relation
	sender    *sender
	snapshot  snapshots

	// pos covers exactly what has been sent: it changes after a send, never before.
	pos      position
	dirty    bool // pos has changed by more than a keepalive since it was marked
	marked   pglogrepl.LSN
	markedAt time.Time

	resumed place // the last change that an earlier attempt sent of its last transaction

	inTransaction bool
	counted       bool   // the transaction in hand has something for Kafka
	at            place  // of the message in hand
	change        Change // with the fields of the transaction in hand
	row           wal.Row
	before, after Row
}

func newFollower(a *attempt, pos position) *follower {
	f := &follower{attempt: a, describer: a.newDescriber(pos.Excluded), relations: map[uint32]*relation{}, pos: pos, resumed: pos.Partial, dirty: true}
	f.sender = newSender(a.work, a.out, a.encode, a.publisher.facts.uncheckedText)
	return f
}

// run follows the log until ctx ends or something fails.
func (f *follower) run(ctx context.Context, found survey, first bool) error {
	defer f.snapshot.stop()
	named := f.tablesChecksum()
	newlyNamed := len(f.tables) > 0 && named != f.pos.Named
	f.pos.Named = named
	err := f.adopt(found, f.noSnapshot && (first || newlyNamed))
	if err == nil && first {
		err = f.store() // from here on, a missing slot is noticed
	}
	if err == nil {
		err = f.follow(ctx)
	}
	f.dirty = f.dirty || f.pos.LSN != f.marked
	if markErr := f.mark(); err != nil || markErr != nil {
		return cmp.Or(err, markErr)
	}
	f.snapshot.stop()
	return cmp.Or(f.out.Flush(f.work), ctx.Err())
}

func (f *follower) follow(ctx context.Context) error {
	// The server answers each ping, but may be slow to while it skips a large transaction.
	patience := max(2*f.publisher.facts.senderTimeout, 10*time.Second)
	if f.publisher.facts.senderTimeout == 0 {
		patience = 10 * time.Minute
	}
	var silence time.Duration
	for ; ctx.Err() == nil; silence += tickInterval {
		if silence > patience {
			return retriable("postgres_silent", fmt.Errorf("the replication connection has been silent for %v", patience))
		}
		if err := f.tick(); err != nil {
			return err
		}
		for ctx.Err() == nil {
			m, err := f.stream.Next()
			if err != nil {
				if errors.Is(err, os.ErrDeadlineExceeded) {
					break
				}
				return serverError("read the replication stream", err)
			}
			silence = 0
			if err := f.handle(m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *follower) tick() error {
	if err := f.work.Err(); err != nil {
		return err
	}
	select {
	case found := <-f.surveys:
		if err := f.adopt(found, false); err != nil {
			return err
		}
	default:
	}
	f.advanceSnapshot()
	if gained := f.pos.LSN - f.marked; gained >= idleBytes || gained > 0 && time.Since(f.markedAt) >= idleInterval {
		f.dirty = true
	}
	if err := f.mark(); err != nil {
		return err
	}
	return serverError("read the replication stream", f.stream.SetDeadline(time.Now().Add(tickInterval)))
}

func (f *follower) mark() error {
	if !f.dirty {
		return nil
	}
	f.dirty, f.marked, f.markedAt = false, f.pos.LSN, time.Now()
	return f.out.Mark(f.pos.String())
}

// store returns when the position is stored.
func (f *follower) store() error {
	f.dirty = true
	if err := f.mark(); err != nil {
		return err
	}
	return f.out.Flush(f.work)
}

func (f *follower) handle(m wal.Message) error {
	if m.Data == nil {
		if !f.inTransaction {
			f.reach(m.LSN)
		}
		return nil
	}
	switch m.Data[0] {
	case 'B':
		return f.begin(m.Data)
	case 'C':
		return f.commit(m.Data)
	case 'R', 'O':
		return f.describe(m.Data)
	case 'Y':
		return nil // the catalog says more about a type
	case 'M':
		if !f.inTransaction {
			return nil // ours are all transactional
		}
	}
	if uint64(m.LSN) == f.at.LSN {
		f.at.Index++
	} else {
		f.at.LSN, f.at.Index = uint64(m.LSN), 0
	}
	if f.resumed.covers(f.at) {
		return nil // an earlier attempt has sent it
	}
	f.change.LSN = f.at.LSN
	if err := f.handleChange(m.Data); err != nil {
		return err
	}
	f.pos.Partial = f.at
	return nil
}

// reach notes that every transaction that committed before lsn has been sent.
func (f *follower) reach(lsn pglogrepl.LSN) {
	if f.pos.LSN = max(f.pos.LSN, lsn); uint64(f.pos.LSN) > f.pos.Partial.Commit {
		f.pos.Partial = place{}
	}
}

func (f *follower) begin(data []byte) error {
	b, err := wal.ParseBegin(data)
	if err != nil {
		return err
	}
	f.inTransaction, f.at = true, place{Commit: uint64(b.Commit)}
	f.change = Change{XID: b.XID, Time: b.Time, PreviousLSN: uint64(f.pos.LSN)}
	f.snapshot.begin(b.XID)
	return nil
}

// count notes that the transaction in hand moves the position and adds to the lag.
func (f *follower) count() {
	if f.dirty = true; !f.counted {
		f.counted = true
		f.progress.begin(pglogrepl.LSN(f.at.Commit), f.change.Time)
	}
}

func (f *follower) commit(data []byte) error {
	end, err := wal.ParseCommit(data)
	if err != nil {
		return err
	}
	f.dirty = f.dirty || f.counted || f.at.Commit == f.resumed.Commit
	f.inTransaction, f.counted = false, false
	f.reach(end)
	f.advanceSnapshot()
	return nil
}
