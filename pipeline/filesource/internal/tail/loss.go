package tail

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// reportLoss returns loss as an error. Under AcceptLoss, once a rotation can no longer explain it,
// it logs and counts the loss instead.
func (r *Reader) reportLoss(loss error, overdue bool) error {
	if !overdue || !r.cfg.AcceptLoss {
		return loss
	}
	r.cfg.Logger.Error("going on after a loss", "error", loss.Error())
	if r.cfg.Events != nil {
		r.cfg.Events.Lost()
	}
	return nil
}

// handleMissingFile decides what follows when no file has the position's checksum. Reading goes
// on if no line is known to be lost and nothing suggests it, or if the loss is accepted.
func (r *Reader) handleMissingFile(ctx context.Context, s *survey, overdue bool, damage error) (own *logFile, rd *fileReader, err error) {
	n := r.pos.notes
	truncated := s.live != nil && s.live.hasID(n.file)
	var place lines.Place
	if truncated {
		own, place = r.findShorterCopy(ctx, s)
	}
	leftBehind := n.rotated == 1 || s.live == nil && r.cfg.Set != nil
	packed := r.findByTime(ctx, s)
	switch harmless := r.pos.Unread == 0 && damage == nil && (own != nil || len(s.unsent(nil)) == 0); {
	case packed != nil:
		if err := r.checkCounters(s, packed, overdue); err != nil {
			return nil, nil, err
		}
		own = nil
	case harmless && (truncated || leftBehind && overdue):
		r.cfg.Logger.Warn("a file was truncated or deleted after all that had been seen of it was sent; "+
			"lines that were written to it just before, or while pawl was down, are not sent", "file", r.cfg.Path, "line", r.pos.Line)
	case s.live == nil && r.cfg.Follow && !leftBehind && len(s.unsent(nil)) == 0:
		return nil, nil, r.cfg.errAbsent() // its disk may come back
	default:
		if err := r.reportLoss(r.errFileGone(s, damage), overdue); err != nil {
			return nil, nil, err
		}
	}
	if own == nil {
		r.nextRotation()
		switch {
		case len(s.unsent(nil)) > 0:
		case r.heldWasTruncated(ctx):
			r.setCurrent(r.takeHeld(), s.finished()) // the next try finds that its first lines are gone
			return nil, nil, errMoved
		case r.heldIsDisplaced(s):
			rd = r.takeHeld()
			return &logFile{path: r.cfg.Path, info: rd.file.info}, rd, nil
		}
		return r.find(ctx, s)
	}
	if rd, err = r.resume(ctx, own, place); rd == nil {
		return nil, nil, cmp.Or(err, errMoved)
	}
	r.pos.Place, r.waitedAt = place, nil
	return own, rd, nil
}

// findByTime finds the position's file if it was read to its end and has since been compressed
// in a way that cannot be read. It enters that file as finished.
func (r *Reader) findByTime(ctx context.Context, s *survey) *logFile {
	if r.pos.Unread != 0 || r.pos.notes.endModTime == 0 {
		return nil
	}
	for _, f := range s.unknown() {
		entry := finished{rotation: r.pos.Rotations, size: r.pos.Offset, sum: int64(r.pos.Sum), stamp: stampOf(f.info)}
		// To the nanosecond: the writer may have gone on in the second in which reading stopped.
		if entry.modified == r.pos.notes.endModTime && s.recognise(ctx, f, []finished{entry}) == 0 {
			f.finished = &entry
			return f
		}
	}
	return nil
}

// findShorterCopy finds the copy that copytruncate made before the last lines were read,
// and the last place that it is known to share with them.
func (r *Reader) findShorterCopy(ctx context.Context, s *survey) (own *logFile, shared lines.Place) {
	for _, f := range s.unsent(nil) {
		var read digest
		err := f.withOpen(func(opened *file) error {
			content := opened.content(ctx)
			for _, place := range append([]lines.Place{r.pos.notes.first()}, r.waitedAt...) {
				if place.Offset < read.size {
					continue
				}
				if err := read.extend(content, place.Offset); err != nil || read != (digest{place.Offset, place.Sum}) {
					return err
				}
				shared = place
			}
			return read.extend(content, r.pos.Offset)
		})
		if errors.Is(err, io.EOF) && shared.Line > 0 {
			return f, shared
		}
		shared = lines.Place{}
	}
	return nil, shared
}

