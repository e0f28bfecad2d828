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

// The buffer grows to bufferSize while there is input to fill it, and shrinks to
// idleBufferSize at the input's end, so that many quiet files take little memory.
const bufferSize, idleBufferSize = 128 << 10, 2 << 10

var (
	// ErrUnreadable is behind every error that the input's content causes.
	// The same input always fails in the same way.
	ErrUnreadable = errors.New("unreadable input")
	// ErrGrew says that the line in which the scanner resumed goes on after that place.
	ErrGrew = errors.New("the line has grown")

	errNotUTF8 = errors.New("the line is not valid UTF-8 (is the file in Latin-1 or Windows-1252? iconv converts it)")
	errBinary  = unreadablef("line 1 holds a NUL byte: this is binary data, not lines of text")
	errNUL     = errors.New("the line holds a NUL byte, so it is not text")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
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
	Text  []byte // UTF-8 without BOM or line ending; valid until the next call
	Fault error  // why the line is bad. Text then has the bytes as they were read, or none with a TooLongError.
}

// TooLongError is the fault of a line that is too long to hold in memory.
type TooLongError struct {
	Start int64 // bytes of input before the line
	Limit int
}

func (e TooLongError) Error() string {
	return fmt.Sprintf("the line is longer than %d bytes, too long to send or to keep; it starts at byte %d", e.Limit, e.Start)
}

// Config sets what a Scanner accepts.
type Config struct {
	MaxBytes int  // the longest line, as it is encoded in the input
	AnyBytes bool // NUL bytes and invalid UTF-8 are no fault
}

// Scanner reads lines from an input that may grow after it has reported io.EOF.
type Scanner struct {
	cfg Config
	r   io.Reader
	enc encoding

	buf      []byte
	unread   []byte // the part of buf that has been read but not consumed
	searched int    // unread[:searched] holds no newline
	filled   bool   // the last read reached the end of buf
	decoded  []byte

	at       Place // the start of unread; Line counts the lines that have ended
	resumed  bool  // unread starts with the rest of a line that was seen before
	dropping bool  // unread starts with the rest of a line that is too long
	line     Line

	// The input is checked for NULs and invalid UTF-8 a block at a time, up to the offset
	// checkedTo. Up to validTo, it is whole lines that have passed.
	checkedTo, validTo int64
}

// NewScanner returns a Scanner at the start of r.
func NewScanner(r io.Reader, cfg Config) *Scanner { return &Scanner{cfg: cfg, r: r} }

// Sum continues the checksum of a Place over more bytes.
func Sum(sum uint32, b []byte) uint32 { return crc32.Update(sum, castagnoli, b) }

// Consumed returns how many bytes the scanner is done with, and their checksum.
func (s *Scanner) Consumed() (offset int64, sum uint32) { return s.at.Offset, s.at.Sum }

// HoldsPartOfALine reports, after Next has returned io.EOF, whether the input lacks its last newline.
func (s *Scanner) HoldsPartOfALine() bool { return len(s.unread) > 0 }

// Resume reads up to p, and reports whether the input still has the bytes that
// it had when p was taken. It must be the first call.
func (s *Scanner) Resume(p Place) (bool, error) {
	for s.at.Offset < p.Offset {
		err := s.fill()
		ended := errors.Is(err, io.EOF)
		if err != nil && !ended {
			return false, err
		}
		decided, err := s.detect(ended)
		if err != nil || s.at.Offset > p.Offset || ended && len(s.unread) == 0 {
			return false, nil //nolint:nilerr // p was taken in text, so this is another input
		}
		if decided {
			s.consume(int(min(int64(len(s.unread)), p.Offset-s.at.Offset)))
		}
	}
	if p.Line > 0 {
		s.at.Line, s.resumed = p.Line-1, true
	}
	return s.at.Sum == p.Sum, nil
}

// Fork returns a Scanner for the same input that goes on after p, which s has
// passed. It reads from r, which must start at p.
func (s *Scanner) Fork(r io.Reader, p Place) *Scanner {
	p.Line--
	return &Scanner{cfg: s.cfg, r: r, enc: s.enc, at: p, resumed: true}
}

// Next returns the next line that has its newline, or io.EOF if there is none yet.
func (s *Scanner) Next() (*Line, error) {
	if s.at.Offset < s.validTo && s.takeOrdinary() {
		return &s.line, nil
	}
	for {
		end, err := s.findNewline()
		var line *Line
		switch {
		case err != nil:
		case end >= 0:
			line, err = s.take(end, s.enc.width())
		case s.dropping:
			s.consume(s.searched)
			err = s.fill()
		case s.enc != undecided && len(s.unread) > s.cfg.MaxBytes+MaxEndingBytes:
			if err = s.CheckLineEndings(); err == nil {
				line, err = s.takeTooLong()
			}
		default:
			err = s.fill()
		}
		if line != nil || err != nil {
			return line, err
		}
	}
}

