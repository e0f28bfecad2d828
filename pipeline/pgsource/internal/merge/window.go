package merge

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Visibility says which transactions a query could see. The log has only the low 32 bits
// of their ids, which wrap around.
type Visibility struct {
	Next uint32 // the first that had not ended
	Open []uint32
}

// ParseVisibility parses a pg_snapshot, which is "xmin:xmax:open,open".
func ParseVisibility(text string) (v Visibility, _ error) {
	fields := strings.FieldsFunc(text, func(r rune) bool { return r == ':' || r == ',' })
	for _, field := range fields {
		xid, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return v, err
		}
		v.Open = append(v.Open, uint32(xid))
	}
	if len(fields) < 2 {
		return v, fmt.Errorf("%q is not a pg_snapshot", text)
	}
	return Visibility{Next: v.Open[1], Open: v.Open[2:]}, nil
}

// Sees reports whether the query saw a transaction that has committed.
func (v Visibility) Sees(xid uint32) bool {
	return int32(xid-v.Next) < 0 && !slices.Contains(v.Open, xid)
}

// These bound a window, whatever the size and the number of the transactions.
const (
	maxWindowBytes = 16 << 20
	touchOverhead  = 128
	maxUntracked   = 1 << 20
)

// Window holds the changes to one table that a chunk may have missed. It is opened between two
// transactions, as the reader starts. Shape stands for the table's columns at one moment.
type Window[Shape any] struct {
	xid      uint32 // of the transaction in hand
	tracking bool   // a chunk may have missed it

	touches []touch[Shape]
	size    int // of touches
	// untracked has the transactions that may have changed any row. A chunk that saw them
	// needs none of their keys, and any other must be read again.
	untracked []uint32
}

type touch[Shape any] struct {
	xid   uint32
	key   string
	shape Shape
}

// Begin opens a transaction. oldest is what the next chunk saw, or nil if it has not been read.
// What one chunk saw, later ones see too, so a backlog costs no memory.
//
// It reports false if the window is full. The reader must then start again, with a new window.
func (w *Window[Shape]) Begin(xid uint32, oldest *Visibility) (ok bool) {
	w.xid, w.tracking = xid, oldest == nil || !oldest.Sees(xid)
	return len(w.untracked) <= maxUntracked
}

// Touch notes that the transaction in hand has changed a key. If the keys have grown too
// large, it keeps only their transactions' ids.
func (w *Window[Shape]) Touch(key []byte, shape Shape) {
	if !w.tracking || w.lastUntrackedIs(w.xid) {
		return
	}
	w.touches = append(w.touches, touch[Shape]{w.xid, string(key), shape})
	if w.size += touchOverhead + len(key); w.size <= maxWindowBytes {
		return
	}
	for _, t := range w.touches {
		if !w.lastUntrackedIs(t.xid) {
			w.untracked = append(w.untracked, t.xid)
		}
	}
	w.touches, w.size = nil, 0
}

func (w *Window[Shape]) lastUntrackedIs(xid uint32) bool {
	return len(w.untracked) > 0 && w.untracked[len(w.untracked)-1] == xid
}

// Chunk is a run of a table's rows, as one query saw them.
type Chunk[Shape, Row any] struct {
	Saw Visibility
	// Fits reports whether keys of that shape can be compared with the chunk's.
	Fits func(Shape) bool
	// Rows yields each row after its key.
	Rows iter.Seq2[[]byte, Row]
}

// Send is called at a chunk's watermark, and sends the rows that the stream has not overtaken.
//
// It sends nothing, and reports false, if it cannot tell which those are. The reader must then
// start again from the last chunk that was sent. It must not do so sooner: beside a run of
// large transactions, each new reader would wait for the next one.
func Send[Shape, Row any](w *Window[Shape], c Chunk[Shape, Row], send func(key []byte, row Row) error) (sent bool, _ error) {
	if w.untracked = slices.DeleteFunc(w.untracked, c.Saw.Sees); len(w.untracked) > 0 {
		return false, nil
	}
	w.touches, w.size = slices.DeleteFunc(w.touches, func(t touch[Shape]) bool { return c.Saw.Sees(t.xid) }), 0
	overtaken := map[string]bool{}
	for _, t := range w.touches {
		if !c.Fits(t.shape) {
			return false, nil
		}
		overtaken[t.key], w.size = true, w.size+touchOverhead+len(t.key)
	}
	for key, row := range c.Rows {
		if overtaken[string(key)] {
			continue
		}
		if err := send(key, row); err != nil {
			return false, err
		}
	}
	return true, nil
}
