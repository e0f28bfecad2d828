// Package lines splits text into lines in bounded memory, and keeps a running
// checksum by which a reader can later recognise the place where it stopped.
package lines

import (
	"bytes"
	"encoding/binary"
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
		case s.enc != undecided && len(s.unread) > s.cfg.MaxBytes+maxEndingBytes:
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
	s.consumeEnding(n - len(raw) + newline)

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
	s.dropping = true
	s.line = Line{Place: s.at, Fault: TooLongError{Start: start, Limit: s.cfg.MaxBytes}}
	return &s.line, nil
}

func (s *Scanner) decode(raw []byte) ([]byte, error) {
	if s.enc == plain && isASCIIText(raw) {
		return raw, nil
	}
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
	switch {
	case s.cfg.AnyBytes:
	case bytes.IndexByte(text, 0) >= 0:
		return raw, errNUL
	case !utf8.Valid(text):
		return raw, errNotUTF8
	}
	return text, nil
}

func (s *Scanner) consume(n int) {
	s.at.Sum = Sum(s.at.Sum, s.unread[:n])
	s.at.Offset += int64(n)
	s.unread, s.searched = s.unread[n:], 0
}

// consumeEnding is consume for a byte or two, where a table is quicker than a call.
func (s *Scanner) consumeEnding(n int) {
	sum := ^s.at.Sum
	for _, b := range s.unread[:n] {
		sum = castagnoli[byte(sum)^b] ^ sum>>8
	}
	s.at.Sum = ^sum
	s.at.Offset += int64(n)
	s.unread = s.unread[n:]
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

// detect skips a hole at the input's start, and settles the encoding of what follows.
func (s *Scanner) detect(complete bool) (decided bool, err error) {
	if s.enc != undecided {
		return true, nil
	}
	least := leastHole
	if s.cfg.AnyBytes {
		least = leastHoleInAnyBytes
	}
	nuls := len(s.unread) - len(bytes.TrimLeft(s.unread, "\x00"))
	switch {
	case s.at.Offset > 0:
		s.consume(nuls)
	case !complete && nuls > 0 && (len(s.unread) < utf16SignBytes || nuls == len(s.unread) && nuls < least):
		return false, nil
	case nuls >= least && !bytes.HasPrefix(s.unread, []byte(utf32BEBOM)):
		s.consume(nuls)
	}
	s.enc, err = detectEncoding(s.unread, complete)
	return s.enc != undecided, err
}

// CheckLineEndings refuses an input whose lines are divided by CR alone, which
// would otherwise pass for one long line. Call it before waiting for more input.
func (s *Scanner) CheckLineEndings() error {
	if s.at.Line > 0 || s.resumed || s.enc == undecided {
		return nil
	}
	whole := s.unread[:len(s.unread)-len(s.unread)%s.enc.width()]
	if s.enc.index(s.enc.trimReturns(whole), '\r') >= 0 {
		return unreadablef(`its lines end in CR alone; convert them to LF, for instance with tr '\r' '\n'`)
	}
	return nil
}

func unreadablef(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnreadable, fmt.Sprintf(format, args...))
}

// isASCIIText reports whether every byte is from 1 to 127, which spares most lines all other checks.
func isASCIIText(b []byte) bool {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	if len(b) < 8 {
		return false
	}
	last := binary.LittleEndian.Uint64(b[len(b)-8:])
	seen := last | (last - ones) // a NUL borrows, and so sets its high bit
	for ; len(b) >= 8; b = b[8:] {
		word := binary.LittleEndian.Uint64(b)
		seen |= word | (word - ones)
	}
	return seen&highBits == 0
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