// warnIfOnlyAlike warns when all that ties a file to the position is a first line, or
// nothing, and the position's own file may be gone.
func (r *Reader) warnIfOnlyAlike(s *survey, own *logFile, rd *fileReader) {
	n := r.pos.notes
	if n.file == 0 || r.pos.Line > n.firstLine {
		return
	}
	shrunk := !rd.file.compressed && rd.file.info.Size() < r.pos.Offset+r.pos.Unread
	sameFile, rotatedSince, olderRemains := rd.file.id == n.file, false, false
	for _, f := range s.rotated {
		rotatedSince = rotatedSince || f.finished == nil && !s.hasCopies && s.isOfLog(f, own) && f.info.ModTime().UnixNano() > n.liveModTime
		olderRemains = olderRemains || f.finished != nil && (!f.reread || f.finished.size > r.pos.Offset+lines.MaxEndingBytes)
	}
	// Rotation deletes the oldest file first, so if one that is older than the position remains, all later ones do.
	renamed, replaced := sameFile && own != s.live, !sameFile && own == s.live
	if shrunk || replaced || rotatedSince && !renamed && !olderRemains {
		r.cfg.Logger.Warn("the checkpoint covers no more than a first line, which does not tell files apart; "+
			"if its own file has been deleted, whatever else it had is not sent", "going_on_in", own.path)
	}
}

// checkCounters looks for a gap in the numbers between own and the next file.
// The gap is a loss if the numbers are surely counters, and otherwise a warning.
func (r *Reader) checkCounters(s *survey, own *logFile, overdue bool) error {
	if !own.counted {
		return nil
	}
	from, to, step := own.numbers[0], 0, -1 // logrotate counts down to the live file
	if next := s.after(own); next != nil && next.series == own.series {
		to = next.numbers[0]
	}
	if to > from {
		step = 1
	}
	present, certain := map[int]bool{}, false
	for _, f := range s.rotated {
		switch {
		case f.series != own.series:
		case f == own || f.finished == nil:
			present[f.numbers[0]], certain = true, certain || f.ordinal
		case (f.numbers[0]-from)*step > 0:
			return nil // an older file lies that way, so the numbers do not run that way
		}
	}
	for n := from; n != to; n += step {
		if present[n] {
			continue
		}
		if !certain {
			r.cfg.Logger.Warn("if the numbers of the rotated files are counters, and no hours or days, a file is gone and its lines are not sent",
				"after", own.path, "missing", n)
			return nil
		}
		return r.reportLoss(fmt.Errorf("%w: the rotated file numbered %d, which came after %s, is gone with all of its lines; "+
			"put it back under that number, or an empty file if it had none", ErrChanged, n, own.path), overdue)
	}
	return nil
}

func (r *Reader) errFileGone(s *survey, damage error) error {
	lost := "any lines that were written to it after that"
	if r.pos.Unread > 0 {
		lost = fmt.Sprintf("the rest of it, %d bytes or more", r.pos.Unread)
	}
	if len(s.unsent(nil)) > 0 {
		lost += ", and any file that was deleted after it"
	}
	what := "was replaced or edited"
	switch {
	case damage != nil:
		what = fmt.Sprintf("was rotated, and may be this one (%v)", damage)
	case s.live == nil:
		what = "is gone"
	case s.live.info.Size() < r.pos.Offset:
		what = "was truncated or replaced"
	}
	if r.pos.Line > 0 {
		what += fmt.Sprintf(", and no rotated file starts with the %d bytes that were sent, up to line %d", r.pos.Offset, r.pos.Line)
	} else {
		lost = fmt.Sprintf("all of it, %d bytes or more (if you only mended one of its first lines, nothing is lost: accept the loss once)", r.pos.Unread)
	}
	return fmt.Errorf("%w: %s %s. Not sent: %s. "+
		"If you have the old file, put it beside the new one under a name that is free, such as %s, or name the folder that it is in",
		ErrChanged, r.cfg.Path, what, lost, s.freeName())
}

// freeName returns a name for a rotated file that overwrites none, and is no counter.
func (s *survey) freeName() string {
	path := s.cfg.Path + ".old"
	for n := 1; stampAt(path) != (stamp{}); n++ {
		path = fmt.Sprintf("%s.0-%d", s.cfg.Path, n)
	}
	return path
}
