package pgsource

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
)

// repairs is the follower's side of the book's repairs. One table is read at a time, and one topic swept.
type repairs struct {
	snapshot *snapshot
	sweep    *sweep
	conn     *pgx.Conn // lent to each snapshot in turn
	// due says that there may be one to start, and unstored that the store may not have its LSN yet.
	due, unstored bool
	// retryAt has the sweeps that have failed.
	retryAt map[string]time.Time
	// backlogs has the tables of events whose rows have been sent before a survey asked for that.
	backlogs map[uint32]bool
}

// adopt takes a survey in, and begins the repairs that it calls for at lsn.
func (f *follower) adopt(s *survey, lsn uint64, firstStart bool) error {
	named := f.capture.tablesChecksum()
	skipNew := f.capture.noSnapshot && (firstStart || len(f.capture.tables) > 0 && named != f.pos.Named)
	var topics []string
	for name, c := range s.tables {
		n := f.book.Notes[name]
		if n != nil && c.table != nil {
			n.Confirm(s.began, c.table.loggedColumns())
		}
		if n != nil && n.Strays && c.finding.Grown {
			n.Due.Merge(notice.Covered)
		}
		if c.route.Topic != "" && (c.finding.Any() || n != nil && (n.Due.Any() || !slices.Equal(n.Obstacles, c.obstacles))) {
			topics = append(topics, c.route.Topic)
		}
	}
	ends, err := f.flushTopics(topics...) // nothing below can fail, so no position has half of a survey
	if err != nil {
		return err
	}
	for _, name := range f.book.Names() {
		if s.tables[name] == nil {
			f.book.Vanish(name)
		}
	}
	begun, starting := 0, firstStart || f.pos.first != nil
	for name, c := range s.tables {
		if starting && c.means.Archive && !ends[c.route.Topic].isEmpty() { // an earlier stream may have skipped a TRUNCATE
			f.book.Note(name).Archived = true
		}
		if c.finding.Renamed {
			f.book.Note(name).Renamed = lsn
		}
		need, from := f.needOf(name, c, skipNew, lsn)
		if r := f.book.Begin(name, need, c.means, from); r != nil {
			if f.restart(name, c, r, ends); !r.First {
				f.capture.logger.Info("repairing a table", "table", name, "why", r.Why)
			}
			if c.finding.Unwatched && r.Sweep { // until a sweep finds none
				f.book.Note(name).Strays = true
			}
			begun++
		}
		f.raiseFindings(name, c, starting)
	}
	if begun > 0 {
		f.repairs.unstored = true
		f.capture.logger.Info("taking a snapshot", "tables", len(f.book.Pending))
	}
	f.refreshRelations(s)
	f.tables, f.pos.Tables = s.tables, pack(s.facts)
	f.pos.Named, f.pos.Looked, f.pos.Horizon, f.pos.first = named, s.began, s.horizon, nil
	f.bookChanged, f.repairs.due = true, true
	if s := f.repairs.snapshot; s != nil && !f.canRead(s.name) {
		f.stopSnapshot()
	}
	if w := f.repairs.sweep; w != nil && (f.book.Pending[w.name] == nil || w.repair.Compare && !f.canRead(w.name)) {
		f.stopSweep()
	}
	f.attempt.surveyor.adopted()
	return nil
}

// needOf gathers what a table needs, and returns the LSN for its repair.
func (f *follower) needOf(name string, c *captured, skipNew bool, lsn uint64) (need notice.Need, _ uint64) {
	need, note := c.finding.Need, f.book.Note(name)
	mended, due := f.book.Obstruct(name, c.obstacles), note.Due
	note.Due = notice.Need{}
	switch first := f.pos.first; {
	case !need.First:
		need.Merge(mended)
		if need.Merge(due); need.CanWait() && f.book.Reading(name) { // or a table that gains a partition each hour might never be read to its end
			note.Due, need = need, notice.Need{}
		}
	case first != nil && first.Pending.has(c.member.ID):
		need.Sweep = false
		return need, first.Round
	case first != nil && first.Known.has(c.member.ID), skipNew:
		need = notice.Need{}
	}
	if f.repairs.backlogs[c.OID] {
		need.First, need.Replaced = false, false
		delete(f.repairs.backlogs, c.OID)
	}
	return need, lsn
}

