//go:build unix

package relay

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kfake"
)

var (
	crashLines = flag.Int("lines", 100_000, "lines of the file in the kill -9 tests")
	crashSeed  = flag.Uint64("seed", 0, "seed of the kill -9 tests (0 picks one)")
)

const kills = 20

// killRepeatedly starts and kills pawl, and calls check after each kill. Three
// kills in four come soon after a checkpoint, and the rest during start-up.
func killRepeatedly(w *workspace, args []string, check func()) (peakMiB int) {
	seed := *crashSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	random := rand.New(rand.NewPCG(seed, 0))
	var reached []int
	for i := range kills {
		// With --follow, no run ends before it is killed.
		p := w.start(append(args, "--follow", "--checkpoint-interval", "5ms")...)
		if before := w.checkpointLine(); i%4 != 0 {
			share := (*crashLines - before) / (kills - i + 1)
			p.untilCheckpoint(0, before+random.IntN(share+1))
			time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
		} else {
			time.Sleep(time.Duration(random.Int64N(int64(50 * time.Millisecond))))
		}
		peakMiB = max(peakMiB, p.peakMiB())
		p.signal(syscall.SIGKILL).exits(killed)
		reached = append(reached, w.checkpointLine())
		check()
	}
	w.Logf("-seed %d: checkpoints after each kill: %v", seed, reached)
	assert.IsNonDecreasing(w, reached)
	return peakMiB
}

// peakMiB is the process's peak resident memory so far, or 0 without Linux's
// /proc. The figure that wait reports would include this process's own.
func (p *process) peakMiB() int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kiB int
	_, _ = fmt.Sscan(rest, &kiB)
	return kiB >> 10
}

func TestKillLosesNoLine(t *testing.T) {
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			w, b := newWorkspace(t), newBroker(t)
			w.addOrders(file, 1, *crashLines)
			args, topic := b.relay(file, "--engine", engine, "--key", "customer"), b.newReader()

			peak := killRepeatedly(w, args, func() { topic.requireOrders(w.checkpointLine()) })
			last := w.start(append(args, "--follow")...)
			last.untilCheckpoint(0, *crashLines)
			peak = max(peak, last.peakMiB())
			last.signal(syscall.SIGKILL).exits(killed) // it may be too young to handle any other signal
			duplicates := topic.requireOrders(*crashLines)
			assert.Contains(t, w.run(0, append(args, "--verify")...), fmt.Sprintf("%d lines, 0 missing, %d duplicate", *crashLines, duplicates))
			t.Logf("%d lines, %d kills: none missing, %d duplicates, peak RSS %d MiB", *crashLines, kills, duplicates, peak)
		})
	}
}

func TestKillLosesNoLineOfTheEmbeddedBroker(t *testing.T) {
	w := newWorkspace(t)
	w.addOrders(file, 1, *crashLines)
	args := []string{"relay", file, "--topic", topic, "--embedded"}

	// A line that the broker lost behind a checkpoint is never sent again, so it shows at the end.
	killRepeatedly(w, args, func() {})
	assert.Contains(t, w.run(0, append(args, "--verify")...), fmt.Sprintf("%d lines, 0 missing", *crashLines))
	newBroker(t, kfake.DataDir(w.path(".pawl/broker"))).newReader().requireOrders(*crashLines)
}
