package tail

import (
	"context"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// quietTimer tells for how long a file has stayed the same.
type quietTimer struct {
	stamp stamp
	since time.Time
}

func (q *quietTimer) observe(now stamp) time.Duration {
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
	hasCopies bool      // it found copies of the live file
	checkedAt int64     // the offset up to which a truncation would have been noticed

	previous      *logFile // the newest finished file, which its writer may still have open
	previousQuiet quietTimer
	active        time.Time // of the last new line

	others       stamp // othersStamp before the last survey
	othersQuiet  quietTimer
	expectsFiles bool // a file has vanished, and may yet turn up under a rotated name
}

// survey looks at the log's files, and leaves alone current, which may be nil. The stamps are
// taken first, so that a change during the survey leads to another.
func (r *Reader) survey(ctx context.Context, current *file) (*survey, error) {
	w, cfg := &r.watch, &r.cfg
	w.live, w.folders, w.others = stampAt(cfg.Path), cfg.folderStamps(), w.othersStamp(cfg)
	return newSurvey(ctx, cfg, r.pos.notes.finished, current)
}

// othersStamp changes when the rotated files may have.
func (w *watch) othersStamp(cfg *Config) (sum stamp) {
	if cfg.Set != nil {
		sum.modified = cfg.Set.Others.Load()
	}
	if w.expectsFiles {
		for _, folder := range cfg.folderStamps() {
			sum.modified += folder.modified
		}
	}
	return sum
}

func (w *watch) afterSurvey(s *survey, offset int64) {
	w.searched, w.copied, w.gone, w.hasCopies, w.checkedAt, w.previous = false, nil, false, s.hasCopies, offset, nil
	for _, f := range s.rotated {
		if f.finished != nil && f.finished.rotation != notSent {
			w.previous = f
		}
	}
}

// previousHasGrown reports whether the newest finished file has been written to, and then been quiet for wait.
func (w *watch) previousHasGrown(wait time.Duration) bool {
	if w.previous == nil {
		return false
	}
	now := stampAt(w.previous.path)
	if now.inode != inodeOf(w.previous.info) {
		w.previous = nil
		return false
	}
	return now != stampOf(w.previous.info) && w.previousQuiet.observe(now) >= wait
}

// needsSurvey reports whether something has happened that reading on in the live file would miss.
func (r *Reader) needsSurvey() bool {
	w, f := &r.watch, r.current.file
	if w.previousHasGrown(r.cfg.RotationWait) {
		return true
	}
	if others := w.othersStamp(&r.cfg); others != w.others && w.othersQuiet.observe(others) >= r.cfg.RotationWait {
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