// restart ends the work on a table's last repair, and gives the new one its boundary.
func (f *follower) restart(name string, c *captured, r *notice.Repair, ends map[string]Topic) {
	if s := f.repairs.snapshot; s != nil && s.name == name {
		f.stopSnapshot()
	}
	if w := f.repairs.sweep; w != nil && w.name == name {
		f.stopSweep()
	}
	if f.pos.Cursor.Member == c.member.ID && f.pos.first == nil {
		f.pos.Cursor = cursor{}
	}
	f.bound(name, r, c.means, ends[r.Topic])
}

// bound gives a repair that sweeps its boundary. A topic that never had a record needs no sweep.
func (f *follower) bound(name string, r *notice.Repair, m notice.Means, topic Topic) {
	delete(f.repairs.retryAt, name)
	switch empty := topic.isEmpty(); {
	case !r.Sweeps():
		return
	case !empty && !m.Keyless:
		r.Boundary = topic.End
		return
	case !empty && f.pos.Looked == 0: // at the first start
		f.book.Raise(name, notice.KeylessFault(name, "its topic has records from before the stream began"))
	}
	f.book.HasSwept(name, r.LSN, nil, r.Compare)
}

// raiseFindings puts a table out of sync for what no repair can mend.
func (f *follower) raiseFindings(name string, c *captured, starting bool) {
	if r := f.book.Pending[name]; r != nil && (r.Read || r.Compare) && (c.unreadable.Code != "" || r.Stuck.Code == "not_readable") {
		r.Stuck = c.unreadable
	}
	switch {
	case c.usedTopic && c.finding.First && !starting && c.means.Keyless && c.means.Limit == "" && f.book.Pending[name] != nil:
		f.book.Raise(name, notice.KeylessFault(name, "its topic has records from before it was captured"))
	case c.finding.Unpublished && c.means.Keyless:
		f.book.Raise(name, notice.KeylessFault(name, "rows have been updated or deleted"))
	case c.finding.Unpublished:
		advice := "have the publication publish them"
		if len(c.lacking) > 0 {
			advice = identityAdvice(c.lacking)
		}
		f.book.Raise(name, notice.Fault{Code: notice.NoIdentity, Reason: "rows have been updated or deleted, and that is not published; " + advice})
	case c.finding.Replaced && c.means.Events && f.attempt.ownPublication:
		f.book.Raise(name, notice.Fault{Code: "not_published", Reason: "it has been made again, and an event that was inserted and deleted before pawl " +
			"had published it is lost; once you have checked that, run: pawl cdc accept " + name})
	case c.finding.First && !starting && c.member.ID != c.OID && !f.attempt.ownPublication && f.attempt.facts.losesAddedTables():
		f.book.Raise(name, notice.Fault{Code: "old_server", Reason: "this minor version of PostgreSQL may never send the changes of a table that was " +
			"published while it was being written; upgrade it, and run: pawl cdc snapshot " + name})
	}
}

// flushTopics returns the state of some topics, once they have all that has been sent.
func (f *follower) flushTopics(topics ...string) (map[string]Topic, error) {
	if len(topics) > 0 && f.sender.unflushed {
		if err := f.store(); err != nil {
			return nil, err
		}
	}
	// A broker that has just started does not know a topic for a moment, and a sweep must not be skipped for that.
	for deadline := time.Now().Add(2 * time.Second); ; {
		ends, err := f.capture.describeTopics(f.attempt.work, topics, true)
		known := f.attempt.surveyor.latest().topics
		if err != nil || time.Now().After(deadline) || !slices.ContainsFunc(topics, func(t string) bool { return ends[t].Partitions < known[t].Partitions }) {
			return ends, err
		}
		sleep(f.attempt.work, tickInterval)
	}
}

// suspect has the next survey begin a repair, for something that only the log has shown.
func (f *follower) suspect(name string, need notice.Need) {
	if note := f.book.Note(name); need.Any() {
		note.Due.Merge(need)
		f.bookChanged = true
		f.attempt.surveyor.hurry()
	}
}

