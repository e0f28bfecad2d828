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

// maxEndingBytes is the length of CRLF in UTF-16.
const maxEndingBytes = 4

// begin starts a new stream. The rotated files that are there came before it.
func (r *Reader) begin(ctx context.Context) error {
	err := r.persist(ctx, func(bool) error {
		r.watch.beforeSurvey(&r.cfg)
		s, err := newSurvey(ctx, &r.cfg, r.pos.notes.finished, nil)
		if err != nil {
			return err
		}
		if s.live == nil && !r.cfg.Follow && r.cfg.Set == nil {
			return final{r.cfg.errAbsent()}
		}
		for _, f := range s.unknown() {
			if firstLook := r.pos.notes.folders == 0; firstLook && (r.cfg.StartAtEnd || !r.cfg.wants(f.path)) {
				f.skip(ctx)
			}
		}
		r.pos.note(func(n *notes) { n.folders, n.finished = r.cfg.folderDigest(), s.finished() })
		return r.settle(ctx, s, false)
	})
	if err != nil || !r.cfg.StartAtEnd || r.current == nil {
		return err
	}
	return r.skipLines(ctx, -1)
}

// skipLines moves past the lines of the current file up to the one numbered last, or past
// all that have their newline if that is negative.
func (r *Reader) skipLines(ctx context.Context, last int64) error {
	for {
		line, err := r.current.next(ctx)
		if errors.Is(err, io.EOF) || err == nil && last >= 0 && line.Line > last {
			r.pos.note(func(n *notes) { n.startAt = r.pos.Offset })
			return nil
		}
		if err != nil {
			return err
		}
		r.moveTo(&line.Place, r.current.unread())
	}
}

// seek finds the position's file anew.
func (r *Reader) seek(ctx context.Context) error {
	return r.persist(ctx, func(overdue bool) error {
		r.watch.beforeSurvey(&r.cfg)
		s, err := newSurvey(ctx, &r.cfg, r.pos.notes.finished, nil)
		if err != nil {
			return err
		}
		// Files that are only out of reach must not drop out of the position.
		switch gone := s.isGone(nil); {
		case gone && r.cfg.Set != nil && r.cfg.Set.IsAway():
			return final{io.EOF}
		case gone && r.cfg.Set == nil && r.cfg.Follow:
			return r.cfg.errAbsent()
		}
		return r.settle(ctx, s, overdue)
	})
}

// settle opens the position's file among those of s, and any that must be read before it.
func (r *Reader) settle(ctx context.Context, s *survey, overdue bool) error {
	r.closeFiles()
	own, rd, err := r.find(ctx, s)
	if rd == nil && (err == nil || errors.Is(err, unpack.ErrDamaged)) && (r.pos.Line > 0 || r.pos.Unread > 0) {
		own, rd, err = r.goOnWithout(ctx, s, overdue, err)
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
		return nil
	}
	own.finished, own.grown = nil, false
	if err := r.openBehind(ctx, s, own); err != nil {
		rd.close()
		return err
	}
	r.warnIfOnlyAlike(s, own, rd)
	r.enter(ctx, rd, s.finished())
	r.watch.afterSurvey(s, r.pos.Offset)
	return nil
}

// find returns the file that has the position's checksum, with a reading that stands
// there. If none has, the error says why some file could not be checked.
func (r *Reader) find(ctx context.Context, s *survey) (own *logFile, rd *reading, trouble error) {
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
		older := n.folders != r.cfg.folderDigest() && f.info.ModTime().UnixNano() < n.since
		switch {
		case f.ignored || f.finished != nil && !f.reread:
		case f.hasID(n.file):
			likely = slices.Insert(likely, 0, f)
		case f.finished == nil && !older && s.belongs(f, nil):
			likely = append(likely, f)
		case knownLines > 1 || knownLines == 1 && s.belongs(f, nil):
			unlikely = append(unlikely, f)
		}
	}
	if s.live != nil {
		likely = append(likely, s.live)
	}
	return append(likely, unlikely...)
}

