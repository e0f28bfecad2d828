package tail

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

const (
	pollInterval = 100 * time.Millisecond
	// One of many logs is polled at a tenth of the time for which it has been idle, up to this.
	maxPollInterval = time.Second
	// goneAfter is how long one of many logs must have no file, and no new line, to have ended.
	goneAfter   = 30 * time.Second
	trailLength = 64
)

// successor is the file after the current one.
type successor struct {
	*reading
	finished []finished // without the current file, unless hasCopy
	hasCopy  bool       // the current file lives on as another, such as a compressed one
	quiet    quiet      // of the current file
}

// quiet tells for how long a file has stayed the same.
type quiet struct {
	stamp stamp
	since time.Time
}

func (q *quiet) observe(now stamp) time.Duration {
	if now != q.stamp || q.since.IsZero() {
		q.stamp, q.since = now, time.Now()
	}
	return time.Since(q.since)
}

// watch tells when another survey is worth its cost.
type watch struct {
	live    stamp // as it was before the last survey
	folders []stamp

	searched  bool      // that survey was for a successor
	copied    *finished // what it found the current file to have become
	gone      bool      // it found no file at all
	hasCopies bool
	checkedAt int64 // the offset up to which a truncation would have been noticed

	previous      *logFile // the newest finished file, which its writer may still have open
	previousQuiet quiet
	active        time.Time // of the last new line

	others      stamp // Config.Others before the last survey
	othersQuiet quiet
}

func (w *watch) beforeSurvey(cfg *Config) {
	w.live, w.folders, w.others = stampAt(cfg.Path), cfg.folderStamps(), cfg.othersStamp()
}

func (c *Config) othersStamp() stamp {
	if c.Others == nil {
		return stamp{}
	}
	return stamp{modified: c.Others.Load()}
}

func (w *watch) afterSurvey(s *survey, offset int64) {
	w.searched, w.copied, w.gone, w.hasCopies, w.checkedAt, w.previous = false, nil, false, s.hasCopies, offset, nil
	for _, f := range s.rotated {
		if f.finished != nil && f.finished.rotation != notSent {
			w.previous = f
		}
	}
}

// atEnd decides what follows the end of the current file: more of it, the next file, or io.EOF.
func (r *Reader) atEnd(ctx context.Context) error {
	r.pos.Unread = 0
	switch rd := r.current; {
	case rd != nil && rd.ended && r.next != nil:
		return r.advance(ctx)
	case rd != nil && rd.ended, rd == nil && !r.cfg.Follow:
		return io.EOF
	case r.next != nil:
		return r.awaitQuiet(ctx)
	}

	info, err := os.Stat(r.cfg.Path)
	isLive := err == nil && r.current != nil && r.current.file.is(info)
	if !isLive && r.mayHaveSuccessor() {
		return r.findSuccessor(ctx)
	}
	gone := r.cfg.Matches != nil && r.watch.gone && time.Since(r.watch.active) >= goneAfter
	switch {
	case gone && r.current == nil:
		return io.EOF
	case gone || !r.cfg.Follow:
		r.current.final = true
		return nil
	case err != nil && r.cfg.Matches == nil:
		r.setWaiting(err.Error())
	default:
		r.setWaiting("")
	}
	if err := r.pause(ctx); err != nil || !isLive || !r.mustLookAgain() {
		return err
	}
	return r.seek(ctx)
}

// pause waits a moment at the end of the current file.
func (r *Reader) pause(ctx context.Context) error {
	if r.current != nil && !r.current.givenUp {
		if err := r.current.scanner.CheckLineEndings(); err != nil {
			return inFile(r.current.file.Name(), err)
		}
	}
	if n := len(r.trail); n == 0 || r.trail[n-1] != r.pos.Place {
		r.watch.active, r.trail = time.Now(), append(r.trail[max(0, n-trailLength):], r.pos.Place)
	}
	interval := pollInterval
	if r.cfg.Matches != nil {
		interval = min(max(interval, time.Since(r.watch.active)/10), maxPollInterval)
	}
	return r.sleep(ctx, interval)
}