func (f *follower) raise(name string, fault notice.Fault) {
	f.bookChanged = f.book.Raise(name, fault) || f.bookChanged
}

// canRead reports whether a table's repair can read it now.
func (f *follower) canRead(name string) bool {
	c, n := f.tables[name], f.book.Notes[name]
	return c != nil && c.flows() && c.unreadable.Code == "" && f.book.Pending[name] != nil && (n == nil || !n.Due.Any() || n.Due.CanWait())
}

// advance starts the repairs that are due. Between transactions only: a snapshot's window would miss the
// start of the one in hand.
func (f *follower) advance() error {
	r := &f.repairs
	if !r.due || f.log.InTransaction() || f.tables == nil {
		return nil
	}
	r.due = false
	var read, swept string
	for name, repair := range f.book.Pending {
		switch readable := f.canRead(name); {
		case repair.Read && readable && (read == "" || f.readsBefore(name, read)):
			read = name
		case f.book.HasWaited(name): // the next survey begins it again
		case !repair.Read && (readable || !repair.Compare) && time.Now().After(r.retryAt[name]) && (swept == "" || repair.LSN < f.book.Pending[swept].LSN):
			swept = name
		}
	}
	// A row's id depends on its repair's LSN, and must hold on a replay. And the signals of
	// any dead letters must come before that of a sweep.
	if r.unstored || swept != "" && r.sweep == nil && f.sender.unflushed {
		if err := f.store(); err != nil {
			return err
		}
		r.unstored = false
	}
	if swept != "" && r.sweep == nil {
		f.startSweep(swept)
	}
	switch {
	case read != "" && f.tables[read].route.Events:
		r.due = true
		return f.sendBacklog(read, f.tables[read])
	case r.snapshot == nil && read != "":
		f.startSnapshot(read)
	case r.snapshot == nil:
		closeConn(r.conn)
		r.conn = nil
	}
	return nil
}

// readsBefore puts events first, which hold up the stream, and then the table that has been begun.
func (f *follower) readsBefore(name, other string) bool {
	rank := func(c *captured) int {
		return slices.Index([]bool{c.route.Events, c.member.ID == f.pos.Cursor.Member, true}, true)
	}
	return cmp.Or(rank(f.tables[name])-rank(f.tables[other]), cmp.Compare(name, other)) < 0
}

// finished notes that a step of some repair is over.
func (f *follower) finished() {
	if f.bookChanged, f.repairs.due = true, true; len(f.book.Pending) == 0 {
		f.tickIsDue = true
		f.capture.logger.Info("the snapshot is complete", "rows", f.attempt.progress.snapshotRows.Load())
	}
}

func (f *follower) stopRepairs() {
	f.stopSnapshot()
	f.stopSweep()
	closeConn(f.repairs.conn)
	f.repairs.conn = nil
}

// report shows the book in the status, and logs what is news.
func (f *follower) report() {
	var all, before []pipeline.OutOfSync
	if last := f.attempt.progress.outOfSync.Load(); last != nil {
		before = *last
	}
	for _, name := range f.book.Names() {
		if faults := f.book.Faults(name); len(faults) > 0 {
			all = append(all, pipeline.OutOfSync{Table: name, Code: faults[0].Code, Reason: faults[0].Reason})
		}
	}
	for _, t := range all {
		if !slices.ContainsFunc(before, func(old pipeline.OutOfSync) bool { return old.Table == t.Table && old.Code == t.Code }) {
			f.capture.logger.Error(fmt.Sprintf("table %s is out of sync: %s", t.Table, t.Reason), "table", t.Table, "code", t.Code)
		}
	}
	for _, old := range before {
		if !slices.ContainsFunc(all, func(t pipeline.OutOfSync) bool { return t.Table == old.Table }) {
			f.capture.logger.Info("a table is no longer out of sync", "table", old.Table)
		}
	}
	f.attempt.progress.outOfSync.Store(&all)
	f.attempt.progress.tablesLeft.Store(int64(len(f.book.Pending)))
}
