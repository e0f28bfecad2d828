package tail

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

// facts is what has been learnt of a file's content. It holds for as long as the file's stamp does.
type facts struct {
	id          int64
	starts      []digest
	startsErr   error
	peeked      bool
	head, whole *digest
	damaged     bool
	copyOf      *reader // had open a file that started with all of this one
	has         map[digest]bool
}

// disk answers the planner's questions for one look.
type disk struct {
	ctx    context.Context //nolint:containedctx // it lasts for one call, and the planner has none
	lines  lines.Config
	memory *Memory
	facts  map[stamp]*facts
	used   bool  // a file has been opened
	err    error // the first failure that is not the content's own. No answer counts after it.
}

func (d *disk) of(f *entry) *facts {
	if d.facts[f.stamp] == nil {
		d.facts[f.stamp] = &facts{has: map[digest]bool{}}
	}
	return d.facts[f.stamp]
}

// with opens f for use, and returns the errors that describe the file.
func (d *disk) with(f *entry, use func(*file) error) (err error) {
	if d.used = true; f.reader != nil {
		err = use(f.reader.file)
	} else if opened, openErr := f.open(); openErr != nil {
		err = openErr
	} else {
		err = errors.Join(use(opened), opened.Close())
	}
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, fs.ErrPermission):
		delete(d.facts, f.stamp) // it passes without a change of stamp
	case !errors.Is(err, unpack.ErrDamaged) && !errors.Is(err, lines.ErrUnreadable):
		d.err = cmp.Or(d.err, err)
	}
	return err
}

func (d *disk) id(f *entry) int64 {
	k := d.of(f)
	if k.id == 0 {
		_ = d.with(f, func(opened *file) error { // a hint may fail
			k.id = opened.id
			return nil
		})
	}
	return k.id
}

func (d *disk) starts(f *entry) ([]digest, error) {
	k := d.of(f)
	if !k.peeked {
		k.peeked, k.startsErr = true, d.with(f, func(opened *file) error {
			s := lines.NewScanner(opened.content(d.ctx), d.lines)
			for range 2 { // the first may be a header
				line, err := s.Next(true)
				if err != nil || line.Fault != nil { // a bad line may yet be mended
					return err
				}
				k.starts = append(k.starts, digest{line.Offset, checksum(line.Sum)})
			}
			return nil
		})
	}
	return k.starts, k.startsErr
}

// head covers at least headBytes after any hole of NULs at the file's start, or all of it if it is shorter.
func (d *disk) head(f *entry) digest {
	k := d.of(f)
	if k.head == nil {
		k.head = &digest{}
		_ = d.with(f, func(opened *file) (err error) { // a file that cannot be read is known by its stamp alone
			r, chunk := opened.content(d.ctx), make([]byte, chunkBytes)
			for inHole := true; inHole; {
				n, err := io.ReadFull(r, chunk)
				if k.head.add(chunk[:n]); err != nil {
					return unexpectedToEOF(err)
				}
				inHole = len(bytes.TrimLeft(chunk, "\x00")) == 0
			}
			return k.head.extend(r, k.head.Size+headBytes)
		})
	}
	return *k.head
}

func (d *disk) whole(f *entry) (digest, bool) {
	k := d.of(f)
	if k.whole == nil {
		k.whole = &digest{}
		k.damaged = nil != d.with(f, func(opened *file) error {
			_, err := io.Copy(k.whole, opened.content(d.ctx))
			return err
		})
	}
	return *k.whole, !k.damaged
}

func (d *disk) longest(f *entry, prefixes []digest) (longest digest) {
	k, last := d.of(f), prefixes[len(prefixes)-1]
	if last.Size > 0 && slices.ContainsFunc(prefixes, func(p digest) bool { _, asked := k.has[p]; return !asked }) {
		for _, p := range prefixes {
			k.has[p] = false
		}
		_ = d.with(f, func(opened *file) error { // what cannot be read is not known
			vouched, content := d.memory.vouches(d.ctx, opened, last), opened.content(d.ctx)
			var read digest
			for _, p := range prefixes {
				if !vouched {
					if err := read.extend(content, p.Size); err != nil || read != p {
						return err
					}
				}
				k.has[p] = true
			}
			return nil
		})
	}
	for _, p := range prefixes {
		if !k.has[p] {
			break
		}
		longest = p
	}
	return longest
}

func (d *disk) covers(f, part *entry, onlyHead bool) (covers bool) {
	k := d.of(part)
	if part.Size == 0 || f.reader != nil && k.copyOf == f.reader && f.intactTo >= k.whole.Size {
		return true
	}
	var read digest
	err := d.with(part, func(short *file) (partErr error) {
		_ = d.with(f, func(long *file) error { // what cannot be compared covers nothing
			ours, theirs, a, b := long.content(d.ctx), short.content(d.ctx), make([]byte, chunkBytes), make([]byte, chunkBytes)
			for partErr == nil && (!onlyHead || read.Size < headBytes) {
				var n int
				n, partErr = theirs.Read(b)
				if _, err := io.ReadFull(ours, a[:n]); err != nil || !bytes.Equal(a[:n], b[:n]) {
					return unexpectedToEOF(err)
				}
				read.add(b[:n])
			}
			covers = true
			return nil
		})
		return partErr
	})
	if covers && !onlyHead {
		if k.whole, k.damaged = &read, err != nil; read.Size > headBytes {
			k.copyOf = f.reader
		}
	}
	return covers
}

func unexpectedToEOF(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return io.EOF
	}
	return err
}
