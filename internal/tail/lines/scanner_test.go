package lines

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var testConfig = Config{MaxBytes: 1 << 20}

// readAll describes each line as "number:text", and one that is faulty or not UTF-8 as "number!text".
func readAll(s *Scanner) (got []string, places []Place, err error) {
	for {
		line, err := s.Next(true)
		if errors.Is(err, io.EOF) {
			return got, places, nil
		}
		if err != nil {
			return got, places, err
		}
		mark := ":"
		if line.Fault != nil || !utf8.Valid(line.Text) {
			mark = "!"
		}
		got, places = append(got, fmt.Sprint(line.Line, mark, string(line.Text))), append(places, line.Place)
	}
}

func newScanner(r io.Reader, cfg Config) *Scanner { return NewScanner(r, cfg, 64) }

func resume(input string, cfg Config, p Place) *Scanner {
	s := newScanner(strings.NewReader(input[p.Offset:]), cfg)
	if p.Line > 0 {
		s.Resume([]byte(input), p, false)
	}
	return s
}

// grow returns the lines that are found in an input which is looked at each time that it has gained some bytes.
func grow(t *testing.T, input string, gain func() int) (got []string) {
	var p Place
	for size := 0; size < len(input); {
		size = min(len(input), size+gain())
		s := resume(input[:size], testConfig, p)
		for line, err := s.Next(false); !errors.Is(err, io.EOF); line, err = s.Next(false) {
			require.NoError(t, err)
			got, p = append(got, string(line.Text)), line.Place
		}
	}
	return got
}

func toUTF16(t *testing.T, text string, order unicode.Endianness, bom unicode.BOMPolicy) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, bom).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestFilesAsPeopleSaveThemGiveTheSameLines(t *testing.T) {
	// In UTF-16, U+0A00 and U+010A hold the byte of a newline.
	const clean = "one\n\u0a00\u010a\u0a00 é \n😀\n"
	want := []string{"1:one", "2:\u0a00\u010a\u0a00 é ", "3:😀"}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, input := range map[string]string{
		"clean":             clean,
		"CRLF":              crlf,
		"CR CR LF":          strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"BOM":               utf8BOM + clean,
		"joined BOMs":       utf8BOM + strings.ReplaceAll(clean, "\n", "\n"+utf8BOM),
		"after a hole":      strings.Repeat("\x00", 5000) + clean,
		"no final newline":  strings.TrimSuffix(clean, "\n"),
		"half a final CRLF": strings.TrimSuffix(crlf, "\n"),
		"trailing blanks":   clean + "\n \t\r\n\x1a",
		"UTF-16LE":          toUTF16(t, crlf, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":          toUTF16(t, clean, unicode.BigEndian, unicode.UseBOM),
		"after a power cut": strings.Replace(clean, "\n", "\n\x00\x00\x00", 1) + strings.Repeat("\x00", 5000),
	} {
		t.Run(name, func(t *testing.T) {
			got, places, err := readAll(newScanner(iotest.OneByteReader(strings.NewReader(input)), testConfig))
			require.NoError(t, err)
			require.Equal(t, want, got)
			got, atOnce, err := readAll(newScanner(strings.NewReader(input), testConfig))
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Equal(t, places, atOnce)

			for i, p := range places {
				assert.Equal(t, crc32.Checksum([]byte(input[:p.Offset]), castagnoli), p.Sum)
				rest, restPlaces, err := readAll(resume(input, testConfig, p))
				require.NoError(t, err)
				assert.Equal(t, want[i+1:], append([]string{}, rest...))
				assert.Equal(t, places[i+1:], append([]Place{}, restPlaces...))
			}
		})
	}
}

func TestUnreadableInputNamesItsCause(t *testing.T) {
	for cause, input := range map[string]string{
		"gzip":            "\x1f\x8b\x08\x00\n",
		"zip archive":     "PK\x03\x04",
		"UTF-32":          "\xff\xfe\x00\x00a\x00\x00\x00",
		"binary data":     "\x7fELF\x02\x01\x01\x00\x00\x00\n",
		"CR alone":        "a\rb\r",
		"end in CR alone": strings.Repeat("a\r", 100),
		"UTF-16 without":  "\n\x00a\x00\n\x00",
		"without a byte":  "\x00a\x00\n",
		"NUL bytes":       "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x01\x00\x00\x00\x01\x00\x08",
		"is binary data":  "x\x00\x00" + strings.Repeat("x", 100),
	} {
		_, _, err := readAll(newScanner(strings.NewReader(input), Config{MaxBytes: 16}))
		require.ErrorIs(t, err, ErrUnreadable, cause)
		assert.ErrorContains(t, err, cause)
	}
}

func TestBytesAreSentAsTheyAre(t *testing.T) {
	hole := strings.Repeat("\x00", 600)
	for input, want := range map[string][]string{
		"caf\xe9\n\nnul\x00\nfine\n":       {"1!caf\xe9", "3:nul\x00", "4:fine"},
		"F caf\xc3\nF \xa9\n":              {"1!F caf\xc3", "2!F \xa9"},
		"a\ncut of" + hole[:8] + "next\n":  {"1:a", "2:cut of", "2:next"},
		"cut of" + hole + hole + "next\nb": {"1:cut of", "1:next", "2:b"},
		"one\x00NUL\n":                     {"1:one\x00NUL"},
		"a\ncut of\x00\x00":                {"1:a", "2:cut of"},
	} {
		for _, r := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
			got, _, err := readAll(newScanner(r, Config{MaxBytes: 16}))
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("x"), len(p))), nil }

