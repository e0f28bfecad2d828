// Package lines splits text into lines in bounded memory, and keeps a running
// checksum by which a reader can later recognise the place where it stopped.
package lines

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"unicode/utf8"
)

const (
	// The buffer grows to bufferSize while there is input to fill it, and shrinks to
	// idleBufferSize at the input's end, so that many quiet files take little memory.
	bufferSize, idleBufferSize = 128 << 10, 2 << 10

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
	Text    []byte // without BOM or line ending; valid until the next call
	Fault   error  // set, with no Text, for a line that is too long to hold in memory
	NotUTF8 bool   // never set with AnyBytes
}

// Config sets what a Scanner accepts.
type Config struct {
	MaxBytes int  // the longest line, as it is encoded in the input
	AnyBytes bool // the input need not be text, so only a long run of NULs is a hole
}

// Scanner reads lines from an input that may grow after it has reported io.EOF.
type Scanner struct {
	cfg    Config
	r      io.Reader
	layout *layout // nil until the input's start has been seen

	buf      []byte
	unread   []byte // the part of buf that has been read but not consumed
	searched int    // unread[:searched] holds no newline
	filled   bool   // the last read reached the end of buf

	at       Place // the start of unread; Line counts the newlines before it
	begun    bool  // the input has passed for text
	resumed  bool  // unread starts with the rest of a line that was seen before
	dropping bool  // unread starts with the rest of a line that is too long
	inHole   bool
	cutOff   *Line // the line that the hole has ended, which is returned when the hole ends
	line     Line

	// The input is checked for NULs and invalid UTF-8 a block at a time, up to the offset
	// checkedTo. Up to validTo, it is whole lines that have neither.
	checkedTo, validTo int64
}

// NewScanner returns a Scanner at the start of r.
func NewScanner(r io.Reader, cfg Config) *Scanner { return &Scanner{cfg: cfg, r: r} }

// Resume returns a Scanner that goes on after p, at which r starts. head is the input's first bytes.
func Resume(r io.Reader, cfg Config, head []byte, p Place) *Scanner {
	p.Line--
	return &Scanner{cfg: cfg, r: r, layout: layoutOf(head), at: p, begun: true, resumed: true}
}

// Sum continues the checksum of a Place over more bytes.
func Sum(sum uint32, b []byte) uint32 { return crc32.Update(sum, castagnoli, b) }

// Consumed returns how many bytes the scanner is done with, and their checksum.
func (s *Scanner) Consumed() (offset int64, sum uint32) { return s.at.Offset, s.at.Sum }

// HoldsPartOfALine reports, after Next has returned io.EOF, whether the input lacks its last newline.
func (s *Scanner) HoldsPartOfALine() bool { return len(s.unread) > 0 || s.cutOff != nil }

// InHole reports, after Next has returned io.EOF, whether the input ends in a hole.
func (s *Scanner) InHole() bool { return s.inHole }

// Next returns the next line, or io.EOF. A last line that lacks its newline counts only if the
// input is taken to be complete.
func (s *Scanner) Next(complete bool) (*Line, error) {
	if s.at.Offset < s.validTo && s.takeOrdinary() {
		return &s.line, nil
	}
	for atEnd := false; ; {
		before := s.at.Offset
		line, err := s.take(atEnd)
		switch {
		case line != nil || err != nil:
			return line, err
		case s.at.Offset > before:
		case atEnd:
			return nil, io.EOF
		default:
			err = s.fill()
			if atEnd = complete && errors.Is(err, io.EOF); err != nil && !atEnd {
				return nil, err
			}
		}
	}
}

// takeOrdinary is take for a line of valid UTF-8, as long as it needs no closer look: it is not
// too long, and its first byte shows that it is not blank and has no BOM.
func (s *Scanner) takeOrdinary() bool {
	n := bytes.IndexByte(s.unread, '\n')
	if first := s.unread[0]; first <= ' ' || first == utf8BOM[0] || n > s.cfg.MaxBytes {
		return false
	}
	text := s.unread[:n]
	for text[len(text)-1] == '\r' {
		text = text[:len(text)-1]
	}
	number, offset, sum := s.at.Line+1, s.at.Offset+int64(len(text)), Sum(s.at.Sum, text)
	s.line.Place, s.line.Text, s.line.Fault, s.line.NotUTF8 = Place{number, offset, sum}, text, nil, false

	sum = ^sum // for a byte or two, the table is quicker than a call
	for _, b := range s.unread[len(text) : n+1] {
		sum = castagnoli[byte(sum)^b] ^ sum>>8
	}
	s.at, s.unread = Place{number, s.at.Offset + int64(n) + 1, ^sum}, s.unread[n+1:]
	return true
}

