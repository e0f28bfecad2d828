package tail

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/logtest"
)

// finishOne sends a log that has rotated once, and returns its position. The finished file has this text.
func (f *folder) finishOne(text string) string {
	f.Add(live, text)
	pos := f.readAll("").pos
	f.Rotate("live\n")
	return f.expect(pos, "live")
}

// addWithTimeOf makes a file that has the modification time of another.
func (f *folder) addWithTimeOf(other, name, text string) {
	info, err := os.Stat(f.Path(other))
	require.NoError(f, err)
	f.Add(name, text)
	require.NoError(f, os.Chtimes(f.Path(name), info.ModTime(), info.ModTime()))
}

func TestOnlyTheFinishedFileItselfCanHaveLateLines(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(f *folder)
		want   []string
	}{
		"it has grown":        {func(f *folder) { f.Add(live+".1", "c\n") }, []string{"c"}},
		"it is rewritten":     {func(f *folder) { f.Rewrite(live+".1", "c\nd\ne\n") }, []string{"c", "d", "e"}},
		"another starts so":   {func(f *folder) { f.Replace(live+".1", "a\nb\nc\n") }, []string{"a", "b", "c"}},
		"it is only restored": {func(f *folder) { f.Replace(live+".1", "a\nb\n") }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				pos := f.finishOne("a\nb\n")
				tc.change(f)
				f.expect(pos, tc.want...)
			})
		})
	}
}

func TestCompressedFileBesideAPlainOneOfItsNameIsSentIfItHasMore(t *testing.T) {
	text := strings.Repeat("a line of the log\n", headBytes/8)
	for name, packed := range map[string]string{"other lines": "more\n", "the same start": text + "more\n"} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live, "first\n")
				pos := f.expect("", "first")
				f.Rotate("live\n")
				f.Add(live+".1", text)
				packed = strings.Replace(packed, text, "first\n"+text, 1)
				f.Add(live+".1.gz", logtest.Pack(f, ".gz", packed))
				time.Sleep(time.Minute)
				beside := f.readAll(pos)
				if !strings.Contains(packed, text) {
					assert.Contains(f, beside.texts, "more")
				}
				f.Remove(live + ".1")
				assert.Contains(f, append(beside.texts, f.readAll(beside.pos).texts...), "more")
			})
		})
	}
}

func TestUnreadableFileWithARowsTimeHidesNoUnsentLine(t *testing.T) {
	const xz = "\xfd7zXZ\x00 and what only xz can read\n"
	for name, tc := range map[string]struct {
		lines       int
		anotherTime bool
	}{
		"lines were unsent":     {lines: 2},
		"it is of another time": {lines: 3, anotherTime: true},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live, "a\nb\nc\n")
				pos := f.readAll("").positions[tc.lines-1]
				f.Rotate("d\n")
				if f.addWithTimeOf(live+".1", live+".1.xz", xz); tc.anotherTime {
					f.Touch(live + ".1.xz")
				}
				f.Remove(live + ".1")
				f.expectRefusal(pos, "out of reach")
			})
		})
	}
}

func TestReadableFileIsNotKnownByItsTime(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.cfg.AcceptLoss = true
		f.Add(live, "a\nb\n")
		pos := f.expect("", "a", "b")
		f.addWithTimeOf(live, live+".1", "c\n")
		f.Replace(live, "d\n")
		f.expect(pos, "c", "d")
	})
}

func TestHeaderOfAFileThatIsGoneWarnsUnlessAnOlderFileRemains(t *testing.T) {
	for _, olderRemains := range []bool{true, false} {
		inFolder(t, func(f *folder) {
			f.Add(live+".1", "head\nolder\n")
			f.Add(live, "head\n")
			pos := f.expect("", "head")
			f.Add(live, "a\n")
			f.Rotate("head\nb\n")
			f.Compress(live+".1", ".gz")
			if !olderRemains {
				f.Remove(live + ".2")
			}
			f.expect(pos, "a", "head", "b")
			assert.Equal(f, !olderRemains, strings.Contains(f.Logged(), noticeVague))
		})
	}
}
