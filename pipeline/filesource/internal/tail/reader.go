// Package tail reads the lines of a log: a live file, and the rotated files that it becomes.
//
// A file is known by its content. A position has the checksum of its file up to the last
// line, and a list of the rotated files that are finished. Every other file that is named
// after the log is sent, so doubt leads to duplicates and never to a gap.
//
// A survey is one listing of the log's files. A stamp is a file's size, modification time and
// inode, which spares reading a file that has not changed. Variables that are called own hold
// the file in which the position lies.
//
//   - names.go says where to look, and survey.go which of the files there are finished.
//   - locate.go finds the position's file, and follow.go what comes after that file's end.
//   - past.go says what a new stream leaves out.
//   - watch.go tells when the files are worth another look.
//   - retry.go waits out the errors that a rotation may cause, and loss.go decides what is lost.
package tail

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// Config says what to read and how.
type Config struct {
	Path         string
	Folders      []string // where rotated files may lie, besides the live file's folder
	Lines        lines.Config
	Follow       bool
	RotationWait time.Duration // how long a rotated file must be quiet before it is left
	StartAtEnd   bool          // a new stream skips the lines that are there
	AcceptLoss   bool          // a loss is logged and counted, where it would be an error
	Logger       *slog.Logger

	Set    *Set  // nil unless the log is one of many
	Past   *Past // may be nil
	Events Events
	Memory *Memory // may be nil
}

// Set ties a log to the set that it is part of. Reading then ends when the log has no file left.
type Set struct {
	// Wants says which files were asked for. A new stream sends the rotated ones among them too.
	Wants func(path string) bool
	// IsAway reports whether the log's folder may only be out of reach, as an unmounted volume is.
	// Reading ends when it says so.
	IsAway func() bool
	// Others changes whenever a rotated file that was asked for appears or is written to.
	Others *atomic.Int64
	// Changed gets a value when that happens to any of the log's files. It spares an idle log most polls.
	Changed <-chan struct{}
}

func (c *Config) wants(path string) bool { return c.Set != nil && c.Set.Wants(path) }

// Events hears from a Reader, on the goroutine that called it.
type Events interface {
	// Idle says that every line so far has been returned, and that a wait begins.
	Idle(Position) error
	// Waiting gives the error that keeps the Reader from reading, or "" once it has passed.
	Waiting(reason string)
	// Lost says that a loss has been accepted.
	Lost()
}

// Memory carries what a Reader has read to the next one in the same process.
type Memory struct{ last atomic.Pointer[fileReader] }

// Line is a line, and where it is from. It is valid until the next call of Next.
type Line struct {
	*lines.Line
	ID   ID
	Path string
}

// Reader returns the lines of a log, file after file.
type Reader struct {
	cfg Config
	pos Position

	current *fileReader // the position's file, or nil while the log has no file to read
	next    *successor  // what follows current, once that is known
	held    *fileReader // the live file that a retry came upon, while that retry lasts
	// late has the rotated files that have lines to send though the position is past
	// them. They are read first, and the position only notes each when it is finished.
	late []*fileReader

	earlier  *fileReader   // the last one of an earlier Reader
	waitedAt []lines.Place // the last places at which the Reader waited in current
	watch    watch
	waiting  string
	line     Line
}

