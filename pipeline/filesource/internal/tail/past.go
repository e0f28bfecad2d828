package tail

import (
	"context"
	"time"
)

// Past says what a new stream leaves out. The zero value leaves out the rotated files that are there when it begins.
type Past struct {
	// Keep, if set, says which rotated files are sent all the same.
	Keep func(path string) bool
	// StartAtEnd leaves out the live file's lines too.
	StartAtEnd bool

	table *table // of an earlier moment, or nil
}

// NotePast makes this the moment at which the stream begins. One that is run later, after a wait for its
// turn or for Kafka, then leaves out no more than it would now.
func (c *Config) NotePast(ctx context.Context) {
	l := newLog(c.quietly(), &table{})
	defer l.close()
	for range 3 { // a rotation that is under way passes quickly
		if l.look(ctx) != nil {
			continue
		}
		c.Past.table = l.table.clone()
		c.Past.table.seen = time.Time{}
		for i := range c.Past.table.rows {
			// Another process may send these files meanwhile, so one that is gone is no proof of a loss.
			r := &c.Past.table.rows[i]
			r.watch, r.Unread, r.Live = watch{}, 0, false
		}
		return
	}
}

func (t *table) isNew() bool { return t.Folders == 0 && len(t.rows) == 0 }

// leaveOut marks the past in the first table of a stream. Whatever is added to those files later is sent.
func (p Past) leaveOut(t *table, files listing, c contents) {
	if files.live != nil {
		t.Began = files.live.Modified
	}
	for i := range t.rows {
		switch r := &t.rows[i]; {
		case r.Live && p.StartAtEnd:
			r.Known, r.Starts, r.From, r.Unread = c.head(r.file), nil, r.Size, 0
			if r.file.packed {
				whole, _ := c.whole(r.file)
				r.From = whole.Size
			}
		case !r.Live && (p.Keep == nil || !p.Keep(r.file.path)):
			r.finish(c.head(r.file), true)
		}
	}
	t.forgetOldest()
}
