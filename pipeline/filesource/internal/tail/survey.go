package tail

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// errMoved says that a rotation is under way, and that another look will do.
var errMoved = errors.New("the log's files are being renamed")

// logFile is the live file, or one that is named after it.
type logFile struct {
	name
	path string
	info os.FileInfo

	finished *finished // the checkpoint's entry for it, with its present stamp
	reread   bool      // it was recognised by its content, since its stamp had changed
	grown    bool      // more has been written to it since it was finished
	ignored  bool      // it has no line, or none that another file does not have
}

func (f *logFile) open() (*file, error) {
	opened, err := openFile(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, errMoved
	case err == nil && !opened.is(f.info):
		_ = opened.Close()
		return nil, errMoved
	}
	return opened, err
}

// withOpen opens the file, calls use, and closes it.
func (f *logFile) withOpen(use func(*file) error) error {
	opened, err := f.open()
	if err != nil {
		return err
	}
	defer opened.Close()
	return use(opened)
}

// survey is the log's files at one moment, sorted into those that are finished and those
// that are not. The one rule is that a file is sent unless its content is known.
type survey struct {
	cfg     *Config
	live    *logFile   // nil if there is none
	rotated []*logFile // oldest first

	hasCopies bool // some are ignored as copies of the live file
}

// newSurvey lists the log's files, and recognises those that known describes. It leaves
// alone current, which may be nil.
func newSurvey(ctx context.Context, cfg *Config, known []finished, current *file) (*survey, error) {
	s, err := listFiles(cfg)
	if err != nil {
		return nil, err
	}
	missing := slices.Clone(known)
	var changed []*logFile
	for _, f := range s.rotated {
		i := slices.IndexFunc(missing, func(e finished) bool { return e.stamp == stampOf(f.info) })
		switch {
		case f.info.Size() == 0 || current.is(f.info):
			f.ignored = true
		case i >= 0:
			entry := missing[i]
			f.finished, missing = &entry, slices.Delete(missing, i, i+1)
		default:
			changed = append(changed, f)
		}
	}
	// An entry stands for one file, so a new file is sent even if an old one is just like it.
	slices.SortStableFunc(missing, func(a, b finished) int { return cmp.Compare(a.size, b.size) })
	for _, f := range changed {
		if i := s.recognise(ctx, f, missing); i >= 0 {
			entry := missing[i]
			if !f.grown {
				entry.stamp = stampOf(f.info)
			}
			f.finished, f.reread, missing = &entry, true, slices.Delete(missing, i, i+1)
		}
	}

	again, err := listFiles(cfg)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	if !sameFile(s.live, again.live) || !slices.EqualFunc(s.rotated, again.rotated, sameFile) {
		return nil, errMoved
	}
	return s, nil
}

