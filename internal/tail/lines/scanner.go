// Package lines splits text into lines in bounded memory, and keeps a running
// checksum by which a reader can later recognise the place where it stopped.
package lines

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

const (
	// BufferSize is the buffer that suits a long input. A line that fills the buffer makes it grow.
	BufferSize = 128 << 10
	// DefaultMaxBytes leaves room above the usual record limit, where a line can still be a whole dead letter.
	DefaultMaxBytes = 8 << 20

	// A hole is the run of NULs that a power cut leaves, or a program that writes on at its old offset
	// after a truncation. It is no data, and it ends a line. These are the least lengths of one.
	holeBeforeLine, holeInLine, holeInAnyBytes = 2, 8, 512

	maxEndingBytes = 4 // CRLF in UTF-16
)

// ErrGrew says that the line in which the scanner resumed goes on after that place.
var ErrGrew = errors.New("the line has grown")

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	nuls       [holeInAnyBytes]byte
)

// Place is the end of a line's text. It lies before the line ending, so a last
// line has the same Place before and after its newline is written.
type Place struct {
	Line   int64  // counted from 1, blank lines included
	Offset int64  // bytes of input before the place
	Sum    uint32 // CRC-32C of those bytes
}

// Line is a line that is not blank.
type Line struct {
	Place
	Text  []byte // without BOM or line ending; valid until the next call
	Fault error  // set, with no Text, for a line that is too long to hold in memory
}

// Config sets what a Scanner accepts.
type Config struct {
	MaxBytes int  // the longest line, as it is encoded in the input
	AnyBytes bool // the input need not be text, so only a long run of NULs is a hole
}

// Scanner reads lines up to the end of its input. It takes another to [Scanner.Resume] if the input grows.
type Scanner struct {
	cfg      Config
	in       *bufio.Scanner
	layout   *layout // nil until the input's start has been seen
	complete bool    // the input will not grow

	unread   []byte // what has been read but not consumed
	ahead    int    // how much takePlain has consumed that in does not know of
	searched int    // unread[:searched] holds no newline
	at       Place  // the start of unread; Line counts the newlines before it
	line     Line
	found    bool // line is new

	begun    bool // the input has passed for text
	resumed  bool // unread starts with the rest of a line that was seen before
	dropping bool // unread starts with the rest of a line that is too long
	inHole   bool // a line that the hole has ended is found only when the hole ends, since a writer may fill it
}

// NewScanner returns a Scanner at the start of r.
func NewScanner(r io.Reader, cfg Config, bufferSize int) *Scanner {
	s := &Scanner{cfg: cfg, in: bufio.NewScanner(r)}
	s.in.Buffer(make([]byte, bufferSize), cfg.MaxBytes+BufferSize)
	s.in.Split(s.split)
	return s
}

// Resume tells a new Scanner that its reader starts at p, in an input whose first bytes are head. That is the
// place of a line, or one that [Scanner.Dropped] has given.
func (s *Scanner) Resume(head []byte, p Place, dropped bool) {
	p.Line--
	s.layout, s.at, s.begun, s.resumed, s.dropping = layoutOf(head), p, true, !dropped, dropped
}

// Dropped returns the place that has been reached in a line that is too long, if its end is yet to come.
func (s *Scanner) Dropped() (Place, bool) {
	return Place{s.at.Line + 1, s.at.Offset, s.at.Sum}, s.dropping
}

// Sum continues the checksum of a Place over more bytes.
func Sum(sum uint32, b []byte) uint32 { return crc32.Update(sum, castagnoli, b) }

// Consumed returns the place up to which the scanner is done with its input.
func (s *Scanner) Consumed() Place { return s.at }

// HoldsPartOfALine reports, after Next has returned io.EOF, whether the input lacks its last newline.
func (s *Scanner) HoldsPartOfALine() bool { return len(s.unread) > 0 || s.found }

// Next returns the next line, or io.EOF. A last line that lacks its newline counts only if the
// input is taken to be complete.
func (s *Scanner) Next(complete bool) (*Line, error) {
	if s.takePlain() {
		return &s.line, nil
	}
	for s.complete = complete; s.in.Scan(); {
		if s.found && !s.inHole {
			s.found = false
			return &s.line, nil
		}
	}
	return nil, cmp.Or(s.in.Err(), io.EOF)
}

// takePlain is a short cut past [Scanner.take], for a line that has been read whole and has nothing special about it.
func (s *Scanner) takePlain() bool {
	if !s.begun || s.resumed || s.dropping || s.inHole || s.layout.mark != nil {
		return false
	}
	text := s.unread[:max(0, bytes.IndexByte(s.unread, '\n'))]
	n := len(text)
	if n == 0 || n > s.cfg.MaxBytes || text[0] <= ' ' || text[0] == utf8BOM[0] || text[n-1] == '\r' || bytes.IndexByte(text, 0) >= 0 {
		return false
	}
	s.consume(n)
	s.line.Line, s.line.Offset, s.line.Sum, s.line.Text, s.line.Fault = s.at.Line+1, s.at.Offset, s.at.Sum, text, nil
	s.consumeEnding(0, 1)
	s.ahead += n + 1
	return true
}