func TestEndlessLineIsReportedAtOnceAndInBoundedMemory(t *testing.T) {
	s := newScanner(io.LimitReader(endless{}, 20<<20), testConfig)
	line, err := s.Next(false)
	require.NoError(t, err)
	require.ErrorContains(t, line.Fault, "longer than 1048576 bytes")
	assert.LessOrEqual(t, cap(s.unread), BufferSize)
	_, err = s.Next(false)
	require.ErrorIs(t, err, io.EOF)
}

func TestLineAfterOneThatIsTooLongKeepsItsNumber(t *testing.T) {
	for _, n := range []int{17, 19, 5000} {
		text := "a\n\n" + strings.Repeat("x", n) + "\r\nb\n"
		for _, input := range []string{text, toUTF16(t, text, unicode.BigEndian, unicode.UseBOM)} {
			got, places, err := readAll(newScanner(strings.NewReader(input), Config{MaxBytes: 16}))
			require.NoError(t, err)
			assert.Equal(t, []string{"1:a", "3!", "4:b"}, got)
			_, slowly, err := readAll(newScanner(iotest.OneByteReader(strings.NewReader(input)), Config{MaxBytes: 16}))
			require.NoError(t, err)
			assert.Equal(t, places, slowly)
		}
	}
}

func TestUTF16WithALeadingNewlineArrivingAByteAtATime(t *testing.T) {
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		got := grow(t, toUTF16(t, "\none\ntwo\n", order, unicode.UseBOM), func() int { return 1 })
		assert.Equal(t, []string{"one", "two"}, got)
	}
}