// take consumes a line or a hole, if enough has been read. It returns nil for a line that is blank or was seen before.
func (s *Scanner) take(atEnd bool) (*Line, error) {
	if s.layout == nil {
		if len(s.unread) == 0 || len(s.unread) == 1 && s.unread[0] >= 0xfe && !atEnd {
			return nil, nil
		}
		s.layout = layoutOf(s.unread)
	}
	if s.skipHole(); s.inHole && !atEnd {
		return nil, nil
	}
	if line := s.cutOff; line != nil {
		s.cutOff = nil
		return line, nil
	}

	n, newline, hole := s.findEnd(atEnd)
	raw := s.layout.trimReturns(s.unread[:n])
	ended := newline > 0 || hole || atEnd
	tooLong := len(raw) > s.cfg.MaxBytes && (ended || n > s.cfg.MaxBytes+maxEndingBytes+holeInAnyBytes)
	switch {
	case s.dropping:
		s.dropping = !ended
		s.consume(n - n%len(s.layout.lf))
		s.consumeEnding(0, newline)
		return nil, nil
	case !ended && !tooLong:
		return nil, nil
	case s.resumed && len(raw) > 0:
		return nil, ErrGrew
	case !s.begun:
		if err := s.checkStart(n, newline > 0 || hole); err != nil {
			return nil, err
		}
	}
	s.resumed = false
	if tooLong {
		return s.takeTooLong(), nil
	}

	s.consume(len(raw))
	s.line = Line{Place: Place{s.at.Line + 1, s.at.Offset, s.at.Sum}, Text: s.layout.text(raw)}
	s.consumeEnding(n-len(raw), newline)
	if s.inHole = hole; isBlank(s.line.Text) {
		return nil, nil
	}
	s.begun, s.line.NotUTF8 = true, !s.cfg.AnyBytes && !utf8.Valid(s.line.Text)
	if hole {
		s.line.Text, s.cutOff = bytes.Clone(s.line.Text), &s.line
		return nil, nil
	}
	s.checkBlock()
	return &s.line, nil
}

// holeLength returns the least length of a hole, given what it would be in text.
func (s *Scanner) holeLength(inText int) int {
	if s.cfg.AnyBytes || s.layout.mark != nil {
		return holeInAnyBytes
	}
	return inText
}

func (s *Scanner) skipHole() {
	n := len(s.unread) - len(bytes.TrimLeft(s.unread, "\x00"))
	if s.inHole || n >= s.holeLength(holeBeforeLine) {
		s.consume(n - n%len(s.layout.lf))
		s.inHole, s.resumed = len(s.unread) < len(s.layout.lf), false
	}
}

// findEnd returns the length of the first unread line as far as it has been read, and what ends it.
func (s *Scanner) findEnd(atEnd bool) (n, newline int, hole bool) {
	width, gap := len(s.layout.lf), nuls[:s.holeLength(holeInLine)]
	if n = index(s.unread[s.searched:], s.layout.lf); n >= 0 {
		n, newline = s.searched+n, width
	} else {
		n = len(s.unread)
	}
	from := max(0, s.searched-len(gap))
	if i := bytes.Index(s.unread[from:n], gap); i >= 0 {
		return from + i + (from+i)%width, 0, true
	}
	if newline == 0 {
		s.searched = n - n%width
		if text := len(bytes.TrimRight(s.unread, "\x00")); atEnd && n-text >= s.holeLength(holeBeforeLine) {
			return text, 0, true
		}
	}
	return n, newline, false
}

// checkBlock checks all the whole lines that have been read, unless they have been checked.
func (s *Scanner) checkBlock() {
	if s.layout.mark != nil || s.at.Offset < s.checkedTo {
		return
	}
	block := s.unread[:bytes.LastIndexByte(s.unread, '\n')+1]
	s.checkedTo = s.at.Offset + int64(len(block))
	if bytes.IndexByte(block, 0) < 0 && (s.cfg.AnyBytes || utf8.Valid(block)) {
		s.validTo = s.checkedTo
	}
}

// takeTooLong reports a line as soon as it has passed the limit, since its end may
// never come. Its Place is at the limit, and the rest of it is dropped as it is read.
func (s *Scanner) takeTooLong() *Line {
	fault := fmt.Errorf("the line is longer than %d bytes, too long to send or to keep; it starts at byte %d", s.cfg.MaxBytes, s.at.Offset)
	s.consume(min(len(s.unread), s.cfg.MaxBytes+s.cfg.MaxBytes%len(s.layout.lf)))
	s.begun, s.dropping, s.validTo = true, true, 0
	s.line = Line{Place: Place{s.at.Line + 1, s.at.Offset, s.at.Sum}, Fault: fault}
	return &s.line
}

func (s *Scanner) consumeEnding(returns, newline int) {
	if s.consume(returns + newline); newline > 0 {
		s.at.Line++
	}
}

func (s *Scanner) consume(n int) {
	s.at.Sum = Sum(s.at.Sum, s.unread[:n])
	s.at.Offset += int64(n)
	s.unread, s.searched = s.unread[n:], 0
}

// fill reads more input behind unread. The buffer outgrows bufferSize only while one line fills it.
func (s *Scanner) fill() error {
	held := len(s.unread)
	switch {
	case held == len(s.buf):
		s.resize(min(max(2*held, idleBufferSize), s.cfg.MaxBytes+bufferSize))
	case s.filled && len(s.buf) < bufferSize:
		s.resize(min(8*len(s.buf), bufferSize))
	case held < bufferSize/2 && len(s.buf) > 8*bufferSize:
		s.resize(bufferSize)
	case held > 0 && &s.unread[0] != &s.buf[0]:
		copy(s.buf, s.unread)
	}
	// Reading a little at a time leaves little unread after a long line.
	n, err := s.r.Read(s.buf[held:min(len(s.buf), held+bufferSize)])
	s.unread, s.filled = s.buf[:held+n], held+n == len(s.buf)
	switch {
	case !errors.Is(err, io.EOF):
	case n > 0:
		return nil
	case held < idleBufferSize && len(s.buf) > idleBufferSize:
		s.resize(idleBufferSize)
	}
	return err
}

func (s *Scanner) resize(n int) {
	s.buf = make([]byte, n)
	s.unread = s.buf[:copy(s.buf, s.unread)]
}
