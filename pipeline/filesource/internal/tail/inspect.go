package tail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// These read a log beside the stream that sends it, and change nothing.

func (c Config) quietly() Config {
	c.Follow, c.StartAtEnd, c.Logger, c.Events, c.Memory = false, false, slog.New(slog.DiscardHandler), nil, nil
	return c
}

// Covered calls fn for each line that pos covers in its own file and, if withRotated, in
// the finished files that still exist. It returns how many files it has not read. If withRotated,
// that includes the position's own where the log has no live file and no line is known to be unsent.
func Covered(ctx context.Context, cfg Config, pos Position, withRotated bool, fn func(*Line) error) (left int64, err error) {
	if withRotated && pos.Unread <= 0 && stampAt(cfg.Path) == (stamp{}) {
		if cfg.IsGone() {
			return pos.Rotations + min(pos.Line, 1), nil
		}
		pos.noteRotated(true)
	}
	r, err := Open(ctx, cfg.quietly(), pos)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	read := map[int64]bool{}
	if withRotated {
		files, err := r.openFinished(ctx)
		for _, f := range files {
			if read[f.rotation] = true; err == nil {
				err = r.replay(ctx, f.fileReader, f.size, fn)
			}
			f.close()
		}
		if err != nil {
			return 0, err
		}
	}
	if r.pos.Line > 0 {
		err = r.replay(ctx, r.current, r.pos.Offset, fn)
	}
	delete(read, r.pos.Rotations)
	return r.pos.Rotations - int64(len(read)), err
}

type finishedFile struct {
	*fileReader
	size int64
}

// openFinished opens all the files that the stream has sent, so that no rotation can disturb their reading.
func (r *Reader) openFinished(ctx context.Context) (files []finishedFile, err error) {
	err = r.retry(ctx, func(bool) error {
		for _, f := range files {
			f.close()
		}
		files = nil
		s, err := r.survey(ctx, nil)
		if err != nil {
			return err
		}
		for _, f := range s.rotated {
			if f.finished == nil || f.finished.rotation == notSent || f.finished.size == 0 {
				continue
			}
			opened, err := f.open()
			if err != nil {
				return err
			}
			if !opened.compressed && withoutCompression(f.path) != f.path { // xz, say
				_ = opened.Close()
				continue
			}
			files = append(files, finishedFile{newFileReader(ctx, &r.cfg, opened, f.finished.rotation), f.finished.size})
		}
		return nil
	})
	return files, err
}

// replay reads the lines that the stream has sent of rd, up to the offset end.
func (r *Reader) replay(ctx context.Context, rd *fileReader, end int64, fn func(*Line) error) error {
	rd.rewind(ctx)
	if rd.sentTo, rd.final = 0, true; rd.rotation == 0 {
		rd.sentTo = r.pos.notes.startAt
	}
	for rd.sentTo < end {
		line, err := rd.next(ctx)
		if errors.Is(err, io.EOF) || err == nil && line.Offset > end { // it may have grown since it was sent
			break
		}
		if err == nil {
			err = fn(&Line{line, ID{rd.rotation, line.Place, r.pos.originOf(rd.rotation)}, rd.file.Name()})
		}
		if err != nil {
			return inFile(rd.file.Name(), err)
		}
	}
	return nil
}

// Before returns the position of a new stream whose first line is the live file's with this number.
func Before(ctx context.Context, cfg Config, number int64) (Position, error) {
	r, err := Open(ctx, cfg.quietly(), Position{})
	if err != nil {
		return Position{}, err
	}
	defer r.Close()
	r.current.final = true
	if err := r.skipLines(ctx, func(line *lines.Line) bool { return line.Line < number }); err != nil {
		return Position{}, inFile(cfg.Path, err)
	}
	if r.current.sentTo == r.pos.Offset && r.pos.Line < number-1 {
		return Position{}, fmt.Errorf("%s ends with line %d", cfg.Path, r.pos.Line)
	}
	return r.pos, nil
}

// Claims returns the lookalikes that a stream at pos has sent, or will send, as rotated files of its log.
func Claims(ctx context.Context, cfg Config, pos Position) (paths []string, err error) {
	if pos.notes == nil {
		return nil, nil
	}
	r := &Reader{cfg: cfg.quietly(), pos: pos}
	s, err := r.survey(ctx, nil)
	if err != nil {
		return nil, err
	}
	own, rd, err := r.find(ctx, s)
	rd.close()
	for _, f := range slices.DeleteFunc(slices.Clone(s.rotated), func(f *logFile) bool { return !f.lookalike || !s.isOfLog(f, own) }) {
		paths = append(paths, f.path)
	}
	return paths, err
}
