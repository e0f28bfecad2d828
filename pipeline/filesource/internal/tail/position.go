package tail

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

const positionVersion = "v1"

// ErrBadPosition is returned for text that is not a position of this version.
var ErrBadPosition = errors.New("the checkpoint is not a file position of the form v1:ROTATIONS:LINE:OFFSET:CRC[:INODE:SINCE:BEHIND]" +
	" (was it set by hand, or by a newer pawl?)")

// Position is a place in a series of rotated files. Its text is a stored
// format: change it only under a new version, and keep reading this one.
type Position struct {
	Rotations int64 // how many files came before this one
	lines.Place
	Hints
}

// Hints tell a position's file from the rotated ones around it. None of them has
// to match, so a position stays valid when its files are copied or restored.
// Without them, more files are in doubt and are sent again.
type Hints struct {
	Inode  uint64 // chooses among files that all have the right content
	Since  int64  // the live file's modification time when it was last opened, in Unix nanoseconds
	Behind uint32 // the digest of the rotated files that need no reading
}

// AppendID appends the position without its hints. The result is a position
// too, and is the same on every replay, wherever the file lies.
func (p Position) AppendID(b []byte) []byte {
	b = append(b, positionVersion+":"...)
	b = append(strconv.AppendInt(b, p.Rotations, 10), ':')
	b = append(strconv.AppendInt(b, p.Line, 10), ':')
	b = append(strconv.AppendInt(b, p.Offset, 10), ':')
	var sum [4]byte
	binary.BigEndian.PutUint32(sum[:], p.Sum)
	return hex.AppendEncode(b, sum[:])
}

func (p Position) String() string {
	b := p.AppendID(make([]byte, 0, 128))
	if p.Hints != (Hints{}) {
		b = strconv.AppendUint(append(b, ':'), p.Inode, 10)
		b = strconv.AppendInt(append(b, ':'), p.Since, 10)
		b = strconv.AppendUint(append(b, ':'), uint64(p.Behind), 16)
	}
	return string(b)
}

// ParsePosition is the inverse of String. Empty text is the start.
func ParsePosition(text string) (Position, error) {
	if text == "" {
		return Position{}, nil
	}
	fields := strings.Split(text, ":")
	if len(fields) < 5 {
		return Position{}, ErrBadPosition
	}
	// Errors show in the comparison below, as does every spelling but ours.
	var p Position
	p.Rotations, _ = strconv.ParseInt(fields[1], 10, 64)
	p.Line, _ = strconv.ParseInt(fields[2], 10, 64)
	p.Offset, _ = strconv.ParseInt(fields[3], 10, 64)
	sum, _ := strconv.ParseUint(fields[4], 16, 32)
	p.Sum = uint32(sum)
	if len(fields) > 7 {
		p.Inode, _ = strconv.ParseUint(fields[5], 10, 64)
		p.Since, _ = strconv.ParseInt(fields[6], 10, 64)
		behind, _ := strconv.ParseUint(fields[7], 16, 32)
		p.Behind = uint32(behind)
	}
	if p.String() != text || p.Rotations < 0 || p.Line < 0 || p.Offset < p.Line || p.Line == 0 && p.Place != (lines.Place{}) {
		return Position{}, ErrBadPosition
	}
	return p, nil
}
