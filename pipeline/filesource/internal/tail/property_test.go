package tail

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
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
)

var seeds = flag.Uint64("seeds", 40, "how many histories the property test tries")

// style is one way to rotate a log.
type style struct {
	naming          string // "counter", "upwards", "date" or "day first"
	dir             string // olddir
	copyTruncate    bool
	hole            bool // the writer keeps its offset through a truncation
	compress        string
	delayCompress   bool
	touchCompressed bool // the compressor does not keep the time
	header          string
	keep            int // 0 for every file
}

func randomStyle(random *rand.Rand) style {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	s := style{
		naming: pick("counter", "counter", "upwards", "date", "day first"), dir: pick("", "", "old/"),
		copyTruncate: random.IntN(3) == 0, compress: pick("", ".gz", ".zst"), delayCompress: random.IntN(2) == 0,
		touchCompressed: random.IntN(4) == 0, header: pick("", "time,event\n"),
	}
	if s.hole = s.copyTruncate && random.IntN(2) == 0; s.naming == "counter" && random.IntN(3) == 0 {
		s.keep = 2
	}
	return s
}

// world is a writer, a rotator and a relay that take turns at random.
type world struct {
	*folder
	style
	random    *rand.Rand
	story     []string
	written   int
	rotations int
	previous  string // the last rotated file, while it is plain

	stop func()
	mu   sync.Mutex
	// checkpoints has the positions that a crash may go back to. A line counts as
	// received only once a position after it has been kept.
	checkpoints []run
	received    map[string]string // the text of each ID
	order       []string          // the texts, as they first came
	copies      int
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *world) line() string {
	w.written++
	return fmt.Sprintf("<line %d>\n", w.written)
}

// write adds a few lines, and may pause in the middle of one.
func (w *world) write(name string) {
	text := w.line()
	for range w.random.IntN(3) {
		text += w.line()
	}
	w.tell("write up to %d to %s", w.written, name)
	cut := w.random.IntN(len(text))
	w.Add(name, text[:cut])
	w.pass()
	w.Add(name, text[cut:])
}

// pass lets the relay work for a moment, if it is running.
func (w *world) pass() {
	time.Sleep([]time.Duration{0, 0, 110 * time.Millisecond, 330 * time.Millisecond}[w.random.IntN(4)])
	synctest.Wait()
}

func (w *world) rotate() {
	w.rotations++
	name := w.dir + map[string]string{
		"counter":   live + ".1",
		"upwards":   fmt.Sprint(live, ".", w.rotations),
		"date":      fmt.Sprint(live, "-", 20260100+w.rotations),
		"day first": time.Date(2026, 7, 28+w.rotations, 0, 0, 0, 0, time.UTC).Format("app-02-01-2006.log"),
	}[w.naming]
	w.tell("rotate to %s", name)
	if w.naming == "counter" {
		keep := w.rotations + 1
		if w.keep > 0 {
			keep = w.keep
		}
		if w.Shift(w.dir+live, keep); w.previous != "" {
			w.previous = w.dir + live + ".2"
		}
		w.pass()
	}
	if w.delayCompress && w.previous != "" {
		w.pack(w.previous)
	}
	if content := w.Content(live); w.copyTruncate {
		w.Add(name, content[:len(content)/2])
		w.pass()
		w.Add(name, content[len(content)/2:])
		w.pass()
		w.Rewrite(live, "")
		if w.pass(); w.hole && len(content) > 1 {
			w.Add(live, strings.Repeat("\x00", len(content)))
		}
		w.Add(live, w.header)
	} else {
		w.Rename(live, name)
		w.pass()
		w.Add(live, "")
		if w.random.IntN(3) == 0 {
			w.write(name) // the writer has yet to hear of it
		}
		w.Add(live, w.header)
	}
	if w.previous = name; !w.delayCompress {
		w.pass()
		w.pack(name)
	}
}

func (w *world) pack(name string) {
	if w.compress != "" {
		if w.Compress(name, w.compress, w.pass); w.touchCompressed {
			w.Touch(name + w.compress)
		}
	}
}

func (w *world) start(follow bool) {
	from := w.stored(w.checkpoints[0].pos)
	w.checkpoints = []run{{pos: from}}
	ctx, cancel := context.WithCancel(w.Context())
	var running sync.WaitGroup
	running.Go(func() {
		r := w.readUntil(ctx, from, follow, func(r run) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.checkpoints = append(w.checkpoints, r)
		})
		if !errors.Is(r.err, context.Canceled) && !errors.Is(r.err, io.EOF) {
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
	w.tell("end at %v after %q, crash: %v", kept.pos, kept.texts, crash)
	for i, text := range kept.texts {
		if other, seen := w.received[kept.ids[i]]; seen {
			require.Equal(w, other, text, "two lines have one ID\n%s", w.report())
		}
		w.received[kept.ids[i]] = text
		switch {
		case text+"\n" == w.header:
		case slices.Contains(w.order, text):
			w.copies++
		default:
			w.order = append(w.order, text)
		}
	}
	w.checkpoints = []run{kept}
}

func (w *world) report() string {
	return fmt.Sprintf("%+v\n%s\n%s", w.style, strings.Join(w.story, "\n"), w.Logged())
}

var wholeLine = regexp.MustCompile(`^<line \d+>$`)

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
	w := &world{folder: f, style: randomStyle(random), random: random, received: map[string]string{}}
	require.NoError(w, os.Mkdir(w.Path("old"), 0o700))
	w.cfg.Folders, w.cfg.AcceptLoss, w.cfg.RotationWait = []string{w.Path("old")}, w.keep > 0, time.Second
	w.Add(live, w.header)
	w.checkpoints = []run{{pos: w.readAll(Position{}).pos}}

	for range 30 {
		switch n := random.IntN(10); {
		case n < 4:
			w.write(live)
		case n < 6:
			w.rotate()
		case n < 7:
			time.Sleep(3 * time.Second)
			synctest.Wait()
		case w.stop == nil:
			w.tell("start")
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
	if w.keep > 0 && (w.losses.Load() > 0 || strings.Contains(w.Logged(), "not sent\"")) {
		return
	}
	require.Len(w, w.order, w.written, w.report())
	require.Zero(w, w.copies, "nothing here is in doubt\n%s", w.report())
	if !w.touchCompressed {
		for i, text := range w.order {
			require.Equal(w, fmt.Sprintf("<line %d>", i+1), text, w.report())
		}
	}
}
