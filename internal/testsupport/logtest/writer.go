package logtest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// Style is one way to rotate a log.
type Style struct {
	// Naming is one of logrotate's ("counter", "upwards", "date", "day first"), or the name of another rotator.
	Naming          string
	OldDir          string // olddir
	Copies          bool   // copytruncate
	Hole            bool   // the writer keeps its offset through a truncation
	Ext             string // of the compression
	DelayCompress   bool
	TouchCompressed bool // the compressor does not keep the time
	PowerCuts       bool // they leave NULs in the live file, and half-compressed files
	Header          string
	Padding         int // after each line, in blank bytes, so that files outgrow what is compared of their start
	Keep            int // 0 for every file
}

// RandomStyle returns some use of logrotate, or the way of another rotator.
func RandomStyle(random *rand.Rand) Style {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	s := Style{Header: pick("", "time,event\n"), PowerCuts: random.IntN(3) == 0, Padding: []int{0, 0, 0, 30_000}[random.IntN(4)]}
	if random.IntN(3) == 0 {
		s.Naming, s.Ext, s.TouchCompressed = pick("kubelet", "docker", "log4j2", "logback", "lumberjack", "winston"), pick("", ".gz", ".gz"), true
		if s.DelayCompress = s.Naming == "kubelet"; strings.HasPrefix(s.Naming, "log") && random.IntN(2) == 0 {
			s.Ext = ".zip"
		}
		return s
	}
	s.Naming, s.OldDir, s.Ext = pick("counter", "counter", "upwards", "date", "day first"), pick("", "", "old/"), pick("", ".gz", ".zst")
	s.Copies, s.DelayCompress, s.TouchCompressed = random.IntN(3) == 0, random.IntN(2) == 0, random.IntN(4) == 0
	if s.Hole = s.Copies && random.IntN(2) == 0; s.Naming == "counter" && random.IntN(3) == 0 {
		s.Keep = 2
	}
	return s
}

// KeepsOrder reports whether the files always show the order in which they were written.
func (s Style) KeepsOrder() bool { return !s.TouchCompressed || s.Naming != "day first" }

// Writer writes the lines "<STEM 1>", "<STEM 2>" and so on to STEM.log, and rotates it. It pauses at random
// between its steps, so it must run under synctest.
type Writer struct {
	*Folder
	Style
	Stem    string
	Random  *rand.Rand
	Story   *[]string // what has happened, for a failure's message
	Written int

	rotations int
	current   string // the file that is written to, if that is not the live one
	previous  string // the last rotated file, while it is plain
}

// Tell adds to the story.
func (w *Writer) Tell(format string, args ...any) {
	*w.Story = append(*w.Story, fmt.Sprintf(format, args...))
}

// Line returns the text of the line with this number.
func (w *Writer) Line(number int) string { return fmt.Sprintf("<%s %d>", w.Stem, number) }

func (w *Writer) live() string {
	if w.current != "" {
		return w.current
	}
	return w.Stem + ".log"
}

// Write adds a few lines, and may pause in the middle of one.
func (w *Writer) Write() {
	if w.write(w.live()); w.PowerCuts && w.Random.IntN(4) == 0 {
		w.Tell("power cut")
		w.Add(w.live(), strings.Repeat("\x00", 2+w.Random.IntN(5000)))
	}
}

func (w *Writer) write(name string) {
	text := ""
	for range 1 + w.Random.IntN(3) {
		w.Written++
		text += w.Line(w.Written) + "\n" + strings.Repeat(strings.Repeat(" ", 999)+"\n", w.Padding/1000)
	}
	w.Tell("write up to %d to %s", w.Written, name)
	cut := w.Random.IntN(len(text))
	w.Add(name, text[:cut])
	w.pass()
	w.Add(name, text[cut:])
}

// pass lets a relay work for a moment.
func (w *Writer) pass() {
	time.Sleep([]time.Duration{0, 0, 110 * time.Millisecond, 330 * time.Millisecond}[w.Random.IntN(4)])
	synctest.Wait()
}

// Rotate rotates the log once.
func (w *Writer) Rotate() {
	w.rotations++
	live, n := w.live(), w.rotations
	name := w.OldDir + w.Stem + map[string]string{
		"counter":    ".log.1",
		"upwards":    fmt.Sprint(".log.", n),
		"date":       fmt.Sprint(".log-", 20260100+n),
		"day first":  time.Date(2026, 7, 28+n, 0, 0, 0, 0, time.UTC).Format("-02-01-2006.log"),
		"kubelet":    fmt.Sprintf(".log.20260131-1015%02d", n),
		"docker":     ".log.1",
		"log4j2":     fmt.Sprintf("-2026-01-%02d-%d.log", 1+n/12, 1+n%12),
		"logback":    fmt.Sprintf(".2026-01-31.%d.log", n-1),
		"lumberjack": fmt.Sprintf("-2026-01-31T10-15-%02d.000.log", n),
		"winston":    fmt.Sprint(".log.", n),
	}[w.Naming]
	w.Tell("rotate to %s", name)
	if w.Naming == "counter" || w.Naming == "docker" {
		keep := n + 1
		if w.Keep > 0 {
			keep = w.Keep
		}
		if w.Shift(w.OldDir+live, keep); w.previous != "" {
			w.previous = w.OldDir + live + ".2"
		}
		w.pass()
	}
	if w.DelayCompress && w.previous != "" {
		w.pack(w.previous, w.previous)
	}
	w.previous = name
	switch content := w.Content(live); {
	case w.Naming == "winston": // it renames nothing, and goes on in a new file
		w.current, w.previous, name = name, live, live
	case w.Copies:
		w.Add(name, content[:len(content)/2])
		w.pass()
		w.Add(name, content[len(content)/2:])
		w.pass()
		w.Rewrite(live, "")
		if w.pass(); w.Hole && len(content) > 1 {
			w.Add(live, strings.Repeat("\x00", len(content)))
		}
	default:
		if w.Naming == "logback" && w.Ext != "" {
			w.previous = fmt.Sprint(name, 8412903377+n, ".tmp")
		}
		w.Rename(live, w.previous)
		w.pass()
		w.Add(live, "")
		if w.Random.IntN(3) == 0 {
			w.write(w.previous) // the writer has yet to hear of it
		}
	}
	if w.Add(w.live(), w.Header); !w.DelayCompress {
		w.pass()
		w.pack(w.previous, name)
	}
}

// pack compresses a file, and names the result after name.
func (w *Writer) pack(from, name string) {
	if w.Ext == "" {
		return
	}
	info, err := os.Stat(w.Path(from))
	require.NoError(w, err)
	to, packed := name+w.Ext, Pack(w, w.Ext, w.Content(from))
	if w.Naming == "kubelet" {
		to = name + ".tmp"
	}
	w.Rewrite(to, packed[:len(packed)/2])
	if w.pass(); w.PowerCuts && w.Random.IntN(3) == 0 && from != w.OldDir+w.Stem+".log.2" { // logrotate leaves no gap for that long
		w.Tell("power cut, and a long outage, in the middle of %s", to)
		time.Sleep(5 * time.Second)
	}
	if w.Rewrite(to, packed); !w.TouchCompressed {
		require.NoError(w, os.Chtimes(w.Path(to), info.ModTime(), info.ModTime()))
	}
	w.Rename(to, name+w.Ext)
	w.pass()
	w.Remove(from)
}
