package tail

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/logtest"
)

func TestFileIsKnownWhateverItsNameTimeOrCompression(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".2", "a\n")
		f.Add(live+".1", "b\n")
		f.Add(live, "c\n")
		pos := f.expect("", "c")
		f.moveAside()
		f.Add(live, "")
		f.Touch(live + ".3")
		f.Compress(live+".2", ".zst")
		f.Touch(live + ".2.zst")
		f.Replace(live+".1", "c\n")
		pos = f.expect(f.expect(pos))
		f.Add(live, "d\n")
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
				f.Add(live+".1", start+"older\n")
				f.Add(live, start)
				pos := f.expect("", head...)
				after := f.follow()
				f.Add(live, "a\n")
				f.CopyTruncate(start + "b\n")
				f.expect(f.expect(pos, want...))
				assert.Equal(f, append(head, want...), after(time.Minute).texts)
			})
		})
	}
}

func TestCopyWithoutTruncationRepeatsNothing(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Add(live+".1", "a\n")
		f.Add(live, "b\n")
		f.expect(pos, "b")
	})
}

func TestStartPositionInACompressedFile(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live+".5", "older\n")
		f.Add(live, "")
		f.Compress(live+".5", ".gz")
		pos := f.expect(f.expect(""))
		f.Add(live, "a\n")
		f.moveAside()
		f.Compress(live+".1", ".gz")
		f.Add(live, "b\n")
		f.expect(pos, "a", "b")
	})
}

// With delaycompress and a limit on the count, the older files never stay as they were.
func TestOrdinaryLogrotateRepeatsNothing(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "")
		pos, after := f.expect(""), f.follow()
		var want []string
		for n := range 6 {
			want = append(want, fmt.Sprint(n))
			f.Add(live, want[n]+"\n")
			after(time.Minute)
			pos = f.expect(pos, want[n])
			f.Shift(live, 3)
			if f.Has(live + ".2") {
				f.Compress(live+".2", []string{".gz", ".zst", ".xz"}[n%3])
			}
			f.Rename(live, live+".1")
			f.Add(live, "")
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
		"the newest is gone": {refusal: "numbered 1", rotate: func(f *folder) { f.Rename(live, live+".2") }},
		"named by year":      {want: []string{"c"}, rotate: func(f *folder) { f.Rename(live, live+".2025") }},
		"restored without times": {want: []string{"b", "c"}, rotate: func(f *folder) {
			f.Remove(live)
			f.Add(live+".1", "b\n")
			f.Add(live+".2", "a\n")
		}},
		"another series": {want: []string{"b", "c"}, rotate: func(f *folder) {
			f.Rename(live, live+".old")
			f.Add(live+".1", "b\n")
		}},
		"counting up, with a late write": {want: []string{"late", "b", "c"}, rotate: func(f *folder) {
			f.Rename(live, live+".1")
			f.Add(live+".2", "b\n")
			f.Add(live+".1", "late\n")
		}},
		"compressed, counting up": {want: []string{"b", "c"}, rotate: func(f *folder) {
			f.Rename(live, live+".1")
			f.Add(live+".2", "b\n")
			f.Compress(live+".2", ".gz")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live, "a\n")
				pos := f.expect("", "a")
				tc.rotate(f)
				f.Add(live, "c\n")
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
		f.Add(live, "a\n")
		after := f.follow()
		f.CopyTruncate("b\n")
		require.Equal(f, []string{"a"}, after(rotationWait/2).texts)
		f.CopyTruncate("c\n")
		assert.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts)
		assert.NotContains(f, f.Logged(), "out of order")
	})
}

func TestLaterCompressedFileIsNotTakenForTheCurrentOne(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		after := f.follow()
		for _, text := range []string{"b\n", "c\n"} {
			f.Rename(live, live+".1")
			f.Add(live, text)
			f.Compress(live+".1", ".gz")
		}
		assert.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts)
		assert.Contains(f, f.Logged(), "has been deleted")
	})
}

func TestLinkThatIsRepointedTwice(t *testing.T) {
	for _, dir := range []string{"", "dated/"} {
		inFolder(t, func(f *folder) {
			require.NoError(f, os.MkdirAll(f.Path(dir), 0o700))
			point := func(day, text string) {
				f.Add(dir+live+".202601"+day, text)
				require.NoError(f, os.Symlink(dir+live+".202601"+day, f.Path("link")))
				f.Rename("link", live)
			}
			point("01", "older\n")
			point("02", "a\n")
			pos := f.expect("", "a")
			after := f.follow()
			point("03", "b\n")
			point("04", "c\n")
			assert.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts)
			f.expect(f.expect(pos, "b", "c"))
		})
	}
}

func TestUnfinishedLineWithAReturnWaitsForItsNewline(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "10%\r20%")
		after := f.follow()
		require.Empty(f, after(time.Minute).texts)
		f.Add(live, "\r100%\n")
		assert.Equal(f, []string{"10%\r20%\r100%"}, after(time.Minute).texts)
	})
}

