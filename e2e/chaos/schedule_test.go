//go:build e2e

package chaos

import (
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
	quota         kind = "quota"
	slowLinks     kind = "slow link"
	lateRequests  kind = "late requests" // they are caught, and arrive after the round's other faults
	killProcess   kind = "process kill"
	freezeProcess kind = "process freeze"
	crashStore    kind = "store outage"
	stallStores   kind = "store stall"
	crashDatabase kind = "database outage" // of the server that cdc captures
	migrate       kind = "migration"       // of every captured table
	truncate      kind = "truncate"        // likewise
)

var kinds = []kind{
	killBroker, freezeBroker, moveLeaders, cutSockets, quota, slowLinks, lateRequests,
	killProcess, freezeProcess, crashStore, stallStores, crashDatabase, migrate, truncate,
}

type fault struct {
	kind   kind
	target int           // a broker or a stream, modulo their number
	choice int           // settles whatever else is open, such as which of a stream's processes
	pause  time.Duration // after it
}

// A round is a burst of overlapping faults. It breaks the brokers and the stores early, and
// leaves them broken while it hits the processes: one that dies with records unacknowledged
// is what tests the promise. Then all is repaired, and the streams must deliver again.
type round []fault

const (
	roundTime  = 30 * time.Second // for a round's faults and the recovery from them
	leastRound = 12               // faults: two rounds of this size have every kind
)

// plan returns rounds with so many faults in all, which take about span.
func plan(seed uint64, faults, streams int, span time.Duration) []round {
	random := rand.New(rand.NewPCG(seed, 0))
	pace := deck(random, quota, slowLinks)
	store := deck(random, crashStore, stallStores)
	client := deck(random, killProcess, killProcess, freezeProcess, freezeProcess, cutSockets)
	next := func(k kind) fault { return fault{kind: k, target: random.IntN(1 << 20), choice: random.IntN(1 << 20)} }

	rounds := make([]round, max(1, min(int(span/roundTime), faults/leastRound)))
	for i := range rounds {
		size := faults / (len(rounds) - i)
		faults -= size

		r := round{next(freezeBroker), next(store()), next(lateRequests), next(migrate)}
		if i%3 == 1 { // no oftener, since starting a broker takes both cores of a small machine
			r[0].kind = killBroker
		}
		if random.IntN(3) == 0 { // too few in-sync replicas
			r = append(r, fault{kind: freezeBroker, target: r[0].target + 1})
		}
		if i%4 < 2 {
			r = append(r, next(pace()))
		}
		if i%3 == 0 {
			r = append(r, next(crashDatabase))
		}
		if (len(rounds)-i)%4 == 2 || len(rounds) == 1 { // not in the last of several, where it would hide a wrong row
			r = append(r, next(truncate))
		}
		early := max(len(r), size/2)
		for unfrozen := random.Perm(streams); len(r) < size-1; {
			f := next(client())
			if f.kind == freezeProcess {
				if len(unfrozen) == 0 {
					continue
				}
				f.target, unfrozen = unfrozen[0], unfrozen[1:]
			}
			r = append(r, f)
		}
		random.Shuffle(min(early, len(r)), func(a, b int) { r[a], r[b] = r[b], r[a] })
		r = slices.Insert(r, 0, next(moveLeaders))[:size] // a move needs replicas that are in sync

		// The longer rounds outlast the delivery timeout, the store timeout and a lease.
		length := 6*time.Second + time.Duration(random.Int64N(int64(10*time.Second)))
		for j := range r {
			r[j].pause = time.Duration(random.Int64N(2 * int64(length) / int64(size))).Round(time.Millisecond)
		}
		rounds[i] = r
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

func TestPlan(t *testing.T) {
	for seed := range uint64(500) {
		rounds := plan(seed, 2*leastRound, 12, 2*roundTime)
		assert.Equal(t, rounds, plan(seed, 2*leastRound, 12, 2*roundTime))
		seen := map[kind]bool{}
		for _, f := range slices.Concat(rounds...) {
			seen[f.kind] = true
		}
		assert.Len(t, seen, len(kinds), "seed %d leaves out a kind", seed)

		faults := 1 + int(seed)
		assert.Len(t, slices.Concat(plan(seed, faults, 2, 5*time.Minute)...), faults)
	}
	assert.NotEqual(t, plan(1, 20, 12, time.Minute), plan(2, 20, 12, time.Minute))
}
