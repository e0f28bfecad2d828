package tail

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	pollInterval = 100 * time.Millisecond
	// One of many logs is polled at a tenth of the time for which it has been idle, up to this.
	maxPollInterval = time.Second
	// A poll sees only the live file and the open ones. All of them are looked at once a second or, in a log that is
	// idle or has many files, less often.
	minLookInterval, maxLookInterval, lookIntervalPerFile = time.Second, 10 * time.Second, time.Millisecond
	// maxOpenFiles bounds the rotated files that are held open, so that deleting them loses nothing.
	maxOpenFiles = 16
)

// look lists the log's files and brings the table up to date. After an error, the table is as it was.
func (l *Log) look(ctx context.Context) error {
	files, err := l.cfg.list()
	if err == nil {
		err = l.addOpenFiles(&files)
	}
	if err != nil {
		return err
	}
	d := &disk{ctx: ctx, lines: l.cfg.Lines, memory: l.cfg.Memory, facts: map[stamp]*facts{}}
	for _, f := range files.all() {
		if known := l.facts[f.stamp]; known != nil {
			d.facts[f.stamp] = known
		}
	}
	now := time.Now()
	t, notices := match(l.table, files, d, l.rules, now)
	if l.table.isNew() {
		l.cfg.Past.leaveOut(t, files, d)
	}
	if l.facts = nil; d.used {
		// A folder that is listed during a rename may show the file under neither name. The answers were
		// also given one after another, and agree only if no file has moved or been truncated meanwhile.
		again, err := l.cfg.list()
		if err = cmp.Or(ctx.Err(), d.err, err); err != nil {
			return err
		}
		if !files.stillHolds(again) {
			return errMoved
		}
	}

	l.replace(t)
	l.files, l.facts, l.looked, l.stale = files, d.facts, now, false
	for _, n := range notices {
		l.cfg.Logger.Warn(n.text, "file", n.path)
	}
	l.warnOfStrangers()
	room := maxOpenFiles
	for i := range t.rows {
		if r := &t.rows[i]; !r.finished && r.file != nil && (room > 0 || r.Live) {
			if room--; r.reader == nil && (r.trouble == nil || CannotOpen(r.trouble)) {
				_ = l.open(ctx, r) // reading tries again
			}
		}
	}
	return nil
}

// warnOfStrangers names a file of each series that no stream sends, and that may have this log's lines all the same.
func (l *Log) warnOfStrangers() {
	for _, f := range l.table.strangers {
		set, warned := l.cfg.Set, &l.cfg.Memory.warnedOf
		if f.Size > 0 && f.series != "" && !slices.Contains(*warned, f.series) && (set == nil || !set.Matches(f.path) && !set.Matches(f.plain)) {
			*warned = append(*warned, f.series)
			l.cfg.Logger.Warn("a file is not sent, since it may be another log's; "+
				"if this log's program goes on in files of such names, give a pattern that matches them", "file", f.path)
		}
	}
}

// addOpenFiles tells each entry of its reader, and adds the open files that are no longer listed.
func (l *Log) addOpenFiles(files *listing) error {
	for i := range l.table.rows {
		rd := l.table.rows[i].reader
		if rd == nil {
			continue
		}
		info, err := rd.file.Stat()
		if err == nil {
			err = rd.cursor.check(rd.file)
		}
		if errors.Is(err, errRewritten) || errors.Is(err, syscall.ESTALE) { // the latter is NFS's word for deleted
			continue
		}
		if err != nil {
			return err
		}
		own := &entry{path: rd.file.Name(), stamp: stampOf(info), info: info, nameless: true}
		for _, f := range files.named() {
			if os.SameFile(f.info, info) {
				own = f
			}
		}
		if own.nameless {
			files.nameless = append(files.nameless, own)
		}
		if own.packed = rd.file.compressed; own.nameless || own.stamp == l.table.rows[i].stamp || rd.canGoOn(own.stamp) {
			own.reader, own.intactTo = rd, rd.guarded()
		}
	}
	return nil
}

// replace makes t the table, and closes the files that it no longer has open.
func (l *Log) replace(t *table) {
	kept := map[*reader]bool{nil: true}
	for i := range t.rows {
		if r := &t.rows[i]; r.finished {
			r.reader = nil
		}
		kept[t.rows[i].reader] = true
	}
	for i := range l.table.rows {
		if r := &l.table.rows[i]; !kept[r.reader] {
			r.close()
		}
	}
	l.table, l.text, l.finishedText = t, "", ""
}

// open gives r a reader, or else its trouble.
func (l *Log) open(ctx context.Context, r *row) error {
	f, err := r.file.open()
	if err == nil {
		if r.reader, err = newReader(ctx, l.cfg.Lines, f, r); err != nil {
			r.close()
		}
		r.trouble, r.file.packed = nil, f.compressed
	}
	if CannotOpen(err) {
		r.fail(err)
	}
	return err
}

func (r *row) close() {
	if r.reader != nil {
		_ = r.reader.file.Close() // only read from
		r.reader = nil
	}
}

func (r *row) fail(trouble error) {
	if r.trouble = trouble; r.troubled.IsZero() {
		r.troubled = time.Now()
	}
}

// poll notes which open files have grown, and reports whether anything has happened that takes a look.
func (l *Log) poll() (lookNow bool) {
	now, live := time.Now(), stampAt(l.cfg.Path)
	if l.lookIsDue(now) || (live == stamp{}) != (l.files.live == nil) {
		return true
	}
	for i := range l.table.rows {
		r, s := &l.table.rows[i], live
		switch {
		case r.Live && r.file != nil:
		case r.reader == nil:
			continue
		default:
			info, err := r.reader.file.Stat()
			if err != nil {
				return true
			}
			s = stampOf(info)
		}
		if s == r.stamp {
			continue
		}
		if s.Inode != r.Inode || s.Size < r.Size || r.reader == nil || !r.reader.canGoOn(s) ||
			r.reader.guarded() == 0 || r.Known.Size <= headBytes && l.mayHaveCopy() {
			return true
		}
		r.observe(s, now)
		l.text = ""
	}
	return false
}

// mayHaveCopy reports whether the live file may have been copied. A truncation goes unnoticed if the new
// content starts with all that was read, and only the copy gives it away.
func (l *Log) mayHaveCopy() bool {
	for dir, before := range l.files.dirs {
		if stampAt(dir) != before {
			return true
		}
	}
	return l.table.hasCopy
}

func (l *Log) lookIsDue(now time.Time) bool {
	interval := min(max(minLookInterval, now.Sub(l.active)/3), maxLookInterval)
	return now.Sub(l.looked) >= interval+time.Duration(len(l.files.rotated))*lookIntervalPerFile
}
