package tail

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// covered returns the lines that Covered finds, and how many files it says are gone.
func (f *folder) covered(position string) (texts []string, gone int64, err error) {
	gone, err = Covered(f.Context(), f.cfg, position, func(line *Line) error {
		texts = append(texts, string(line.Text))
		return nil
	})
	return texts, gone, err
}

func TestCoveredGivesTheLinesThatWereSent(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*folder)
		want   string
		gone   int64
	}{
		"as they were":          {func(*folder) {}, "a b c d", 0},
		"with more behind them": {func(f *folder) { f.Add(live, "e\n"); f.Rotate("f\n") }, "a b c d", 0},
		"compressed":            {func(f *folder) { f.Compress(live+".1", ".gz") }, "a b c d", 0},
		"beyond reading":        {func(f *folder) { f.Compress(live+".1", ".xz") }, "c d", 1},
		"deleted":               {func(f *folder) { f.Remove(live + ".1") }, "c d", 1},
		"truncated":             {func(f *folder) { f.Rewrite(live, "e\n") }, "a b", 1},
		"without a live file":   {func(f *folder) { f.Remove(live) }, "a b", 1},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live+".1", "left out\n")
				f.Add(live, "a\nb\n")
				pos := f.expect("", "a", "b")
				f.Rotate("c\nd\n")
				pos = f.expect(pos, "c", "d")
				test.change(f)
				texts, gone, err := f.covered(pos)
				require.NoError(f, err)
				assert.Equal(f, test.want, strings.Join(texts, " "))
				assert.Equal(f, test.gone, gone)
			})
		})
	}
}

func TestCoveredFailsWhereItCannotTell(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\nc\n")
		sent := f.readAll("")
		_, _, err := f.covered("42")
		require.ErrorIs(f, err, ErrBadPosition)
		refused := errors.New("it is refused")
		_, err = Covered(f.Context(), f.cfg, sent.pos, func(*Line) error { return refused })
		require.ErrorIs(f, err, refused)
		ended, cancel := context.WithCancel(f.Context())
		cancel()
		_, err = Covered(ended, f.cfg, sent.pos, nil)
		require.ErrorIs(f, err, context.Canceled)

		f.Replace(live, "d\n")
		_, _, err = f.covered(sent.pos)
		require.ErrorIs(f, err, ErrChanged)
		f.Remove(live)
		_, _, err = f.covered(sent.positions[1])
		require.ErrorIs(f, err, ErrChanged)
	})
}

func TestLineThatHasGrownSinceItWasSentIsNotCovered(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb")
		pos := f.expect("", "a", "b")
		f.Add(live, "c\n")
		texts, _, err := f.covered(pos)
		require.NoError(f, err)
		assert.Equal(f, []string{"a"}, texts)
	})
}

func TestStreamCanBeginBeforeAnyLineOrAfterTheLast(t *testing.T) {
	inFolder(t, func(f *folder) {
		_, err := Before(f.Context(), f.Path(live), 1)
		require.ErrorIs(f, err, os.ErrNotExist)
		f.Add(live, "a\nb\n")
		for number, want := range map[int64][]string{1: {"a", "b"}, 2: {"b"}, 3: nil} {
			pos, err := Before(f.Context(), f.Path(live), number)
			require.NoError(f, err)
			texts, _, err := f.covered(f.expect(pos, want...))
			require.NoError(f, err)
			assert.Equal(f, want, texts)
		}
		_, err = Before(f.Context(), f.Path(live), 4)
		assert.ErrorContains(f, err, "ends with line 2")
	})
}

func TestStreamClaimsOnlyTheFilesThatItSends(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".1", "left out\n")
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Rotate("b\n")
		f.Add("other.log", "c\n")
		stat := func(name string) os.FileInfo {
			info, err := os.Stat(f.Path(name))
			require.NoError(f, err)
			return info
		}
		claims, other := Claims(f.Context(), f.cfg, pos), stat("other.log")
		assert.True(f, claims(f.Path("renamed"), stat(live+".1")))
		assert.True(f, claims(f.Path(live+".1.gz"), other))
		assert.False(f, claims(f.Path(live+".2"), stat(live+".2")))
		assert.False(f, claims(f.Path("other.log"), other))
		assert.False(f, Claims(f.Context(), f.cfg, "42")(f.Path(live), stat(live)))
	})
}
