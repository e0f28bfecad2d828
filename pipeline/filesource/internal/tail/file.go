package tail

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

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
	errMoved      = errors.New("the log's files are being renamed")
	errRewritten  = errors.New("the file was truncated or rewritten while it was being read")
	errNotRegular = errors.New("not a regular file")
)

// stamp is what the file system says of a file. While it stays the same, so does the
// content, which spares reading it.
type stamp struct {
	Size     int64   `json:"size"`
	Modified instant `json:"modified"`
	Inode    int64   `json:"inode"`
}

func stampOf(info os.FileInfo) stamp {
	return stamp{info.Size(), instant(info.ModTime().UnixNano()), inodeOf(info)}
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
	info               os.FileInfo // as it was when opened
	id                 int64
	magic              [unpack.MagicBytes]byte
	compressed, zipped bool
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
	zipped := filepath.Ext(path) == ".zip" && string(magic[:2]) == "PK" // by its name too, since a spreadsheet starts so
	return &file{File: f, info: info, id: fileID(f, info), magic: magic, compressed: zipped || unpack.IsCompressed(magic[:]), zipped: zipped}, nil
}

// open fails with errMoved if the name no longer has the file that was listed.
func (f *entry) open() (*file, error) {
	opened, err := openFile(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errMoved
	case err == nil && !os.SameFile(opened.info, f.info):
		_ = opened.Close()
		return nil, errMoved
	}
	return opened, err
}

// content reads the file from its start, decompressed.
func (f *file) content(ctx context.Context) io.Reader { return f.decode(&cursor{ctx: ctx, file: f}) }

func (f *file) decode(c *cursor) io.Reader {
	if f.zipped {
		return unpack.NewZipReader(f, f.info.Size())
	}
	if f.compressed {
		return unpack.NewReader(c)
	}
	return c
}

// digest is the length and the checksum of the first bytes of a file's content.
type digest struct {
	Size int64    `json:"bytes"`
	Sum  checksum `json:"crc"`
}

func (d *digest) add(b []byte) {
	d.Size, d.Sum = d.Size+int64(len(b)), checksum(lines.Sum(uint32(d.Sum), b))
}

func (d *digest) Write(b []byte) (int, error) {
	d.add(b)
	return len(b), nil
}

// extend reads on from r until d covers size bytes. It returns io.EOF if there are fewer.
func (d *digest) extend(r io.Reader, size int64) error {
	_, err := io.CopyN(d, r, size-d.Size)
	return err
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
