package envelope

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// maker is an engine that only makes envelopes.
type maker struct{}

func (maker) NewEnvelopes(n int) []*Envelope {
	envelopes := make([]*Envelope, n)
	for i := range envelopes {
		envelopes[i] = new(Envelope)
	}
	return envelopes
}

func TestEachSizeClassHasOneCapacityThatWastesLittle(t *testing.T) {
	capacities := map[int]int{}
	for n := range maxPooled + 1 {
		class, capacity := sizeClass(n)
		if known, ok := capacities[class]; ok && known != capacity || capacity < n || capacity > max(minBuffer, n*5/4) {
			require.Failf(t, "bad class", "%d bytes: class %d, capacity %d", n, class, capacity)
		}
		capacities[class] = capacity
	}
	require.Len(t, capacities, sizeClasses)
	require.Equal(t, maxPooled, capacities[sizeClasses-1])
	require.Equal(t, MaxSmall, capacities[smallClasses-1])
}

func TestAnEnvelopeInUseIsLeftAloneAndSlabsKeepToTheirBudget(t *testing.T) {
	const budget = 512 << 10
	for seed := range uint64(5) {
		rng, p := rand.New(rand.NewPCG(seed, 0)), NewPool(maker{}, budget)
		var used []*Envelope
		marks := map[*Envelope]byte{}
		for step := range 20_000 {
			if len(used) > rng.IntN(1000) {
				// Mostly a recent one, so that old ones pin their slabs.
				i := len(used) - 1 - rng.IntN(min(len(used), 1+rng.IntN(300)))
				e := used[i]
				if e.Buffer[0] != marks[e] || e.Buffer[len(e.Buffer)-1] != marks[e] {
					require.Failf(t, "overwritten", "seed %d, step %d", seed, step)
				}
				used = append(used[:i], used[i+1:]...)
				delete(marks, e)
				p.Put(e)
				continue
			}
			size := []int{0, 100, MaxSmall}[rng.IntN(3)]
			e := p.Small(size)
			if _, inUse := marks[e]; inUse || len(e.Buffer) < size || e.Metadata != nil {
				require.Failf(t, "bad envelope", "seed %d, step %d", seed, step)
			}
			used, marks[e], e.Metadata = append(used, e), byte(step), step
			e.Buffer[0], e.Buffer[len(e.Buffer)-1] = byte(step), byte(step)
		}

		pinned, cost := map[*slab]bool{}, 0
		for _, e := range used {
			if e.slab != nil && !pinned[e.slab] {
				pinned[e.slab], cost = true, cost+slabCost(len(e.Buffer))
			}
		}
		require.Positive(t, cost)
		require.LessOrEqual(t, cost, budget)
	}
}

func TestASlabIsFreeOnlyWithItsLastEnvelope(t *testing.T) {
	p := NewPool(maker{}, slabCost(minBuffer))
	slow := p.Small(1)
	for range slabLen - 1 {
		e := p.Small(1)
		require.Same(t, slow.slab, e.slab)
		p.Put(e)
	}
	require.Nil(t, p.Small(1).slab)
	p.Put(slow)
	require.NotNil(t, p.Small(1).slab)
}

func TestLargeBuffersAreNotKept(t *testing.T) {
	p := NewPool(maker{}, 0)
	large := p.Single(maxPooled + 1)
	require.Len(t, large.Buffer, maxPooled+1)
	p.Put(large)
	require.NotSame(t, large, p.Single(maxPooled+1))
}

func TestRefillKeepsOnlyModestRoom(t *testing.T) {
	require.Equal(t, 4, cap(Refill(make([]int, 4), 1)))
	require.Empty(t, Refill(make([]int, 4), 1))
	require.Equal(t, 1, cap(Refill(make([]int, 5), 1)))
}
