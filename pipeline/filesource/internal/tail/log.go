// Package tail reads the lines of a log: a live file, and the rotated files that it becomes.
//
// A table has a row for each known file, with a checksum, how far it has been sent, and whether it is
// finished. That table is the position. A planner, which has no I/O or clock of its own, pairs the rows with a
// listing of the log's files (match.go), and says what to do next (plan.go). One loop carries that out (this file).
//
// A stamp is a file's size, modification time and inode, which spares reading a file that has not changed. A
// look is one listing, with its matching.
package tail

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	waits "github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// ErrParked says that one of many logs has nothing to send for now, and has not ended.
var ErrParked = errors.New("the log waits for a change of its files")

// Config says what to read and how.
type Config struct {
	Path         string
	RotatedDirs  []string // where rotated files may lie, besides the live file's folder
	Lines        lines.Config
	Follow       bool
	RotationWait time.Duration // how long a rotated file must be quiet before it is left
	AcceptLoss   bool          // a loss is logged and counted, where it would be an error
	Logger       *slog.Logger

	Past    Past
	Folders *Folders
	Memory  *Memory
	Set     *Set // nil unless the log is one of many
}

// Set ties a log to the set that it is part of. Reading then ends when the log has no file left.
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
	// Lost says that a loss has been accepted.
	Lost()
}

// Line is a line, and where it is from.
type Line struct {
	*lines.Line
	ID   ID
	Path string
}

// Log reads one log.
type Log struct {
	cfg   Config
	rules rules
	sink  Sink
	table *table
	files listing // of the last look
	facts map[stamp]*facts

	looked, active time.Time // of the last look, and the last line
	stale          bool      // there has been a wait since the last look
	waiting        string
	reading        *row // whose line the sink has
	line           Line

	text, finishedText string // the position and a part of it, or "" if the table has changed
}

// New returns a Log that goes on after a position.
func New(cfg Config, position string) (*Log, error) {
	t, err := parsePosition(position)
	if err != nil {
		return nil, err
	}
	if past := cfg.Past.table; position == "" && past != nil {
		t = past.clone()
	}
	cfg.Memory.remind(t)
	return newLog(cfg, t), nil
}

func newLog(cfg Config, t *table) *Log {
	return &Log{
		cfg: cfg, table: t, sink: noSink{}, active: time.Now(),
		rules: rules{cfg.Path, cfg.foldersSum(), cfg.Follow, cfg.Set != nil, cfg.RotationWait},
	}
}

// Position returns the place after the last line that the sink has taken, or "" before the first look.
func (l *Log) Position() string {
	if l.text == "" && !l.looked.IsZero() {
		if l.finishedText == "" {
			l.finishedText = l.table.encodeFinished()
		}
		l.text = l.table.encode(l.finishedText)
	}
	return l.text
}

// Unread returns how many bytes are known to follow the position.
func (l *Log) Unread() (sum int64) {
	for i := range l.table.rows {
		sum += max(0, l.table.rows[i].Unread)
	}
	return sum
}

// ForgetLinesAhead forgets what was seen of the line that the sink has, so that a later Log accepts the file once
// that line has been mended.
func (l *Log) ForgetLinesAhead() {
	if r := l.reading; r.sent() == 0 {
		r.Known, r.Starts, l.text = digest{}, nil, ""
	}
}

// Run sends the log's lines to sink. It returns nil at the end of a log that is not followed, or is gone.
func (l *Log) Run(ctx context.Context, sink Sink) error {
	defer l.close()
	defer func() { l.cfg.Memory.keep(l.table) }()
	l.sink = sink
	err := l.start(ctx)
	for began := time.Now(); err == nil; {
		s := l.table.next(l.files, l.rules, time.Now())
		switch {
		case l.stale && s.action != idle && (s.action != read || !l.table.rows[s.row].hasBegun()):
			err = l.lookUntilDone(ctx)
		case l.mayPark(s, began):
			return ErrParked
		case s.action == end:
			if l.table.hasLive { // a short run never waits long enough to drop them
				l.table.rows = slices.DeleteFunc(l.table.rows, func(r row) bool { return r.file == nil })
				l.replace(l.table)
			}
			return nil
		default:
			err = l.carryOut(ctx, s)
		}
	}
	return err
}

func (l *Log) close() {
	for i := range l.table.rows {
		l.table.rows[i].close()
	}
}

// start takes the first look, and has the first position stored.
func (l *Log) start(ctx context.Context) error {
	isNew, hasOrigin := l.table.Origin == 0 && l.table.OriginFrom == 0, l.table.Origin != 0
	if !hasOrigin {
		l.table.Origin = origin(NewOrigin())
	}
	if err := l.lookUntilDone(ctx); err != nil || hasOrigin {
		return err
	}
	if isNew && !l.cfg.Follow && l.cfg.Set == nil && !slices.ContainsFunc(l.table.rows, func(r row) bool { return !r.finished }) {
		l.looked = time.Time{} // a mistake leaves no position
		return errAbsent(l.cfg.Path)
	}
	var leftOut []string
	for _, r := range l.table.rows {
		if r.LeftOut && r.Size > 0 {
			leftOut = append(leftOut, r.Name)
		}
	}
	if n := len(leftOut); isNew && n > 0 {
		l.cfg.Logger.Warn("a new stream leaves out the rotated files that are there already", "count", n, "newest", leftOut[max(0, n-maxNamesLogged):])
	}
	return l.sink.Begin()
}

