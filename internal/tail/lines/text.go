package lines

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"golang.org/x/text/encoding/unicode"
)

const (
	utf8BOM = "\xef\xbb\xbf"
	// sampleBytes is how much of an input's start is searched for signs of binary data, and
	// binaryNULs how many NULs in it are such a sign.
	sampleBytes, binaryNULs = 512, 8
)

// ErrUnreadable is behind every error that says that the input is not lines of text.
var ErrUnreadable = errors.New("unreadable input")

var (
	errBinary = fmt.Errorf("%w: it has NUL bytes, so it is binary data, or UTF-16 without a byte order mark; "+
		"convert it with iconv, or allow any bytes", ErrUnreadable)
	errCROnly = fmt.Errorf(`%w: its lines end in CR alone; convert them to LF, for instance with tr '\r' '\n'`, ErrUnreadable)
)

var holes = regexp.MustCompile(fmt.Sprintf(`\x00{%d,}|\x00+$`, holeInLine))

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
}

// layout is how an input spells its line endings. Places count the input's own bytes, so UTF-16
// is split into lines first, and each is decoded by itself.
type layout struct {
	cr, lf []byte
	mark   []byte // the byte order mark of UTF-16, or nil
}

func layoutOf(head []byte) *layout {
	switch {
	case bytes.HasPrefix(head, []byte("\xff\xfe")):
		return &layout{[]byte("\r\x00"), []byte("\n\x00"), []byte("\xff\xfe")}
	case bytes.HasPrefix(head, []byte("\xfe\xff")):
		return &layout{[]byte("\x00\r"), []byte("\x00\n"), []byte("\xfe\xff")}
	}
	return &layout{cr: []byte("\r"), lf: []byte("\n")}
}

// whole rounds a length down to whole characters.
func (l *layout) whole(n int) int { return n &^ (len(l.lf) - 1) }

// index finds a character in b, which starts with a whole one.
func (l *layout) index(b, char []byte) int {
	for from := 0; ; from++ {
		i := bytes.Index(b[from:], char)
		if i < 0 {
			return -1
		}
		if from += i; l.whole(from) == from {
			return from
		}
	}
}

func (l *layout) trimReturns(b []byte) []byte {
	for l.whole(len(b)) == len(b) && len(b) > 0 && b[len(b)-1] <= '\r' && bytes.HasSuffix(b, l.cr) {
		b = b[:len(b)-len(l.cr)]
	}
	return b
}

// text returns a line without its byte order mark. Any line may have one, since files that were
// joined keep theirs.
func (l *layout) text(raw []byte) []byte {
	if l.mark != nil {
		// The decoder replaces a broken character, and never fails.
		raw, _ = unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder().Bytes(append(l.mark[:2:2], raw...))
	}
	return bytes.TrimPrefix(raw, []byte(utf8BOM))
}

// checkStart refuses an input that is plainly not lines of text. Its first line has n bytes, and ended says
// whether a newline follows them.
func (s *Scanner) checkStart(n int, ended bool) error {
	for _, sign := range signatures {
		if bytes.HasPrefix(s.unread, []byte(sign.prefix)) {
			return fmt.Errorf("%w: it is %s", ErrUnreadable, sign.advice)
		}
	}
	sample := s.unread[:min(len(s.unread), sampleBytes)]
	first := sample[:min(len(sample), n+1)]
	switch {
	case s.layout.mark == nil && !s.cfg.AnyBytes && (strayNULs(first) > 1 || strayNULs(sample) >= binaryNULs):
		return errBinary
	case !ended && s.at.Line == 0 && s.layout.index(s.layout.trimReturns(s.unread[:n]), s.layout.cr) >= 0:
		return errCROnly
	}
	return nil
}

// strayNULs counts the NULs that are in no hole, and cannot be the start of one.
func strayNULs(b []byte) int { return bytes.Count(holes.ReplaceAll(b, nil), nuls[:1]) }

func isBlank(text []byte) bool {
	const dosEndOfFile = "\x1a"
	return len(text) == 0 || text[0] <= ' ' && len(bytes.TrimLeft(text, " \t\r"+dosEndOfFile)) == 0
}