func (f *logFile) hasID(id int64) (has bool) {
	_ = f.with(func(opened *file) error { // a hint may fail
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
	_ = s.live.with(func(live *file) error { // what cannot be compared is no copy
		return f.with(func(opened *file) error {
			d, alike := live.startsWith(ctx, opened.content(ctx))
			// Written to since the copy, and yet no longer: it was truncated and has the same lines anew.
			rewritten := d.size == live.info.Size() && live.info.ModTime().After(opened.info.ModTime())
			is = alike && !rewritten
			return nil
		})
	})
	return is
}

// resume returns a reading of f that stands at place, or nil if f has other bytes before it.
func (r *Reader) resume(ctx context.Context, f *logFile, place lines.Place) (*reading, error) {
	opened, err := f.open()
	if err != nil {
		return nil, err
	}
	rd := newReading(ctx, &r.cfg, opened, r.pos.Rotations)
	ok, err := rd.resume(ctx, place, r.earlier)
	if ok && place.Line == 0 {
		ok, err = opened.reaches(ctx, r.pos.known())
	}
	if !ok {
		rd.close()
		return nil, inFile(f.path, err)
	}
	return rd, nil
}

// goOnWithout decides what follows when no file has the position's checksum. Reading goes
// on if no line is known to be lost and nothing suggests it, or if the loss is accepted.
func (r *Reader) goOnWithout(ctx context.Context, s *survey, overdue bool, damage error) (own *logFile, rd *reading, err error) {
	n := r.pos.notes
	truncated := s.live != nil && s.live.hasID(n.file)
	var place lines.Place
	if truncated {
		own, place = r.findShorterCopy(ctx, s)
	}
	leftBehind := n.rotated == 1 || s.live == nil && r.cfg.Set != nil
	packed := r.findByTime(ctx, s)
	switch harmless := r.pos.Unread == 0 && damage == nil && (own != nil || len(s.unsent(nil)) == 0); {
	case packed != nil:
		if err := r.checkCounters(s, packed, overdue); err != nil {
			return nil, nil, err
		}
		own = nil
	case harmless && (truncated || leftBehind && overdue):
		r.cfg.Logger.Warn("a file was truncated or deleted after all that had been seen of it was sent; "+
			"lines that were written to it just before, or while pawl was down, are not sent", "file", r.cfg.Path, "line", r.pos.Line)
	case s.live == nil && r.cfg.Follow && !leftBehind && len(s.unsent(nil)) == 0:
		return nil, nil, r.cfg.errAbsent() // its disk may come back
	default:
		if err := r.lose(r.errFileGone(s, damage), overdue); err != nil {
			return nil, nil, err
		}
	}
	if own == nil {
		r.nextRotation()
		return r.find(ctx, s)
	}
	if rd, err = r.resume(ctx, own, place); rd == nil {
		return nil, nil, cmp.Or(err, errMoved)
	}
	r.pos.Place, r.trail = place, nil
	return own, rd, nil
}

// findByTime finds the position's file if it was read to its end and has since been compressed
// in a way that cannot be read. It enters that file as finished.
func (r *Reader) findByTime(ctx context.Context, s *survey) *logFile {
	if r.pos.Unread != 0 || r.pos.notes.modified == 0 {
		return nil
	}
	for _, f := range s.unknown() {
		entry := finished{rotation: r.pos.Rotations, size: r.pos.Offset, sum: int64(r.pos.Sum), stamp: stampOf(f.info)}
		// To the nanosecond: the writer may have gone on in the second in which reading stopped.
		if entry.modified == r.pos.notes.modified && s.recognise(ctx, f, []finished{entry}) == 0 {
			f.finished = &entry
			return f
		}
	}
	return nil
}

// findShorterCopy finds the copy that copytruncate made before the last lines were read,
// and the last place that it is known to share with them.
func (r *Reader) findShorterCopy(ctx context.Context, s *survey) (own *logFile, shared lines.Place) {
	for _, f := range s.unsent(nil) {
		var read digest
		err := f.with(func(opened *file) error {
			content := opened.content(ctx)
			for _, place := range append([]lines.Place{r.pos.notes.first()}, r.trail...) {
				if place.Offset < read.size {
					continue
				}
				if err := read.extend(content, place.Offset); err != nil || read != (digest{place.Offset, place.Sum}) {
					return err
				}
				shared = place
			}
			return read.extend(content, r.pos.Offset)
		})
		if errors.Is(err, io.EOF) && shared.Line > 0 {
			return f, shared
		}
		shared = lines.Place{}
	}
	return nil, shared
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
	if since := r.pos.notes.since; since != 0 {
		before = min(before, since) // a late write makes own look newer than it is
	}
	for _, f := range s.unknown() {
		namedOlder := f.isSurelyOlder(own.name)
		if r.pos.notes.since != 0 {
			namedOlder = f.series != own.series || f.compare(own.name) <= 0
		}
		if f != own && (own == s.live || f.info.ModTime().UnixNano() < before && namedOlder) {
			f.skip(ctx)
		}
	}
}

// openBehind opens the rotated files that reading on from own would never come to.
func (r *Reader) openBehind(ctx context.Context, s *survey, own *logFile) error {
	for _, f := range s.rotated {
		if !f.grown && (own != s.live || !slices.Contains(s.unsent(nil), f)) {
			continue
		}
		opened, err := f.open()
		if err != nil {
			return err
		}
		rd := newReading(ctx, &r.cfg, opened, r.pos.Rotations)
		if rd.final = true; f.grown {
			rd.rotation, rd.sentTo = f.finished.rotation, f.finished.size
		}
		r.behind = append(r.behind, rd)
		r.cfg.Logger.Warn("a rotated file has lines that were not sent; sending them now, out of order", "file", f.path)
	}
	return nil
}

// warnIfOnlyAlike speaks up when all that ties a file to the position is a first line, or
// nothing, and the position's own file may be gone.
func (r *Reader) warnIfOnlyAlike(s *survey, own *logFile, rd *reading) {
	n := r.pos.notes
	if n.file == 0 || r.pos.Line > n.firstLine {
		return
	}
	shrunk := !rd.file.compressed && rd.file.info.Size() < r.pos.Offset+r.pos.Unread
	sameFile, rotatedSince, olderRemains := rd.file.id == n.file, false, false
	for _, f := range s.rotated {
		rotatedSince = rotatedSince || f.finished == nil && !s.hasCopies && s.belongs(f, own) && f.info.ModTime().UnixNano() > n.since
		olderRemains = olderRemains || f.finished != nil && (!f.reread || f.finished.size > r.pos.Offset+maxEndingBytes)
	}
	// Rotation deletes the oldest file first, so one that is older than the position vouches for the rest.
	renamed, replaced := sameFile && own != s.live, !sameFile && own == s.live
	if shrunk || replaced || rotatedSince && !renamed && !olderRemains {
		r.cfg.Logger.Warn("the checkpoint covers no more than a first line, which does not tell files apart; "+
			"if its own file has been deleted, whatever else it had is not sent", "going_on_in", own.path)
	}
}
