package tail

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tail/lines"
)

// contents answers the planner's questions about what is in the listed files, after decompression.
type contents interface {
	// id returns the file's fileID, or 0.
	id(f *entry) int64
	// starts returns the prefixes that end with the first two lines, and why there are no more.
	starts(f *entry) ([]digest, error)
	// prefix returns the first bytes of the content, or as many as can be read and why those are fewer.
	prefix(f *entry, size int64) (digest, error)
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
	planner
	contents

	owner   map[*entry]*row
	copies  map[*entry]bool // files that have nothing that another does not have
	loose   map[*entry]bool // files whose row has a weak claim, and yields to an unfinished one
	series  map[string]bool // those in which the log's own lines have been found
	notices []notice
}

// match returns the table in which each row has its file, if that exists, and each file of the log has a row.
func (p planner) match(files listing, c contents) (*table, []notice) {
	old := p.table
	p.table = old.clone()
	m := &matcher{planner: p, contents: c, owner: map[*entry]*row{}, copies: map[*entry]bool{}, loose: map[*entry]bool{}, series: map[string]bool{}}
	m.listing, m.strangers = files, nil
	if r := m.find((*row).isUnfinished); r != nil && m.Folders != m.folders && m.since == 0 {
		m.since = r.Modified
	}
	m.matchSame()
	m.findHalfCompressed()
	for _, r := range m.rows {
		if r.finished && r.file == nil {
			m.matchFinished(r)
		}
	}
	anchored := false // an older file remains, and rotation deletes the oldest first
	for _, r := range slices.Clone(m.rows) {
		switch {
		case r.finished:
		case r.isDeleted():
			m.matchDeleted(r)
		// After a truncation, a file may start with the few lines that it had before. Then only its copy tells.
		case r.file == nil || r.file.live && r.file.stamp != r.stamp && r.Known.Size <= headBytes:
			m.matchUnfinished(r, anchored)
		}
		if r.file != nil {
			anchored = anchored || !r.finished || !m.loose[r.file] || r.Known.Size > 0 && !m.isOneLine(r.file)
			m.loose[r.file] = m.loose[r.file] && r.finished || !r.finished && r.Known.Size == 0 && !r.hasBegun()
		}
	}
	m.update(old)
	return m.table, m.notices
}

// matchSame finds the files that are the very ones that the rows had, and still have what those know.
func (m *matcher) matchSame() {
	files := byInode(m.all())
	for _, r := range m.rows {
		r.file = nil
		for _, f := range files[r.Inode] {
			if r.file == nil && m.owner[f] == nil && (f.stamp == r.stamp || !r.finished && m.isOwn(f, r) && m.has(f, r)) {
				m.bind(r, f, !r.finished && !r.hasBegun())
			}
		}
	}
}

// findHalfCompressed finds the files that are being made of another one, or were when the power failed. One that is
// left so is noted, since its name will not always tell: Docker shifts it, and overwrites the original.
func (m *matcher) findHalfCompressed() {
	originals := map[string]*entry{}
	for _, f := range m.named {
		if o := originals[f.plain]; o == nil || f.stage < o.stage {
			originals[f.plain] = f
		}
	}
	for _, f := range m.named {
		if o := originals[f.plain]; m.owner[f] == nil && o.stage < f.stage && (m.isOfLog(f) || m.owner[o] != nil) {
			starts, _ := m.starts(f)
			m.copies[f] = len(starts) == 0 || m.covers(o, f, headBytes)
			if m.copies[f] && m.owner[o] != nil && m.isOverdue(f.Modified.time()) && m.covers(o, f, all) {
				m.noteCopy(f)
			}
		}
	}
}

func (m *matcher) noteCopy(f *entry) {
	if m.copies[f] = true; !slices.Contains(m.Copies, f.stamp) {
		m.Copies = append(slices.Clip(m.Copies), f.stamp)
	}
}

