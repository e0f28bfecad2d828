package tail

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// begin starts a new stream. It skips the rotated files that were there before it: see [Past].
func (r *Reader) begin(ctx context.Context) error {
	err := r.retry(ctx, func(bool) error {
		s, err := r.survey(ctx, nil)
		if err != nil {
			return err
		}
		if s.live == nil && !r.cfg.Follow && r.cfg.Set == nil {
			return permanent{r.cfg.errAbsent()}
		}
		for _, f := range s.unknown() {
			if firstLook := r.pos.notes.folders == 0; firstLook && r.cfg.Past.has(s, f) && (r.cfg.StartAtEnd || !r.cfg.wants(f.path)) {
				f.skip(ctx)
			}
		}
		r.pos.note(func(n *notes) { n.folders, n.finished = r.cfg.folderDigest(), s.finished() })
		return r.openPosition(ctx, s, false)
	})
	if err != nil || !r.cfg.StartAtEnd || r.current == nil {
		return err
	}
	end := r.cfg.Past.endIn(r.current.file)
	if err := r.skipLines(ctx, func(line *lines.Line) bool { return line.Offset <= end }); err != nil || r.current.sentTo == r.pos.Offset {
		return err
	}
	return r.seek(ctx) // back before the line that ended the skipping
}

// skipLines moves the position past the lines of the current file for as long as skip says so.
func (r *Reader) skipLines(ctx context.Context, skip func(*lines.Line) bool) error {
	for {
		line, err := r.current.next(ctx)
		if errors.Is(err, io.EOF) || err == nil && !skip(line) {
			r.pos.note(func(n *notes) { n.startAt = r.pos.Offset })
			return nil
		}
		if err != nil {
			return err
		}
		r.moveTo(&line.Place, r.current.unread())
	}
}

// seek lists the log's files again, and opens the one that the position lies in.
func (r *Reader) seek(ctx context.Context) error {
	return r.retry(ctx, func(overdue bool) error {
		s, err := r.survey(ctx, nil)
		if err != nil {
			return err
		}
		// Files that are only out of reach must not drop out of the position.
		isOwn := func(f *logFile) bool { return f.hasID(r.pos.notes.file) }
		if r.cfg.Set == nil && r.cfg.Follow && r.held == nil && s.isGone(nil) && !slices.ContainsFunc(s.rotated, isOwn) {
			return r.cfg.errAbsent()
		}
		if err = r.openPosition(ctx, s, overdue || r.heldIsDisplaced(s)); err != nil {
			r.hold(ctx, s.live)
		}
		return err
	})
}

// openPosition opens the position's file among those of s, and any that must be read before it.
func (r *Reader) openPosition(ctx context.Context, s *survey, overdue bool) error {
	r.closeFiles()
	if r.sawSentLinesAhead(ctx, s) {
		r.pos.ForgetLinesAhead()
	}
	own, rd, err := r.find(ctx, s)
	if rd == nil && err == nil && r.mayWaitForFolder(s) {
		r.pos.noteRotated(true) // so a new file under its name is no surprise
		if !r.cfg.Follow && slices.ContainsFunc(s.rotated, func(f *logFile) bool { return f.grown }) {
			return r.openLate(ctx, s, nil)
		}
		return permanent{cmp.Or(r.idle(), io.EOF)}
	}
	if rd == nil && (err == nil || errors.Is(err, unpack.ErrDamaged)) && (r.pos.Line > 0 || r.pos.Unread > 0) {
		own, rd, err = r.handleMissingFile(ctx, s, overdue, err)
	}
	if err != nil {
		return err
	}
	if r.pos.notes.folders != r.cfg.folderDigest() {
		r.skipOlderFiles(ctx, s, own)
		r.pos.note(func(n *notes) { n.folders = r.cfg.folderDigest() })
	}
	if rd == nil {
		r.pos.note(func(n *notes) { n.finished = s.finished() })
		r.watch.afterSurvey(s, r.pos.Offset)
		return r.openLate(ctx, s, nil)
	}
	own.finished, own.grown = nil, false
	if err := r.openLate(ctx, s, own); err != nil {
		rd.close()
		return err
	}
	r.warnIfOnlyAlike(s, own, rd)
	r.setCurrent(rd, s.finished())
	r.watch.afterSurvey(s, r.pos.Offset)
	return nil
}

// mayWaitForFolder reports whether one of many logs, whose position's file is absent, is left until
// its folder is back. A run that ends must not pass for complete if there are unsent lines.
func (r *Reader) mayWaitForFolder(s *survey) bool {
	allSent := r.pos.Unread <= 0 && len(s.unsent(nil)) == 0
	return r.cfg.Set != nil && s.live == nil && r.held == nil && (r.cfg.Follow || allSent) && r.cfg.Set.IsAway()
}

// sawSentLinesAhead reports whether the lines that were seen ahead of line 0 are those of the
// file before. That is so when the live file was seen between its copy and its truncation.
func (r *Reader) sawSentLinesAhead(ctx context.Context, s *survey) (sent bool) {
	if r.pos.Line > 0 || r.pos.known().Line == 0 || r.pos.Rotations == 0 {
		return false
	}
	for _, f := range s.rotated {
		if !sent && f.finished != nil && f.finished.rotation == r.pos.Rotations-1 {
			_ = f.withOpen(func(opened *file) (err error) { // what cannot be read has no such lines
				sent, err = opened.hasBytesUpTo(ctx, r.pos.known())
				return err
			})
		}
	}
	return sent
}

