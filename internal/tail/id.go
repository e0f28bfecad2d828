package tail

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"

	"github.com/pawl/pawl/internal/tail/lines"
)

const originBytes = 6

// ID tells one line from every other, and is the same on a replay.
type ID struct {
	Rotations int64 // how many files with lines came before this one
	lines.Place
	Origin uint64 // drawn when the stream began; 0 for a line that version 1 may have sent
}

// NewOrigin returns an origin for a new stream.
func NewOrigin() uint64 { return 1 + rand.Uint64N(1<<(8*originBytes)-1) } //nolint:gosec // it is no secret

// String returns the ID's text, which is a position too.
func (id ID) String() string {
	if id.Origin == 0 {
		return fmt.Sprintf("v1:%d:%d:%d:%08x", id.Rotations, id.Line, id.Offset, id.Sum)
	}
	return fmt.Sprintf("v2:%d:%d:%d:%08x:%012x", id.Rotations, id.Line, id.Offset, id.Sum, id.Origin)
}

// IDFormatter gives the text of one ID after another. From a line to the next, few digits
// change, so it edits the last text in place.
type IDFormatter struct {
	last                    ID
	text, line, offset, sum []byte // the last three are parts of text
}

// Format returns the text of id, which is valid until the next call.
func (f *IDFormatter) Format(id *ID) []byte {
	if f.text != nil && id.Rotations == f.last.Rotations && id.Origin == f.last.Origin &&
		addDecimal(f.line, id.Line-f.last.Line) && addDecimal(f.offset, id.Offset-f.last.Offset) {
		f.last.Line, f.last.Offset = id.Line, id.Offset
		hex.Encode(f.sum, binary.BigEndian.AppendUint32(make([]byte, 0, 4), id.Sum))
		return f.text
	}
	f.last, f.text = *id, append(f.text[:0], id.String()...)
	fields := bytes.Split(f.text, []byte(":"))
	f.line, f.offset, f.sum = fields[2], fields[3], fields[4]
	return f.text
}

// addDecimal adds n to a number's digits. It fails if n is negative, or the sum needs more digits.
func addDecimal(digits []byte, n int64) bool {
	if n < 0 {
		return false
	}
	carry := uint64(n)
	for i := len(digits) - 1; i >= 0 && carry > 0; i-- {
		if digits[i], carry = digits[i]+byte(carry%10), carry/10; digits[i] > '9' {
			digits[i], carry = digits[i]-10, carry+1
		}
	}
	return carry == 0
}
