package tail

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// contents answers the planner's questions about what is in the listed files, after decompression.
type contents interface {
	// id returns the file's fileID, or 0.
	id(f *entry) int64
	// starts returns the prefixes that end with the first two lines, or why there are none.
	starts(f *entry) ([]digest, error)
	// head returns the prefix by which a file that is not read is known.
	head(f *entry) digest
	// whole returns all of the content, and false if it cannot all be read.
	whole(f *entry) (digest, bool)
	// longest returns the last of some prefixes, shortest first, up to which f has them all.
	longest(f *entry, prefixes []digest) digest
	// covers reports whether f starts with all that can be read of part, or with its head.
	covers(f, part *entry, onlyHead bool) bool
}

// notice is a warning about one file.
type notice struct{ text, path string }

const (
	noticeLate      = "a finished file has new lines; sending them now, out of order"
	noticeTruncated = "a file was truncated or deleted after all that had been seen of it was sent; " +
		"lines that were written to it just before, or while pawl was down, are not sent"
	noticeCutShort = "a file has lost its end, as after a power cut; its lines are sent again, and any that it has lost are not sent"
	noticeVague    = "the checkpoint covers no more than a first line, which does not tell files apart; " +
		"if its own file has been deleted, whatever else it had is not sent"
)

// matcher pairs the rows of a table with the files of a listing. Its one rule is that a file is sent
// unless its content is known, so doubt leads to duplicates and never to a gap.
type matcher struct {
	*table
	contents
	rules
	listing
	now time.Time

	owner   map[*entry]*row
	copies  map[*entry]bool // files that have nothing that another does not have
	loose   map[*entry]bool // files whose row has a weak claim, and yields to an unfinished one
	series  map[string]bool // those in which the log's own lines have been found
	notices []notice
}

// match returns the table in which each row has its file, if that exists, and each file of the log has a row.
func match(old *table, l listing, c contents, rules rules, now time.Time) (*table, []notice) {
	m := &matcher{
		table: old.clone(), contents: c, rules: rules, listing: l, now: now,
		owner: map[*entry]*row{}, copies: map[*entry]bool{}, loose: map[*entry]bool{}, series: map[string]bool{},
	}
	if m.hasCopy, m.strangers = false, nil; m.Folders != rules.folders && m.since == 0 {
		if i := slices.IndexFunc(m.rows, func(r row) bool { return !r.finished }); i >= 0 {
			m.since = m.rows[i].Modified
		}
	}
	m.matchSame()
	abandoned := m.findHalfCompressed()
	for i := range m.rows {
		if r := &m.rows[i]; r.finished && r.file == nil {
			m.matchFinished(r)
		}
	}
	anchored := false // an older file remains, and rotation deletes the oldest first
	for i := range m.rows {
		switch r := &m.rows[i]; {
		case r.finished:
		case r.file != nil && r.file.nameless:
			m.matchDeleted(r)
		// After a truncation, a file may start with the few lines that it had before. Then only its copy tells.
		case r.file == nil || r.file.live && r.file.stamp != r.stamp && r.Known.Size <= headBytes:
			m.matchUnfinished(r, anchored)
		}
		if r := &m.rows[i]; r.file != nil {
			anchored = anchored || !r.finished || !m.loose[r.file] || r.Known.Size > 0 && !m.isOneLine(r.file)
			m.loose[r.file] = m.loose[r.file] && r.finished
		}
	}
	m.update(append(m.newRows(old), abandoned...))
	return m.table, m.notices
}

// matchSame finds the files that are the very ones that the rows had, and still have what those know.
func (m *matcher) matchSame() {
	byInode := map[int64][]*entry{}
	for _, f := range m.all() {
		byInode[f.Inode] = append(byInode[f.Inode], f)
	}
	for i := range m.rows {
		r := &m.rows[i]
		r.file, r.copy = nil, nil
		for _, f := range byInode[r.Inode] {
			intact := f.reader == r.reader && r.Known.Size > headBytes && f.intactTo >= r.Known.Size
			if m.owner[f] == nil && (f.stamp == r.stamp || intact || !r.finished && m.isOwn(f, r) && m.has(f, r)) {
				m.bind(r, f)
				m.loose[f] = !r.finished && !r.hasBegun()
				break
			}
		}
	}
}