// split gives an empty token for each step that it takes, or the bufio.Scanner would wait for more input.
func (s *Scanner) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	wasInHole := s.inHole
	s.unread, s.ahead = data[s.ahead:], 0
	err = s.take(atEOF && s.complete && s.in.Err() == nil)
	if advance = len(data) - len(s.unread); advance > 0 || s.inHole != wasInHole {
		token = nuls[:0]
	}
	return advance, token, err
}

// take consumes a line or a hole, if enough has been read.
func (s *Scanner) take(atEnd bool) error {
	if s.layout == nil {
		if len(s.unread) == 0 || len(s.unread) == 1 && s.unread[0] >= 0xfe && !atEnd {
			return nil
		}
		s.layout = layoutOf(s.unread)
	}
	if s.inHole || bytes.HasPrefix(s.unread, s.hole(holeBeforeLine)) {
		s.consume(s.layout.whole(len(s.unread) - len(bytes.TrimLeft(s.unread, "\x00"))))
		s.inHole, s.resumed = len(s.unread) < len(s.layout.lf) && !atEnd, false
		return nil
	}

	n, newline, hole := s.findEnd(atEnd)
	raw := s.layout.trimReturns(s.unread[:n])
	ended := newline > 0 || hole || atEnd
	tooLong := ended && len(raw) > s.cfg.MaxBytes || n > s.cfg.MaxBytes+maxEndingBytes+holeInAnyBytes
	switch {
	case s.dropping:
		s.dropping = !ended
		s.consumeEnding(s.layout.whole(n), newline)
		return nil
	case !ended && !tooLong:
		return nil
	case s.resumed && len(raw) > 0:
		return ErrGrew
	case !s.begun:
		if err := s.checkStart(n, newline > 0 || hole); err != nil {
			return err
		}
	}
	if tooLong { // it is reported as soon as it has passed the limit, since its end may never come
		s.line.Text, s.line.Fault = nil, fmt.Errorf("the line is longer than %d bytes, too long to send or to keep; it starts at byte %d", s.cfg.MaxBytes, s.at.Offset)
		s.consume(min(n, s.layout.whole(s.cfg.MaxBytes+len(s.layout.lf)-1)))
	} else {
		s.line.Text, s.line.Fault = s.layout.text(raw), nil
		s.consume(len(raw))
	}
	s.line.Place = Place{s.at.Line + 1, s.at.Offset, s.at.Sum}
	s.found, s.dropping, s.resumed = tooLong || !isBlank(s.line.Text), tooLong, false
	if s.begun = s.begun || s.found; !tooLong {
		s.consumeEnding(n-len(raw), newline)
	}
	if s.inHole = hole && !tooLong; s.inHole {
		s.line.Text = bytes.Clone(s.line.Text)
	}
	return nil
}

// hole returns the shortest hole, given its length in text.
func (s *Scanner) hole(inText int) []byte {
	if s.cfg.AnyBytes || s.layout.mark != nil {
		return nuls[:]
	}
	return nuls[:inText]
}

// findEnd returns the length of the first unread line as far as it has been read, and what ends it.
func (s *Scanner) findEnd(atEnd bool) (n, newline int, hole bool) {
	if n = s.layout.index(s.unread[s.searched:], s.layout.lf); n >= 0 {
		n, newline = s.searched+n, len(s.layout.lf)
	} else {
		n = len(s.unread)
	}
	if from := max(0, s.searched-holeInAnyBytes); bytes.IndexByte(s.unread[from:n], 0) >= 0 {
		if i := bytes.Index(s.unread[from:n], s.hole(holeInLine)); i >= 0 {
			return s.layout.whole(from + i + len(s.layout.lf) - 1), 0, true
		}
		if newline == 0 && atEnd && bytes.HasSuffix(s.unread, s.hole(holeBeforeLine)) {
			return len(bytes.TrimRight(s.unread, "\x00")), 0, true
		}
	}
	s.searched = s.layout.whole(n)
	return n, newline, false
}

func (s *Scanner) consumeEnding(returns, newline int) {
	if s.consume(returns + newline); newline > 0 {
		s.at.Line++
	}
}

func (s *Scanner) consume(n int) {
	if n == 1 { // for one byte, the table is quicker than a call
		s.at.Sum = ^(castagnoli[byte(^s.at.Sum)^s.unread[0]] ^ ^s.at.Sum>>8)
	} else {
		s.at.Sum = Sum(s.at.Sum, s.unread[:n])
	}
	s.at.Offset += int64(n)
	s.unread, s.searched = s.unread[n:], 0
}
