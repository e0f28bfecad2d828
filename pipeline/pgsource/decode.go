package pgsource

import (
	"cmp"
	"slices"

	"github.com/pawl/pawl/pipeline/pgsource/internal/notice"
	"github.com/pawl/pawl/pipeline/pgsource/internal/wal"
)

// handleChange takes in the event in hand, which is a row, a TRUNCATE or a signal.
func (f *follower) handleChange(m wal.Message) error {
	e := &f.event
	if e.Kind == wal.Emit && !f.log.InTransaction() {
		return nil // ours are all transactional
	}
	f.change.LSN = uint64(m.LSN)
	sentBefore := true
	err := f.log.Change(f.change.LSN, func() error {
		switch sentBefore = false; {
		case e.Kind == wal.Truncate:
			return f.handleTruncate(e.Tables)
		case e.Kind != wal.Emit:
			return f.handleRow(m.Data)
		case string(e.Name) == messagePrefix+f.capture.slot:
			return f.handleSignal(string(e.Content))
		}
		return nil
	})
	if sentBefore && f.capture.format.Commit != nil && (e.Kind != wal.Truncate || f.capture.truncates) {
		return f.rehearse()
	}
	return err
}

// rehearse shows the format a change that an earlier attempt has sent. A format that counts
// a transaction's changes then goes on with the right numbers.
func (f *follower) rehearse() error {
	for _, oid := range f.event.Tables {
		l, err := f.layoutOf(oid)
		if err == nil && l.table != nil {
			if _, err = f.decode(l); err == nil {
				f.change.First, f.encoded = !f.encoded, true
				err = f.sender.rehearse(&f.change)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sendLogged sends the change in hand. table tells apart the tables of one TRUNCATE.
func (f *follower) sendLogged(table uint32) error {
	f.change.First, f.encoded = !f.encoded, true
	return f.sender.sendLogged(&f.change, f.log.At(), table)
}

func (f *follower) handleRow(data []byte) error {
	oid, c := f.event.Tables[0], &f.change
	l, err := f.layoutOf(oid)
	if err != nil || l.table == nil {
		return err
	}
	incomplete, err := f.decode(l)
	if err != nil {
		return err
	}
	s := f.repairs.snapshot
	if incomplete && f.mustFetch(l, c.Op) {
		if err := f.complete(l, oid, data); err != nil {
			return err
		}
	}
	c.InSnapshot = s != nil && s.reader.target.OID == oid
	if (c.Op != OpInsert || l.deferrable) && !f.keepsKeys(l, c) {
		return nil
	}
	if c.LSN < l.renamed && l.late != c.XID {
		l.late = c.XID
		f.suspect(l.name, f.pos.Tables.byName[l.name].Objects.Need())
	}
	if c.InSnapshot {
		f.besideSnapshot(s, c)
	}
	f.count()
	return f.sendLogged(0)
}

var operations = [...]Op{wal.Insert: OpInsert, wal.Update: OpUpdate, wal.Delete: OpDelete, wal.Truncate: OpTruncate}

// decode fills the change in hand from the event in hand, and reports whether its new row lacks a value.
func (f *follower) decode(l *layout) (incomplete bool, _ error) {
	row, c := &f.event, &f.change
	if c.Op, c.Table, c.Before, c.After, c.InSnapshot = operations[row.Kind], l.table, nil, nil, false; c.Op == OpTruncate {
		return false, nil
	}
	if width := len(f.relations[row.Tables[0]].message.Columns); row.HasOld && len(row.Old) != width || row.HasNew && len(row.New) != width {
		return false, wal.ErrMalformed
	}
	if row.HasOld {
		f.before, _ = l.values(f.before, row.Old, row.OldIsKey || l.partialOld)
		c.Before = f.before
	}
	if row.HasNew {
		f.after, incomplete = l.values(f.after, row.New, false)
		c.After = f.after
	}
	if incomplete && c.Before != nil {
		for i, v := range c.After {
			if v.Kind == Unchanged && c.Before[i].Kind == Present {
				c.After[i] = c.Before[i]
			}
		}
		incomplete = slices.ContainsFunc(c.After, Value.isMissing)
	}
	c.Table = l.table // which a null may have replaced
	return incomplete, nil
}

func (v Value) isMissing() bool { return v.Kind == Unchanged || v.Kind == Unknown }

// values picks the table's columns out of a tuple, reusing row, and reports whether any is missing.
func (l *layout) values(row Row, tuple []wal.Field, keyOnly bool) (_ Row, incomplete bool) {
	if row = row[:0]; row == nil {
		row = Row{}
	}
	for column, i := range l.kept {
		var v Value
		switch {
		case i >= 0 && tuple[i].Kind == wal.Text:
			v = Value{Present, tuple[i].Text}
		case i >= 0 && tuple[i].Kind == wal.Unchanged:
			v.Kind, incomplete = Unchanged, true
		case i < 0 || keyOnly && !l.identity[column]:
			v.Kind, incomplete = Unknown, true
		default:
			l.allowNull(column)
		}
		row = append(row, v)
	}
	return row, incomplete
}

// allowNull is for a row from before a SET NOT NULL, which the catalog already shows.
func (l *layout) allowNull(column int) {
	if l.table.Columns[column].NotNull && !slices.Contains(l.table.Key, column) {
		t := *l.table
		t.Columns = slices.Clone(t.Columns)
		t.Columns[column].NotNull, l.table = false, &t
	}
}

// keepsKeys sees to the changes after which a key's latest record may not be its row. It reports false for
// one that has no key to be sent under.
func (f *follower) keepsKeys(l *layout, c *Change) (send bool) {
	switch {
	case l.route.Events:
	case len(l.table.Key) == 0:
		if n := f.book.Notes[l.name]; c.Op != OpInsert && (n == nil || n.Fault.Code != notice.NoKey && !slices.Contains(n.Accepted, notice.NoKey)) {
			f.raise(l.name, notice.KeylessFault(l.name, "rows have been updated or deleted"))
		}
	case c.Before != nil && slices.ContainsFunc(l.table.Key, func(i int) bool { return c.Before[i].Kind != Present }):
		if n := f.book.Note(l.name); len(n.Obstacles) == 0 && !n.Due.Sweep { // or else it is repaired when those go
			f.suspect(l.name, notice.Need{Read: true, Sweep: true, Why: "the log lacks the key of an old row"})
		}
		return c.Op != OpDelete
	case l.deferrable && c.Op == OpInsert:
		l.inserted = c.XID
	case l.deferrable && (c.KeyChanged() || c.Op == OpDelete && l.inserted == c.XID):
		f.raise(l.name, notice.Fault{Code: notice.DeferrableKey, Reason: "its primary key is deferrable, so the delete of one row may have removed " +
			"another that had its key meanwhile; make the key NOT DEFERRABLE, or run: pawl cdc snapshot " + l.name})
	}
	return true
}

// handleTruncate sweeps each topic up to where it ends now. All that the table has from here on is in the log.
func (f *follower) handleTruncate(tables []uint32) error {
	layouts, topics := make([]*layout, len(tables)), []string(nil)
	for i, oid := range tables {
		l, err := f.layoutOf(oid)
		if err != nil {
			return err
		}
		if layouts[i] = l; l.table != nil && l.route.Topic != "" {
			topics = append(topics, l.route.Topic)
		}
	}
	ends, err := f.flushTopics(topics...)
	if err != nil {
		return err
	}
	for i, l := range layouts {
		if l.table == nil {
			continue
		}
		f.count()
		if c := &f.change; f.capture.truncates && ends[l.route.Topic].Compacted {
			f.capture.logger.Warn("sent no event for a TRUNCATE, since a compacted topic refuses a record without a key", "table", l.name)
		} else if f.capture.truncates {
			c.Op, c.Table, c.Before, c.After, c.InSnapshot = OpTruncate, l.table, nil, nil, false
			if err := f.sendLogged(tables[i]); err != nil {
				return err
			}
		}
		if s := f.repairs.snapshot; s != nil && s.name == l.name {
			f.stopSnapshot()
			f.pos.Cursor = cursor{}
		}
		means := f.capture.means(l.table, l.route)
		if c := f.attempt.surveyor.latest().tables[l.name]; c != nil {
			means.Limit = cmp.Or(means.Limit, c.means.Limit)
		}
		f.book.Note(l.name).Emptied = ends[l.route.Topic].End
		if r := f.book.Truncate(l.name, means, f.change.LSN); r != nil {
			f.bound(l.name, r, means, ends[r.Topic])
		}
		f.bookChanged, f.repairs.due = true, true
		f.capture.logger.Info("a table has been truncated", "table", l.name, "deletes", f.book.Pending[l.name] != nil)
	}
	return nil
}
