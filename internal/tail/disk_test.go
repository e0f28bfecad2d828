package tail

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/logtest"
)

func TestWhatWasLearntOfAFileHoldsOnlyWhileItGrows(t *testing.T) {
	start, hole := strings.Repeat("start\n", guardBytes), strings.Repeat("\x00", 4*guardBytes)
	for name, texts := range map[string][2]string{
		"it grows":           {start, start + "more\n"},
		"another start":      {"a\n" + start, "b\n" + start},
		"another end":        {start + "a\n", start + "b\nmore\n"},
		"it is cut short":    {start + "a\n", start},
		"its hole is filled": {start + hole, start + "a\n" + hole[2:]},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				var before listing
				for _, text := range texts {
					f.Rewrite(live, text)
					files, err := f.cfg.list()
					require.NoError(f, err)
					d := New(f.cfg).disk(f.Context())
					d.recall(&files, before)
					var want digest
					_, _ = want.Write([]byte(text[:min(len(text), len(texts[0]))]))
					got, _ := d.prefix(files.live, int64(len(texts[0])))
					require.NoError(f, d.err)
					assert.Equal(f, want, got)
					before = files
				}
			})
		})
	}
}

func TestFileThatHasTakenAListedOnesNameIsNotOpened(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		files, err := f.cfg.list()
		require.NoError(f, err)
		f.Rotate("b\n")
		assert.ErrorIs(f, files.live.open(f.Context()), errMoved)
	})
}

func TestZipIsToldByItsNameAndItsStartTogether(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "PKI started\n")
		pos := f.expect("", "PKI started")
		f.Rotate("c\n")
		f.Rename(live+".1", live+".2")
		f.Add(live+".1.zip", logtest.Pack(f, ".gz", "b\n"))
		f.expect(pos, "b", "c")
	})
}

// The file is overwritten behind the disk's back, so an answer that is right has come from memory.
func TestWhatWasLearntOfAFileIsNotReadAgain(t *testing.T) {
	inFolder(t, func(f *folder) {
		text := strings.Repeat("a line\n", 2*guardBytes)
		f.Add(live, text)
		before, d := f.list(), New(f.cfg).disk(f.Context())
		starts, _ := d.starts(before.live)
		require.Len(f, starts, 2)
		short, _ := d.prefix(before.live, 2*guardBytes)
		long, _ := d.prefix(before.live, 3*guardBytes)
		whole, _ := d.prefix(before.live, all)
		var want digest
		_, _ = want.Write([]byte(text[:4*guardBytes]))

		files := f.list()
		d.recall(&files, before)
		f.Rewrite(live, strings.Repeat("x", 3*guardBytes)+text[3*guardBytes:])
		again, _ := d.starts(files.live)
		assert.Equal(f, starts, again)
		for size, want := range map[int64]digest{short.Size: short, long.Size: long, want.Size: want, all: whole} {
			got, _ := d.prefix(files.live, size)
			assert.Equal(f, want, got)
		}
	})
}
