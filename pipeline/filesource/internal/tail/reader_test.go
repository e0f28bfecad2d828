package tail

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	live         = "app.log"
	rotationWait = 2 * time.Second
)

// folder is a log folder whose clock advances a second with each write.
type folder struct {
	*testing.T
	dir   string
	clock time.Time
	log   atomic.Value
}

func inFolder(t *testing.T, test func(f *folder)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(&folder{T: t, dir: t.TempDir(), clock: time.Now()}) })
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) write(name, text string, mode int) {
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|mode, 0o600)
	require.NoError(f, err)
	_, err = file.WriteString(text)
	require.NoError(f, errors.Join(err, file.Close()))
	f.clock = f.clock.Add(time.Second)
	require.NoError(f, os.Chtimes(f.path(name), f.clock, f.clock))
}

func (f *folder) add(name, text string)     { f.write(name, text, os.O_APPEND) }
func (f *folder) rewrite(name, text string) { f.write(name, text, os.O_TRUNC) }
func (f *folder) rename(from, to string)    { require.NoError(f, os.Rename(f.path(from), f.path(to))) }
func (f *folder) remove(name string)        { require.NoError(f, os.Remove(f.path(name))) }

func (f *folder) logrotate() {
	for n := 9; n > 0; n-- {
		_ = os.Rename(f.path(fmt.Sprint(live, ".", n)), f.path(fmt.Sprint(live, ".", n+1))) // most are absent
	}
	f.rename(live, live+".1")
}

// run is a Reader at work, and what it has returned.
type run struct {
	texts, ids []string
	pos        Position
	err        error
}

// read runs a Reader until it fails or ends, and shows each step to watch.
func (f *folder) read(from Position, follow bool, watch func(run)) (r run) {
	defer func() { watch(r) }()
	reader, err := Open(f.Context(), Config{
		Path: f.path(live), Lines: lines.Config{MaxBytes: 1024}, Follow: follow, RotationWait: rotationWait,
		Logger: slog.New(slog.NewTextHandler(f, nil)), BeforeWait: func() error { return nil },
	}, from)
	if r.err = err; err != nil {
		return r
	}
	defer reader.Close()
	for {
		r.pos = reader.Position()
		watch(r)
		line, err := reader.Next(f.Context())
		if r.err = err; err != nil {
			return r
		}
		r.texts, r.ids = append(r.texts, string(line.Text)), append(r.ids, string(reader.Position().AppendID(nil)))
	}
}

func (f *folder) readAll(from Position) run { return f.read(from, false, func(run) {}) }

// Write takes the Reader's log.
func (f *folder) Write(p []byte) (int, error) {
	f.log.Store(f.logged() + string(p))
	return len(p), nil
}

func (f *folder) logged() string {
	text, _ := f.log.Load().(string)
	return text
}

// expect reads to the end, and returns the position as a store would.
func (f *folder) expect(from Position, want ...string) Position {
	f.Helper()
	r := f.readAll(from)
	require.ErrorIs(f, r.err, io.EOF)
	require.Equal(f, want, r.texts)
	pos, err := ParsePosition(r.pos.String())
	require.NoError(f, err)
	return pos
}

func (f *folder) expectRefusal(from Position, cause string) {
	f.Helper()
	r := f.readAll(from)
	require.ErrorIs(f, r.err, ErrChanged)
	assert.ErrorContains(f, r.err, cause)
	assert.Empty(f, r.texts)
}

// follow returns a function that lets time pass and shows the run so far.
func (f *folder) follow() (after func(time.Duration) run) {
	var latest atomic.Pointer[run]
	go f.read(Position{}, true, func(r run) { latest.Store(&r) })
	synctest.Wait()
	return func(d time.Duration) run {
		time.Sleep(d)
		synctest.Wait()
		return *latest.Load()
	}
}

func TestPositionFormatIsKept(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "123456789\n")
		pos := f.expect(Position{}, "123456789")
		assert.Equal(f, "v1:0:1:9:e3069283", string(pos.AppendID(nil)), "e3069283 is the check value of CRC-32C")
	})
	pos, err := ParsePosition("v1:2:3:40:000000ff:77:1000:ab")
	require.NoError(t, err)
	assert.Equal(t, Position{Rotations: 2, Place: lines.Place{Line: 3, Offset: 40, Sum: 255}, Hints: Hints{Inode: 77, Since: 1000, Behind: 0xab}}, pos)

	for _, bad := range []string{"42", "v2:0:1:9:e3069283", "v1:0:1:-9:e3069283", "v1:0:1:9:xyz", "v1:0:0:9:e3069283", "v1:0:1:9:e3069283:1:2"} {
		_, err := ParsePosition(bad)
		assert.ErrorIs(t, err, ErrBadPosition, bad)
	}
}

func TestLastLineWithoutNewline(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\nb")
		pos := f.expect(f.expect(Position{}, "a", "b"))
		f.add(live, "\r\nc")
		pos = f.expect(pos, "c")
		assert.Empty(f, f.logged())

		f.add(live, "at\nd\n")
		assert.EqualValues(f, 4, f.expect(pos, "cat", "d").Line)
		assert.Contains(f, f.logged(), "has grown")
	})
}

