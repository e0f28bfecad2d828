package tail

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/unpack"
)

const (
	// overlapBytes is how much of what it has already read a cursor reads again.
	overlapBytes = 1 << 10
	// headBytes is how much of their start the files of a log may have in common.
	headBytes  = 64 << 10
	chunkBytes = 32 << 10
)

var (
	errRewritten  = errors.New("the file was truncated or rewritten while it was being read")
	errNotRegular = errors.New("not a regular file")
)

// stamp is what the file system says of a file. While it stays the same, so does the
// content, which spares reading it.
type stamp struct{ diskSize, modified, inode int64 }

func stampOf(info os.FileInfo) stamp {
	return stamp{info.Size(), info.ModTime().UnixNano(), inodeOf(info)}
}

// stampAt returns the zero stamp where there is no file to see.
func stampAt(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}
	}
	return stampOf(info)
}

// file is an open regular file, which stays the same file through renames.
type file struct {
	*os.File
	info       os.FileInfo // as it was when opened
	id         int64
	compressed bool
}

func openFile(path string) (*file, error) {
	f, err := openShared(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = &fs.PathError{Op: "open", Path: path, Err: errNotRegular}
	}
	var magic [unpack.MagicBytes]byte
	if err == nil {
		_, err = f.ReadAt(magic[:], 0)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		_ = f.Close()
		return nil, err
	}
	return &file{File: f, info: info, id: fileID(f, info), compressed: unpack.IsCompressed(magic[:])}, nil
}

// is reports whether info describes f, which may be nil.
func (f *file) is(info os.FileInfo) bool { return f != nil && os.SameFile(f.info, info) }

// content reads the file from its start, decompressed.
func (f *file) content(ctx context.Context) io.Reader { return f.decode(&cursor{ctx: ctx, file: f}) }

func (f *file) decode(c *cursor) io.Reader {
	if f.compressed {
		return unpack.NewReader(c)
	}
	return c
}

// startsWith reports whether f begins with what r holds, and returns the checksum of that.
func (f *file) startsWith(ctx context.Context, r io.Reader) (digest, bool) {
	own, theirs, ours := f.content(ctx), make([]byte, chunkBytes), make([]byte, chunkBytes)
	var d digest
	for {
		n, err := r.Read(theirs)
		if _, ownErr := io.ReadFull(own, ours[:n]); ownErr != nil || !bytes.Equal(theirs[:n], ours[:n]) {
			return d, false
		}
		d.add(theirs[:n])
		if err != nil {
			return d, errors.Is(err, io.EOF)
		}
	}
}

// hasBytesUpTo reports whether f has the bytes before place.
func (f *file) hasBytesUpTo(ctx context.Context, place lines.Place) (bool, error) {
	var d digest
	if err := d.extend(f.content(ctx), place.Offset); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return d == digest{place.Offset, place.Sum}, nil
}

// digest is the length and the checksum of the first bytes of a file's content.
type digest struct {
	size int64
	sum  uint32
}

func (d *digest) add(b []byte) { d.size, d.sum = d.size+int64(len(b)), lines.Sum(d.sum, b) }

func (d *digest) Write(b []byte) (int, error) {
	d.add(b)
	return len(b), nil
}

// extend reads on from r until d covers size bytes. It returns io.EOF if there are fewer.
func (d *digest) extend(r io.Reader, size int64) error {
	_, err := io.CopyN(d, r, size-d.size)
	return err
}

// head returns the digest of at least headBytes after any hole of NULs at f's start, or
// of all of f if it is shorter.
func (f *file) head(ctx context.Context) (d digest, err error) {
	r, chunk := f.content(ctx), make([]byte, chunkBytes)
	for inHole := true; inHole && err == nil; {
		var n int
		n, err = io.ReadFull(r, chunk)
		d.add(chunk[:n])
		inHole = len(bytes.TrimLeft(chunk[:n], "\x00")) == 0
	}
	if err == nil {
		err = d.extend(r, d.size+headBytes)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return d, err
}

// cursor reads a file, and fails with errRewritten if the bytes just behind it change.
// The size alone would miss a file that was truncated and has grown again.
type cursor struct {
	ctx     context.Context //nolint:containedctx // io.Reader has no place for it
	file    *file
	offset  int64
	overlap []byte // the last bytes before offset
	size    int64  // the largest that the file has been seen to have
}

func (c *cursor) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	n, readErr := c.file.ReadAt(p, c.offset)
	// Checked after the read, so that no byte of a later content gets out.
	if err := c.check(c.file); err != nil {
		return 0, err
	}
	c.offset += int64(n)
	c.overlap = append(c.overlap, p[max(0, n-overlapBytes):n]...)
	c.overlap = c.overlap[:copy(c.overlap, c.overlap[max(0, len(c.overlap)-overlapBytes):])]
	if c.size = max(c.size, c.offset); n == len(p) {
		if info, err := c.file.Stat(); err == nil {
			c.size = max(c.size, info.Size())
		}
	}
	return n, readErr
}

// check fails with errRewritten unless f has the bytes that lie behind the cursor.
func (c *cursor) check(f *file) error {
	var scratch [overlapBytes]byte
	n, err := f.ReadAt(scratch[:len(c.overlap)], c.offset-int64(len(c.overlap)))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(scratch[:n], c.overlap) {
		return errRewritten
	}
	return nil
}
