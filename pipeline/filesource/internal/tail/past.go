package tail

import (
	"context"
	"io"
	"math"
	"time"
)

// Past is how far a log had come at one moment. A stream that begins later, as after a wait for its
// turn or for Kafka, leaves out no more than that. A nil Past stands for the moment of beginning.
type Past struct {
	live   stamp  // zero if there was no live file
	before int64  // a rotated file that was last written before this time was there already
	end    cursor // at the live file's end, if that is to be skipped and could be read
}

// NotePast returns how far the log has come.
func (c *Config) NotePast() *Past {
	p := &Past{live: stampAt(c.Path)}
	if p.before = p.live.modified; p.live == (stamp{}) {
		if all, _ := c.list(); len(all) > 0 { // what cannot be listed is sent
			p.before = all[len(all)-1].info.ModTime().UnixNano() + 1
		}
	}
	if !c.StartAtEnd {
		return p
	}
	if f, err := openFile(c.Path); err == nil {
		defer f.Close()
		end := cursor{ctx: context.Background(), file: f, offset: max(0, f.info.Size()-overlapBytes)}
		if _, err := io.ReadFull(&end, make([]byte, f.info.Size()-end.offset)); err == nil {
			p.end = end
		}
	}
	return p
}

// has reports whether all of a rotated file of s belongs to the past.
func (p *Past) has(s *survey, f *logFile) bool {
	if p == nil || s.live != nil && stampOf(s.live.info) == p.live {
		return true
	}
	// It may be the live file of that moment, from a compressor that keeps only whole seconds.
	mayBeLive := f.info.ModTime().Equal(time.Unix(0, p.live.modified).Truncate(time.Second))
	return !mayBeLive && f.info.ModTime().UnixNano() < p.before
}

// endIn returns the offset up to which the content of f belongs to the past.
func (p *Past) endIn(f *file) int64 {
	switch {
	case p == nil || f.compressed && stampOf(f.info) == p.live:
		return math.MaxInt64
	case f.compressed || p.end.file == nil || p.end.file.id != f.id || p.end.check(f) != nil:
		return 0
	}
	return p.end.offset
}
