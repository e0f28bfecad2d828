package tail

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

// ErrBadPosition is returned for text that is not a position of a known version.
var ErrBadPosition = errors.New("the checkpoint is not a file position, such as a record's pawl-position header" +
	" (was it set by hand, or by a newer pawl?)")

// unknown is Position.Unread where the position does not say.
const unknown = -1

// Position is a place in a log. Its text is a stored format: change it only under a
// new version, and keep reading the earlier ones.
type Position struct {
	ID
	Unread int64 // the bytes of its file that were known to follow
	notes  *notes
}

// notes is what a checkpoint has beyond a line's ID. Positions share it, so it is
// never changed in place. All of its fields are numbers, for the sake of the format.
type notes struct {
	originFrom int64 // the first rotation whose lines have the origin in their IDs
	startAt    int64 // the stream began at this offset of its first file
	folders    int64 // a digest of the folders that finished covers; 0 if it is no full list

	file        int64 // the fileID of the position's file
	rotated     int64 // 1 once that file has lost the log's name
	liveModTime int64 // the live file's modification time when reading came to it
	// The Place of the file's first line. At line 0 it is that of the lines which were seen
	// ahead, and tells the file from any other that takes its name.
	firstLine, firstBytes, firstSum int64
	// endModTime is the file's time when all of it had last been read, or 0. It tells the file once
	// its content cannot be read.
	endModTime int64

	finished []finished
	text     string
}

// finished is a rotated file that needs no reading.
type finished struct {
	rotation  int64 // in the IDs of its lines, or notSent
	size, sum int64 // of its content, or only of its head if it was not sent
	stamp
}

// notSent marks a file that is older than the stream, or was given up as lost.
const notSent = -1

func (n *notes) fields() []*int64 {
	return []*int64{&n.originFrom, &n.startAt, &n.folders, &n.file, &n.rotated, &n.liveModTime, &n.firstLine, &n.firstBytes, &n.firstSum, &n.endModTime}
}

func (f *finished) fields() []*int64 {
	return []*int64{&f.rotation, &f.size, &f.sum, &f.diskSize, &f.modified, &f.inode}
}

func (n *notes) first() lines.Place {
	return lines.Place{Line: n.firstLine, Offset: n.firstBytes, Sum: uint32(n.firstSum)}
}

func (n *notes) setFirst(p lines.Place) {
	n.firstLine, n.firstBytes, n.firstSum = p.Line, p.Offset, int64(p.Sum)
}

// known returns the start that the position's file is known to have.
func (p *Position) known() lines.Place {
	if p.Line == 0 && p.Unread > 0 {
		return p.notes.first()
	}
	return p.Place
}

// ForgetLinesAhead forgets what was seen of the lines after the position, so that a later
// Reader accepts the file once the next line has been edited.
func (p *Position) ForgetLinesAhead() {
	if p.Line == 0 && p.notes != nil {
		p.note(func(n *notes) { n.setFirst(lines.Place{}) })
	}
}

// note changes a copy of the position's notes.
func (p *Position) note(change func(*notes)) {
	n := *p.notes
	change(&n)
	b := bytes.TrimSuffix(appendNumbers(nil, n.fields()), []byte(".0")) // the last is optional
	for i := range n.finished {
		b = appendNumbers(b, n.finished[i].fields())
	}
	n.text, p.notes = string(b), &n
}

// noteRotated notes whether the position's file has lost the log's name.
func (p *Position) noteRotated(is bool) {
	if is != (p.notes.rotated == 1) {
		p.note(func(n *notes) { n.rotated = 1 - n.rotated })
	}
}

// originOf returns the origin in the IDs of the lines in the stream's file with this number.
func (p *Position) originOf(rotation int64) uint64 {
	if rotation < p.notes.originFrom {
		return 0
	}
	return p.Origin
}

// LastLine returns the ID of the line that the position is at the end of.
func (p Position) LastLine() ID { return ID{p.Rotations, p.Place, p.originOf(p.Rotations)} }

func (p Position) String() string {
	if p.notes == nil || p.notes.text == "" {
		return p.ID.String()
	}
	return p.ID.String() + ":" + strconv.FormatInt(p.Unread, 10) + p.notes.text
}

func appendNumbers(b []byte, numbers []*int64) []byte {
	separator := byte(':')
	for _, n := range numbers {
		b, separator = strconv.AppendInt(append(b, separator), *n, 36), '.'
	}
	return b
}

func parseNumbers(text string, numbers []*int64) {
	for i, digits := range strings.SplitN(text, ".", len(numbers)) {
		*numbers[i], _ = strconv.ParseInt(digits, 36, 64)
	}
}

// ParsePosition is the inverse of String, and reads version 1 too. Empty text is the
// start, which is the zero Position.
func ParsePosition(text string) (Position, error) {
	if text == "" {
		return Position{}, nil
	}
	fields := strings.Split(text, ":")
	if len(fields) < 5 {
		return Position{}, ErrBadPosition
	}
	// Errors show in the comparison below, as does every spelling but ours.
	p := Position{Unread: unknown, notes: &notes{}}
	p.Rotations, _ = strconv.ParseInt(fields[1], 10, 64)
	p.Line, _ = strconv.ParseInt(fields[2], 10, 64)
	p.Offset, _ = strconv.ParseInt(fields[3], 10, 64)
	sum, _ := strconv.ParseUint(fields[4], 16, 32)
	p.Sum = uint32(sum)

	hints := ""
	switch rest := fields[5:]; {
	case fields[0] == "v1" && len(rest) == 3:
		hints = p.parseHints(rest)
	case fields[0] == "v2" && len(rest) > 0:
		p.Origin, _ = strconv.ParseUint(rest[0], 16, 8*originBytes)
		if len(rest) > 2 && p.Origin != 0 {
			p.parseNotes(rest[1:])
		}
	}
	if p.String()+hints != text || p.Rotations < 0 || p.Line < 0 || p.Offset < p.Line || p.Line == 0 && p.Place != (lines.Place{}) {
		return Position{}, ErrBadPosition
	}
	return p, nil
}

func (p *Position) parseNotes(fields []string) {
	p.Unread, _ = strconv.ParseInt(fields[0], 10, 64)
	p.note(func(n *notes) {
		parseNumbers(fields[1], n.fields())
		n.finished = make([]finished, len(fields)-2)
		for i := range n.finished {
			parseNumbers(fields[2+i], n.finished[i].fields())
		}
	})
}

// parseHints reads INODE:SINCE:BEHIND of version 1, of which only the time is of use,
// and returns them as that version spelled them.
func (p *Position) parseHints(fields []string) string {
	inode, _ := strconv.ParseUint(fields[0], 10, 64)
	p.notes.liveModTime, _ = strconv.ParseInt(fields[1], 10, 64)
	behind, _ := strconv.ParseUint(fields[2], 16, 32)
	return ":" + strconv.FormatUint(inode, 10) + ":" + strconv.FormatInt(p.notes.liveModTime, 10) + ":" + strconv.FormatUint(behind, 16)
}
