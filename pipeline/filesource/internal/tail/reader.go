package tail

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// reader is the open file of a row, and how far it has been read.
type reader struct {
	file    *file
	cursor  *cursor
	content io.Reader
	scanner *lines.Scanner

	read, want digest // of the content so far, until it is as long as what the row knew
}

// newReader returns a reader that gives the lines of f from r's offset on, or from an earlier one.
func newReader(ctx context.Context, cfg lines.Config, f *file, r *row) (*reader, error) {
	rd := &reader{file: f, want: r.Known}
	if f.compressed || r.Offset <= headBytes || r.Line == 0 || r.Known.Size != r.Offset {
		rd.rewind(ctx, cfg)
		return rd, nil
	}
	// The look has compared the file up to the offset. Its first line shows that it has not been rewritten since.
	rd.read, rd.cursor = rd.want, &cursor{ctx: ctx, file: f, offset: r.Offset - overlapBytes}
	_, err := io.ReadFull(rd.cursor, make([]byte, overlapBytes))
	var start digest
	if err == nil && len(r.Starts) > 0 {
		if err = start.extend(f.content(ctx), r.Starts[0].Size); start != r.Starts[0] {
			err = errRewritten
		}
	}
	if errors.Is(unexpectedToEOF(err), io.EOF) {
		err = errRewritten
	}
	rd.scanner = lines.Resume(rd.cursor, cfg, f.magic[:], lines.Place{Line: r.Line, Offset: r.Offset, Sum: uint32(r.Known.Sum)})
	return rd, err
}

func (rd *reader) rewind(ctx context.Context, cfg lines.Config) {
	rd.cursor, rd.read = &cursor{ctx: ctx, file: rd.file}, digest{}
	rd.content, rd.scanner = rd.file.decode(rd.cursor), lines.NewScanner(rd, cfg)
}

// Read fails with errRewritten unless the content starts with what the row knew.
func (rd *reader) Read(p []byte) (int, error) {
	n, err := rd.content.Read(p)
	if left := rd.want.Size - rd.read.Size; left > 0 {
		rd.read.add(p[:min(int64(n), left)])
		if (int64(n) >= left || errors.Is(err, io.EOF)) && rd.read != rd.want {
			return 0, errRewritten
		}
	}
	return n, err
}

// canGoOn reports whether reading on would give what the file has gained by the time that it has the stamp s.
// A decompressor cannot go on after its end, and a writer may fill a hole that it has set aside.
func (rd *reader) canGoOn(s stamp) bool {
	return s == stampOf(rd.file.info) || !rd.file.compressed && rd.file.info.Size() >= unpack.MagicBytes && !rd.scanner.InHole()
}

// guarded returns the offset up to which the reader would notice a truncation.
func (rd *reader) guarded() int64 {
	if len(bytes.Trim(rd.cursor.overlap, "\x00")) == 0 { // one hole is like another
		return 0
	}
	return rd.cursor.offset
}

// unread returns how many bytes are known to follow the last line.
func (rd *reader) unread() int64 {
	if rd.file.compressed {
		return max(1, rd.cursor.size-rd.cursor.offset)
	}
	consumed, _ := rd.scanner.Consumed()
	return rd.cursor.size - consumed
}

// Memory carries the rows that a Log had open to the next Log of the same stream. The zero value is ready.
type Memory struct {
	rows     map[int64]row // by ID
	warnedOf []string      // series of strangers
}

func (m *Memory) keep(t *table) {
	m.rows = map[int64]row{}
	for _, r := range t.rows {
		if r.reader != nil {
			r.watch = watch{reader: &reader{cursor: r.reader.cursor}, warned: r.warned}
			m.rows[r.ID] = r
		}
	}
}

// remind adds to a stored table the lines that were read after it, and so are known to be unsent.
func (m *Memory) remind(t *table) {
	for i := range t.rows {
		r := &t.rows[i]
		old, ok := m.rows[r.ID]
		if !ok || r.finished || r.Number != old.Number && (r.Number != unnumbered || old.Number < t.Numbered) {
			// Another process may have gone on to a later file with the same ID.
			continue
		}
		if r.warned = old.warned; old.Offset > r.sent() {
			if r.Unread = max(r.Unread, old.Offset-r.sent()); r.Known.Size == 0 && len(old.Starts) > 0 {
				r.Known = old.Starts[0]
			}
		}
	}
}

// vouches spares a restart from reading all of a large file again. It is enough that the file has been read past
// the prefix, and that the checksum leads from there to the one that was reached.
func (m *Memory) vouches(ctx context.Context, f *file, prefix digest) bool {
	old, ok := m.rows[f.id]
	if !ok || f.compressed || prefix.Size <= headBytes || prefix.Size > old.Known.Size || old.reader.cursor.check(f) != nil {
		return false
	}
	return prefix.extend(&cursor{ctx: ctx, file: f, offset: prefix.Size}, old.Known.Size) == nil && prefix == old.Known
}
