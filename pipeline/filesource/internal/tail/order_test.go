package tail

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

func (f *folder) content(name string) string {
	text, err := os.ReadFile(f.path(name))
	require.NoError(f, err)
	return string(text)
}

func (f *folder) touch(name string) { f.add(name, "") }

// gzip compresses a file, and does not keep its time.
func (f *folder) gzip(name string) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, f.content(name))
	require.NoError(f, errors.Join(err, w.Close()))
	f.rewrite(name+".gz", packed.String())
	f.remove(name)
}

func (f *folder) copytruncate(text string) {
	for n := 9; n > 0; n-- {
		_ = os.Rename(f.path(fmt.Sprint(live, ".", n)), f.path(fmt.Sprint(live, ".", n+1))) // most are absent
	}
	f.add(live+".1", f.content(live))
	f.rewrite(live, text)
}

func TestDoubtfulFileIsSentOnce(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live+".2", "a\n")
		f.add(live+".1", "b\n")
		f.add(live, "c\n")
		pos := f.expect(Position{}, "c")
		f.logrotate()
		f.add(live, "")
		f.touch(live + ".3")
		pos = f.expect(f.expect(f.expect(pos, "a")))
		f.add(live, "d\n")
		f.expect(f.expect(pos, "d"))
	})
}

func TestCheckpointThatEveryFileMatches(t *testing.T) {
	for name, head := range map[string][]string{"line 0": nil, "header": {"head"}} {
		start := ""
		for _, line := range head {
			start += line + "\n"
		}
		want := append(append([]string{"a"}, head...), "b")
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.add(live+".1", start+"older\n")
				f.add(live, start)
				pos := f.expect(Position{}, head...)
				after := f.follow()
				f.add(live, "a\n")
				f.copytruncate(start + "b\n")
				f.expect(f.expect(pos, want...))
				assert.Equal(f, append(head, want...), after(time.Minute).texts)
			})
		})
	}
}

func TestCopyWithoutTruncationRepeatsNothing(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\n")
		pos := f.expect(Position{}, "a")
		f.add(live+".1", "a\n")
		f.add(live, "b\n")
		f.expect(pos, "b")
	})
}

func TestStartPositionInACompressedFileIsRefused(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live+".5", "older\n")
		f.add(live, "")
		f.gzip(live + ".5")
		pos := f.expect(f.expect(Position{}))
		f.add(live, "a\n")
		f.logrotate()
		f.gzip(live + ".1")
		f.add(live, "b\n")
		f.expectRefusal(pos, "app.log.1.gz was rotated and compressed")
	})
}

// With delaycompress and a limit on the count, the older files never stay as they were.
func TestOrdinaryLogrotateRepeatsNothing(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "")
		pos, after := f.expect(Position{}), f.follow()
		var want []string
		for n := range 6 {
			want = append(want, fmt.Sprint(n))
			f.add(live, want[n]+"\n")
			after(time.Minute)
			pos = f.expect(pos, want[n])
			_ = os.Rename(f.path(live+".2.gz"), f.path(live+".3.gz")) // absent at first
			if info, err := os.Stat(f.path(live + ".1")); err == nil {
				f.rename(live+".1", live+".2")
				f.gzip(live + ".2")
				require.NoError(f, os.Chtimes(f.path(live+".2.gz"), info.ModTime(), info.ModTime()))
			}
			f.rename(live, live+".1")
			f.add(live, "")
			pos = f.expect(pos)
		}
		assert.Equal(f, want, after(time.Minute).texts)
	})
}

func TestLaterFileIsSentOrRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		rotate  func(f *folder)
		want    []string
		refusal string
	}{
		"the newest is gone": {refusal: "numbered 1", rotate: func(f *folder) { f.rename(live, live+".2") }},
		"named by year":      {want: []string{"c"}, rotate: func(f *folder) { f.rename(live, live+".2025") }},
		"restored without times": {want: []string{"b", "older", "c"}, rotate: func(f *folder) {
			f.remove(live)
			f.add(live+".1", "b\n")
			f.add(live+".2", "a\n")
			f.add(live+".3", "older\n")
		}},
		"another series": {want: []string{"b", "c"}, rotate: func(f *folder) {
			f.rename(live, live+".old")
			f.add(live+".1", "b\n")
		}},
		"counting up, with a late write": {want: []string{"late", "b", "c"}, rotate: func(f *folder) {
			f.rename(live, live+".1")
			f.add(live+".2", "b\n")
			f.add(live+".1", "late\n")
		}},
		"compressed, counting up": {refusal: "app.log.2.gz was rotated", rotate: func(f *folder) {
			f.rename(live, live+".1")
			f.add(live+".2", "b\n")
			f.gzip(live + ".2")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.add(live, "a\n")
				pos := f.expect(Position{}, "a")
				tc.rotate(f)
				f.add(live, "c\n")
				if tc.refusal != "" {
					f.expectRefusal(pos, tc.refusal)
				} else {
					f.expect(f.expect(pos, tc.want...))
				}
			})
		})
	}
}

func TestCopytruncateWhileTheLiveFileIsQueued(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\n")
		after := f.follow()
		f.copytruncate("b\n")
		require.Equal(f, []string{"a"}, after(rotationWait/2).texts)
		f.copytruncate("c\n")
		assert.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts)
	})
}

func TestOnlyCompressedFileIsNotTakenForTheCurrentOne(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\n")
		after := f.follow()
		for _, text := range []string{"b\n", "c\n"} {
			f.rename(live, live+".1")
			f.add(live, text)
			f.gzip(live + ".1")
		}
		assert.ErrorContains(f, after(time.Minute).err, "compressed before it was read")
	})
}

func TestLinkThatIsRepointedTwice(t *testing.T) {
	for _, dir := range []string{"", "dated/"} {
		inFolder(t, func(f *folder) {
			require.NoError(f, os.MkdirAll(f.path(dir), 0o700))
			point := func(day, text string) {
				f.add(dir+live+".202601"+day, text)
				require.NoError(f, os.Symlink(dir+live+".202601"+day, f.path("link")))
				f.rename("link", live)
			}
			point("01", "older\n")
			point("02", "a\n")
			pos := f.expect(Position{}, "a")
			after := f.follow()
			point("03", "b\n")
			point("04", "c\n")
			assert.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts)
			f.expect(f.expect(pos, "b", "c"))
		})
	}
}

func TestFollowRefusesLinesThatEndInCRAlone(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\rb\rc\r")
		assert.ErrorIs(f, f.follow()(time.Second).err, lines.ErrUnreadable)
	})
}

// Whatever happens to the times of the files, and wherever a run is cut off, no
// line is lost and the runs come to rest.
func TestShuffledTimesLoseNothing(t *testing.T) {
	for seed := range uint64(60) {
		inFolder(t, func(f *folder) {
			random := rand.New(rand.NewPCG(seed, 0))
			f.add(live, "")
			pos, sent := f.expect(Position{}), map[string]bool{}
			resume := func(limit int) int {
				r := f.read(pos, false, func(r run) {
					if len(r.texts) > 0 && len(r.texts) <= limit {
						pos, sent[r.texts[len(r.texts)-1]] = r.pos, true
					}
				})
				require.ErrorIs(f, r.err, io.EOF, "seed %d", seed)
				return len(r.texts)
			}
			const count = 6
			for n := range count {
				f.add(live, fmt.Sprintln("line", n))
				if random.IntN(2) == 0 {
					f.copytruncate("")
				} else {
					f.logrotate()
					f.add(live, "")
				}
				for range random.IntN(3) {
					f.touch(fmt.Sprint(live, ".", 1+random.IntN(n+1)))
				}
				resume(random.IntN(3))
			}
			resume(100)
			assert.Len(f, sent, count, "seed %d", seed)
			assert.Zero(f, resume(100), "seed %d", seed)
		})
	}
}
