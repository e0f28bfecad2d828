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
	return &file{File: f, info: info, inode: inodeOf(f, info)}, nil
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
// and has grown again.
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
	again := c.scratch[:len(c.behind)]
	m, err := c.file.ReadAt(again, c.offset-int64(len(again)))
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	if !bytes.Equal(again[:m], c.behind) {
		return 0, errRewritten
	}

	c.offset += int64(n)
	c.behind = append(c.behind, p[max(0, n-overlapBytes):n]...)
	c.behind = c.behind[:copy(c.behind, c.behind[max(0, len(c.behind)-overlapBytes):])]
	return n, readErr
}