// find returns the file that has the position's checksum, with a reader that stands
// there. If none has, the error says why some file could not be checked.
func (r *Reader) find(ctx context.Context, s *survey) (own *logFile, rd *fileReader, trouble error) {
	for _, f := range r.candidates(s) {
		if f != s.live && r.isCopyOfLive(ctx, s, f) {
			f.ignored, s.hasCopies = true, true
			continue
		}
		rd, err := r.resume(ctx, f, r.pos.Place)
		switch {
		case rd != nil:
			return f, rd, nil
		case errors.Is(err, fs.ErrPermission) && r.pos.Line > 1, errors.Is(err, unpack.ErrDamaged):
			trouble = cmp.Or(trouble, err)
		case err != nil:
			return nil, nil, err
		}
	}
	return nil, nil, trouble
}

// candidates returns the files that may be the position's, best first.
//
// All files have the checksum of line 0, and many that of a header. The oldest is then the
// safe choice, since the others are sent after it in any case.
func (r *Reader) candidates(s *survey) []*logFile {
	n, knownLines := r.pos.notes, r.pos.known().Line
	var likely, unlikely []*logFile
	for _, f := range s.rotated {
		older := n.folders != r.cfg.folderDigest() && f.info.ModTime().UnixNano() < n.liveModTime
		switch {
		case f.ignored || f.finished != nil && !f.reread:
		case f.hasID(n.file):
			likely = slices.Insert(likely, 0, f)
		case f.finished == nil && !older && s.isOfLog(f, nil):
			likely = append(likely, f)
		case knownLines > 1 || knownLines == 1 && s.isOfLog(f, nil):
			unlikely = append(unlikely, f)
		}
	}
	if s.live != nil {
		likely = append(likely, s.live)
	}
	return append(likely, unlikely...)
}

func (f *logFile) hasID(id int64) (has bool) {
	_ = f.withOpen(func(opened *file) error { // a hint may fail
		has = opened.id == id
		return nil
	})
	return has
}

// isCopyOfLive reports whether the position's file is still live, and has all that f has.
// Then f is a backup, or the first half of a copytruncate.
func (r *Reader) isCopyOfLive(ctx context.Context, s *survey, f *logFile) (is bool) {
	if n := r.pos.notes; s.live == nil || n.file != 0 && !s.live.hasID(n.file) {
		return false
	}
	_ = s.live.withOpen(func(live *file) error { // what cannot be compared is no copy
		return f.withOpen(func(opened *file) error {
			d, alike := live.startsWith(ctx, opened.content(ctx))
			// Written to since the copy, and yet no longer: it was truncated and has the same lines anew.
			rewritten := d.size == live.info.Size() && live.info.ModTime().After(opened.info.ModTime())
			is = alike && !rewritten
			return nil
		})
	})
	return is
}

// resume returns a reader of f that stands at place, or nil if f has other bytes before it.
func (r *Reader) resume(ctx context.Context, f *logFile, place lines.Place) (*fileReader, error) {
	opened, err := f.open()
	if err != nil {
		return nil, err
	}
	rd := newFileReader(ctx, &r.cfg, opened, r.pos.Rotations)
	ok, err := rd.resume(ctx, place, r.earlier)
	if ok && place.Line == 0 {
		rd.peek(ctx)
		ok, err = opened.hasBytesUpTo(ctx, r.pos.known())
	}
	if !ok {
		rd.close()
		return nil, inFile(f.path, err)
	}
	return rd, nil
}

// skipOlderFiles stands in for the list of finished files, where the position has none or
// it covers other folders. A file is passed over if its time calls it older than the
// position's file, and its name does not call it later. A file that was restored has a new
// time, so where that is the only time to go by, the name must call the other one older.
func (r *Reader) skipOlderFiles(ctx context.Context, s *survey, own *logFile) {
	if own == nil {
		return
	}
	before := own.info.ModTime().UnixNano()
	if since := r.pos.notes.liveModTime; since != 0 {
		before = min(before, since) // a late write makes own look newer than it is
	}
	for _, f := range s.unknown() {
		namedOlder := f.isSurelyOlder(own.name)
		if r.pos.notes.liveModTime != 0 {
			namedOlder = f.series != own.series || f.compare(own.name) <= 0
		}
		if f != own && (own == s.live || f.info.ModTime().UnixNano() < before && namedOlder) {
			f.skip(ctx)
		}
	}
}

// openLate opens the rotated files that reading on from own, which may be nil, would never come to.
func (r *Reader) openLate(ctx context.Context, s *survey, own *logFile) error {
	for _, f := range s.rotated {
		if !f.grown && (own != s.live || !slices.Contains(s.unsent(nil), f)) {
			continue
		}
		opened, err := f.open()
		if err != nil {
			return err
		}
		rd := newFileReader(ctx, &r.cfg, opened, r.pos.Rotations)
		if rd.final = true; f.grown {
			rd.rotation, rd.sentTo = f.finished.rotation, f.finished.size
		}
		r.late = append(r.late, rd)
		r.cfg.Logger.Warn("a rotated file has lines that were not sent; sending them now, out of order", "file", f.path)
	}
	return nil
}
