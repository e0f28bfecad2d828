package tail

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"
)

// newRows returns a row for each file of the log that has none, oldest first.
func (m *matcher) newRows(old *table) (rows []row) {
	// A live file that is new can hardly have been copied yet, so files that are like its start are older ones.
	live := m.live
	mayBeCopied := live != nil && (m.owner[live] != nil || len(old.rows) == 0 ||
		slices.ContainsFunc(old.rows, func(r row) bool { return m.isOwn(live, &r) }))
	var files []*entry
	for _, f := range m.named() {
		switch {
		case m.owner[f] != nil, m.copies[f], !f.live && m.Forgotten != 0 && f.Modified <= m.Forgotten:
		case f.lookalike && !f.wanted && f.Modified < m.Began:
		case !m.isOfLog(f):
			m.strangers = append(m.strangers, f)
		case !mayBeCopied || !m.isCopyOfLive(f):
			files = append(files, f)
		}
	}
	own := slices.IndexFunc(m.rows, func(r row) bool { return !r.finished })
	for _, f := range inOrder(files) {
		r := row{Number: unnumbered, stamp: f.stamp, ID: m.id(f), watch: watch{file: f}}
		if m.Folders != m.folders && own >= 0 && m.isOlder(f, m.rows[own].file) {
			r.finish(m.head(f), true)
		}
		rows = append(rows, r)
	}
	if own < 0 || m.rows[own].file != nil {
		m.Folders, m.since = m.folders, 0
	}
	return rows
}

// isOlder stands in for the rows of finished files, where the position has none or they cover other folders.
// A file that was restored has a new time, so where own's is the only time to go by, the names must agree.
func (m *matcher) isOlder(f, own *entry) bool {
	switch {
	case own == nil || f.live:
		return false
	case own.live:
		return true
	case m.since == 0:
		return f.Modified < own.Modified && f.series == own.series && own.ordinal && f.compare(own.name) < 0
	}
	return f.Modified < min(own.Modified, m.since) && (f.series != own.series || f.compare(own.name) <= 0)
}

// update enters what the look has found.
func (m *matcher) update(added []row) {
	at := len(m.rows) // a live file whose turn has not come stays behind the rotated ones
	if i := slices.IndexFunc(m.rows, func(r row) bool { return r.file != nil && r.file.live && !r.hasBegun() }); i >= 0 &&
		len(added) > 0 && !added[0].file.follows(m.live) {
		at = i
	}
	m.rows = slices.Concat(m.rows[:at], added, m.rows[at:])
	if m.hasLive = m.live != nil; m.seen.IsZero() {
		m.seen = m.now
	}
	for i := range m.rows {
		r, f := &m.rows[i], m.rows[i].file
		if f == nil {
			if r.reader, r.trouble = nil, nil; r.troubled.IsZero() {
				r.troubled = m.now
			}
			continue
		}
		if !f.nameless && (m.isOfLog(f) || !r.LeftOut) {
			r.Name, m.seen = filepath.Base(f.path), m.now
		}
		changed := f.stamp != r.stamp || r.changed.IsZero()
		r.Live, r.WasLive, r.Checked = f.live, r.WasLive || f.live, r.Checked && !f.live
		if r.finished {
			r.stamp, r.troubled = f.stamp, time.Time{}
			continue
		}
		if r.observe(f.stamp, m.now); r.trouble == nil {
			r.troubled = time.Time{}
		}
		if changed && r.sent() == 0 {
			m.lookAhead(r)
		}
	}
	// A finished file may only be out of sight, in the middle of a copy or on a volume that is away.
	m.rows = slices.DeleteFunc(m.rows, func(r row) bool {
		return r.finished && r.file == nil && (r.Known.Size == unknown || m.hasLive && m.now.Sub(r.troubled) >= m.patience())
	})
	for i := range m.rows {
		r := &m.rows[i]
		if own := cmp.Or(r.copy, r.file); r.WasLive && !r.Checked && !r.Live && m.hasLive && own != nil && !own.nameless {
			gap, _ := m.findGap(own, i+1, m.listing)
			r.Checked = gap < 0 // a later gap is a rotation that is under way
		}
	}
	m.forgetOldest()
}

// lookAhead notes the first lines of a file, which tell it from any other that takes its name.
func (m *matcher) lookAhead(r *row) {
	starts, err := m.starts(r.file)
	if r.Unread = r.Size; len(starts) > 0 {
		r.Starts, r.Known = starts, starts[len(starts)-1]
	} else if err == nil {
		r.Unread = 0
	}
}
