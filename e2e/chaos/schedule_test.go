//go:build e2e

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const brokers = 3

type kind string

const (
	killBroker    kind = "broker kill"
	freezeBroker  kind = "broker freeze"
	moveLeaders   kind = "leader move"
	cutSockets    kind = "connection cut"
	killProcess   kind = "process kill"
	freezeProcess kind = "process freeze"
	quota         kind = "quota"
	slowLinks     kind = "slow link"
)

var kinds = []kind{killBroker, freezeBroker, moveLeaders, cutSockets, killProcess, freezeProcess, quota, slowLinks}

type fault struct {
	kind   kind
	target int32         // a broker, or which of a pipeline's processes
	pause  time.Duration // after it
}

func (f fault) String() string {
	if f.kind == cutSockets || f.kind == quota || f.kind == slowLinks {
		return fmt.Sprintf("%s +%v", f.kind, f.pause)
	}
	return fmt.Sprintf("%s %d +%v", f.kind, f.target, f.pause)
}

// A round begins with a fault of the cluster, and hits the pipelines while that
// lasts: a process that dies with records unacknowledged is what tests the promise.
// Half of the rounds run on a cluster that is too slow for the feed. Then the cluster is
// healed, the pipelines must make progress, and only then do frozen processes wake.
type round []fault

// plan returns rounds with so many faults in all. Their pauses take about half of
// span, which leaves the rest for healing.
func plan(seed uint64, faults int, span time.Duration) []round {
	random := rand.New(rand.NewPCG(seed, 0))
	longest := span / time.Duration(faults)
	next := func(k kind) fault {
		pause := time.Duration(random.Int64N(int64(longest) + 1))
		return fault{k, random.Int32N(brokers), pause.Round(time.Millisecond)}
	}
	cluster := deck(random, killBroker, freezeBroker, moveLeaders)
	client := deck(random, killProcess, cutSockets, freezeProcess)
	pace := deck(random, quota, slowLinks)

	var rounds []round
	for faults > 0 {
		r := round{next(cluster())}
		if r[0].kind == freezeBroker && random.IntN(3) == 0 { // too few in-sync replicas
			second := next(freezeBroker)
			second.target = (r[0].target + 1) % brokers
			r = append(r, second)
		}
		if len(rounds)%4 < 2 {
			r = slices.Insert(r, 0, next(pace()))
		}
		for range 2 + random.IntN(4) {
			r = append(r, next(client()))
		}
		r = r[:min(len(r), faults)]
		rounds, faults = append(rounds, r), faults-len(r)
	}
	return rounds
}

// deck deals every card before it repeats one, so that a short run has all kinds.
func deck(random *rand.Rand, cards ...kind) func() kind {
	dealt := 0
	return func() kind {
		if dealt%len(cards) == 0 {
			random.Shuffle(len(cards), func(i, j int) { cards[i], cards[j] = cards[j], cards[i] })
		}
		dealt++
		return cards[(dealt-1)%len(cards)]
	}
}

func census(rounds []round) map[kind]int {
	counts := map[kind]int{}
	for _, f := range slices.Concat(rounds...) {
		counts[f.kind]++
	}
	return counts
}

func TestPlan(t *testing.T) {
	for seed := range uint64(500) {
		rounds := plan(seed, shortFaults, time.Minute)
		assert.Equal(t, rounds, plan(seed, shortFaults, time.Minute))
		assert.Len(t, slices.Concat(rounds...), shortFaults)
		assert.Len(t, census(rounds), len(kinds), "seed %d leaves out a kind", seed)
	}
	assert.NotEqual(t, plan(1, shortFaults, time.Minute), plan(2, shortFaults, time.Minute))
}
