// Package tail reads the lines of a file from a position, through growth and
// rotation. It never resumes in a file that it does not recognise.
package tail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

const (
	pollInterval = 100 * time.Millisecond
	// headerBytes is how much of their start all files of a series may have in common.
	headerBytes = 64 << 10
)

// ErrChanged says that reading on from a position could skip lines.
var ErrChanged = errors.New("the file has changed since its checkpoint")

// Config says what to read and how.
type Config struct {
	Path         string
	Lines        lines.Config
	Follow       bool
	RotationWait time.Duration // how long a rotated file must be quiet before it is left
	Logger       *slog.Logger
	BeforeWait   func() error // called when every line so far has been returned and a wait begins
}

// Reader returns each line once, file after file.
type Reader struct {
	cfg Config
	pos Position // of the last line returned, which may lie in an earlier file

	file      *file
	scanner   *lines.Scanner
	hints     Hints // for the lines of file
	history   history
	rotations int64
	skip      int64 // lines up to this number have been returned before
	complete  bool  // no more of file will be read but a last line without newline

	queue      []*file // the files after file, oldest first
	quietSince time.Time
	quietSize  int64 // file's size since quietSince

	left     os.FileInfo // the previous file, as it was when finished
	leftPath string
}

// Open returns a Reader that starts after pos. The Reader is bound to ctx.
func Open(ctx context.Context, cfg Config, pos Position) (*Reader, error) {
	r := &Reader{cfg: cfg, pos: pos}
	if err := r.seek(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

// Close releases the open files.
func (r *Reader) Close() {
	closeFiles(append(r.queue, r.file)...)
	r.file, r.queue = nil, nil
}

// Position is where a later Reader goes on after the last line returned.
func (r *Reader) Position() Position { return r.pos }

func (r *Reader) seek(ctx context.Context) error {
	r.Close()
	at, err := locate(ctx, r.cfg, r.pos)
	if err != nil {
		return err
	}
	r.scanner, r.history, r.hints = at.scanner, at.history, r.pos.Hints
	r.enter(at.file, at.live)
	r.rotations, r.complete, r.pos.Hints = r.pos.Rotations, false, r.hints
	if !at.live {
		r.cfg.Logger.Info("the checkpoint lies in a rotated file; finishing that first", "file", r.file.Name())
	}
	return nil
}

func (r *Reader) enter(f *file, live bool) {
	r.file, r.skip = f, 0
	r.hints.Inode, r.hints.Behind = f.inode, r.history.digest()
	if live {
		r.hints.Since = f.info.ModTime().UnixNano()
	}
}

// Rewind goes back to the start of the file in which the Reader stands.
func (r *Reader) Rewind(ctx context.Context) {
	r.scanner, r.complete = scan(ctx, r.cfg, r.file), false
}

// Next returns the next line, or io.EOF at the end of a file that is not followed.
func (r *Reader) Next(ctx context.Context) (*lines.Line, error) {
	for {
		line, err := r.scanLine()
		switch {
		case err == nil:
			if line.Line > r.skip {
				r.pos = Position{Rotations: r.rotations, Place: line.Place, Hints: r.hints}
				return line, nil
			}
		case errors.Is(err, io.EOF):
			err = r.atEnd(ctx)
		case errors.Is(err, lines.ErrGrew):
			r.cfg.Logger.Warn("a last line that was sent without its newline has grown; sending the whole line",
				"file", r.file.Name(), "line", r.pos.Line)
			r.Rewind(ctx)
			r.skip, err = r.pos.Line-1, nil
		case errors.Is(err, errRewritten):
			err = r.seek(ctx) // refuses, unless what was read is still there or in a rotated copy
		case errors.Is(err, lines.ErrUnreadable):
			err = fmt.Errorf("%s: %w", r.file.Name(), err)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *Reader) scanLine() (*lines.Line, error) {
	if r.complete {
		return r.scanner.Last()
	}
	return r.scanner.Next()
}

// atEnd decides what follows the end of the current file: more of it, the next
// file, or io.EOF.
func (r *Reader) atEnd(ctx context.Context) error {
	info, err := r.file.Stat()
	switch {
	case err != nil:
		return err
	case r.complete && len(r.queue) == 0:
		return io.EOF
	case r.complete:
		r.advance(ctx)
		return nil
	}
	if err := r.cfg.BeforeWait(); err != nil {
		return err
	}
	r.warnOfLateWrites()

	if len(r.queue) == 0 {
		if r.queue, err = r.openSuccessors(ctx, info); err != nil {
			return err
		}
		r.quietSince, r.quietSize = time.Now(), -1
	}
	switch {
	case len(r.queue) == 0 && !r.cfg.Follow:
		r.complete = true
		return nil
	case len(r.queue) == 0:
		return r.awaitGrowth(ctx, info)
	case info.Size() != r.quietSize:
		// Read on once more: the scanner may not have seen all of this size.
		if r.quietSize >= 0 {
			r.quietSince = time.Now()
		}
		r.quietSize = info.Size()
		return nil
	case time.Since(r.quietSince) >= r.cfg.RotationWait:
		r.complete, r.left = true, info
		return nil
	}
	return sleep(ctx, pollInterval)
}

// awaitGrowth waits a while at the end of a file that was as info describes it.
func (r *Reader) awaitGrowth(ctx context.Context, info os.FileInfo) error {
	if err := r.scanner.CheckLineEndings(); err != nil {
		return fmt.Errorf("%s: %w", r.file.Name(), err)
	}
	if err := sleep(ctx, pollInterval); err != nil {
		return err
	}
	// The cursor misses a truncation if the new content starts with all that was
	// read, be it a header or nothing. A new copy beside the file gives that away.
	if r.pos.Offset > headerBytes || r.pos.Inode != r.file.inode {
		return nil
	}
	now, err := os.Stat(r.cfg.Path)
	if err != nil || !r.file.is(now) || (history{info}).has(now) {
		return nil //nolint:nilerr // the next look for successors deals with the path
	}
	siblings, _ := listSiblings(r.cfg.Path) // a folder that cannot be listed shows no copy
	after := succession{modified: r.hints.Since, history: r.history}
	if slices.ContainsFunc(siblings, func(s sibling) bool { return !r.file.is(s.info) && !after.isBehind(s, nil, false) }) {
		return r.seek(ctx)
	}
	return nil
}

func (r *Reader) advance(ctx context.Context) {
	// Only files with a line are counted, so that a replay, which may not see
	// the empty ones, gives every line the same position.
	if r.pos.Rotations == r.rotations && r.pos.Line > 0 {
		r.rotations++
	}
	r.leftPath = ""
	siblings, _ := listSiblings(r.cfg.Path) // without it, a warning and a part of the history are lost
	if i := indexOf(siblings, r.left); i >= 0 {
		r.leftPath, r.history = siblings[i].path, append(r.history, r.left)
	}
	closeFiles(r.file)
	r.enter(r.queue[0], r.queue[0].Name() == r.cfg.Path)
	r.queue, r.quietSize = r.queue[1:], -1
	r.Rewind(ctx)
	r.cfg.Logger.Info("finished a rotated file", "next", r.file.Name())
}

// openSuccessors opens the files that follow current. There are none until one
// of them has content: before that, the writer may not have let go of current.
func (r *Reader) openSuccessors(ctx context.Context, current os.FileInfo) ([]*file, error) {
	if isAt(r.cfg.Path, current) {
		return nil, nil
	}
	// The live file is opened first. If it is rotated before its siblings are
	// listed, it shows among them and is left for the next look.
	live, err := openFile(r.cfg.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	after := succession{current: r.file, modified: current.ModTime().UnixNano(), since: r.hints.Since, history: r.history}
	var passed history
	files, err := openSiblings(ctx, r.cfg.Path, func(siblings []sibling) ([]sibling, error) {
		later, err := after.pick(siblings)
		passed = nil
		for _, s := range siblings {
			if !r.file.is(s.info) && !live.is(s.info) && indexOf(later, s.info) < 0 {
				passed = append(passed, s.info)
			}
		}
		return later, err
	})
	if err != nil {
		closeFiles(live)
		return nil, err
	}
	r.history = passed
	if live == nil || live.info.Size() == 0 || live.is(current) || !isAt(r.cfg.Path, live.info) {
		closeFiles(live)
		return files, nil
	}
	if i := slices.IndexFunc(files, func(f *file) bool { return live.is(f.info) }); i >= 0 { // through a link
		closeFiles(files[i])
		files = slices.Delete(files, i, i+1)
	}
	return append(files, live), nil
}

func (r *Reader) warnOfLateWrites() {
	if r.leftPath == "" {
		return
	}
	if info, err := os.Stat(r.leftPath); err == nil && os.SameFile(info, r.left) && info.Size() > r.left.Size() {
		r.cfg.Logger.Error("a rotated file was written to after it had been finished; those lines are not sent: raise the rotation wait",
			"file", r.leftPath, "offset", r.left.Size())
		r.leftPath = ""
	}
}
