package tail

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	waits "github.com/pawl/pawl/internal/wait"
)

const (
	// A poll sees only the live file and the open ones. One of many logs is polled at a tenth of the
	// time for which it has been idle, up to the maximum.
	pollInterval, maxPollInterval = 100 * time.Millisecond, time.Second
	// If no poll calls for it, there is a look once a second or, in a log that is idle or has many files, less often.
	minLookInterval, maxLookInterval, lookIntervalPerFile = time.Second, 10 * time.Second, time.Millisecond
	// maxOpenFiles bounds the rotated files that are held open, so that deleting them loses nothing.
	maxOpenFiles = 16
)

func (l *Log) disk(ctx context.Context) *disk { return &disk{ctx: ctx, lines: l.cfg.Lines} }

// look lists the log's files and brings the table up to date. After an error, the table is as it was.
func (l *Log) look(ctx context.Context) error {
	files, err := l.cfg.list()
	if err != nil {
		return err
	}
	files.crowded = l.cfg.Set != nil && l.cfg.Set.IsCrowded() && time.Since(l.began) >= maxPollInterval
	d := l.disk(ctx)
	d.recall(&files, l.table.listing)
	t, notices := l.planner().match(files, d)
	if err := cmp.Or(ctx.Err(), d.err); err != nil {
		return err
	}
	// A folder that is listed during a rename may show the file under neither name. The answers were
	// also given one after another, and agree only if no file has moved or been truncated meanwhile.
	if l.looked.IsZero() || !l.table.stillHolds(files) {
		if again, err := l.cfg.list(); err != nil || !files.stillHolds(again) {
			return cmp.Or(err, errMoved)
		}
	}

	l.table, l.looked, l.stale = t, time.Now(), false
	for _, n := range notices {
		l.cfg.Logger.Warn(n.text, "file", n.path)
	}
	for _, f := range t.strangers { // one of each series that no stream sends, and that may have this log's lines all the same
		if set := l.cfg.Set; f.Size > 0 && f.series != "" && !slices.Contains(l.warnedOf, f.series) && (set == nil || !set.Matches(f.path) && !set.Matches(f.plain)) {
			l.warnedOf = append(l.warnedOf, f.series)
			l.cfg.Logger.Warn("a file is not sent, since it may be another log's; "+
				"if this log's program goes on in files of such names, give a pattern that matches them", "file", f.path)
		}
	}
	held := map[*entry]bool{}
	for _, r := range t.rows {
		if !r.finished && r.file != nil && (len(held) < maxOpenFiles || r.Live || r.scanner != nil) {
			held[r.file] = r.hold(ctx) == nil // reading tries again
		}
	}
	for _, f := range files.all() {
		if !held[f] {
			f.close()
		}
	}
	return nil
}

// hold keeps a row's file open, or else gives the row its trouble.
func (r *row) hold(ctx context.Context) (err error) {
	if r.file.handle == nil {
		err = r.file.open(ctx)
	}
	if CannotOpen(err) {
		r.fail(err)
	} else if CannotOpen(r.trouble) {
		r.trouble = nil
	}
	return err
}

func (r *row) fail(trouble error) {
	if r.trouble = trouble; r.troubled.IsZero() {
		r.troubled = time.Now()
	}
}

// lookUntilDone waits out the errors that a rotation may cause. A followed file is waited for without end.
func (l *Log) lookUntilDone(ctx context.Context) error {
	for began := time.Now(); ; {
		err := l.look(ctx)
		switch {
		case errors.Is(err, errMoved):
			err = nil
		case !CannotOpen(err) || !l.cfg.Follow && l.planner().isOverdue(began):
			return err
		}
		if err := l.sleep(ctx, step{action: wait, err: err}); err != nil {
			return err
		}
	}
}

func (l *Log) lookInterval() time.Duration {
	return min(max(minLookInterval, time.Since(l.active)/3), maxLookInterval) + time.Duration(len(l.table.named))*lookIntervalPerFile
}

// await sleeps, and then looks.
func (l *Log) await(ctx context.Context, s step) error {
	if err := l.sleep(ctx, s); err != nil {
		return err
	}
	return l.lookUntilDone(ctx)
}

// sleep lasts for one poll or, in a log that is idle, until there is a reason to look.
func (l *Log) sleep(ctx context.Context, s step) error {
	reason := ""
	if s.err != nil {
		reason = s.err.Error()
	}
	if reason != l.waiting && reason != "" {
		l.cfg.Logger.Warn("waiting, and looking again", "reason", reason)
	}
	l.waiting = reason
	if err := l.sink.Idle(reason); err != nil {
		return err
	}
	for {
		pause, quiet := pollInterval, time.Since(l.active)
		if l.cfg.Set != nil && s.action == idle || s.err != nil && quiet > goneAfter {
			pause = min(max(pause, quiet/10), maxPollInterval)
		}
		if !waits.Sleep(ctx, pause+time.Duration(len(l.table.named))*lookIntervalPerFile/10) || s.action != idle || l.poll() {
			return ctx.Err()
		}
	}
}

// poll reports whether there is a reason to look.
func (l *Log) poll() bool {
	var live stamp
	if l.table.live != nil {
		live = l.table.live.stamp
	}
	return time.Since(l.looked) >= l.lookInterval() || stampOf(os.Stat(l.cfg.Path)) != live || l.cfg.Set != nil && l.cfg.Set.IsCrowded() ||
		slices.ContainsFunc(l.table.all(), func(f *entry) bool { return !f.live && f.handle != nil && stampOf(f.handle.Stat()) != f.stamp })
}