func listFiles(cfg *Config) (s *survey, err error) {
	s = &survey{cfg: cfg}
	switch info, err := os.Stat(cfg.Path); {
	case err == nil:
		s.live = &logFile{path: cfg.Path, info: info}
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	s.rotated, err = cfg.list()
	if errors.Is(err, fs.ErrPermission) && s.live != nil && len(cfg.Folders) == 0 {
		return s, nil // some folders let a user open a file and not list the others
	}
	s.rotated = slices.DeleteFunc(s.rotated, func(f *logFile) bool { return s.live != nil && os.SameFile(f.info, s.live.info) })
	return s, err
}

func sameFile(a, b *logFile) bool {
	return a == b || a != nil && b != nil && a.path == b.path && os.SameFile(a.info, b.info)
}

// recognise returns the index of f's entry among missing, which is sorted by size, or -1.
func (s *survey) recognise(ctx context.Context, f *logFile, missing []finished) int {
	err := f.withOpen(func(opened *file) error {
		rd := newFileReader(ctx, s.cfg, opened, 0)
		rd.final = true
		_, err := rd.next(ctx)
		return err
	})
	if f.ignored = errors.Is(err, io.EOF) || s.isBeingCompressed(ctx, f, err != nil); f.ignored {
		return -1
	}
	if errors.Is(err, lines.ErrUnreadable) || errors.Is(err, fs.ErrPermission) {
		// Its content cannot be had, as with xz. Compressors keep the time, some only to the second.
		modified := f.info.ModTime().UnixNano()
		return slices.IndexFunc(missing, func(e finished) bool {
			return modified == e.modified || modified == e.modified-e.modified%int64(time.Second)
		})
	}
	found := -1
	_ = f.withOpen(func(opened *file) error { // what cannot be read is not known
		found, f.grown = matchContent(ctx, opened, missing)
		return nil
	})
	return found
}

// isBeingCompressed reports whether f is made of a file that is still there.
func (s *survey) isBeingCompressed(ctx context.Context, f *logFile, unreadable bool) bool {
	all := append(slices.Clip(s.rotated), s.live)
	i := slices.IndexFunc(all, func(plain *logFile) bool {
		return plain != nil && plain != f && plain.path == withoutCompression(f.path)
	})
	if i < 0 || unreadable {
		return i >= 0
	}
	var head []byte
	_ = f.withOpen(func(opened *file) error {
		head, _ = io.ReadAll(io.LimitReader(opened.content(ctx), headBytes)) // it may well be cut short
		return nil
	})
	alike := true // if the other is gone already, the survey starts again
	_ = all[i].withOpen(func(plain *file) error {
		_, alike = plain.startsWith(ctx, bytes.NewReader(head))
		return nil
	})
	return alike
}

// matchContent reads f once at most, to compare it with entries that are sorted by size.
func matchContent(ctx context.Context, f *file, entries []finished) (index int, grown bool) {
	now, content := stampOf(f.info), bufio.NewReader(f.content(ctx))
	var head, read digest
	index = -1
	for i, e := range entries {
		want, appended := digest{e.size, uint32(e.sum)}, e.inode == now.inode && e.diskSize != now.diskSize
		if e.rotation == notSent {
			if head.size == 0 {
				head, _ = f.head(ctx) // a part of it matches nothing
			}
			if head == want && head.size > 0 && !appended {
				return i, false
			}
			continue
		}
		if !f.compressed && now.diskSize != e.size && !appended || read.extend(content, e.size) != nil || read != want {
			continue
		}
		switch _, err := content.Peek(1); {
		case errors.Is(err, io.EOF):
			return i, false
		case appended: // in another file, this beginning could be a header
			index, grown = i, true
		}
	}
	return index, grown
}

// skip enters f as a file that is not to be sent.
func (f *logFile) skip(ctx context.Context) {
	var head digest
	_ = f.withOpen(func(opened *file) (err error) { // if it cannot be read, it is known by its stamp alone
		head, err = opened.head(ctx)
		return err
	})
	f.finished = &finished{rotation: notSent, size: head.size, sum: int64(head.sum), stamp: stampOf(f.info)}
}

// finished returns the entries of the finished files that still exist.
func (s *survey) finished() (entries []finished) {
	for _, f := range s.rotated {
		if f.finished != nil {
			entries = append(entries, *f.finished)
		}
	}
	return entries
}

// unknown returns the rotated files with lines that have no entry, oldest first.
func (s *survey) unknown() []*logFile {
	return slices.DeleteFunc(slices.Clone(s.rotated), func(f *logFile) bool { return f.finished != nil || f.ignored })
}

// unsent returns the unknown files that belong to the log, but for own, which may be nil.
func (s *survey) unsent(own *logFile) []*logFile {
	return slices.DeleteFunc(s.unknown(), func(f *logFile) bool { return f == own || !s.isOfLog(f, own) })
}

// after returns the file to read after own, or nil if there is none.
func (s *survey) after(own *logFile) *logFile {
	if unsent := s.unsent(own); len(unsent) > 0 {
		return unsent[0]
	}
	return s.live
}

// isOfLog reports whether f is the log's. A lookalike is, once the log's own lines have
// been found under such a name.
func (s *survey) isOfLog(f, own *logFile) bool {
	return !f.lookalike || s.cfg.wants(f.path) || f.series != "" && slices.ContainsFunc(s.rotated, func(other *logFile) bool {
		return other.series == f.series && (other == own || other.finished != nil && other.finished.rotation != notSent)
	})
}

func (s *survey) isGone(own *logFile) bool {
	return s.live == nil && !slices.ContainsFunc(s.rotated, func(f *logFile) bool {
		return s.isOfLog(f, own) || withoutCompression(f.path) == s.cfg.Path
	})
}