// mustLookAgain reports whether something has happened that reading on in the live file would miss.
func (r *Reader) mustLookAgain() bool {
	w, f := &r.watch, r.current.file
	if p := w.previous; p != nil {
		switch now := stampAt(p.path); {
		case now.inode != inodeOf(p.info):
			w.previous = nil
		case now != stampOf(p.info) && w.previousQuiet.observe(now) >= r.cfg.RotationWait:
			return true
		}
	}
	if others := r.cfg.othersStamp(); others != w.others && w.othersQuiet.observe(others) >= r.cfg.RotationWait {
		return true
	}
	now := stampAt(r.cfg.Path)
	if now == w.live || now.inode != inodeOf(f.info) {
		return false
	}
	if f.compressed || f.info.Size() < unpack.MagicBytes {
		return true
	}
	// A truncation goes unnoticed if the new content starts with all that was read, be it a
	// header or nothing. A copy beside the file gives it away.
	if w.checkedAt <= headBytes && (w.hasCopies || !slices.Equal(w.folders, r.cfg.folderStamps())) {
		return true
	}
	w.live, w.checkedAt = now, r.pos.Offset
	return false
}

// mayHaveSuccessor spares a survey for each poll while a quiet log's new file stays empty.
func (r *Reader) mayHaveSuccessor() bool {
	w, live := &r.watch, stampAt(r.cfg.Path)
	return !w.searched || live != w.live || live == stamp{} && !slices.Equal(w.folders, r.cfg.folderStamps())
}

// findSuccessor looks for what follows a file that does not have the log's name. An empty
// live file does not count: the writer may not have let go of the current one.
func (r *Reader) findSuccessor(ctx context.Context) error {
	replaced := false
	err := r.persist(ctx, func(overdue bool) error {
		r.watch.beforeSurvey(&r.cfg)
		s, own, err := r.surveyAround(ctx)
		if err != nil {
			return err
		}
		r.watch.searched = true
		r.watch.gone = s.isGone(own)
		next, unsent := s.live, s.unsent(own)
		if len(unsent) > 0 {
			next = unsent[0]
		}
		switch {
		case r.current == nil:
			replaced = next != nil
			return nil
		case next == nil || next.info.Size() == 0:
			if r.pos.notes.rotated == 0 {
				r.pos.note(func(n *notes) { n.rotated = 1 })
			}
			return nil
		case r.current.file.is(next.info):
			return nil // it has its name back
		}
		opened, err := next.open()
		if err != nil {
			return err
		}
		if own == nil && next == s.live && r.current.file.isContinuedBy(ctx, opened) {
			replaced = true
			return opened.Close()
		}
		if err := r.checkNothingBetween(s, own, next, overdue); err != nil {
			_ = opened.Close()
			return err
		}
		r.next = &successor{reading: newReading(ctx, &r.cfg, opened, 0), finished: s.finished(), hasCopy: r.watch.copied != nil}
		return nil
	})
	if err == nil && replaced {
		return r.seek(ctx)
	}
	return err
}

// surveyAround makes a survey, and finds among the rotated files the current one or a copy of it.
func (r *Reader) surveyAround(ctx context.Context) (s *survey, own *logFile, err error) {
	known := r.pos.notes.finished
	if r.current == nil {
		s, err = newSurvey(ctx, &r.cfg, known, nil)
		return s, nil, err
	}
	current, entry := r.current.file, r.watch.copied
	if entry == nil {
		whole := r.current.wholeEntry(ctx)
		entry = &whole
	}
	s, err = newSurvey(ctx, &r.cfg, known, current)
	if err != nil {
		return nil, nil, err
	}
	r.watch.copied = nil
	if i := slices.IndexFunc(s.rotated, func(f *logFile) bool { return current.is(f.info) }); i >= 0 {
		return s, s.rotated[i], nil
	}
	if own = s.findCopy(ctx, current, *entry); own != nil {
		r.watch.copied = own.finished
	}
	return s, own, nil
}

