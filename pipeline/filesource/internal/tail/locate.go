package tail

import (
	"cmp"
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

// found is the file that holds a position, with a scanner that stands there.
type found struct {
	file    *file
	scanner *lines.Scanner
	live    bool
	history history
}

// locate finds the file that holds pos. The checksum decides, and among files
// that pass, the order of openCandidates.
func locate(ctx context.Context, cfg Config, pos Position) (found, error) {
	// Listed first, so that all of these are older than live. Without a listing there is no history.
	earlier, _ := listSiblings(cfg.Path)
	live, err := openFile(cfg.Path)
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || pos == Position{}) {
		return found{}, err
	}
	candidates, err := openCandidates(ctx, cfg.Path, live, pos)
	defer func() { closeFiles(candidates...) }()
	if err != nil {
		return found{}, err
	}
	for i, f := range candidates {
		if f == nil || f.info.Size() < pos.Offset {
			continue
		}
		scanner := scan(ctx, cfg, f)
		ok, err := scanner.Resume(pos.Place)
		if err != nil && !errors.Is(err, errRewritten) {
			return found{}, err
		}
		if !ok {
			continue
		}
		candidates[i] = nil
		if live.is(f.info) {
			return found{f, scanner, true, historyBefore(f, earlier)}, nil
		}
		return found{f, scanner, false, recall(earlier, f, pos.Behind)}, nil
	}
	return found{}, errNoMatch(cfg.Path, live, pos)
}

// openCandidates returns the files that may hold pos, best first. Among them,
// even with an error, is live, which may be nil.
//
// Every file starts like a position at line 0, and many like one after a header.
// So live comes after the file that it may have been renamed or copied to.
func openCandidates(ctx context.Context, path string, live *file, pos Position) ([]*file, error) {
	if pos == (Position{}) {
		return []*file{live}, nil
	}
	var recent history // the siblings that have appeared or changed since pos was taken
	rotated, err := openSiblings(ctx, path, func(siblings []sibling) ([]sibling, error) {
		after := succession{modified: pos.Since, history: recall(siblings, live, pos.Behind)}
		recent = nil
		for _, s := range siblings {
			if pos.Since != 0 && s.info.Size() > 0 && !after.isBehind(s, nil, false) {
				recent = append(recent, s.info)
			}
		}
		if pos.Line == 0 { // no checksum would miss the file if it has been compressed
			if _, err := after.pick(siblings); err != nil {
				return nil, err
			}
		}
		siblings = slices.DeleteFunc(siblings, func(s sibling) bool { return s.compressed || s.info.Size() < pos.Offset || live.is(s.info) })
		slices.SortStableFunc(siblings, func(a, b sibling) int { return cmp.Or(byModTime(a, b), byName(a, b)) })
		return siblings, nil
	})
	if err != nil && (live == nil || live.inode != pos.Inode || !errors.Is(err, fs.ErrPermission)) {
		return []*file{live}, err
	}

	var renamed, copies, others []*file
	for _, f := range rotated {
		isRecent := slices.ContainsFunc(recent, f.is)
		switch {
		// At line 0 only the order of the recent files counts: an inode can be used again.
		case f.inode == pos.Inode && (pos.Line > 0 || len(copies) == 0):
			renamed = append(renamed, f)
		case isRecent && (live == nil || live.inode != pos.Inode && pos.Line == 0 || !live.continues(f)):
			copies = append(copies, f)
		case pos.Line > 0:
			others = append(others, f)
		default:
			closeFiles(f)
		}
	}
	return slices.Concat(renamed, copies, []*file{live}, others), nil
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