// matchFinished looks for a finished file that has been compressed, restored or written to. A row
// stands for one file, so a new file is sent even if an old one is just like it.
func (m *matcher) matchFinished(r *row) {
	for _, f := range m.named {
		if m.owner[f] != nil || m.copies[f] {
			continue
		}
		same := f.Inode == r.Inode && (r.ID == 0 && !f.live || r.ID == m.id(f))
		switch {
		case same && f.Size > r.Size && !f.isPacked() && m.has(f, r): // in another file, that start could be a header
			if m.isOfLog(f) || !r.LeftOut {
				if !r.LeftOut {
					r.Offset = r.Known.Size
				}
				r.finished, r.LeftOut, r.begun = false, false, true
				m.notices = append(m.notices, notice{noticeLate, f.path})
			}
		case f.live && !same, !m.isOpaqueCopy(f, r) && !m.isLike(f, r):
			continue
		}
		m.bind(r, f, r.finished)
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
			shrunk := !f.isPacked() && f.Size < r.Offset+r.Unread
			if r.ID != 0 && r.isVague() && (shrunk || !m.isOwn(f, r) && (f.live || !anchored && f.Modified > r.Modified)) {
				m.notices = append(m.notices, notice{noticeVague, f.path})
			}
			m.bind(r, f, false)
			return
		case r.Unread == 0 && !r.Partial && !f.live && f.Modified == r.Modified && m.isOpaqueCopy(f, r):
			m.bind(r, f, false)
			r.finish(r.Known, false)
			return
		}
	}
	for _, f := range m.candidates(r) {
		if m.owner[f] == nil && m.matchPart(r, f, wasLive && r.ID != 0) {
			return
		}
	}
}

// candidates returns the files that may be that of an unfinished row, best first. A row that knows
// little has a right only to files of the log that no other row has, and to those that are just like it.
func (m *matcher) candidates(r *row) []*entry {
	var best, likely, unlikely []*entry
	for _, f := range m.named {
		switch other := m.owner[f]; {
		case m.copies[f] || other != nil && other != r && !m.loose[f]:
		case other == nil && !f.live && (m.isOwn(f, r) || f.plain == m.Path && m.isOfLog(f)):
			best = append(best, f)
		case other == r || other == nil && m.isOfLog(f) && (f.live || m.Folders == m.folders || f.Modified >= m.since):
			likely = append(likely, f)
		case !r.isVague() || other == nil && m.isOfLog(f) || r.Known.Size > 0 && !f.live && m.isOneLine(f):
			unlikely = append(unlikely, f)
		}
	}
	return slices.Concat(best, likely, unlikely)
}

// matchPart takes a row back to a file that has only the start of what it knows. That is the copy which
// copytruncate made before the last lines came, or the file itself after a power cut.
func (m *matcher) matchPart(r *row, f *entry, truncated bool) bool {
	var shared digest
	for _, p := range slices.SortedFunc(slices.Values(slices.Concat(r.Starts, r.waits)), bySize) {
		if !m.hasPrefix(f, p) {
			break
		}
		shared = p
	}
	if shared.Size == 0 {
		return false
	}
	switch whole, _ := m.prefix(f, r.Known.Size); {
	case truncated && !f.live && whole.Size < r.Known.Size && r.Unread == 0:
		m.notices = append(m.notices, notice{noticeTruncated, m.Path})
	case m.isOwn(f, r) && shared.Size > bannerBytes:
		m.notices = append(m.notices, notice{noticeCutShort, f.path})
	default:
		return false
	}
	r.Starts = slices.DeleteFunc(slices.Clone(r.Starts), func(d digest) bool { return d.Size > shared.Size })
	r.Known, r.Line, r.Offset, r.From, r.waits = shared, 0, min(r.Offset, shared.Size), min(r.From, shared.Size), nil
	m.bind(r, f, false)
	return true
}

func bySize(a, b digest) int { return cmp.Compare(a.Size, b.Size) }

// matchDeleted looks for what has become of a file that is open and has no name. Reading goes on in a longer
// version of it, such as rsync or an editor makes, but not in a mere copy, since the writer may go on in the original.
func (m *matcher) matchDeleted(r *row) {
	for _, f := range m.candidates(r) {
		switch {
		case f.Size == 0:
		case !f.live && m.owner[f] == nil && (m.isOpaqueCopy(f, r) || m.covers(r.file, f, all)):
			m.noteCopy(f)
			m.series[f.series] = true
			return
		case r.Known.Size > 0 && m.covers(f, r.file, all):
			m.bind(r, f, false)
			return
		}
	}
}