func TestFewNULsAreDataWhereAnyBytesAre(t *testing.T) {
	for input, want := range map[string][]string{
		"\x00\x00\x01\xff\n": {"1!\x00\x00\x01\xff"}, strings.Repeat("\x00", 600) + "a\n": {"1:a"},
		"1\x00A\x00alice\n2\x00B\x00bobby\n": {"1:1\x00A\x00alice", "2:2\x00B\x00bobby"},
	} {
		got, _, err := readAll(newScanner(iotest.OneByteReader(strings.NewReader(input)), Config{MaxBytes: 16, AnyBytes: true}))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestLineAfterLongOnesIsWhole(t *testing.T) {
	input := strings.Repeat("x", 1180647) + "\n" + strings.Repeat("x", 1966079) + "\nlast"
	got, _, err := readAll(newScanner(strings.NewReader(input), Config{MaxBytes: 8 << 20}))
	require.NoError(t, err)
	require.Len(t, got, 3)
	assert.Equal(t, "3:last", got[2])
}

func TestResumeTellsAGrownLine(t *testing.T) {
	_, places, err := readAll(newScanner(strings.NewReader("one\ntw"), testConfig))
	require.NoError(t, err)
	_, err = resume("one\ntwo\n", testConfig, places[1]).Next(false)
	assert.ErrorIs(t, err, ErrGrew)
}

func TestGrowingInputNeverGivesHalfALine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var want []string
	for range 200 {
		want = append(want, strings.Repeat("é", 1+random.IntN(1<<random.IntN(17))))
	}
	text := strings.Join(want, "\r\n") + "\r\n"
	for _, input := range []string{text, toUTF16(t, text, unicode.LittleEndian, unicode.UseBOM)} {
		require.Equal(t, want, grow(t, input, func() int { return 1 + random.IntN(1<<random.IntN(18)) }))
	}
}

// FuzzScanner checks that neither the size of the reads nor a resume changes any line.
func FuzzScanner(f *testing.F) {
	f.Add("a\r\n\nb", false)
	f.Add("0\n\x00", false)
	f.Add("\xff\xfea\x00\n\x00b\x00", false)
	f.Add("\n\x00a\x00\n\x00", true)
	f.Add("\x00\x00\x00a\n"+strings.Repeat("x", 40)+"\nb", false)
	f.Fuzz(func(t *testing.T, input string, anyBytes bool) {
		cfg := Config{MaxBytes: 1 << 20, AnyBytes: anyBytes}
		all, places, err := readAll(newScanner(strings.NewReader(input), cfg))
		slowly, slowPlaces, slowErr := readAll(newScanner(iotest.OneByteReader(strings.NewReader(input)), cfg))
		if err == nil && slowErr == nil { // a refusal depends on how much of the start has been read
			require.Equal(t, all, slowly)
			require.Equal(t, places, slowPlaces)
		}
		if _, _, err := readAll(newScanner(strings.NewReader(input), Config{MaxBytes: 7})); err != nil {
			require.ErrorIs(t, err, ErrUnreadable)
		}
		if err != nil {
			require.ErrorIs(t, err, ErrUnreadable)
			return
		}
		for i, p := range places {
			rest, _, err := readAll(resume(input, cfg, p))
			require.NoError(t, err)
			require.Equal(t, all[i+1:], append([]string{}, rest...))
		}
	})
}

func TestEndlessRunOfReturnsIsALineThatIsTooLong(t *testing.T) {
	got, _, err := readAll(newScanner(strings.NewReader("a\nb"+strings.Repeat("\r", 2*BufferSize)+"\nc\n"), Config{MaxBytes: 100}))
	require.NoError(t, err)
	assert.Equal(t, []string{"1:a", "2!", "3:c"}, got)
}

// A byte at a time, no line is whole before it is looked at, so the short cut is never taken.
func TestShortCutForPlainLinesChangesNothing(t *testing.T) {
	pieces := []string{"a", "text", "\n", "\n", "\n", "\r", " ", "\t", "\x1a", "\x00", strings.Repeat("\x00", holeInLine), utf8BOM, "\xef"}
	for seed := range uint64(400) {
		random, input := rand.New(rand.NewPCG(seed, 0)), "first\n"+strings.Repeat("x\n", sampleBytes/2)
		for range 40 {
			input += pieces[random.IntN(len(pieces))]
		}
		cfg := Config{MaxBytes: 9, AnyBytes: seed%2 == 0}
		want, wantPlaces, err := readAll(newScanner(iotest.OneByteReader(strings.NewReader(input)), cfg))
		require.NoError(t, err)
		got, places, err := readAll(newScanner(strings.NewReader(input), cfg))
		require.NoError(t, err)
		require.Equal(t, want, got, "%q", input)
		require.Equal(t, wantPlaces, places, "%q", input)
	}
}

// Such a line has no NUL before the first byte of its newline.
func TestUTF16WithoutASCIITakesNoShortCut(t *testing.T) {
	got, _, err := readAll(newScanner(strings.NewReader(toUTF16(t, "one\n日本\n語\n", unicode.LittleEndian, unicode.UseBOM)), Config{MaxBytes: 100}))
	require.NoError(t, err)
	assert.Equal(t, []string{"1:one", "2:日本", "3:語"}, got)
}