// Open returns a Reader that starts after pos. The Reader is bound to ctx. Its position
// has an origin, which must be stored before the first line is sent if pos had none.
// The error is io.EOF for one of many logs whose folder is away.
func Open(ctx context.Context, cfg Config, pos Position) (*Reader, error) {
	r := &Reader{cfg: cfg, pos: pos}
	isNew := pos.notes == nil || pos.Line == 0 && pos.notes.liveModTime == 0 && pos.notes.folders == 0
	if pos.notes == nil {
		r.pos.notes = &notes{}
	} else if pos.Origin == 0 {
		r.pos.note(func(n *notes) { n.originFrom = pos.Rotations + 1 }) // a replay must repeat version 1's IDs
	}
	if pos.Origin == 0 {
		r.pos.Origin = NewOrigin()
	}
	if cfg.Memory != nil {
		r.earlier = cfg.Memory.last.Swap(nil)
	}
	if e := r.earlier; e != nil && !isNew && e.rotation == pos.Rotations && e.sentTo > pos.Offset {
		r.pos.Unread = max(pos.Unread, e.sentTo-pos.Offset)
		if r.pos.notes.firstLine == 0 {
			r.pos.note(func(n *notes) { n.setFirst(e.first) })
		}
	}

	start := r.seek
	if isNew {
		start = r.begin
	}
	if err := start(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close releases the open files.
func (r *Reader) Close() {
	r.closeFiles()
	if r.cfg.Memory != nil {
		r.cfg.Memory.last.Store(r.earlier)
	}
}

func (r *Reader) closeFiles() {
	for _, rd := range append(r.late, r.current) {
		rd.close()
	}
	if r.next != nil {
		r.next.close()
	}
	if r.current != nil {
		r.earlier = r.current
	}
	r.current, r.next, r.late = nil, nil, nil
}

// Position is where a later Reader goes on after the last line returned. Next changes it in place.
func (r *Reader) Position() *Position { return &r.pos }

// Next returns the next line, or io.EOF at the end of a log that is not followed, or is gone.
func (r *Reader) Next(ctx context.Context) (*Line, error) {
	for {
		rd := r.current
		if len(r.late) > 0 {
			rd = r.late[0]
		}
		var line *lines.Line
		err := io.EOF
		if rd != nil {
			line, err = rd.next(ctx)
		}
		switch {
		case err == nil:
			if rd == r.current {
				r.moveTo(&line.Place, rd.unread())
			}
			r.line.Line, r.line.Path = line, rd.file.Name()
			r.line.ID.Rotations, r.line.ID.Place, r.line.ID.Origin = rd.rotation, line.Place, r.pos.originOf(rd.rotation)
			return &r.line, nil
		case !errors.Is(err, io.EOF):
			err = r.handleError(ctx, rd, err)
		case rd != r.current:
			r.finishLate()
			err = nil
		default:
			err = r.atEnd(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *Reader) moveTo(place *lines.Place, unread int64) {
	if r.pos.Line == 0 {
		r.current.first = *place
		r.pos.note(func(n *notes) { n.setFirst(r.current.first) })
	}
	r.pos.Place, r.pos.Unread = *place, unread
}

// nextRotation moves the position to the start of whichever file comes next.
func (r *Reader) nextRotation() {
	// Only files with a line are counted, so that a replay, which may not see the empty
	// ones, gives every line the same ID.
	if r.pos.Line > 0 {
		r.pos.Rotations++
	}
	r.pos.Place, r.pos.Unread, r.waitedAt = lines.Place{}, 0, nil
	r.pos.note(func(n *notes) {
		n.file, n.rotated, n.firstLine, n.firstBytes, n.firstSum, n.endModTime = 0, 0, 0, 0, 0, 0
	})
}

// setCurrent makes rd, which stands at the position, the current file.
func (r *Reader) setCurrent(rd *fileReader, entries []finished) {
	r.current, rd.rotation = rd, r.pos.Rotations
	isLive := rd.file.Name() == r.cfg.Path
	r.pos.note(func(n *notes) {
		if isLive && (n.liveModTime == 0 || r.pos.Line == 0 && n.file != rd.file.id) {
			n.liveModTime = rd.file.info.ModTime().UnixNano()
		}
		if n.file, n.rotated, n.finished = rd.file.id, 1, entries; isLive {
			n.rotated = 0
		}
		if r.pos.Line == 0 {
			r.pos.Unread = rd.file.info.Size()
			n.setFirst(rd.first)
		}
	})
}

func (r *Reader) finishLate() {
	rd := r.late[0]
	entry := rd.entry()
	r.pos.note(func(n *notes) {
		n.finished = append(slices.DeleteFunc(slices.Clone(n.finished), func(e finished) bool { return e.inode == entry.inode }), entry)
	})
	rd.close()
	r.late = r.late[1:]
}
