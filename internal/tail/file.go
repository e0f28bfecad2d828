package tail

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/pawl/pawl/internal/tail/unpack"
)

const (
	guardBytes = 1 << 10
	maxSums    = 128
	all        = math.MaxInt64 // of a file's content
)

var (
	errMoved      = errors.New("the log's files are being renamed or rewritten")
	errNotRegular = errors.New("not a regular file")
)

// stamp is what the file system says of a file. While it stays the same, so does the content.
type stamp struct {
	Size     int64   `json:"size"`
	Modified instant `json:"modified"`
	Inode    int64   `json:"inode"`
}

// stampOf takes the results of a Stat. It returns the zero stamp where there is no file to see.
func stampOf(info os.FileInfo, err error) stamp {
	if err != nil {
		return stamp{}
	}
	return stamp{info.Size(), instant(info.ModTime().UnixNano()), inodeOf(info)}
}

// file is what has been learnt of a file's content. It lasts from one listing to the next, through renames.
//
// The size alone would miss a file that was truncated and has grown again. So the first and the last bytes that
// were read guard the checksums: while the file has both, it has only grown.
type file struct {
	ctx    context.Context //nolint:containedctx // that of the handle's reads
	handle *os.File        // nil unless it is open
	id     int64           // see fileID

	seen               stamp // which the rest is about
	compressed, zipped bool
	first, last        []byte
	readTo             int64    // the end of last
	sums               []digest // of some of its prefixes
	end                digest   // all that can be read of it, and
	endErr             error    // why: nil until that is known, and io.EOF if it is whole
	starts             []digest
	startsErr          error // nil until they are known, and io.EOF if all is well
}

// open fails with errMoved if the name no longer has the file that was listed.
func (f *entry) open(ctx context.Context) error {
	handle, err := openShared(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return errMoved
	} else if err != nil {
		return err
	}
	info, err := handle.Stat()
	if err != nil || !os.SameFile(info, f.info) {
		return errors.Join(errMoved, handle.Close())
	}
	f.ctx, f.handle, f.id = ctx, handle, fileID(handle, info)
	return nil
}

func (f *file) close() {
	if f.handle != nil {
		_ = f.handle.Close() // only read from
		f.handle = nil
	}
}

// refresh keeps what still holds of an open file whose stamp has changed. A decompressor cannot start in the
// middle, and a writer may fill a hole, so in those cases nothing does.
func (f *entry) refresh() error {
	old, first := *f.file, make([]byte, guardBytes)
	n, err := f.handle.ReadAt(first, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	*f.file = file{ctx: old.ctx, handle: old.handle, id: old.id, seen: f.stamp, first: first[:n]}
	f.zipped = filepath.Ext(f.path) == ".zip" && string(first[:2]) == "PK" // by its name too, since a spreadsheet starts so
	f.compressed = f.zipped || unpack.IsCompressed(f.first)
	if f.canSeek() && bytes.HasPrefix(f.first, old.first) && len(bytes.Trim(old.last, "\x00")) > 0 && old.hasLast() {
		f.last, f.readTo, f.sums = old.last, old.readTo, old.sums
	}
	return nil
}

func (f *file) canSeek() bool { return !f.compressed && len(f.first) >= unpack.MagicBytes }

func (f *file) hasLast() bool {
	var now [guardBytes]byte
	n, _ := f.handle.ReadAt(now[:len(f.last)], f.readTo-int64(len(f.last))) // what cannot be read is not the same
	return bytes.Equal(now[:n], f.last)
}

// ReadAt fails with errMoved if the file has been rewritten. No read may start beyond those before it.
func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := f.handle.ReadAt(p, offset)
	if !f.hasLast() { // checked after the read, so that no byte of a later content gets out
		f.seen = stamp{}
		return 0, errMoved
	}
	if gained := offset + int64(n) - f.readTo; gained > 0 {
		f.last, f.readTo = append(f.last, p[n-int(min(gained, guardBytes)):n]...), f.readTo+gained
		f.last = f.last[:copy(f.last, f.last[max(0, len(f.last)-guardBytes):])]
	}
	return n, err
}

// content reads an open file, decompressed. from must be 0 unless the file can seek.
func (f *file) content(from int64) io.Reader {
	switch raw := io.NewSectionReader(f, from, all-from); {
	case f.canSeek():
		return raw
	case f.zipped:
		return unpack.NewZipReader(f.handle, f.seen.Size)
	default:
		return unpack.NewReader(raw)
	}
}

// learn notes a prefix that has been read or asked for. The one that has been of no use for longest makes room.
func (f *file) learn(prefix digest) {
	f.sums = slices.DeleteFunc(f.sums, func(known digest) bool { return known == prefix })
	f.sums = append(f.sums[max(0, len(f.sums)-maxSums):], prefix)
}