// Whatever happens to the times of the files, and wherever a run is cut off, no
// line is lost and the runs come to rest.
func TestShuffledTimesLoseNothing(t *testing.T) {
	for seed := range uint64(60) {
		inFolder(t, func(f *folder) {
			random := rand.New(rand.NewPCG(seed, 0))
			f.Add(live, "")
			pos, sent := f.expect(""), map[string]bool{}
			resume := func(limit int) int {
				r := f.read(pos, false, func(r run) {
					if len(r.texts) > 0 && len(r.texts) <= limit {
						pos, sent[r.texts[len(r.texts)-1]] = r.pos, true
					}
				})
				require.NoError(f, r.err, "seed %d", seed)
				return len(r.texts)
			}
			const count = 6
			for n := range count {
				f.Add(live, fmt.Sprintln("line", n))
				if random.IntN(2) == 0 {
					f.CopyTruncate("")
				} else {
					f.moveAside()
					f.Add(live, "")
				}
				for range random.IntN(3) {
					f.Touch(fmt.Sprint(live, ".", 1+random.IntN(n+1)))
				}
				resume(random.IntN(3))
			}
			resume(100)
			assert.Len(f, sent, count, "seed %d", seed)
			assert.Zero(f, resume(100), "seed %d", seed)
		})
	}
}

func TestFilesThatAreAlikeAreAllSent(t *testing.T) {
	long := strings.Repeat("a header that goes on and on\n", 4000)
	for name, text := range map[string]func(int) string{
		"the same":      func(int) string { return "ok\nok\n" },
		"a long header": func(n int) string { return fmt.Sprintln(long, n) },
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.Add(live+".1", text(0))
				f.Add(live, text(1))
				first := f.readAll("")
				for n := 2; n < 5; n++ {
					f.Rotate(text(n))
					f.Compress(live+".2", ".gz")
				}
				rest := f.readAll(first.pos)
				assert.Len(f, rest.texts, 3*len(first.texts))
				f.expect(rest.pos)
			})
		})
	}
}

func TestCopiesWithLongHolesAreToldApart(t *testing.T) {
	inFolder(t, func(f *folder) {
		hole := strings.Repeat("\x00", 200<<10)
		f.Add(live+".1", hole+"older\n")
		f.Add(live, "")
		pos := f.expect("")
		f.Replace(live+".1", hole+"newer\n")
		f.expect(pos, "newer")
	})
}

func TestFolderThatIsAddedLaterBringsNoOlderFiles(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add("old/"+live+".2", "older\n")
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Add(live, "b\n")
		f.Rename(live, "old/"+live+".1")
		f.Add(live, "c\n")
		f.expectRefusal(pos, "name the folder")
		f.cfg.RotatedDirs = []string{f.Path("old")}
		f.expect(f.expect(pos, "b", "c"))
	})
}

func TestDamagedFileIsWaitedForAndThenALoss(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Rotate("")
		f.Shift(live, 9)
		packed := logtest.Pack(f, ".gz", "b\n")
		f.Add(live+".1.gz", packed[:11])
		f.Add(live, "c\n")
		f.expectRefusal(pos, "app.log.1.gz: the compressed data is damaged")

		f.cfg.AcceptLoss = true
		f.expect(f.expect(pos, "c"))
		assert.EqualValues(f, 1, f.losses.Load())

		time.AfterFunc(time.Second, func() { f.Add(live+".1.gz", packed[11:]) })
		f.expect(pos, "b", "c")
		assert.EqualValues(f, 1, f.losses.Load())
	})
}

func TestQuietLogOutlivesItsLastFile(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\n")
		pos := f.expect("", "a")
		f.Rotate("")
		pos = f.expect(pos)
		f.Remove(live + ".1")
		f.Replace(live, "b\n")
		f.expect(pos, "b")
		assert.Contains(f, f.Logged(), "truncated or deleted after all")
	})
}

func TestCheckpointAtAHeaderWhoseFileIsGoneWarns(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "head\n")
		pos := f.expect("", "head")
		f.Replace(live, "head\nb\n")
		f.expect(pos, "b")
		assert.Contains(f, f.Logged(), "whatever else it had is not sent")
	})
}

func TestFileRestoredAsAdvisedHidesNoLaterOneFromAHeader(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "a\nb\nc\n")
		header := f.readAll("").ids[1]
		f.Add(live+".1", "d\n")
		f.Replace(live, "e\n")
		f.expectRefusal(header, live+".old")
		f.Add(live+".old", "a\nb\nc\n")
		f.expect(header, "c", "d", "e")
	})
}

func TestSameLinesAfterEachCopytruncateAreSent(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.Add(live, "start\nok\n")
		pos, after := f.expect("", "start", "ok"), f.follow()
		for n := 2; n < 5; n++ {
			f.CopyTruncate("start\nok\n")
			pos = f.expect(f.expect(pos, "start", "ok"))
			assert.Len(f, after(time.Minute).texts, 2*n)
		}
	})
}