const maxNamesLogged = 20

// mayPark reports whether one of many logs should make room, or wait for its folder. A run that ends must not
// pass for complete while there are unsent lines.
func (l *Log) mayPark(s step, began time.Time) bool {
	switch set := l.cfg.Set; {
	case set == nil:
		return false
	case s.action == idle:
		// A deleted file cannot be opened again, so its writer gets time to finish.
		return time.Since(began) >= maxPollInterval && set.IsCrowded() && len(l.files.named()) > 0 && !slices.ContainsFunc(l.table.rows, func(r row) bool {
			return r.file != nil && r.file.nameless && (r.Partial || time.Since(r.changed) < goneAfter)
		})
	case s.action == read || l.table.hasLive || !l.cfg.Follow && l.Unread() > 0:
		return false
	case s.action != end && !slices.ContainsFunc(l.table.rows, func(r row) bool { return !r.finished && r.file == nil }) || !set.IsAway():
		return false
	}
	for i := range l.table.rows {
		l.table.rows[i].Live = false // so a new file under the log's name is no surprise
	}
	l.text = ""
	return true
}

func (l *Log) carryOut(ctx context.Context, s step) error {
	if s.action == idle || s.action == wait {
		if err := l.sleep(ctx, s); err != nil || !l.poll() {
			return err
		}
		return l.lookUntilDone(ctx)
	}
	r := &l.table.rows[s.row]
	l.text = ""
	switch s.action { //nolint:exhaustive // the others read
	case fail:
		return s.err
	case skip, lose, bridge:
		return l.goOnWithout(ctx, s)
	}
	l.passGap(s.row)
	l.stale = l.stale || !l.cfg.Follow && r.Live // a run ends only if a look finds no more
	err := l.send(ctx, r, s.action)
	l.text = ""
	if err == nil && l.lookIsDue(time.Now()) {
		return l.lookUntilDone(ctx)
	}
	return err
}

// passGap notes that the files before a row have been accounted for.
func (l *Log) passGap(next int) {
	if l.table.rows[next].hasBegun() {
		return
	}
	for i := range l.table.rows[:next] {
		if r := &l.table.rows[i]; r.WasLive && !r.Live && !r.Checked {
			r.Checked, l.finishedText = true, ""
		}
	}
}

// goOnWithout gives up the rest of a row's file, or the files that are missing before it.
func (l *Log) goOnWithout(ctx context.Context, s step) error {
	r := &l.table.rows[s.row]
	d := &disk{ctx: ctx, lines: l.cfg.Lines, memory: l.cfg.Memory, facts: l.facts}
	switch {
	case s.err == nil:
	case errors.Is(r.trouble, unpack.ErrDamaged) && !r.Live && r.Offset > bannerBytes &&
		slices.ContainsFunc(l.files.named(), func(f *entry) bool { return f != r.file && !f.live && d.covers(f, r.file, false) }):
		l.cfg.Logger.Warn("a damaged file has nothing that another does not have; leaving it", "file", r.file.path)
	case !errors.Is(s.err, ErrChanged):
		l.cfg.Logger.Warn(s.err.Error(), "file", l.cfg.Path)
	case !l.cfg.AcceptLoss:
		return s.err
	default:
		l.cfg.Logger.Error("going on after a loss", "error", s.err.Error())
		l.sink.Lost()
	}
	l.passGap(s.row)
	switch l.finishedText = ""; {
	case s.action == bridge:
	case r.file == nil:
		l.table.rows = slices.Delete(l.table.rows, s.row, s.row+1)
	default:
		head := d.head(r.file)
		r.close()
		r.file.reader = nil
		r.finish(head, true)
	}
	return nil
}

// lookUntilDone waits out the errors that a rotation may cause. A followed file is waited for without end.
func (l *Log) lookUntilDone(ctx context.Context) error {
	for began := time.Now(); ; {
		err := l.look(ctx)
		switch {
		case errors.Is(err, errMoved), errors.Is(err, errRewritten):
			err = nil
		case !CannotOpen(err) || !l.cfg.Follow && time.Since(began) >= l.rules.patience():
			return err
		}
		if err := l.sleep(ctx, step{action: wait, err: err}); err != nil {
			return err
		}
	}
}

func (l *Log) sleep(ctx context.Context, s step) error {
	reason := ""
	if s.err != nil {
		reason = s.err.Error()
	}
	if reason != l.waiting && reason != "" {
		l.cfg.Logger.Warn("waiting, and looking again", "reason", reason)
	}
	l.waiting, l.stale = reason, true
	if err := l.sink.Idle(reason); err != nil {
		return err
	}
	pause := pollInterval
	if l.cfg.Set != nil && s.action == idle || s.err != nil && time.Since(l.active) > goneAfter {
		pause = min(max(pause, time.Since(l.active)/10), maxPollInterval)
	}
	waits.Sleep(ctx, pause)
	return ctx.Err()
}
