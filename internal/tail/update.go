package tail

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"time"
)

// Past says what a new stream leaves out. The zero value leaves out the rotated files that are there when it begins.
type Past struct {
	// Keep, if set, says which rotated files are sent all the same.
	Keep func(path string) bool
	// StartAtEnd leaves out the live file's lines too.
	StartAtEnd bool
}

// update enters what the look has found. old is the table as it was before.
func (m *matcher) update(old *table) {
	added, at := m.newRows(old), len(m.rows) // a live file whose turn has not come stays behind the rotated ones
	if live := m.owner[m.live]; live != nil && !live.hasBegun() && len(added) > 0 && !added[0].file.follows(m.live) {
		at = slices.Index(m.rows, live)
	}
	if m.rows = slices.Insert(m.rows, at, added...); m.seen.IsZero() {
		m.seen = m.now
	}
	for _, r := range m.rows {
		m.observe(r)
	}
	if old.Folders == 0 && len(old.rows) == 0 {
		m.leaveOutPast()
	}
	// A finished file may only be out of sight, in the middle of a copy or on a volume that is away.
	m.drop(func(r *row) bool { return r.finished && r.file == nil && m.live != nil && m.isOverdue(r.troubled) })
	for _, r := range m.rows {
		if r.WasLive && !r.Checked && !r.Live && m.live != nil && r.file != nil && !r.file.nameless {
			r.Checked = m.findGap(r) == nil // a later gap is a rotation that is under way
		}
	}
	m.forgetOldest()
}

// newRows returns a row for each file of the log that has none, oldest first.
func (m *matcher) newRows(old *table) (rows []*row) {
	// A live file that is new can hardly have been copied yet, so files that are like its start are older ones.
	mayBeCopied := m.live != nil && (m.owner[m.live] != nil || len(old.rows) == 0 || old.find(func(r *row) bool { return m.isOwn(m.live, r) }) != nil)
	var files []*entry
	var copies []stamp
	for _, f := range m.named {
		switch {
		case m.owner[f] == nil && slices.Contains(m.Copies, f.stamp):
			copies = append(copies, f.stamp)
		case m.owner[f] != nil, m.copies[f], !f.live && m.Forgotten != 0 && f.Modified <= m.Forgotten:
		case f.lookalike && !f.wanted && f.Modified < m.Began:
		case !m.isOfLog(f):
			m.strangers = append(m.strangers, f)
		case !mayBeCopied || !m.isCopyOfLive(f):
			files = append(files, f)
		}
	}
	own := m.find((*row).isUnfinished)
	for _, f := range inOrder(files) {
		r := &row{Number: unnumbered, stamp: f.stamp, ID: m.id(f), watch: watch{file: f}}
		if rows = append(rows, r); m.Folders != m.folders && own != nil && m.isOlder(f, own.file) {
			r.finish(head(m, f), true)
		}
	}
	if m.Copies = copies; own == nil || own.file != nil {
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

// observe notes the state of a row's file.
func (m *matcher) observe(r *row) {
	f := r.file
	if f == nil {
		r.Live = r.Live && (m.live != nil || m.Set == nil) // one of many logs may be deleted, and made again
		if r.scanner, r.trouble = nil, nil; r.troubled.IsZero() {
			r.troubled = m.now
		}
		return
	}
	if !f.nameless && (m.isOfLog(f) || !r.LeftOut) {
		if m.seen = m.now; !r.finished {
			r.Name = filepath.Base(f.path)
		}
	}
	r.Live, r.WasLive, r.Checked, r.held = f.live, r.WasLive || f.live, r.Checked && !f.live, r.held && !m.Follow
	if f.stamp != r.stamp && !r.finished {
		r.Unread, r.scanner, r.atEnd, r.trouble, r.changed = max(1, f.Size-r.sent()), nil, false, nil, time.Time{}
	}
	if r.stamp = f.stamp; r.trouble == nil {
		r.troubled = time.Time{}
	}
	if r.finished || !r.changed.IsZero() {
		return
	}
	if r.changed = m.now; r.found.IsZero() && f.Size > 0 {
		r.found = m.now
	}
	if r.sent() == 0 { // the first lines tell the file from any other that takes its name
		starts, err := m.starts(f)
		if r.Unread = r.Size; len(starts) > 0 {
			r.Starts, r.Known = starts, starts[len(starts)-1]
		} else if errors.Is(err, io.EOF) {
			r.Unread = 0
		}
	}
}

// leaveOutPast marks the past in the first table of a stream. Whatever is added to those files later is sent.
func (m *matcher) leaveOutPast() {
	for _, r := range m.rows {
		if r.Live {
			m.Began = r.Modified
		}
		switch {
		case r.Live && m.StartAtEnd:
			if r.Known, r.Starts, r.From, r.Unread = head(m, r.file), nil, r.Size, 0; r.file.isPacked() {
				whole, _ := m.prefix(r.file, all)
				r.From = whole.Size
			}
		case !r.Live && (m.Keep == nil || !m.Keep(r.file.path)):
			r.finish(head(m, r.file), true)
		}
	}
}
