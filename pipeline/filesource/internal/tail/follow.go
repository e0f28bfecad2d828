package tail

import (
	"context"
	"io"
	"os"
	"slices"
	"time"
)

const (
	pollInterval = 100 * time.Millisecond
	// One of many logs is polled at a tenth of the time for which it has been idle, up to this.
	maxPollInterval = time.Second
	// After idleAfter, its live file is left to the set's watch, and polled only this often.
	idleAfter = 10 * time.Second
	// goneAfter is how long one of many logs must have no file, and no new line, to have ended.
	goneAfter   = 30 * time.Second
	maxWaitedAt = 64
)

// successor is the file after the current one.
type successor struct {
	*fileReader
	finished []finished // without the current file, unless hasCopy
	hasCopy  bool       // the current file lives on as another, such as a compressed one
	hasName  bool       // the current file, or its copy, is among the rotated files
	quiet    quietTimer // of the current file
}

// atEnd decides what follows the end of the current file: more of it, the next file, or io.EOF.
func (r *Reader) atEnd(ctx context.Context) error {
	r.noteEnd()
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
	gone := r.cfg.Set != nil && r.watch.gone && time.Since(r.watch.active) >= goneAfter
	switch {
	case gone && r.current == nil:
		return io.EOF
	case gone || !r.cfg.Follow:
		r.current.final = true
		return nil
	case err != nil && r.cfg.Set == nil:
		r.setWaiting(err.Error())
	default:
		r.setWaiting("")
	}
	if err := r.pause(ctx, isLive); err != nil {
		return err
	}
	if isLive && r.needsSurvey() || r.current == nil && r.watch.previousHasGrown(r.cfg.RotationWait) {
		return r.seek(ctx)
	}
	return nil
}

// noteEnd notes in the position that no whole line follows it.
func (r *Reader) noteEnd() {
	r.pos.Unread = 0
	rd := r.current
	if rd == nil || rd.scanner.HoldsPartOfALine() {
		return
	}
	if info, err := rd.file.Stat(); err == nil && info.Size() == rd.cursor.offset && info.ModTime().UnixNano() != r.pos.notes.endModTime {
		r.pos.note(func(n *notes) { n.endModTime = info.ModTime().UnixNano() })
	}
}

// pause waits a moment at the end of the current file.
func (r *Reader) pause(ctx context.Context, isLive bool) error {
	if r.current != nil && !r.current.restLost {
		if err := r.current.scanner.CheckLineEndings(); err != nil {
			return inFile(r.current.file.Name(), err)
		}
	}
	if n := len(r.waitedAt); n == 0 || r.waitedAt[n-1] != r.pos.Place {
		r.watch.active, r.waitedAt = time.Now(), append(r.waitedAt[max(0, n-maxWaitedAt):], r.pos.Place)
	}
	switch idle := time.Since(r.watch.active); {
	case r.cfg.Set == nil:
		return r.sleep(ctx, pollInterval, nil)
	case isLive && idle >= idleAfter:
		return r.sleep(ctx, idleAfter, r.cfg.Set.Changed)
	default:
		return r.sleep(ctx, min(max(pollInterval, idle/10), maxPollInterval), nil)
	}
}

// findSuccessor looks for what follows a file that does not have the log's name. An empty
// live file does not count: the writer may not have let go of the current one.
func (r *Reader) findSuccessor(ctx context.Context) error {
	replaced := false
	err := r.retry(ctx, func(overdue bool) error {
		s, own, err := r.surveyAround(ctx)
		if err != nil {
			return err
		}
		r.watch.searched = true
		r.watch.gone = s.isGone(own)
		if r.current != nil {
			r.pos.noteRotated(s.live == nil || !r.current.file.is(s.live.info))
		}
		next := s.after(own)
		switch {
		case r.current == nil:
			replaced = next != nil
			return nil
		case next == s.live && (r.heldIsDisplaced(s) || r.heldWasTruncated(ctx)):
			if own == nil {
				r.watch.expectsFiles = true
			} else if err := r.checkCounters(s, own, overdue); err != nil {
				return err
			}
			r.setNext(r.takeHeld(), s, own)
			return nil
		case next == nil || next.info.Size() == 0:
			return nil
		case r.current.file.is(next.info):
			return nil // it has its name back
		}
		opened, err := next.open()
		if err != nil {
			return err
		}
		if own == nil {
			replaced, err = r.handleDeletedFile(ctx, opened, overdue || r.heldIsDisplaced(s))
		} else {
			err = r.checkCounters(s, own, overdue)
		}
		switch {
		case replaced || err != nil:
			_ = opened.Close()
			r.hold(ctx, s.live)
		case r.held != nil && r.held.file.is(next.info):
			_ = opened.Close()
			r.setNext(r.takeHeld(), s, own) // it knows the first lines, should they have been truncated since
		default:
			r.setNext(newFileReader(ctx, &r.cfg, opened, 0), s, own)
			r.next.peek(ctx)
		}
		return err
	})
	if err == nil && replaced {
		return r.seek(ctx)
	}
	return err
}

