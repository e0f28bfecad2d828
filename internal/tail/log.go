// Package tail reads the lines of a log: a live file, and the rotated files that it becomes.
//
// A table has a row for each known file, with a checksum, how far it has been sent, and whether it is
// finished. That table is the position. A planner, which has no I/O or clock of its own, pairs the rows with a
// listing of the log's files (match.go), and says what to do next (plan.go). One loop carries that out (this file).
// A look is one listing, with its matching.
package tail

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/tail/unpack"
)

// Config says what to read and how.
type Config struct {
	Path         string
	RotatedDirs  []string // where rotated files may lie, besides the live file's folder, at which relative ones start
	Lines        lines.Config
	Follow       bool
	RotationWait time.Duration // how long a rotated file must be quiet before it is left
	AcceptLoss   bool          // a loss is logged and counted, where it would be an error
	Logger       *slog.Logger
	Past
	Names *Names
	Set   *Set // nil unless the log is one of many
}

// Set ties a log to the set that it is part of. Reading then ends when the log has no file left, or has to make room.
type Set struct {
	// Matches says which files were asked for.
	Matches func(path string) bool
	// IsAway reports whether the log's folder may only be out of reach, as an unmounted volume is.
	IsAway func() bool
	// IsCrowded reports whether other logs are waiting for their turn.
	IsCrowded func() bool
}

// Sink takes what a Log reads, on the goroutine that runs it.
type Sink interface {
	// Begin says that the position has a new origin, and must be stored before the first line is sent.
	Begin() error
	// Line takes a line, which is valid during the call. The position passes it once that has returned nil.
	Line(*Line) error
	// Idle says that a wait begins, and why if that is an error.
	Idle(reason string) error
}

// Line is a line, and where it is from.
type Line struct {
	*lines.Line
	ID   ID
	Path string
}

// Log reads one log. It may be run again and again, and then spares reading what it has read before.
type Log struct {
	Losses int64 // how many have been accepted

	cfg   Config
	sink  Sink
	table *table
	past  *table // that a new stream starts from, or nil

	began, looked, active time.Time // of this run, its last look, and its last line
	stale                 bool      // the files may have changed since the look
	waiting               string
	warnedOf              []string // series of strangers
	reading               *row     // whose line the sink has
}

// New returns a Log.
func New(cfg Config) *Log { return &Log{cfg: cfg, table: &table{}, sink: noSink{}} }

// NotePast makes this the moment at which a new stream begins. One that is run later, after a wait for its
// turn or for Kafka, then leaves out no more than it would now.
func (l *Log) NotePast(ctx context.Context) {
	early := New(l.cfg.quietly())
	defer early.close()
	for try := 0; try < 3 && l.past == nil; try++ { // a rotation that is under way passes quickly
		if early.look(ctx) == nil {
			l.past = early.table.clone()
			l.past.seen, l.table.listing = time.Time{}, early.table.listing
			for _, r := range l.past.rows { // another process may send these files meanwhile, so one that is gone is no proof of a loss
				r.watch, r.Unread, r.Live = watch{}, 0, false
			}
		}
	}
}

// Position returns the place after the last line that the sink has taken, or "" before the first look.
func (l *Log) Position() string {
	if l.looked.IsZero() || l.table.Origin == 0 {
		return ""
	}
	return l.table.encode()
}

// Unread returns how many bytes are known to follow the position.
func (l *Log) Unread() int64 { return l.table.unread() }

// Activity returns the [Config.Activity] that the last look has found.
func (l *Log) Activity() int64 { return l.table.activity() }

// IsGone reports whether a run has ended for want of a file, and not only to make room.
func (l *Log) IsGone() bool {
	return l.Activity() == 0 && (!l.cfg.Follow || time.Since(l.table.seen) >= goneAfter)
}

// ForgetLinesAhead forgets what was seen of the line that the sink has, so that a later run accepts the file once
// that line has been mended.
func (l *Log) ForgetLinesAhead() {
	if r := l.reading; r.sent() == 0 {
		r.Known, r.Starts = digest{}, nil
	}
}