// findCopy finds the file that was made of original, which entry describes, and enters it as finished.
func (s *survey) findCopy(ctx context.Context, original *file, entry finished) *logFile {
	unknown := s.unknown()
	i := slices.IndexFunc(unknown, func(f *logFile) bool {
		same := entry.stamp == stampOf(f.info) || s.recognise(ctx, f, []finished{entry}) == 0 && !f.grown
		f.grown = false
		return same
	})
	if i < 0 { // the writer may have gone on after the copy was made
		i = slices.IndexFunc(unknown, func(f *logFile) (isStart bool) {
			_ = f.with(func(opened *file) error { // what cannot be read is no copy
				var d digest
				d, isStart = original.startsWith(ctx, opened.content(ctx))
				entry.size, entry.sum = d.size, int64(d.sum)
				return nil
			})
			return isStart && s.belongs(f, nil)
		})
	}
	if i < 0 {
		return nil
	}
	entry.stamp = stampOf(unknown[i].info)
	unknown[i].finished = &entry
	return unknown[i]
}

// isContinuedBy reports whether other is a longer version of f, such as rsync or an editor puts in its place.
func (f *file) isContinuedBy(ctx context.Context, other *file) bool {
	d, is := other.startsWith(ctx, f.content(ctx))
	return is && d.size > 0
}

// checkNothingBetween looks for signs of a file between own and next that is gone.
func (r *Reader) checkNothingBetween(s *survey, own, next *logFile, overdue bool) error {
	if own == nil && next != s.live {
		r.cfg.Logger.Warn("the file that was being read has been deleted, and later ones may have been too; their lines are not sent", "next", next.path)
	}
	if own == nil || !own.counted {
		return nil
	}
	from, to, step := own.numbers[0], 0, -1 // logrotate counts down to the live file
	if next.series == own.series {
		if to = next.numbers[0]; to > from {
			step = 1
		}
	}
	for n := from + step; n != to && n > 0 && from != to; n += step {
		i := slices.IndexFunc(s.rotated, func(f *logFile) bool { return f.series == own.series && f.numbers[0] == n })
		if i < 0 {
			return r.lose(fmt.Errorf("%w: the rotated file numbered %d, which came after %s, is gone with all of its lines; "+
				"put it back under that number, or an empty file if it had none", ErrChanged, n, own.path), overdue)
		}
		if s.rotated[i].finished != nil {
			break // so these counters do not count down
		}
	}
	return nil
}

// awaitQuiet lets the writer finish with a rotated file.
func (r *Reader) awaitQuiet(ctx context.Context) error {
	rd := r.current
	info, err := rd.file.Stat()
	if err != nil {
		return err
	}
	mayBeOpen := !rd.file.compressed && (r.next.file.Name() == r.cfg.Path || rd.scanner.HoldsPartOfALine())
	if rd.final = !mayBeOpen || r.next.quiet.observe(stampOf(info)) >= r.cfg.RotationWait; rd.final {
		return nil
	}
	return r.pause(ctx)
}

func (r *Reader) advance(ctx context.Context) error {
	next, entries := r.next, r.next.finished
	if entry := r.current.entry(); !next.hasCopy && entry.diskSize > 0 {
		entries = append(entries, entry)
	}
	r.current.close()
	r.next = nil
	r.nextRotation()
	r.enter(next.reading, entries)
	r.watch.searched, r.watch.copied = false, nil
	r.cfg.Logger.Info("finished a rotated file", "next", next.file.Name())
	if info, err := os.Stat(r.cfg.Path); err == nil && next.file.is(info) {
		return r.seek(ctx) // it may have been copied and truncated during the wait
	}
	return nil
}
