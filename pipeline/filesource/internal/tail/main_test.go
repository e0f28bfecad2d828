package tail

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/pipeline/filesource/internal/lines"
	"github.com/pawl/pawl/pipeline/filesource/internal/logtest"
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
}

func inFolder(t *testing.T, test func(f *folder)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &folder{Folder: logtest.New(t)}
		f.cfg = Config{Path: f.Path(live), Lines: lines.Config{MaxBytes: 1024}, RotationWait: rotationWait, Logger: f.Logger()}
		test(f)
	})
}

// moveAside is the first half of a rotation: there is no live file afterwards.
func (f *folder) moveAside() {
	f.Shift(live, 9)
	f.Rename(live, live+".1")
}

// run is a Reader at work, and what it has returned.
type run struct {
	texts, ids []string
	positions  []Position // after each line
	pos        Position   // the last that could have been stored
	err        error
}

type events struct {
	f    *folder
	idle func(Position)
}

func (e events) Idle(pos Position) error {
	e.idle(pos)
	return nil
}
func (events) Waiting(string) {}
func (e events) Lost()        { e.f.losses.Add(1) }

// read runs a Reader until it fails or ends, and shows each step to watch.
func (f *folder) read(from Position, follow bool, watch func(run)) run {
	return f.readUntil(f.Context(), from, follow, watch)
}

func (f *folder) readUntil(ctx context.Context, from Position, follow bool, watch func(run)) (r run) {
	r.pos = from
	defer func() { watch(r) }()
	cfg := f.cfg
	cfg.Follow, cfg.Events = follow, events{f, func(pos Position) { r.pos = pos; watch(r) }}
	reader, err := Open(ctx, cfg, from)
	if r.err = err; err != nil {
		return r
	}
	defer reader.Close()
	r.pos = *reader.Position()
	for {
		watch(r)
		line, err := reader.Next(ctx)
		if r.pos, r.err = *reader.Position(), err; err != nil {
			return r
		}
		r.texts, r.ids, r.positions = append(r.texts, string(line.Text)), append(r.ids, line.ID.String()), append(r.positions, r.pos)
	}
}

func (f *folder) readAll(from Position) run { return f.read(from, false, func(run) {}) }

// expect reads to the end, and returns the position as a store would.
func (f *folder) expect(from Position, want ...string) Position {
	f.Helper()
	r := f.readAll(from)
	require.ErrorIs(f, r.err, io.EOF)
	require.Equal(f, want, r.texts)
	return f.stored(r.pos)
}

func (f *folder) stored(pos Position) Position {
	pos, err := ParsePosition(pos.String())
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
