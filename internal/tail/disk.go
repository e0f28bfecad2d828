package tail

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/tail/unpack"
)

// disk answers questions about the content of files, and reads as little as it can for that.
type disk struct {
	ctx   context.Context //nolint:containedctx // it lasts for one call, and the planner has none
	lines lines.Config
	err   error // the first failure that is not the content's own. No answer counts after it.
}

// recall gives the files of a listing what was learnt of them before, and adds the open files that are no longer listed.
func (d *disk) recall(l *listing, before listing) {
	files := byInode(l.named)
	for _, old := range before.all() {
		if i := slices.IndexFunc(files[old.Inode], old.isSameFile); i >= 0 {
			files[old.Inode][i].file = old.file
		} else if info, err := old.handle.Stat(); err == nil {
			f := newEntry(old.path, info)
			f.file, f.nameless = old.file, true
			l.nameless = append(l.nameless, f)
		} else {
			old.close() // if it is open at all, this is NFS's way to say that it is deleted
		}
	}
	for _, f := range l.all() {
		if f.id != 0 && f.seen != f.stamp && d.with(f, func() error { return nil }) != nil {
			f.close()
			f.file = &file{}
		}
	}
}

// with has f open during use.
func (d *disk) with(f *entry, use func() error) (err error) {
	if f.handle == nil {
		err = f.open(d.ctx)
		defer f.close()
	}
	if err == nil && f.seen != f.stamp {
		err = f.refresh()
	}
	if err == nil {
		err = use()
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrPermission) && !isUnreadable(err) {
		d.err = cmp.Or(d.err, err)
	}
	return err
}

func isUnreadable(err error) bool {
	return errors.Is(err, unpack.ErrDamaged) || errors.Is(err, lines.ErrUnreadable)
}

func (d *disk) id(f *entry) int64 {
	if f.id == 0 {
		_ = d.with(f, func() error { return nil }) // a hint may fail
	}
	return f.id
}

func (d *disk) starts(f *entry) ([]digest, error) {
	if f.startsErr != nil && !errors.Is(f.startsErr, fs.ErrPermission) && d.err == nil { // that passes without a change of stamp
		return f.starts, f.startsErr
	}
	var starts []digest
	err := d.with(f, func() error {
		for s := lines.NewScanner(f.content(0), d.lines, bannerBytes); len(starts) < 2; { // the first may be a header
			line, err := s.Next(true)
			if err != nil || line.Fault != nil { // a bad line may yet be mended
				return err
			}
			starts = append(starts, digestTo(line.Place))
		}
		return nil
	})
	if d.err == nil {
		f.starts, f.startsErr = starts, cmp.Or(err, errMore)
	}
	return starts, cmp.Or(err, errMore)
}

var errMore = errors.New("more of the file follows")

func (d *disk) prefix(f *entry, size int64) (read digest, err error) {
	if f.endErr != nil && f.end.Size < size {
		return f.end, f.endErr
	}
	for _, known := range f.sums {
		if known.Size == size || known.Size < size && known.Size > read.Size && f.canSeek() {
			read = known
		}
	}
	if read.Size != size {
		err = d.with(f, func() error {
			_, err := io.CopyN(&read, f.content(read.Size), size-read.Size)
			return err
		})
	}
	if err == nil {
		f.learn(read)
	} else if errors.Is(err, io.EOF) || isUnreadable(err) {
		f.end, f.endErr = read, err
	}
	return read, err
}