func TestChangedFileIsRefused(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "head\nbody\ntail\n")
		pos := f.expect(Position{}, "head", "body", "tail")
		f.add(live+".bak", "head\nbody\ntail\n")

		f.rewrite(live, "head\n")
		f.expectRefusal(pos, "truncated")
		f.rewrite(live, "head\nBODY\ntail\nmore\n")
		f.expectRefusal(pos, "replaced or edited")
		f.remove(live)
		f.expectRefusal(pos, "is gone")

		f.rename(live+".bak", live)
		f.add(live, "more\n")
		f.expect(pos, "more")
	})
}

func TestRotationsWhileDown(t *testing.T) {
	for name, rotate := range map[string]func(f *folder, n int){
		"logrotate":    func(f *folder, _ int) { f.logrotate() },
		"dated":        func(f *folder, n int) { f.rename(live, fmt.Sprintf("app.log-202601%02d", n)) },
		"dated inside": func(f *folder, n int) { f.rename(live, fmt.Sprintf("app-2026-01-01T00-00-%02d.000.log", n)) },
		"counting up":  func(f *folder, n int) { f.rename(live, fmt.Sprintf("app.%d.log", n+7)) },
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(f *folder) {
				f.add(live, "head\nold\n")
				rotate(f, 1)
				f.add(live, "head\n")
				pos := f.expect(Position{}, "head")

				f.add(live, "a")
				for n, text := range []string{"head\nb\n", "", "head\nc\n"} {
					rotate(f, n+2)
					f.add(live, text)
				}
				f.add("app-error.log", "another log\n")
				f.add("app-2.log", "another log\n")
				pos = f.expect(pos, "a", "head", "b", "head", "c")
				assert.EqualValues(f, 2, pos.Rotations)
				f.expect(pos)
			})
		})
	}
}

func TestLateWriteWhileDownHidesNoFile(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\n")
		pos := f.expect(Position{}, "a")
		f.logrotate()
		pos = f.expect(pos)
		f.add(live, "b\n")
		f.logrotate()
		f.add(live, "c\n")
		f.add(live+".2", "late\n")
		f.expect(pos, "late", "b", "c")
	})
}

func TestUnreadRotatedFileThatIsGoneIsRefused(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\n")
		pos := f.expect(Position{}, "a")
		for _, text := range []string{"b\n", "c\n", "d\n"} {
			f.logrotate()
			f.add(live, text)
		}
		f.rename(live+".2", live+".2.gz")
		f.expectRefusal(pos, "app.log.2.gz was rotated and compressed")
		f.remove(live + ".2.gz")
		f.expectRefusal(pos, "a rotated file between")
		f.add(live+".2", "")
		f.expect(pos, "c", "d")
	})
}

func TestFollowThroughRotation(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\nha")
		after := f.follow()
		early := after(time.Minute)
		require.Equal(f, []string{"a"}, early.texts, "half a line is held back")

		f.logrotate()
		f.add(live, "")
		after(time.Minute)
		f.add(live+".1", "lf\n")
		f.add(live, "b\n")
		for range 3 {
			after(rotationWait / 2)
			f.add(live+".1", "late\n")
		}
		final := after(2 * rotationWait)
		require.Equal(f, []string{"a", "half", "late", "late", "late", "b"}, final.texts)

		assert.Equal(f, final.ids[1:], f.readAll(early.pos).ids)

		f.add(live+".1", "too late\n")
		after(time.Second)
		assert.Contains(f, f.logged(), "written to after it had been finished")
	})
}

func TestFollowThroughRotationsThatOutrunIt(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "")
		after := f.follow()
		var want []string
		for n := range 8 {
			want = append(want, fmt.Sprint(n))
			f.add(live, want[n]+"\n")
			f.logrotate()
			after(time.Duration(n) * 130 * time.Millisecond)
		}
		assert.Equal(f, want, after(time.Minute).texts)
	})
}

func TestFollowWhenTheOldFileIsCompressedAtOnce(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\n")
		after := f.follow()
		f.add(live, "b\n")
		f.logrotate()
		f.gzip(live + ".1")
		f.add(live, "c\n")
		require.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts)

		f.remove(live)
		f.add(live+".2.gz", "\x1f\x8b")
		f.add(live+".1.gz", "\x1f\x8b")
		f.add(live, "e\n")
		assert.ErrorContains(f, after(time.Minute).err, "compressed before it was read")
	})
}

func TestTruncationWhileFollowing(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live, "a\n")
		after := f.follow()
		f.add(live+".1", "a\nb\n")
		f.rewrite(live, "c\n")
		require.Equal(f, []string{"a", "b", "c"}, after(time.Minute).texts, "the copy is finished first")

		f.rewrite(live, "longer than before\n")
		r := after(time.Second)
		require.ErrorIs(f, r.err, ErrChanged)
		assert.Len(f, r.texts, 3)
	})
}

func TestStartPositionSurvivesARotation(t *testing.T) {
	inFolder(t, func(f *folder) {
		f.add(live+".1", "older\n")
		f.add(live, "")
		pos := f.expect(Position{})
		f.add(live, "a\n")
		f.logrotate()
		f.add(live, "b\n")
		f.expect(pos, "a", "b")
	})
}
