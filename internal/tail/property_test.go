package tail

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/logtest"
)

var seeds = flag.Uint64("seeds", 60, "how many histories the property test tries")

// world is a writer, a rotator and a relay that take turns at random.
type world struct {
	*folder
	writer *logtest.Writer
	random *rand.Rand
	story  []string

	stop func()
	mu   sync.Mutex
	// checkpoints has the positions that a crash may go back to. A line counts as
	// received only once a position after it has been kept.
	checkpoints []run
	received    map[string]string // the text of each ID
	order       []string          // the texts, as they first came
	copies      int
}

func (w *world) start(follow bool) {
	from := w.checkpoints[0].pos
	w.checkpoints = []run{{pos: from}}
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() {
		r := w.readUntil(ctx, from, follow, func(r run) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.checkpoints = append(w.checkpoints, r)
		})
		if !errors.Is(r.err, context.Canceled) && r.err != nil {
			w.Errorf("%v\n%s", r.err, w.report())
		}
	})
	w.stop = func() {
		if follow {
			cancel()
		}
		running.Wait()
		cancel()
	}
	synctest.Wait()
}

// end stops the relay. A crash takes it back to any checkpoint, and loses the lines after that.
func (w *world) end(crash bool) {
	w.stop()
	w.stop = nil
	kept := w.checkpoints[len(w.checkpoints)-1]
	if crash {
		kept = w.checkpoints[w.random.IntN(len(w.checkpoints))]
	}
	w.writer.Tell("end at %v after %q, crash: %v", w.short(kept.pos), kept.texts, crash)
	for i, text := range kept.texts {
		if other, seen := w.received[kept.ids[i]]; seen {
			require.Equal(w, other, text, "two lines have one ID\n%s", w.report())
		}
		w.received[kept.ids[i]] = text
		switch {
		case text+"\n" == w.writer.Header:
		case slices.Contains(w.order, text):
			w.copies++
		default:
			w.order = append(w.order, text)
		}
	}
	w.checkpoints = []run{kept}
}

func (w *world) report() string {
	return fmt.Sprintf("%+v\n%s\n%s", w.writer.Style, strings.Join(w.story, "\n"), w.Logged())
}

var wholeLine = regexp.MustCompile(`^<app \d+>$`)

// Every line arrives whole. Only where rotation deletes files may one be missing, and the
// loss is then reported. Run more histories with -seeds.
func TestNoLineIsLostSilently(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inFolder(t, func(f *folder) { tryHistory(f, rand.New(rand.NewPCG(seed, 16))) })
		})
	}
}

func tryHistory(f *folder, random *rand.Rand) {
	w := &world{folder: f, random: random, received: map[string]string{}}
	w.writer = &logtest.Writer{Folder: f.Folder, Style: logtest.RandomStyle(random), Stem: "app", Random: random, Story: &w.story}
	require.NoError(w, os.Mkdir(w.Path("old"), 0o700))
	w.cfg.RotatedDirs, w.cfg.AcceptLoss, w.cfg.RotationWait = []string{w.Path("old")}, w.writer.Keep > 0, time.Second
	w.Add(live, w.writer.Header)
	w.checkpoints = []run{{pos: w.readAll("").pos}}

	for range 30 {
		switch n := random.IntN(10); {
		case n < 4:
			w.writer.Write()
		case n < 6:
			w.writer.Rotate()
		case n < 7:
			time.Sleep(3 * time.Second)
			synctest.Wait()
		case w.stop == nil:
			w.writer.Tell("start")
			w.start(true)
		default:
			w.end(n == 9)
		}
	}
	if w.stop != nil {
		w.end(false)
	}
	w.start(false)
	w.end(false)
	w.expect(w.checkpoints[0].pos)

	for _, text := range w.order {
		require.Regexp(w, wholeLine, text, w.report())
	}
	if w.writer.Keep > 0 && (w.losses.Load() > 0 || strings.Contains(w.Logged(), "not sent\"")) {
		return
	}
	require.Len(w, w.order, w.writer.Written, w.report())
	require.Zero(w, w.copies, "nothing here is in doubt\n%s", w.report())
	if w.writer.KeepsOrder() {
		for i, text := range w.order {
			require.Equal(w, w.writer.Line(i+1), text, w.report())
		}
	}
}