func (m *matcher) bind(r *row, f *entry, loose bool) {
	if other := m.owner[f]; other != nil { // it was a second row for this file
		other.finished, other.file = true, nil
		m.drop(func(o *row) bool { return o == other })
	}
	if f.stamp != r.stamp {
		r.ID, r.begun = m.id(f), r.begun && f.Inode == r.Inode
	}
	delete(m.owner, r.file)
	if m.owner[f], m.loose[f], r.file = r, loose, f; !r.LeftOut {
		m.series[f.series] = true
	}
}

// isCopyOfLive reports whether f is a backup of the live file, or the first half of a copytruncate.
func (m *matcher) isCopyOfLive(f *entry) bool {
	later := m.named[slices.Index(m.named, f)+1:]
	if f.live || slices.ContainsFunc(later, func(g *entry) bool { return !g.live && m.isOfLog(g) && g.plain != f.plain }) || !m.covers(m.live, f, all) {
		return false
	}
	// Written to since the copy, and yet no longer: it was truncated, and has the same lines anew.
	whole, _ := m.prefix(f, all)
	return whole.Size != m.live.Size || m.live.Modified <= f.Modified
}

// isOfLog reports whether f is the log's. A lookalike is, once the log's own lines have been found under
// such a name, or if it is the live file, compressed where it was.
func (m *matcher) isOfLog(f *entry) bool {
	return !f.lookalike || f.wanted || f.series != "" && m.series[f.series] || f.plain == m.Path && f.isPacked() && m.live == nil
}

func (m *matcher) isOwn(f *entry, r *row) bool {
	return r.ID != 0 && (r.Inode == 0 || r.Inode == f.Inode) && r.ID == m.id(f)
}

// has asks for the first lines first, which spares reading most of a file that is another.
func (m *matcher) has(f *entry, r *row) bool {
	return !slices.ContainsFunc(r.Starts, func(p digest) bool { return !m.hasPrefix(f, p) }) && m.hasPrefix(f, r.Known)
}

func (m *matcher) hasPrefix(f *entry, want digest) bool {
	got, _ := m.prefix(f, want.Size)
	return got == want
}

// covers reports whether f starts with all that can be read of part, up to a size.
func (m *matcher) covers(f, part *entry, size int64) bool {
	head, _ := m.prefix(part, bannerBytes)
	if !m.hasPrefix(f, head) {
		return false
	}
	rest, err := m.prefix(part, size)
	return !errors.Is(err, fs.ErrPermission) && m.hasPrefix(f, rest)
}

// isLike reports whether f has the content of a finished row, as far as the row knows that.
func (m *matcher) isLike(f *entry, r *row) bool {
	if r.LeftOut && r.Known.Size > headBytes {
		return m.hasPrefix(f, r.Known)
	}
	if f.stage == 0 && !f.compressed && f.Size != r.Known.Size {
		return false
	}
	whole, err := m.prefix(f, r.Known.Size+1)
	return whole == r.Known && (r.LeftOut || errors.Is(err, io.EOF))
}

// head returns the prefix by which a file that is not read is known. It starts counting after any hole.
func head(c contents, f *entry) digest {
	starts, _ := c.starts(f)
	head, _ := c.prefix(f, 1+headBytes+append(starts, digest{})[0].Size) // a file that cannot be read is known by its stamp alone
	return head
}

func (m *matcher) isOneLine(f *entry) bool {
	starts, _ := m.starts(f)
	return len(starts) == 1
}

// isOpaqueCopy reports whether f cannot be read, as with xz, and has the time of r. Some compressors keep only the seconds.
func (m *matcher) isOpaqueCopy(f *entry, r *row) bool {
	_, err := m.starts(f)
	return (errors.Is(err, lines.ErrUnreadable) || errors.Is(err, fs.ErrPermission)) &&
		(f.Modified == r.Modified || f.Modified == r.Modified-r.Modified%instant(time.Second))
}
