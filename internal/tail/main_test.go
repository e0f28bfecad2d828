package tail

import (
	"cmp"
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/testsupport/logtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	live         = logtest.Live
	rotationWait = 2 * time.Second
)

// folder is a log's folder, and how to read it.
type folder struct {
	*logtest.Folder
	cfg    Config
	losses atomic.Int64
	log    *Log // if set, each run is another attempt of this one
}

func inFolder(t *testing.T, test func(f *folder)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &folder{Folder: logtest.New(t)}
		f.cfg = Config{Path: f.Path(live), Lines: lines.Config{MaxBytes: 1024}, RotationWait: rotationWait, Logger: f.Logger(), Names: &Names{}}
		test(f)
	})
}

// moveAside is the first half of a rotation: there is no live file afterwards.
func (f *folder) moveAside() {
	f.Shift(live, 9)
	f.Rename(live, live+".1")
}

// run is a Log at work, and what it has returned.
type run struct {
	texts, ids []string
	positions  []string // after each line
	pos        string   // the last that could have been stored
	err        error
}

// recorder is a Sink that shows each step of a run to watch.
type recorder struct {
	run
	f     *folder
	log   *Log
	watch func(run)
}

func (r *recorder) Begin() error { return r.Idle("") }

func (r *recorder) Idle(string) error {
	r.f.losses.Add(r.log.Losses)
	r.log.Losses = 0
	if r.pos = cmp.Or(r.log.Position(), r.pos); len(r.positions) < len(r.texts) {
		r.positions = append(r.positions, r.pos)
	}
	r.watch(r.run)
	return nil
}

func (r *recorder) Line(line *Line) error {
	err := r.Idle("")
	r.texts, r.ids = append(r.texts, string(line.Text)), append(r.ids, line.ID.String())
	return err
}

// read runs a Log until it fails or ends, and shows each step to watch.
func (f *folder) read(from string, follow bool, watch func(run)) run {
	return f.readUntil(f.Context(), from, follow, watch)
}

func (f *folder) readUntil(ctx context.Context, from string, follow bool, watch func(run)) run {
	cfg := f.cfg
	cfg.Follow = follow
	log := cmp.Or(f.log, New(cfg))
	r := &recorder{run: run{pos: from}, f: f, log: log, watch: watch}
	r.err = log.Run(ctx, from, r)
	_ = r.Idle("")
	return r.run
}

func (f *folder) readAll(from string) run { return f.read(from, false, func(run) {}) }

// expect reads to the end, and returns the position.
func (f *folder) expect(from string, want ...string) string {
	f.Helper()
	r := f.readAll(from)
	require.NoError(f, r.err)
	require.Equal(f, want, r.texts, f.Logged())
	return r.pos
}

// short returns the ID of the last line of a position.
func (f *folder) short(position string) string {
	id, err := ShortPosition(position)
	require.NoError(f, err)
	return id
}

func (f *folder) expectRefusal(from string, cause string) {
	f.Helper()
	r := f.readAll(from)
	require.ErrorIs(f, r.err, ErrChanged)
	assert.ErrorContains(f, r.err, cause)
	assert.Empty(f, r.texts)
}

// follow returns a function that lets time pass and shows the run so far.
func (f *folder) follow() (after func(time.Duration) run) {
	var latest atomic.Pointer[run]
	go f.read("", true, func(r run) { latest.Store(&r) })
	synctest.Wait()
	return func(d time.Duration) run {
		time.Sleep(d)
		synctest.Wait()
		return *latest.Load()
	}
}