// findHalfCompressed finds the files that are being made of another one, or were when the power failed.
// It returns rows for those of the latter whose originals have been sent.
func (m *matcher) findHalfCompressed() (abandoned []row) {
	originals := map[string]*entry{}
	for _, f := range m.named() {
		if o := originals[f.plain]; o == nil || f.stage < o.stage {
			originals[f.plain] = f
		}
	}
	for _, f := range m.rotated {
		if o := originals[f.plain]; m.owner[f] == nil && o.stage < f.stage && (m.isOfLog(f) || m.owner[o] != nil) {
			starts, _ := m.starts(f)
			m.copies[f] = len(starts) == 0 || m.covers(o, f, true)
			if m.copies[f] && f.packed && m.owner[o] != nil && m.owner[o].finished && m.isAbandoned(f) {
				// It gets a row, since its name will not always tell: Docker shifts it, and overwrites the original.
				r := row{Number: unnumbered, stamp: f.stamp, watch: watch{file: f}}
				r.finish(m.head(f), true)
				abandoned = append(abandoned, r)
			}
		}
	}
	return abandoned
}

// isAbandoned reports whether a compressor has stopped in the middle of f.
func (m *matcher) isAbandoned(f *entry) bool {
	if m.now.Sub(time.Unix(0, int64(f.Modified))) < m.patience() {
		return false
	}
	_, ok := m.whole(f)
	return !ok
}

// matchFinished looks for a finished file that has been compressed, restored or written to. A row
// stands for one file, so a new file is sent even if an old one is just like it.
func (m *matcher) matchFinished(r *row) {
	for _, f := range m.named() {
		if m.owner[f] != nil || m.copies[f] {
			continue
		}
		same := f.Inode == r.Inode && (r.ID == 0 && !f.live || r.ID == m.id(f))
		switch {
		case same && f.Size > r.Size && !f.packed && m.has(f, r): // in another file, that start could be a header
			if m.isOfLog(f) || !r.LeftOut {
				r.reopen()
				m.notices = append(m.notices, notice{noticeLate, f.path})
			}
		case f.live && !same:
			continue
		case m.isOpaque(f): // compressors keep the time, some only to the second
			if f.Modified != r.Modified && f.Modified != r.Modified-r.Modified%instant(time.Second) {
				continue
			}
		case r.LeftOut && m.head(f) != r.Known, !r.LeftOut && !m.isExactly(f, r.Known):
			continue
		}
		m.bind(r, f)
		m.loose[f] = r.finished
		return
	}
}

// matchUnfinished looks for the file that has what a row knows. Many files have a header, or nothing, so the
// oldest is the safe choice: the others are sent after it in any case.
func (m *matcher) matchUnfinished(r *row, anchored bool) {
	wasLive := m.live != nil && (r.ID == 0 || m.isOwn(m.live, r))
	for _, f := range m.candidates(r) {
		switch {
		case f == r.file:
			return
		case r.file != nil && f.follows(r.file), wasLive && m.isCopyOfLive(f):
		case m.has(f, r):
			shrunk := !f.packed && f.Size < r.Offset+r.Unread
			if r.ID != 0 && r.isVague() && (shrunk || !m.isOwn(f, r) && (f.live || !anchored && f.Modified > r.Modified)) {
				m.notices = append(m.notices, notice{noticeVague, f.path})
			}
			m.bind(r, f)
			return
		case r.Unread == 0 && !r.Partial && f.Modified == r.Modified && !f.live && m.isOpaque(f):
			m.bind(r, f)
			r.finish(r.Known, false)
			return
		}
	}
	m.matchPart(r, wasLive && r.ID != 0)
}

// candidates returns the files that may be that of an unfinished row, best first. A row that knows
// little has a right only to files of the log that no other row has, and to those that are just like it.
func (m *matcher) candidates(r *row) []*entry {
	var best, likely, unlikely []*entry
	for _, f := range m.named() {
		switch other := m.owner[f]; {
		case m.copies[f] || other != nil && other != r && !m.loose[f]:
		case other == nil && !f.live && (m.isOwn(f, r) || f.plain == m.path && m.isOfLog(f)):
			best = append(best, f)
		case other == r || other == nil && m.isOfLog(f) && (f.live || m.Folders == m.folders || f.Modified >= m.since):
			likely = append(likely, f)
		case !r.isVague() || other == nil && m.isOfLog(f) || r.Known.Size > 0 && !f.live && m.isOneLine(f):
			unlikely = append(unlikely, f)
		}
	}
	return slices.Concat(best, likely, unlikely)
}

