package tail

import (
	"context"
	"errors"
	"io"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// fileReader is one open file, and how far it has been read.
type fileReader struct {
	cfg     *Config
	file    *file
	cursor  *cursor
	scanner *lines.Scanner

	rotation int64 // in the IDs of its lines
	sentTo   int64 // lines that end at or before this offset have been sent
	final    bool  // its next end is its last, so a line without a newline counts
	ended    bool  // that end has come
	restLost bool  // the rest of it is lost

	first lines.Place // the end of the first lines that were seen of it
}

func newFileReader(ctx context.Context, cfg *Config, f *file, rotation int64) *fileReader {
	rd := &fileReader{cfg: cfg, file: f, rotation: rotation}
	rd.rewind(ctx)
	return rd
}

func (rd *fileReader) rewind(ctx context.Context) {
	rd.cursor = &cursor{ctx: ctx, file: rd.file}
	rd.scanner, rd.ended = lines.NewScanner(rd.file.decode(rd.cursor), rd.cfg.Lines), false
}

func (rd *fileReader) close() {
	if rd != nil {
		_ = rd.file.Close() // only read from
	}
}

// next returns the next line that has not been sent, or io.EOF.
func (rd *fileReader) next(ctx context.Context) (line *lines.Line, err error) {
	for !rd.restLost {
		if rd.ended {
			line, err = rd.scanner.Last()
		} else {
			line, err = rd.scanner.Next()
		}
		switch {
		case err == nil && line.Offset <= rd.sentTo:
		case err == nil:
			rd.sentTo = line.Offset
			return line, nil
		case errors.Is(err, io.EOF) && rd.final && !rd.ended:
			rd.ended = true
		case errors.Is(err, lines.ErrGrew):
			rd.cfg.Logger.Warn("the checkpoint lies inside a line that has grown, or was too long; reading that line again", "file", rd.file.Name())
			rd.rewind(ctx)
		default:
			return nil, err
		}
	}
	rd.ended = rd.final
	return nil, io.EOF
}

// peek sets first to the place after the file's first two lines, since the first may be a header.
// It stops before a bad line, which may yet be mended.
func (rd *fileReader) peek(ctx context.Context) {
	ahead := newFileReader(ctx, rd.cfg, rd.file, 0)
	ahead.final = true
	for range 2 {
		line, err := ahead.next(ctx)
		if err != nil || line.Fault != nil {
			break
		}
		rd.first = line.Place
	}
}

// unread returns how many bytes are known to follow the last line.
func (rd *fileReader) unread() int64 {
	if rd.file.compressed {
		return max(1, rd.cursor.size-rd.cursor.offset)
	}
	consumed, _ := rd.scanner.Consumed()
	return rd.cursor.size - consumed
}

// entry describes the file by what has been read of it.
func (rd *fileReader) entry() finished {
	size, sum := rd.scanner.Consumed()
	e := finished{rotation: rd.rotation, size: size, sum: int64(sum), stamp: stampOf(rd.file.info)}
	if info, err := rd.file.Stat(); err == nil && !rd.file.compressed {
		e.stamp = stampOf(info)
		if !rd.restLost {
			e.diskSize = size // so that whatever has just been added shows as a change
		}
	}
	return e
}

// wholeEntry describes the file as it will be when all that it has now is read.
func (rd *fileReader) wholeEntry(ctx context.Context) finished {
	e := rd.entry()
	if !rd.file.compressed {
		d := digest{e.size, uint32(e.sum)}
		_, _ = io.Copy(&d, &cursor{ctx: ctx, file: rd.file, offset: e.size}) // a part matches nothing
		e.size, e.sum, e.diskSize = d.size, int64(d.sum), d.size
	}
	return e
}

// resume goes to place, and reports whether the file has the bytes before it that it had.
// earlier, which may be nil, is the reader from before a restart.
func (rd *fileReader) resume(ctx context.Context, place lines.Place, earlier *fileReader) (bool, error) {
	rd.sentTo = place.Offset
	if !rd.file.compressed && rd.file.info.Size() < place.Offset {
		return false, nil
	}
	if c := earlier.cursorAt(ctx, rd.file, place); c != nil {
		rd.cursor, rd.scanner = c, earlier.scanner.Fork(c, place)
		return true, nil
	}
	return rd.scanner.Resume(place)
}

// cursorAt spares a restart from reading all of a large file again. If rd has read f past
// place, it is enough that the checksum leads from there to the one that rd has reached.
func (rd *fileReader) cursorAt(ctx context.Context, f *file, place lines.Place) *cursor {
	if rd == nil || rd.file.id != f.id || f.compressed || place.Offset <= headBytes || rd.cursor.check(f) != nil {
		return nil
	}
	size, sum := rd.scanner.Consumed()
	c, d := &cursor{ctx: ctx, file: f, offset: place.Offset - overlapBytes}, digest{place.Offset, place.Sum}
	if _, err := io.ReadFull(c, make([]byte, overlapBytes)); err != nil || size < place.Offset {
		return nil
	}
	if d.extend(&cursor{ctx: ctx, file: f, offset: place.Offset}, size) != nil || d.sum != sum {
		return nil
	}
	return c
}
