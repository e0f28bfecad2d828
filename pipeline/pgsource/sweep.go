package pgsource

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline/pgsource/internal/keyset"
	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
)

const (
	sweepRetry = 5 * time.Second
	// maxWrittenKeys bounds the keys that are kept beside a sweep. Past it, the log waits for the sweep.
	maxWrittenKeys = 1 << 19
)

// sweep deletes the keys that a table lacks from its topic. It compares the two on a goroutine of its own,
// and hands the follower the records to delete.
//
// No delete may follow a newer change to its key. So the sweep writes a signal, at which the follower
// notes where the topic ends, and from which it keeps the keys that it sends there. The
// sweep sees the changes before that in the topic, and the follower knows those after it.
//
// It keeps no cursor: after a restart, the keys that it has deleted are no longer extra.
type sweep struct {
	name   string
	repair notice.Repair
	table  *Table
	signal string
	cancel context.CancelFunc
	// emptied is that of the table's note.
	emptied []int64

	ends    chan Topic        // from the follower, at the signal
	deletes chan []lastRecord // closed at its end, after which the rest may be read
	err     error
	found   comparison
	// fault is what it has found that it cannot mend.
	fault notice.Fault
	// retained says that it has left the keys of dropped partitions.
	retained bool
	// spares, if set, is the fault to raise in place of any delete.
	spares notice.Fault
}

func (f *follower) startSweep(name string) {
	ctx, cancel := context.WithCancel(f.attempt.work)
	c, note, departed := f.tables[name], *f.book.Note(name), false
	if c == nil || c.table == nil { // it has been truncated and then dropped
		c = &captured{description: description{table: &Table{TableName: parseDisplayed(name), Database: f.attempt.facts.database}}}
	}
	if facts := f.pos.Tables.byName[name]; facts != nil {
		departed = len(facts.Departed) > 0
	}
	w := &sweep{name: name, repair: *f.book.Pending[name], table: c.table, signal: rand.Text(), cancel: cancel, ends: make(chan Topic, 1), deletes: make(chan []lastRecord, 16)}
	w.found = comparison{capture: f.capture, table: c, topic: w.repair.Topic, boundary: w.repair.Boundary, keys: keyset.New()}
	w.spares, w.emptied = f.book.Spares(name, f.capture.manualDeletes), note.Emptied
	r := f.newReader(ctx, c)
	f.repairs.sweep = w
	go func() {
		defer close(w.deletes)
		defer func() { closeConn(r.conn); w.found.keys.Close() }()
		defer func() {
			if p := recover(); p != nil { // in the program's format
				w.err = fmt.Errorf("panic of type %T", p)
			}
		}()
		w.err = w.run(ctx, r, note.Floor, departed)
	}()
}