// Last returns the line that lacks a newline, or io.EOF if there is none. Call
// it only after Next has returned io.EOF and the input is taken to be complete.
func (s *Scanner) Last() (*Line, error) {
	if _, err := s.detect(true); err != nil {
		return nil, err
	}
	if len(s.unread) == 0 {
		return nil, io.EOF
	}
	if err := s.CheckLineEndings(); err != nil {
		return nil, err
	}
	if line, err := s.take(len(s.unread), 0); line != nil || err != nil {
		return line, err
	}
	return nil, io.EOF
}

// findNewline returns the length of the first unread line, or -1 if its end
// has not been read.
func (s *Scanner) findNewline() (int, error) {
	if s.enc == undecided {
		if ok, err := s.detect(false); !ok {
			return -1, err
		}
	}
	if i := s.enc.index(s.unread[s.searched:], '\n'); i >= 0 {
		return s.searched + i, nil
	}
	s.searched = len(s.unread) - len(s.unread)%s.enc.width()
	return -1, nil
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
	s.line.Place, s.line.Text, s.line.Fault = Place{number, offset, sum}, text, nil

	sum = ^sum // for a byte or two, the table is quicker than a call
	for _, b := range s.unread[len(text) : n+1] {
		sum = castagnoli[byte(sum)^b] ^ sum>>8
	}
	s.at, s.unread = Place{number, s.at.Offset + int64(n) + 1, ^sum}, s.unread[n+1:]
	return true
}

// checkBlock checks all the whole lines that have been read, unless they have been checked.
func (s *Scanner) checkBlock() {
	if s.enc != plain || s.at.Offset < s.checkedTo {
		return
	}
	block := s.unread[:bytes.LastIndexByte(s.unread, '\n')+1]
	s.checkedTo = s.at.Offset + int64(len(block))
	if s.checkText(block) == nil {
		s.validTo = s.checkedTo
	}
}

// take consumes a line of n bytes and its newline. It returns nil for a line
// that is blank or was seen before.
func (s *Scanner) take(n, newline int) (*Line, error) {
	raw := s.enc.trimReturns(s.unread[:n])
	switch {
	case s.dropping:
		s.dropping = false
		s.consume(n + newline)
		return nil, nil
	case len(raw) > s.cfg.MaxBytes:
		return s.takeTooLong()
	case s.resumed && len(raw) > 0:
		return nil, ErrGrew
	}
	s.resumed = false
	s.at.Line++
	s.consume(len(raw))
	s.line.Place = s.at
	s.consume(n - len(raw) + newline)
	s.checkBlock()

	text, fault := s.decode(raw)
	if s.at.Line == 1 && errors.Is(fault, errNUL) {
		return nil, errBinary
	}
	if fault == nil && isBlank(text) {
		return nil, nil
	}
	s.line.Text, s.line.Fault = text, fault
	return &s.line, nil
}

// takeTooLong reports a line as soon as it has passed the limit, since its end may
// never come. Its Place is at the limit, and the rest of it is dropped as it is read.
func (s *Scanner) takeTooLong() (*Line, error) {
	if s.resumed {
		return nil, ErrGrew
	}
	start, n := s.at.Offset, s.cfg.MaxBytes+s.cfg.MaxBytes%s.enc.width()
	if s.at.Line == 0 && !s.cfg.AnyBytes && s.enc.index(s.unread[:n], 0) >= 0 {
		return nil, errBinary
	}
	s.at.Line++
	s.consume(n)
	s.dropping, s.validTo = true, 0
	s.line = Line{Place: s.at, Fault: TooLongError{Start: start, Limit: s.cfg.MaxBytes}}
	return &s.line, nil
}

func (s *Scanner) decode(raw []byte) ([]byte, error) {
	text := raw
	if s.enc != plain {
		var err error
		if s.decoded, err = s.enc.appendUTF8(s.decoded[:0], raw); err != nil {
			return raw, err
		}
		text = s.decoded
	}
	// Any line may start with a BOM: files that were joined keep theirs.
	text = bytes.TrimPrefix(text, []byte(utf8BOM))
	if err := s.checkText(text); err != nil {
		return raw, err
	}
	return text, nil
}

func (s *Scanner) checkText(text []byte) error {
	switch {
	case s.cfg.AnyBytes:
	case bytes.IndexByte(text, 0) >= 0:
		return errNUL
	case !utf8.Valid(text):
		return errNotUTF8
	}
	return nil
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
	s.buf, s.decoded = make([]byte, n), nil
	s.unread = s.buf[:copy(s.buf, s.unread)]
}

func unreadablef(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnreadable, fmt.Sprintf(format, args...))
}

func isBlank(text []byte) bool {
	const dosEndOfFile = 0x1a
	for _, c := range text {
		if c != ' ' && c != '\t' && c != '\r' && c != dosEndOfFile {
			return false
		}
	}
	return true
}
