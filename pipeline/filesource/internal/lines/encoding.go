package lines

import (
	"bytes"
	"errors"
	"unicode/utf16"
	"unicode/utf8"
)

type encoding uint8

const (
	undecided encoding = iota
	plain              // UTF-8, or any bytes in which 0x0A ends a line
	utf16LE
	utf16BE
)

// MaxEndingBytes is the length of CRLF in UTF-16.
const MaxEndingBytes = 4

const (
	utf8BOM        = "\xef\xbb\xbf"
	utf32BEBOM     = "\x00\x00\xfe\xff"
	utf16SignBytes = 4 // two characters tell UTF-16 that has no BOM

	// A program that writes on at its old offset after its file was truncated leaves
	// a hole of NULs at the start. Text can start with one NUL, in UTF-16, and other
	// data with a few.
	leastHole, leastHoleInAnyBytes = 2, 512
)

var errNotUTF16 = errors.New("the line is not valid UTF-16")

// signatures are the first bytes of files that people mistake for text.
var signatures = []struct{ prefix, advice string }{
	{"\x1f\x8b", "compressed with gzip inside another compression; decompress it first"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd inside another compression; decompress it first"},
	{"\xfd7zXZ\x00", "compressed with xz; decompress it first"},
	{"\x04\x22\x4d\x18", "compressed with lz4; decompress it first"},
	{"BZh91AY&SY", "compressed with bzip2; decompress it first"},
	{"PK\x03\x04", "a zip archive or a spreadsheet; extract or export the text first"},
	{"PAR1\x15", "a Parquet file; export it as lines of text first"},
	{"\xff\xfe\x00\x00", "in UTF-32; convert it to UTF-8"},
	{utf32BEBOM, "in UTF-32; convert it to UTF-8"},
}

// detectEncoding looks at the input's first bytes. It is undecided while more
// of them may come and could change the answer.
func detectEncoding(head []byte, complete bool) (encoding, error) {
	mayBeUTF16 := len(head) < 2 || len(head) < utf16SignBytes && (head[0] == 0 || head[1] == 0)
	if len(head) == 0 || !complete && mayBeUTF16 {
		return undecided, nil
	}
	for _, s := range signatures {
		switch {
		case bytes.HasPrefix(head, []byte(s.prefix)):
			return undecided, unreadablef("it is %s", s.advice)
		case !complete && bytes.HasPrefix([]byte(s.prefix), head):
			return undecided, nil
		}
	}
	switch {
	case bytes.HasPrefix(head, []byte("\xff\xfe")):
		return utf16LE, nil
	case bytes.HasPrefix(head, []byte("\xfe\xff")):
		return utf16BE, nil
	case utf16LE.startsWithASCII(head):
		return utf16LE, nil
	case utf16BE.startsWithASCII(head):
		return utf16BE, nil
	}
	return plain, nil
}

// startsWithASCII recognises UTF-16 that has no BOM by its first two characters.
func (e encoding) startsWithASCII(b []byte) bool {
	isText := func(r rune) bool { return r >= ' ' && r <= '~' || r == '\t' || r == '\n' || r == '\r' }
	return len(b) >= utf16SignBytes && isText(e.unit(b)) && isText(e.unit(b[2:]))
}

// width is the size of a code unit.
func (e encoding) width() int {
	if e == plain {
		return 1
	}
	return 2
}

// unit returns the code unit at the start of b.
func (e encoding) unit(b []byte) rune {
	switch e {
	case utf16LE:
		return rune(b[0]) | rune(b[1])<<8
	case utf16BE:
		return rune(b[1]) | rune(b[0])<<8
	default:
		return rune(b[0])
	}
}

// index finds an ASCII character in b, which starts at a whole code unit.
func (e encoding) index(b []byte, c byte) int {
	if e == plain {
		return bytes.IndexByte(b, c)
	}
	for i := 0; i+1 < len(b); i += 2 {
		if e.unit(b[i:]) == rune(c) {
			return i
		}
	}
	return -1
}

func (e encoding) trimReturns(b []byte) []byte {
	w := e.width()
	for len(b) >= w && len(b)%w == 0 && e.unit(b[len(b)-w:]) == '\r' {
		b = b[:len(b)-w]
	}
	return b
}

// appendUTF8 converts UTF-16. Unlike the usual decoders it refuses a broken
// character, since replacing it would change the record unseen.
func (e encoding) appendUTF8(dst, src []byte) ([]byte, error) {
	if len(src)%2 != 0 {
		return dst, errNotUTF16
	}
	for ; len(src) > 0; src = src[2:] {
		r := e.unit(src)
		if utf16.IsSurrogate(r) {
			if src = src[2:]; len(src) == 0 {
				return dst, errNotUTF16
			}
			if r = utf16.DecodeRune(r, e.unit(src)); r == utf8.RuneError {
				return dst, errNotUTF16
			}
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst, nil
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