func (w *sweep) run(ctx context.Context, r *reader, floor []int64, departed bool) (err error) {
	c := &w.found
	if w.repair.Compare {
		if err := c.readTable(r); err != nil {
			return err
		}
	}
	if err := c.readTopic(ctx, floor, c.boundary); err != nil {
		return err
	}
	if r.conn, err = c.capture.server.reconnect(ctx, r.conn); err != nil {
		return err
	}
	logEnd, err := signal(ctx, &sharedConn{conn: r.conn}, c.capture.slot, signalSweep, w.signal)
	if err != nil {
		return err
	}
	var topic Topic
	select {
	case topic = <-w.ends:
	case <-ctx.Done():
		return ctx.Err()
	}
	if len(topic.End) < len(c.boundary) {
		return retriable("postgres_busy", fmt.Errorf("topic %s cannot be found", c.topic))
	}
	if err := c.readTopic(ctx, c.boundary, topic.End); err != nil {
		return err
	}
	if err := c.judge(); err != nil || !w.repair.Sweep {
		c.floor = nil
		return err
	}
	accept := "; if no consumer has them, run: pawl cdc accept " + w.name
	for p, start := range topic.Start {
		if topic.Expires && start > padded(floor, len(topic.Start))[p] && (!w.repair.Compare || len(c.extra) > 0) {
			w.fault = notice.Fault{Code: notice.TopicExpired, Reason: w.repair.Why + ", and keys that retention has removed from its topic cannot be deleted" + accept}
		}
	}
	if c.highestLSN > uint64(logEnd) {
		w.fault = notice.Fault{Code: notice.LSNWentBack, Reason: "its topic has records of another server, whose LSNs are higher than any new one; " +
			"delete the topic, or, if no consumer goes by source.lsn, run: pawl cdc accept " + w.name}
	}
	return c.eachExtra(ctx, func(batch []lastRecord) error {
		if c.table.Partitioned && !w.repair.Replaced {
			if batch, err = w.withoutRetained(ctx, r, batch, departed); err != nil {
				return err
			}
		}
		if w.spares.Code != "" && len(batch) > 0 {
			w.fault, c.floor = w.spares, nil
			return nil
		}
		select {
		case w.deletes <- batch:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
}

// withoutRetained leaves out the keys of partitions that have been dropped or detached. departed says that some have.
func (w *sweep) withoutRetained(ctx context.Context, r *reader, batch []lastRecord, departed bool) (gone []lastRecord, _ error) {
	homes, err := w.found.homes(ctx, r.conn, batch)
	emptied := padded(w.emptied, len(w.found.boundary))
	for i, home := range homes {
		if last := batch[i]; last.offset < emptied[last.Partition] || home == homeDefault && w.repair.Default || !home.retains(departed) {
			gone = append(gone, last)
			continue
		}
		w.found.floor, w.retained = nil, true // a later sweep must see it: the partitions may have changed since the last look
		if home == homeUnknown {
			w.fault = notice.Fault{Code: "cannot_delete", Reason: w.repair.Why + ", and some of its topic's keys cannot be told from those of dropped partitions; " +
				"delete the topic, or run: pawl cdc accept " + w.name}
		}
	}
	return gone, err
}

func (f *follower) resumeSweep(signal string) error {
	w := f.repairs.sweep
	if w == nil || w.signal != signal {
		return nil
	}
	ends, err := f.flushTopics(w.repair.Topic)
	if err == nil {
		f.sender.written = &writtenKeys{topic: w.repair.Topic, seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}}
		w.ends <- ends[w.repair.Topic]
		f.tickIsDue = true
	}
	return err
}

// sendDeletes sends what the sweep has ready, for about a tick, and reports whether more is to come soon.
func (f *follower) sendDeletes() (busy bool, _ error) {
	w := f.repairs.sweep
	for began := time.Now(); w != nil && f.ctx.Err() == nil; {
		full := f.sender.written != nil && len(f.sender.written.hashes) > maxWrittenKeys
		if !full && time.Since(began) > tickInterval {
			break
		}
		batch, open := []lastRecord(nil), true
		select {
		case batch, open = <-w.deletes:
		default:
			if !full {
				return f.sender.written != nil, nil
			}
			sleep(f.ctx, time.Millisecond)
		}
		if !open {
			f.endSweep(w)
			return true, nil
		}
		change := Change{Op: OpDelete, Table: w.table, LSN: w.repair.LSN, PreviousLSN: w.repair.LSN, Time: time.Now()}
		for i := range batch {
			if err := f.sender.sendDelete(&change, &batch[i].Record); err != nil {
				return false, err
			}
		}
	}
	return w != nil, nil
}

// endSweep takes in a sweep's result. One that has failed holds up no other table, and is tried again.
func (f *follower) endSweep(w *sweep) {
	f.stopSweep()
	if r := f.book.Pending[w.name]; w.err != nil && r != nil {
		if f.repairs.retryAt == nil {
			f.repairs.retryAt = map[string]time.Time{}
		}
		f.repairs.retryAt[w.name] = time.Now().Add(sweepRetry)
		if v := classify.Classify(w.err); v.Disposition == classify.Retriable && v.Category != classify.Auth || metDDL(w.err) {
			f.capture.logger.Warn("a topic could not be read back, and will be tried again", "table", w.name, "error", w.err)
			return
		}
		r.Stuck, f.bookChanged = notice.Fault{Code: "cannot_delete", Reason: fmt.Sprintf("%s, and topic %s cannot be read back: %v", r.Why, r.Topic, w.err)}, true
	}
	if w.err != nil {
		return
	}
	if w.fault.Code != "" {
		f.raise(w.name, w.fault)
	}
	if w.repair.Sweep && !w.retained {
		f.book.Note(w.name).Strays = false
	}
	differs := w.found.missing+w.found.stale > 0
	f.book.HasSwept(w.name, w.repair.LSN, w.found.floor, differs)
	if c := f.tables[w.name]; c != nil && c.member.ID == f.pos.Cursor.Member {
		f.pos.Cursor = cursor{}
	}
	f.capture.logger.Info("a topic has been swept", "table", w.name, "resend", differs)
	f.finished()
}

func (f *follower) stopSweep() {
	if w := f.repairs.sweep; w != nil {
		w.cancel()
		for range w.deletes { //nolint:revive // until its goroutine ends
		}
		f.repairs.sweep, f.sender.written, f.repairs.due = nil, nil, true
	}
}