func (r *Reader) setNext(rd *fileReader, s *survey, own *logFile) {
	r.next = &successor{fileReader: rd, finished: s.finished(), hasCopy: r.watch.copied != nil, hasName: own != nil}
}

// handleDeletedFile deals with a current file that has no name any more, and no copy. It reports
// whether next is a longer version of it, such as rsync or an editor makes.
func (r *Reader) handleDeletedFile(ctx context.Context, next *file, overdue bool) (replaced bool, err error) {
	d, alike := next.startsWith(ctx, r.current.file.content(ctx))
	replaced, isLive := alike && d.size > 0, next.Name() == r.cfg.Path
	switch {
	case replaced && isLive:
		return true, nil
	case !overdue && r.pos.Line > 0:
		return false, errMoved // rsync replaces the live file first, and then each rotated one
	case !replaced && !isLive:
		r.cfg.Logger.Warn("the file that was being read has been deleted, and later ones may have been too; their lines are not sent", "next", next.Name())
	}
	r.watch.expectsFiles = true
	return replaced, nil
}

// surveyAround makes a survey, and finds among the rotated files the current one or a copy of it.
func (r *Reader) surveyAround(ctx context.Context) (s *survey, own *logFile, err error) {
	if r.current == nil {
		s, err = r.survey(ctx, nil)
		return s, nil, err
	}
	current, entry := r.current.file, r.watch.copied
	if entry == nil {
		whole := r.current.wholeEntry(ctx)
		entry = &whole
	}
	if s, err = r.survey(ctx, current); err != nil {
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
			_ = f.withOpen(func(opened *file) error { // what cannot be read is no copy
				var d digest
				d, isStart = original.startsWith(ctx, opened.content(ctx))
				entry.size, entry.sum = d.size, int64(d.sum)
				return nil
			})
			return isStart && s.isOfLog(f, nil)
		})
	}
	if i < 0 {
		return nil
	}
	entry.stamp = stampOf(unknown[i].info)
	unknown[i].finished = &entry
	return unknown[i]
}

// awaitQuiet lets the writer finish with a rotated file. It does not wait once the next file has been
// replaced too, since the ones after that could come and go unseen. The exception is a line that is half
// written, in a log whose old files are kept.
func (r *Reader) awaitQuiet(ctx context.Context) error {
	rd := r.current
	info, err := rd.file.Stat()
	if err != nil {
		return err
	}
	live, err := os.Stat(r.cfg.Path)
	mayBeOpen := !rd.file.compressed && (err == nil && r.next.file.is(live) || r.next.hasName && rd.scanner.HoldsPartOfALine())
	if rd.final = !mayBeOpen || r.next.quiet.observe(stampOf(info)) >= r.cfg.RotationWait; rd.final {
		return nil
	}
	return r.pause(ctx, false)
}

func (r *Reader) advance(ctx context.Context) error {
	next, entries := r.next, r.next.finished
	if entry := r.current.entry(); !next.hasCopy && entry.diskSize > 0 {
		entries = append(entries, entry)
	}
	r.current.close()
	r.next = nil
	r.nextRotation()
	r.setCurrent(next.fileReader, entries)
	r.watch.searched, r.watch.copied = false, nil
	r.cfg.Logger.Info("finished a rotated file", "next", next.file.Name())
	if info, err := os.Stat(r.cfg.Path); err == nil && next.file.is(info) {
		return r.seek(ctx) // it may have been copied and truncated during the wait
	}
	return nil
}
