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

const bufferSize = 128 << 10

var (
	// ErrUnreadable is behind every error that the input's content causes.
	// The same input always fails in the same way.
	ErrUnreadable = errors.New("unreadable input")
	// ErrGrew says that the line at which Resume stopped has become longer.
	ErrGrew = errors.New("the line has grown")

	errNotUTF8 = errors.New("the line is not valid UTF-8 (is the file in Latin-1 or Windows-1252? iconv converts it)")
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
	Fault error  // why Text is not text; it then holds the bytes as they were read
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
	decoded  []byte

	at      Place // the start of unread; Line counts the lines that have ended
	resumed bool  // unread starts with the rest of a line that was seen before
	line    Line
}

// NewScanner returns a Scanner at the start of r.
func NewScanner(r io.Reader, cfg Config) *Scanner {
	return &Scanner{cfg: cfg, r: r, buf: make([]byte, bufferSize)}
}

// Resume reads up to p, and reports whether the input still has the bytes that
// it had when p was taken. It must be the first call.
func (s *Scanner) Resume(p Place) (bool, error) {
	for s.at.Offset < p.Offset {
		if err := s.fill(); err != nil {
			if errors.Is(err, io.EOF) {
				return false, nil
			}
			return false, err
		}
		if s.enc == undecided {
			ok, err := s.detect(int64(len(s.unread)) >= p.Offset)
			if err != nil {
				return false, nil //nolint:nilerr // p was taken in text, so this is another input
			}
			if !ok {
				continue
			}
		}
		s.consume(int(min(int64(len(s.unread)), p.Offset-s.at.Offset)))
	}
	if p.Line > 0 {
		s.at.Line, s.resumed = p.Line-1, true
	}
	return s.at.Sum == p.Sum, nil
}

// Next returns the next line that has its newline, or io.EOF if there is none yet.
func (s *Scanner) Next() (*Line, error) {
	for {
		end, err := s.findNewline()
		if err != nil {
			return nil, err
		}
		if end < 0 {
			if err := s.fill(); err != nil {
				return nil, err
			}
			continue
		}
		if line, err := s.take(end, s.enc.width()); line != nil || err != nil {
			return line, err
		}
	}
}

// Last returns the line that lacks a newline, or io.EOF if there is none. Call
// it only after Next has returned io.EOF and the input is taken to be complete.
func (s *Scanner) Last() (*Line, error) {
	if len(s.unread) == 0 {
		return nil, io.EOF
	}
	if _, err := s.detect(true); err != nil {
		return nil, err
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
	if len(s.unread) <= s.cfg.MaxBytes+maxEndingBytes {
		return -1, nil
	}
	if err := s.CheckLineEndings(); err != nil {
		return -1, err
	}
	return -1, s.tooLong()
}

// take consumes a line of n bytes and its newline. It returns nil for a line
// that is blank or was seen before.
func (s *Scanner) take(n, newline int) (*Line, error) {
	raw := s.enc.trimReturns(s.unread[:n])
	if len(raw) > s.cfg.MaxBytes {
		return nil, s.tooLong()
	}
	if s.resumed && len(raw) > 0 {
		return nil, ErrGrew
	}
	s.resumed = false
	s.at.Line++
	s.consume(len(raw))
	s.line.Place = s.at
	s.consume(n - len(raw) + newline)

	text, fault := s.decode(raw)
	if s.at.Line == 1 && errors.Is(fault, errNUL) {
		return nil, unreadablef("line 1 holds a NUL byte: this is binary data, not lines of text")
	}
	if fault == nil && isBlank(text) {
		return nil, nil
	}
	s.line.Text, s.line.Fault = text, fault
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
	s.at.Sum = crc32.Update(s.at.Sum, castagnoli, s.unread[:n])
	s.at.Offset += int64(n)
	s.unread, s.searched = s.unread[n:], 0
}

// fill reads more input behind unread. The buffer grows only while one line fills it.
func (s *Scanner) fill() error {
	held := len(s.unread)
	switch {
	case held == len(s.buf):
		s.buf = make([]byte, min(2*held, s.cfg.MaxBytes+bufferSize))
	case held < bufferSize/2 && len(s.buf) > 8*bufferSize:
		s.buf, s.decoded = make([]byte, bufferSize), nil
	}
	if held > 0 && &s.unread[0] != &s.buf[0] {
		copy(s.buf, s.unread)
	}
	// Reading a little at a time leaves little unread after a long line.
	n, err := s.r.Read(s.buf[held:min(len(s.buf), held+bufferSize)])
	s.unread = s.buf[:held+n]
	if n > 0 && errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *Scanner) detect(complete bool) (decided bool, err error) {
	if s.enc == undecided {
		s.enc, err = detectEncoding(s.unread, complete)
	}
	return s.enc != undecided, err
}

// CheckLineEndings refuses an input whose lines are divided by CR alone, which
// would otherwise pass for one long line. Call it before waiting for more input.
func (s *Scanner) CheckLineEndings() error {
	enc := s.enc
	if enc == undecided && len(s.unread) >= utf16SignBytes {
		enc, _ = detectEncoding(s.unread, true) // Next reports a signature
	}
	if s.at.Offset > 0 || enc == undecided {
		return nil
	}
	whole := s.unread[:len(s.unread)-len(s.unread)%enc.width()]
	if enc.index(enc.trimReturns(whole), '\r') >= 0 {
		return unreadablef(`its lines end in CR alone; convert them to LF, for instance with tr '\r' '\n'`)
	}
	return nil
}

func (s *Scanner) tooLong() error {
	return unreadablef("line %d is longer than %d bytes, too long to send or to keep as a dead letter; shorten or remove it",
		s.at.Line+1, s.cfg.MaxBytes)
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
