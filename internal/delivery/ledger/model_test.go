package ledger

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// run is an entry with the numbers of its records.
type run struct {
	Entry
	numbers []int
}

type taken struct {
	Barrier
	covers int
	done   <-chan struct{}
	passed bool
}

// The model keeps every record, and decides a barrier by looking at each one that it covers.
func TestBarriersAgreeWithANaiveModel(t *testing.T) {
	lost := errors.New("lost")
	for seed := range uint64(500) {
		rng, l := rand.New(rand.NewPCG(seed, 0)), New()
		var settled []bool
		var runs []*run
		var barriers []*taken
		split := false
		for range 200 {
			switch i, choice := rng.IntN(len(runs)+1), rng.IntN(200); {
			case choice < 90 && l.Refusal() == nil:
				if i == len(runs) {
					runs = append(runs, new(run))
				}
				l.Accept(&runs[i].Entry, 10)
				runs[i].numbers, settled = append(runs[i].numbers, len(settled)), append(settled, false)
			case choice < 140:
				b := &taken{Barrier: l.Barrier(), covers: len(settled)}
				b.done, barriers = l.Watch(b.Barrier), append(barriers, b)
			case choice == 140:
				l.Latch(lost)
			case i == len(runs):
			case choice < 150 && len(runs[i].numbers) > 1 && seed%2 == 0:
				keep, rest := 1+rng.IntN(len(runs[i].numbers)-1), new(run)
				l.Split(&runs[i].Entry, &rest.Entry, keep)
				runs[i].numbers, rest.numbers = slices.Clip(runs[i].numbers[:keep]), runs[i].numbers[keep:]
				runs, split = append(runs, rest), true
			default:
				require.Len(t, runs[i].numbers, l.Settle(&runs[i].Entry))
				require.Zero(t, l.Settle(&runs[i].Entry))
				for _, n := range runs[i].numbers {
					settled[n] = true
				}
				runs = slices.Delete(runs, i, i+1)
			}

			pending := 0
			for _, r := range runs {
				pending += len(r.numbers)
			}
			records, bytes := l.Pending()
			require.Equal(t, [2]int{pending, 10 * pending}, [2]int{records, bytes}, "seed %d", seed)
			for _, b := range barriers {
				decided, err := l.Outcome(b.Barrier)
				may := b.passed || l.Latched() == nil && !slices.Contains(settled[:b.covers], false)
				// After a split, a barrier may also wait for a later record of the same batch.
				if passed := decided && err == nil; passed != may && (passed || b.passed || !split || pending == 0) {
					require.Fail(t, "a barrier is wrong", "seed %d: passed %v", seed, passed)
				}
				if b.passed = decided && err == nil; !decided && l.Latched() != nil || b.done != nil && isClosed(b.done) != decided {
					require.Fail(t, "a barrier's waiter is not told", "seed %d", seed)
				}
			}
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
