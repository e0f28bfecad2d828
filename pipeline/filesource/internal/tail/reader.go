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

const pollInterval = 100 * time.Millisecond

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

func (r *Reader) seek(ctx context.Context) (err error) {
	r.Close()
	if r.file, r.scanner, err = locate(ctx, r.cfg, r.pos); err != nil {
		return err
	}
	r.rotations, r.skip, r.complete = r.pos.Rotations, 0, false
	r.pos.Inode = r.file.inode
	if r.file.Name() != r.cfg.Path {
		r.cfg.Logger.Info("the checkpoint lies in a rotated file; finishing that first", "file", r.file.Name())
	}
	return nil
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
				r.pos = Position{Rotations: r.rotations, Place: line.Place, Inode: r.file.inode}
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

func (r *Reader) advance(ctx context.Context) {
	// Only files with a line are counted, so that a replay, which may not see
	// the empty ones, gives every line the same position.
	if r.pos.Rotations == r.rotations && r.pos.Line > 0 {
		r.rotations++
	}
	r.leftPath = ""
	siblings, _ := listSiblings(r.cfg.Path) // only for a warning
	if i := slices.IndexFunc(siblings, func(s sibling) bool { return os.SameFile(s.info, r.left) }); i >= 0 {
		r.leftPath = siblings[i].path
	}
	closeFiles(r.file)
	r.file, r.queue = r.queue[0], r.queue[1:]
	r.skip, r.quietSize = 0, -1
	r.Rewind(ctx)
	r.cfg.Logger.Info("finished a rotated file", "next", r.file.Name())
}

// openSuccessors opens the files that follow current. There are none until one
// of them has content: before that, the writer may not have let go of current.
func (r *Reader) openSuccessors(ctx context.Context, current os.FileInfo) ([]*file, error) {
	if info, err := os.Stat(r.cfg.Path); err == nil && os.SameFile(info, current) {
		return nil, nil
	}
	// The live file is opened first. If it is rotated before its siblings are
	// listed, it shows among them and is left for the next look.
	live, err := openFile(r.cfg.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	files, err := openSiblings(ctx, r.cfg.Path, func(siblings []sibling) ([]sibling, error) {
		newer, err := rotatedAfter(current, siblings)
		return slices.DeleteFunc(newer, func(s sibling) bool { return s.info.Size() == 0 || r.isFinished(s.info) }), err
	})
	if live == nil {
		return files, err
	}
	now, statErr := os.Stat(r.cfg.Path)
	if err != nil || statErr != nil || !os.SameFile(now, live.info) || os.SameFile(now, current) || now.Size() == 0 {
		closeFiles(live)
		return files, err
	}
	return append(files, live), nil
}

func (r *Reader) isFinished(info os.FileInfo) bool {
	return r.left != nil && os.SameFile(info, r.left) && info.Size() == r.left.Size() && info.ModTime().Equal(r.left.ModTime())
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