// Run sends the lines after a position to sink. It returns nil at the end of a log that is not followed, and
// when one of many is gone or makes room.
func (l *Log) Run(ctx context.Context, position string, sink Sink) error {
	defer l.close()
	l.sink = sink
	err := l.start(ctx, position)
	for err == nil {
		switch s := l.planner().next(); {
		case s.action == end && !l.stale:
			if l.table.live != nil { // a short run never waits long enough to drop them
				l.table.drop((*row).isMissing)
			}
			return nil
		case s.action == end || time.Since(l.looked) >= l.lookInterval():
			err = l.lookUntilDone(ctx)
		case s.action == idle || s.action == wait:
			err = l.await(ctx, s)
		case s.action == skip || s.action == bridge:
			err = l.goOnWithout(ctx, s)
		case s.action == fail:
			err = s.err
		default:
			err = l.send(ctx, s.row, s.action)
		}
	}
	return err
}

func (l *Log) planner() planner { return planner{l.table, &l.cfg, time.Now()} }

func (l *Log) close() {
	for _, f := range l.table.all() {
		f.close()
	}
}

// load takes the table of a position. Lines that an earlier run has read beyond it are known to be unsent.
func (l *Log) load(position string) error {
	t, err := parsePosition(position)
	if err != nil {
		return err
	}
	if position == "" && l.past != nil {
		t = l.past.clone()
	}
	for _, r := range t.rows {
		if r.finished {
			continue
		}
		// Another process may have gone on to a later file with the same ID.
		old := l.table.find(func(o *row) bool {
			return o.ID == r.ID && (o.Number == r.Number || r.Number == unnumbered && o.Number >= t.Numbered)
		})
		if old != nil && old.Offset > r.sent() {
			if r.Unread, r.atEnd = max(r.Unread, old.Offset-r.sent()), false; r.Known.Size == 0 && len(old.Starts) > 0 {
				r.Known = old.Starts[0]
			}
		}
	}
	t.listing = l.table.listing
	l.table, l.began, l.looked, l.active = t, time.Now(), time.Time{}, time.Now()
	return nil
}

// start takes the first look, and has the first position stored.
func (l *Log) start(ctx context.Context, position string) error {
	if err := l.load(position); err != nil {
		return err
	}
	if err := l.lookUntilDone(ctx); err != nil || l.table.Origin != 0 {
		return err
	}
	if position == "" && !l.cfg.Follow && l.cfg.Set == nil && l.table.find((*row).isUnfinished) == nil {
		return errAbsent(l.cfg.Path) // a mistake leaves no position
	}
	var leftOut []string
	for _, r := range l.table.rows {
		if r.LeftOut && r.Size > 0 && r.file != nil && position == "" {
			leftOut = append(leftOut, filepath.Base(r.file.path))
		}
	}
	if n, maxNames := len(leftOut), 20; n > 0 {
		l.cfg.Logger.Warn("a new stream leaves out the rotated files that are there already", "count", n, "newest", leftOut[max(0, n-maxNames):])
	}
	l.table.Origin = origin(NewOrigin())
	return l.sink.Begin()
}

// goOnWithout gives up the rest of a row's file, or the files that are missing after it.
func (l *Log) goOnWithout(ctx context.Context, s step) error {
	r, m := s.row, matcher{contents: l.disk(ctx)}
	switch {
	case s.err == nil:
	case errors.Is(r.trouble, unpack.ErrDamaged) && !r.Live && r.Offset > bannerBytes &&
		slices.ContainsFunc(l.table.named, func(f *entry) bool { return f != r.file && !f.live && m.covers(f, r.file, all) }):
		l.cfg.Logger.Warn("a damaged file has nothing that another does not have; leaving it", "file", r.file.path)
	case !errors.Is(s.err, ErrChanged):
		l.cfg.Logger.Warn(s.err.Error(), "file", l.cfg.Path)
	case !l.cfg.AcceptLoss:
		return s.err
	default:
		l.cfg.Logger.Error("going on after a loss", "error", s.err.Error())
		l.Losses++
	}
	switch {
	case s.action == bridge:
		r.Checked = true
	case r.file == nil:
		l.table.drop(func(o *row) bool { return o == r })
	default:
		r.finish(head(m, r.file), true)
	}
	return nil
}
