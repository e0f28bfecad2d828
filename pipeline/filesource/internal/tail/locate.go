package tail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// settleTime is how long a folder must stay the same to be taken as not in mid-rotation.
const settleTime = 50 * time.Millisecond

// locate finds the file that holds pos and returns a scanner that stands there.
// The checksum decides; among files that pass, the one with pos's inode wins,
// then the live one, then the oldest, which skips the least.
func locate(ctx context.Context, cfg Config, pos Position) (*file, *lines.Scanner, error) {
	live, liveErr := openFile(cfg.Path)
	if liveErr != nil && !errors.Is(liveErr, fs.ErrNotExist) {
		return nil, nil, liveErr
	}
	if pos == (Position{}) {
		if liveErr != nil {
			return nil, nil, liveErr
		}
		return live, scan(ctx, cfg, live), nil
	}

	var candidates []*file
	defer func() { closeFiles(candidates...) }()
	if live != nil {
		candidates = append(candidates, live)
	}
	rotated, err := openRotated(ctx, cfg.Path, pos.Offset)
	if err != nil && (live == nil || live.inode != pos.Inode) {
		return nil, nil, err
	}
	candidates = append(candidates, rotated...)
	if i := slices.IndexFunc(candidates, func(f *file) bool { return f.inode == pos.Inode }); i > 0 {
		f := candidates[i]
		candidates = slices.Insert(slices.Delete(candidates, i, i+1), 0, f)
	}

	for i, f := range candidates {
		if f.info.Size() < pos.Offset || pos.Offset == 0 && f != live && f.inode != pos.Inode {
			continue
		}
		scanner := scan(ctx, cfg, f)
		ok, err := scanner.Resume(pos.Place)
		if err != nil && !errors.Is(err, errRewritten) {
			return nil, nil, err
		}
		if ok {
			candidates[i] = nil
			return f, scanner, nil
		}
	}
	return nil, nil, errNoMatch(cfg.Path, live, pos)
}

func errNoMatch(path string, live *file, pos Position) error {
	what := fmt.Sprintf("was replaced or edited: its first %d bytes differ", pos.Offset)
	if live == nil {
		what = "is gone"
	} else if size := live.info.Size(); size < pos.Offset {
		what = fmt.Sprintf("was truncated or replaced: it has %d bytes, fewer than the %d that were read", size, pos.Offset)
	}
	return fmt.Errorf("%w (line %d): %s %s; put the old file back, or beside it uncompressed as %[3]s.1, or reset the stream to send this file from its start",
		ErrChanged, pos.Line, path, what)
}

func scan(ctx context.Context, cfg Config, f *file) *lines.Scanner {
	return lines.NewScanner(&cursor{ctx: ctx, file: f}, cfg.Lines)
}

// openRotated opens, oldest first, the rotated files that have at least size bytes.
func openRotated(ctx context.Context, path string, size int64) ([]*file, error) {
	return openSiblings(ctx, path, func(siblings []sibling) ([]sibling, error) {
		siblings = slices.DeleteFunc(siblings, func(s sibling) bool { return s.compressed || s.info.Size() < size })
		slices.SortStableFunc(siblings, byModTime)
		return siblings, nil
	})
}

// openSiblings opens the siblings that pick chooses. A rotation is a run of
// renames, so it starts again until the folder has stood still meanwhile.
func openSiblings(ctx context.Context, path string, pick func([]sibling) ([]sibling, error)) ([]*file, error) {
	for {
		before, err := listSiblings(path)
		if err != nil || len(before) == 0 {
			return nil, err
		}
		picked, pickErr := pick(slices.Clone(before))
		var files []*file
		for _, s := range picked {
			f, err := openFile(s.path)
			if err != nil {
				pickErr = err
				break
			}
			files = append(files, f)
		}

		var after []sibling
		if err = sleep(ctx, settleTime); err == nil {
			after, err = listSiblings(path)
		}
		still := slices.EqualFunc(before, after, func(a, b sibling) bool { return a.path == b.path && os.SameFile(a.info, b.info) })
		if still && pickErr == nil {
			return files, nil
		}
		closeFiles(files...)
		switch {
		case err != nil:
			return nil, err
		case still:
			return nil, pickErr
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
