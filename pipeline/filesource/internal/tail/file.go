package tail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

// overlapBytes is how much of what it has already read a cursor reads again.
const overlapBytes = 1024

var errRewritten = errors.New("the file was truncated or rewritten while it was being read")

// file is an open regular file, which stays the same file through renames.
type file struct {
	*os.File
	info  os.FileInfo // as it was when opened
	inode uint64
	end   []byte // its last bytes when opened
}

func openFile(path string) (*file, error) {
	// Opening a named pipe would block, so look first.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%w: %s is not a regular file", ErrChanged, path)
	}
	f, err := openShared(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	end := make([]byte, min(info.Size(), overlapBytes))
	if _, err := f.ReadAt(end, info.Size()-int64(len(end))); err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, f.Close())
	}
	return &file{File: f, info: info, inode: inodeOf(f, info), end: end}, nil
}

// is reports whether info describes f, which may be nil.
func (f *file) is(info os.FileInfo) bool { return f != nil && os.SameFile(f.info, info) }

// continues reports whether f has, at the same place, the bytes with which other ended.
func (f *file) continues(other *file) bool {
	c := cursor{file: f}
	return c.expect(other.end, other.info.Size()) == nil
}

func closeFiles(files ...*file) {
	for _, f := range files {
		if f != nil {
			_ = f.Close() // only read from
		}
	}
}

// cursor reads a file from its start, and fails with errRewritten if the bytes
// just behind it change. The size alone would miss a file that was truncated
// and has grown again. The first read has nothing behind it, and checks instead
// that the file has not been truncated since it was opened.
type cursor struct {
	ctx     context.Context //nolint:containedctx // io.Reader has no place for it
	file    *file
	offset  int64
	behind  []byte // the last bytes before offset
	scratch [overlapBytes]byte
}

func (c *cursor) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	n, readErr := c.file.ReadAt(p, c.offset)

	// Checked after the read, so that no byte of a later content gets out.
	want, end := c.behind, c.offset
	if c.offset == 0 {
		want, end = c.file.end, c.file.info.Size()
	}
	if err := c.expect(want, end); err != nil {
		return 0, err
	}

	c.offset += int64(n)
	c.behind = append(c.behind, p[max(0, n-overlapBytes):n]...)
	c.behind = c.behind[:copy(c.behind, c.behind[max(0, len(c.behind)-overlapBytes):])]
	return n, readErr
}

// expect fails with errRewritten unless the bytes before end are want.
func (c *cursor) expect(want []byte, end int64) error {
	got := c.scratch[:len(want)]
	n, err := c.file.ReadAt(got, end-int64(len(got)))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(got[:n], want) {
		return errRewritten
	}
	return nil
}
