package tail

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLastLineWithoutNewline(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb")
		pos := f.expect(f.expect("", "a", "b"))
		f.Add(live, "\r\nc")
		pos = f.expect(pos, "c")
		assert.Empty(f, f.Logged())

		f.Add(live, "at\nd\n")
		assert.Regexp(f, "^v2:0:4:", f.short(f.expect(pos, "cat", "d")))
		assert.Contains(f, f.Logged(), "has grown")
	})
}

func TestReplacedFileIsRefused(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "head\nbody\ntail\n")
		pos := f.expect("", "head", "body", "tail")
		f.Add(live+".bak", "head\nbody\ntail\n")

		f.Replace(live, "head\n")
		f.expectRefusal(pos, "truncated")
		f.Replace(live, "head\nBODY\ntail\nmore\n")
		f.expectRefusal(pos, "replaced or edited")
		f.Remove(live)
		f.expectRefusal(pos, "is gone")

		f.Rename(live+".bak", live)
		f.Add(live, "more\n")
		f.expect(pos, "more")
	})
}

func TestAdviceOverwritesNothingAndLosesNothing(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".old", "older\n")
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Add(live, "b\n")
		f.Rename(live, "elsewhere")
		f.Add(live, "c\n")
		f.Rotate("d\n")
		f.expectRefusal(pos, "such as "+f.Path(live+".old-1"))
		f.Rename("elsewhere", live+".old-1")
		f.expect(pos, "b", "c", "d")
	})
}

func TestTruncationWithLinesUnsentIsALoss(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\nc\n")
		pos := f.readAll("").positions[0]
		f.Rewrite(live, "d\n")
		f.expectRefusal(pos, "Not sent: the rest of it, 4 bytes or more")

		f.cfg.AcceptLoss = true
		f.expect(f.expect(pos, "d"))
		assert.EqualValues(f, 1, f.losses.Load())
		assert.Contains(f, f.Logged(), "level=ERROR")
	})
}

func TestLinesThatAnEarlierAttemptSawCountAsUnsent(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.log = New(f.cfg)
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Add(live, "b\n")
		f.expect(pos, "b") // and Kafka never acknowledges it
		f.Rewrite(live, "")
		f.expectRefusal(pos, "the rest of it")
	})
}

func TestRotationsWhileDown(t *testing.T) {
	for name, rotate := range map[string]func(f *folder, n int){
		"logrotate":    func(f *folder, _ int) { f.moveAside() },
		"dated":        func(f *folder, n int) { f.Rename(live, fmt.Sprintf("app.log-202601%02d", n)) },
		"dated inside": func(f *folder, n int) { f.Rename(live, fmt.Sprintf("app-2026-01-01T00-00-%02d.000.log", n)) },
		"counting up":  func(f *folder, n int) { f.Rename(live, fmt.Sprintf("app.%d.log", n+7)) },
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live, "head\nold\n")
				rotate(f, 1)
				f.Add(live, "head\n")
				pos := f.expect("", "head")

				f.Add(live, "a")
				for n, text := range []string{"head\nb\n", "", "head\nc\n"} {
					rotate(f, n+2)
					f.Add(live, text)
				}
				f.Add("app-error.log", "another log\n")
				f.Add("app-2.log", "another log\n")
				pos = f.expect(pos, "a", "head", "b", "head", "c")
				assert.Regexp(f, "^v2:2:", f.short(pos))
				f.expect(pos)
			})
		})
	}
}

func TestLateWriteWhileDownHidesNoFile(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.moveAside()
		pos = f.expect(pos)
		f.Add(live, "b\n")
		f.moveAside()
		f.Add(live, "c\n")
		f.Add(live+".2", "late\n")
		f.expect(pos, "late", "b", "c")
	})
}

func TestUnreadRotatedFileThatIsGoneIsRefused(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		for _, text := range []string{"b\n", "c\n", "d\n"} {
			f.moveAside()
			f.Add(live, text)
		}
		f.Compress(live+".2", ".xz")
		f.expectRefusal(pos, "app.log.2.xz: unreadable input: it is compressed with xz")
		f.Remove(live + ".2.xz")
		f.expectRefusal(pos, "the rotated file numbered 2")
		f.Add(live+".2", "")
		f.expect(pos, "c", "d")
	})
}

func TestFollowThroughRotation(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nha")
		after := f.follow()
		early := after(time.Minute)
		require.Equal(f, []string{"a"}, early.texts, "half a line is held back")

		f.moveAside()
		f.Add(live, "")
		after(time.Minute)
		f.Add(live+".1", "lf\n")
		f.Add(live, "b\n")
		for range 3 {
			after(rotationWait / 2)
			f.Add(live+".1", "late\n")
		}
		final := after(2 * rotationWait)
		require.Equal(f, []string{"a", "half", "late", "late", "late", "b"}, final.texts)

		assert.Equal(f, final.ids[1:], f.readAll(early.pos).ids)

		f.Add(live+".1", "too late\n")
		late := after(2 * rotationWait)
		require.Equal(f, append(final.texts, "too late"), late.texts)
		assert.Contains(f, f.Logged(), "out of order")
		assert.Equal(f, late.ids[6:], f.readAll(final.pos).ids, "a replay gives it the same ID")
		f.expect(late.pos)
	})
}

func TestFollowThroughRotationsThatOutrunIt(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "")
		after := f.follow()
		var want []string
		for n := range 8 {
			want = append(want, fmt.Sprint(n))
			f.Add(live, want[n]+"\n")
			f.moveAside()
			after(time.Duration(n) * 130 * time.Millisecond)
		}
		assert.Equal(f, want, after(time.Minute).texts)
	})
}

func TestFollowWhenTheOldFileIsCompressedAtOnce(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		after := f.follow()
		f.Add(live, "b\n")
		f.moveAside()
		f.Compress(live+".1", ".gz")
		f.Add(live, "c\n")
		require.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts)

		f.Rotate("d\n")
		f.Compress(live+".1", ".xz")
		require.Equal(f, []string{"a", "b", "c", "d"}, after(time.Minute).texts)

		writer, err := os.OpenFile(f.Path(live), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(f, err)
		defer writer.Close()
		f.Rotate("")
		f.Compress(live+".1", ".zst")
		_, err = writer.WriteString("to a deleted file\n")
		require.NoError(f, err)
		after(time.Minute)
		f.Add(live, "e\n")
		final := after(time.Minute)
		assert.Equal(f, []string{"a", "b", "c", "d", "to a deleted file", "e"}, final.texts)
		f.expect(final.pos)
	})
}

func TestTruncationWhileFollowing(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		after := f.follow()
		f.Add(live+".1", "a\nb\n")
		f.Rewrite(live, "c\n")
		require.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts, "the copy is finished first")

		assert.NotContains(f, f.Logged(), "truncated")

		f.Shift(live, 9)
		f.Add(live+".1", "c\n")
		f.Add(live, "after the copy\n")
		after(time.Second)
		f.Rewrite(live, "d\n")
		assert.Equal(f, []string{"a", "b", "c", "after the copy", "d"}, after(time.Minute).texts)
		assert.Contains(f, f.Logged(), "truncated")
	})
}

func TestStartPositionSurvivesARotation(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".1", "older\n")
		f.Add(live, "")
		pos := f.expect("")
		f.Add(live, "a\n")
		f.moveAside()
		f.Add(live, "b\n")
		f.expect(pos, "a", "b")
	})
}
