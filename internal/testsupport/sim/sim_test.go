package sim

import (
	"flag"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed")
	schedules = flag.Uint64("schedules", 1000, "how many seeds to run")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSchedules(t *testing.T) {
	var next atomic.Uint64
	var mu sync.Mutex
	var failed []uint64
	seen := map[string]int{}
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for stop := false; !stop; {
				n := next.Add(1) - 1
				if n >= *schedules {
					return
				}
				result := Run(*firstSeed+n, false)
				mu.Lock()
				for what, count := range result.Seen {
					seen[what] += count
				}
				if result.Violation != "" {
					failed = append(failed, *firstSeed+n)
				}
				stop = len(failed) > 0
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	if len(failed) > 0 {
		seed := slices.Min(failed)
		result := Run(seed, true)
		require.FailNow(t, result.Violation, "%s\nTo repeat it: make sim SIM='-seed %d -schedules 1'", result.Trace, seed)
	}
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%9d  %s", seen[what], what)
	}
	if *schedules >= 1000 {
		for _, name := range faultNames {
			assert.Positive(t, seen["fault: "+name], "never happened: %s", name)
		}
		for _, what := range []string{takenFromSilentHolder, refusedByFence, joinedBatch, setAside} {
			assert.Positive(t, seen[what], "never happened: %s", what)
		}
	}
}

func TestOneSeedIsOneRun(t *testing.T) {
	for seed := range uint64(20) {
		first, quiet := Run(seed, true), Run(seed, false)
		assert.Equal(t, first, Run(seed, true))
		assert.Equal(t, first.Seen, quiet.Seen, "tracing changes nothing")
	}
}
