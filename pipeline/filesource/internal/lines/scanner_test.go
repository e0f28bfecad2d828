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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var testConfig = Config{MaxBytes: 1 << 20}

// readAll describes each line as "number:text", and a faulty one as "number!text".
func readAll(s *Scanner) (got []string, places []Place, err error) {
	for _, next := range []func() (*Line, error){s.Next, s.Last} {
		for {
			line, err := next()
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return got, places, err
			}
			mark := ":"
			if line.Fault != nil {
				mark = "!"
			}
			got, places = append(got, fmt.Sprint(line.Line, mark, string(line.Text))), append(places, line.Place)
		}
	}
	return got, places, nil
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
		"clean":                clean,
		"CRLF":                 crlf,
		"CR CR LF":             strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"BOM":                  utf8BOM + clean,
		"joined BOMs":          utf8BOM + strings.ReplaceAll(clean, "\n", "\n"+utf8BOM),
		"after a hole":         strings.Repeat("\x00", 5000) + clean,
		"no final newline":     strings.TrimSuffix(clean, "\n"),
		"half a final CRLF":    strings.TrimSuffix(crlf, "\n"),
		"trailing blanks":      clean + "\n \t\r\n\x1a",
		"UTF-16LE":             toUTF16(t, crlf, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":             toUTF16(t, clean, unicode.BigEndian, unicode.UseBOM),
		"UTF-16LE without BOM": toUTF16(t, strings.TrimSuffix(clean, "\n"), unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE without BOM": toUTF16(t, crlf, unicode.BigEndian, unicode.IgnoreBOM),
	} {
		t.Run(name, func(t *testing.T) {
			got, places, err := readAll(NewScanner(iotest.OneByteReader(strings.NewReader(input)), testConfig))
			require.NoError(t, err)
			require.Equal(t, want, got)
			got, atOnce, err := readAll(NewScanner(strings.NewReader(input), testConfig))
			require.NoError(t, err)
			require.Equal(t, want, got)
			require.Equal(t, places, atOnce)

			for i, p := range places {
				assert.Equal(t, crc32.Checksum([]byte(input[:p.Offset]), castagnoli), p.Sum)
				s := NewScanner(strings.NewReader(input), testConfig)
				ok, err := s.Resume(p)
				require.NoError(t, err)
				require.True(t, ok)
				rest, restPlaces, err := readAll(s)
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
		"binary data":     "\x7fELF\x02\x01\x01\x00\n",
		"CR alone":        "a\rb\r",
		"end in CR alone": strings.Repeat("a\r", 100),
		"is binary data":  "x\x00\x00" + strings.Repeat("x", 100),
	} {
		_, _, err := readAll(NewScanner(strings.NewReader(input), Config{MaxBytes: 16}))
		require.ErrorIs(t, err, ErrUnreadable, cause)
		assert.ErrorContains(t, err, cause)
	}
}

func TestLineThatIsNotTextKeepsItsBytes(t *testing.T) {
	const input = "caf\xe9\n\nnul\x00\nfine\n"
	got, _, err := readAll(NewScanner(strings.NewReader(input), testConfig))
	require.NoError(t, err)
	assert.Equal(t, []string{"1!caf\xe9", "3!nul\x00", "4:fine"}, got)

	got, _, err = readAll(NewScanner(strings.NewReader(input), Config{MaxBytes: 16, AnyBytes: true}))
	require.NoError(t, err)
	assert.Equal(t, []string{"1:caf\xe9", "3:nul\x00", "4:fine"}, got)

	got, _, err = readAll(NewScanner(strings.NewReader("\xff\xfea\x00\n\x00\x00\xd8\n\x00b"), testConfig))
	require.NoError(t, err)
	assert.Equal(t, []string{"1:a", "2!\x00\xd8", "3!b"}, got)
}

func TestBadByteIsFoundAnywhereInALine(t *testing.T) {
	for n := 1; n < 26; n++ {
		for i := range n {
			for _, bad := range []byte{0, 0x80, 0xff} {
				line := bytes.Repeat([]byte{1}, n)
				line[i] = bad
				got, _, err := readAll(NewScanner(strings.NewReader("first\n"+string(line)+"\n"), testConfig))
				require.NoError(t, err)
				require.Equal(t, "2!"+string(line), got[1])
			}
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte("x"), len(p))), nil }

func TestEndlessLineIsReportedAtOnceAndInBoundedMemory(t *testing.T) {
	s := NewScanner(io.LimitReader(endless{}, 20<<20), testConfig)
	line, err := s.Next()
	require.NoError(t, err)
	assert.Equal(t, TooLongError{Limit: 1 << 20}, line.Fault)
	assert.LessOrEqual(t, len(s.buf), testConfig.MaxBytes+bufferSize)
	_, err = s.Next()
	require.ErrorIs(t, err, io.EOF)
	assert.LessOrEqual(t, len(s.buf), bufferSize)
}

func TestLineAfterOneThatIsTooLongKeepsItsNumber(t *testing.T) {
	for _, n := range []int{17, 19, 5000} {
		text := "a\n\n" + strings.Repeat("x", n) + "\r\nb\n"
		for _, input := range []string{text, toUTF16(t, text, unicode.BigEndian, unicode.UseBOM)} {
			got, places, err := readAll(NewScanner(strings.NewReader(input), Config{MaxBytes: 16}))
			require.NoError(t, err)
			assert.Equal(t, []string{"1:a", "3!", "4:b"}, got)
			_, slowly, err := readAll(NewScanner(iotest.OneByteReader(strings.NewReader(input)), Config{MaxBytes: 16}))
			require.NoError(t, err)
			assert.Equal(t, places, slowly)
		}
	}
}

func TestUTF16WithALeadingNewlineArrivingAByteAtATime(t *testing.T) {
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		var written bytes.Buffer
		var got []string
		s := NewScanner(&written, testConfig)
		for _, b := range []byte(toUTF16(t, "\none\ntwo\n", order, unicode.IgnoreBOM)) {
			written.WriteByte(b)
			if line, err := s.Next(); !errors.Is(err, io.EOF) {
				require.NoError(t, err)
				got = append(got, string(line.Text))
			}
		}
		assert.Equal(t, []string{"one", "two"}, got)
	}
}

func TestFewNULsAreDataWhereAnyBytesAre(t *testing.T) {
	for input, want := range map[string]string{"\x00\x00\x01\n": "1:\x00\x00\x01", strings.Repeat("\x00", 600) + "a\n": "1:a"} {
		got, _, err := readAll(NewScanner(iotest.OneByteReader(strings.NewReader(input)), Config{MaxBytes: 16, AnyBytes: true}))
		require.NoError(t, err)
		assert.Equal(t, []string{want}, got)
	}
}

func TestBufferShrinksAfterALongLine(t *testing.T) {
	s := NewScanner(strings.NewReader(strings.Repeat("x", 4<<20)+"\r\n"+strings.Repeat("y\n", 100_000)), Config{MaxBytes: 4 << 20})
	got, _, err := readAll(s)
	require.NoError(t, err)
	assert.Len(t, got, 100_001)
	assert.Len(t, s.buf, idleBufferSize)
}

func TestShrinkingKeepsTheUnreadBytes(t *testing.T) {
	// What follows the long lines has as much room left as the small buffer has in all.
	input := strings.Repeat("x", 1180647) + "\n" + strings.Repeat("x", 1966079) + "\nlast"
	got, _, err := readAll(NewScanner(strings.NewReader(input), Config{MaxBytes: 8 << 20}))
	require.NoError(t, err)
	require.Len(t, got, 3)
	assert.Equal(t, "3:last", got[2])
}

func TestHalfALineEndingIsNotTakenForCRAlone(t *testing.T) {
	for _, input := range []string{"first line\r\n", "\r\n", toUTF16(t, "first\r\n", unicode.LittleEndian, unicode.UseBOM),
		toUTF16(t, "\r\n", unicode.LittleEndian, unicode.IgnoreBOM)} {
		for n := range len(input) {
			s := NewScanner(strings.NewReader(input[:n]), testConfig)
			if _, err := s.Next(); errors.Is(err, io.EOF) {
				assert.NoError(t, s.CheckLineEndings(), "%q", input[:n])
			}
		}
	}
}

func TestResumeTellsAGrownLineAndAnotherInput(t *testing.T) {
	_, places, err := readAll(NewScanner(strings.NewReader("one\ntw"), testConfig))
	require.NoError(t, err)
	for input, want := range map[string]bool{"one\ntwo\n": true, "One\ntwo\n": false, "one\n": false, "\x1f\x8b.......": false} {
		s := NewScanner(strings.NewReader(input), testConfig)
		ok, err := s.Resume(places[1])
		require.NoError(t, err)
		require.Equal(t, want, ok, input)
		if ok {
			_, err = s.Next()
			assert.ErrorIs(t, err, ErrGrew)
		}
	}
}

func TestGrowingInputNeverGivesHalfALine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var want []string
	for range 200 {
		want = append(want, strings.Repeat("é", 1+random.IntN(1<<random.IntN(17))))
	}
	text := strings.Join(want, "\r\n") + "\r\n"
	for _, input := range []string{text, toUTF16(t, text, unicode.LittleEndian, unicode.UseBOM)} {
		var written bytes.Buffer
		var got []string
		s := NewScanner(&written, testConfig)
		for input != "" {
			n := min(len(input), 1+random.IntN(1<<random.IntN(18)))
			written.WriteString(input[:n])
			input = input[n:]
			for line, err := s.Next(); !errors.Is(err, io.EOF); line, err = s.Next() {
				require.NoError(t, err)
				got = append(got, string(line.Text))
			}
		}
		require.Equal(t, want, got)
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
		all, places, err := readAll(NewScanner(strings.NewReader(input), cfg))
		slowly, slowPlaces, slowErr := readAll(NewScanner(iotest.OneByteReader(strings.NewReader(input)), cfg))
		require.Equal(t, all, slowly)
		require.Equal(t, places, slowPlaces)
		require.Equal(t, err, slowErr)
		if _, _, err := readAll(NewScanner(strings.NewReader(input), Config{MaxBytes: 7})); err != nil {
			require.ErrorIs(t, err, ErrUnreadable)
		}
		if err != nil {
			require.ErrorIs(t, err, ErrUnreadable)
			return
		}
		for i, p := range places {
			s := NewScanner(strings.NewReader(input), cfg)
			ok, err := s.Resume(p)
			require.NoError(t, err)
			require.True(t, ok)
			rest, _, err := readAll(s)
			require.NoError(t, err)
			require.Equal(t, all[i+1:], append([]string{}, rest...))
		}
	})
}