// matchPart looks for a file that has only the start of what a row knows. That is the copy which
// copytruncate made before the last lines came, or the file itself after a power cut.
func (m *matcher) matchPart(r *row, truncated bool) {
	for _, f := range m.candidates(r) {
		if m.owner[f] != nil {
			continue
		}
		shared := m.longest(f, r.prefixes(r.waits))
		if shared.Size == 0 {
			continue
		}
		switch whole, _ := m.whole(f); {
		case truncated && !f.live && whole.Size < r.Known.Size && r.Unread == 0:
			m.notices = append(m.notices, notice{noticeTruncated, m.path})
		case m.isOwn(f, r) && shared.Size > bannerBytes:
			m.notices = append(m.notices, notice{noticeCutShort, f.path})
		default:
			continue
		}
		r.rewind(shared)
		r.reader = nil
		m.bind(r, f)
		return
	}
}

// matchDeleted looks for what has become of a file that is open and has no name. Reading goes on in a longer
// version of it, such as rsync or an editor makes. A mere copy must wait, since the writer may go on in the original.
func (m *matcher) matchDeleted(r *row) {
	var longer *entry
	for _, f := range m.candidates(r) {
		switch opaque := m.isOpaque(f); {
		case f.Size == 0:
		case !f.live && m.owner[f] == nil && (m.covers(r.file, f, false) && !opaque || opaque && f.Modified/1e9 == r.Modified/1e9):
			whole, ok := m.whole(f)
			if !ok || opaque {
				whole = digest{}
			}
			if r.copy == nil || whole.Size > r.copied.Size {
				r.copy, r.copied = f, whole
			}
		case longer == nil && r.Size > 0 && m.covers(f, r.file, false):
			longer = f
		}
	}
	if longer != nil && (r.copy == nil || r.copied.Size < r.file.Size) {
		r.copy = nil
		m.bind(r, longer)
	} else if r.copy != nil {
		m.copies[r.copy], m.series[r.copy.series] = true, true
	}
}

func (m *matcher) bind(r *row, f *entry) {
	if other := m.owner[f]; other != nil {
		*other = row{finished: true, Known: digest{Size: unknown}} // it was a second row for this file
	}
	if f.reader == nil || f.reader != r.reader {
		r.reader, r.begun = nil, r.begun && f.Inode == r.Inode
		if f.stamp != r.stamp {
			r.ID = m.id(f)
		}
	}
	delete(m.owner, r.file)
	if m.owner[f], m.loose[f], r.file = r, false, f; !r.LeftOut {
		m.series[f.series] = true
	}
}

// isCopyOfLive reports whether f is a backup of the live file, or the first half of a copytruncate.
func (m *matcher) isCopyOfLive(f *entry) bool {
	live := m.live
	later := m.rotated[slices.Index(m.rotated, f)+1:]
	if f.live || slices.ContainsFunc(later, func(g *entry) bool { return m.isOfLog(g) && g.plain != f.plain }) || !m.covers(live, f, false) {
		return false
	}
	// Written to since the copy, and yet no longer: it was truncated, and has the same lines anew.
	whole, _ := m.whole(f)
	is := whole.Size != live.Size || live.Modified <= f.Modified
	m.hasCopy = m.hasCopy || is
	return is
}

// isOfLog reports whether f is the log's. A lookalike is, once the log's own lines have been found under such a name.
func (m *matcher) isOfLog(f *entry) bool {
	if f.plain == m.path && f.packed && m.live == nil {
		return true // the live file has been compressed where it was
	}
	return !f.lookalike || f.wanted || f.series != "" && m.series[f.series]
}

func (m *matcher) isOwn(f *entry, r *row) bool {
	return r.ID != 0 && (r.Inode == 0 || r.Inode == f.Inode) && r.ID == m.id(f)
}

func (m *matcher) has(f *entry, r *row) bool { return m.longest(f, r.prefixes(nil)) == r.Known }

func (m *matcher) isExactly(f *entry, content digest) bool {
	if !f.packed && f.stage == 0 && f.Size != content.Size {
		return false
	}
	whole, ok := m.whole(f)
	return ok && whole == content
}

func (m *matcher) isOneLine(f *entry) bool {
	starts, _ := m.starts(f)
	return len(starts) == 1
}

// isOpaque reports whether the content of f cannot be had, as with xz.
func (m *matcher) isOpaque(f *entry) bool {
	_, err := m.starts(f)
	return errors.Is(err, lines.ErrUnreadable) || errors.Is(err, fs.ErrPermission)
}
