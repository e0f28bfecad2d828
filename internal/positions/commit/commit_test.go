package commit

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPrefixPassesExactlyTheFinishedPrefix(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		passed := -1
		p := NewPrefix(func() uint64 { return 0 }, func(position string, _ uint64) (err error) {
			passed, err = strconv.Atoi(position)
			return err
		})
		var finished []bool
		var releases []func()
		for range 60 {
			next := strconv.Itoa(len(finished))
			switch n := rng.IntN(10); {
			case n < 3:
				finished, releases = append(finished, false), append(releases, p.Reserve(next))
			case n < 4 || len(finished) == 0:
				require.NoError(t, p.Mark(next))
				finished, releases = append(finished, true), append(releases, func() {})
			default: // now and then for the second time
				i := rng.IntN(len(finished))
				releases[i]()
				finished[i] = true
			}
			firstOpen := slices.Index(finished, false)
			require.Equal(t, firstOpen >= 0, p.Open(), "seed %d", seed)
			if firstOpen < 0 {
				firstOpen = len(finished)
			}
			require.Equal(t, firstOpen-1, passed, "seed %d", seed)
		}
	}
}

// stuck returns a barrier that does not pass.
func stuck(t *testing.T) *producer.Barrier {
	s, _ := mocks.NewProducer(t, producer.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, s.Send(context.Background(), producer.Record{Topic: "t"}))
	return s.Barrier()
}

func TestQueueKeepsAnEvenSampleWithTheOldestAndTheNewest(t *testing.T) {
	const marks = 200_000
	var q queue
	b := stuck(t)
	for id := range uint64(marks) {
		q.add(Mark{id: id + 1, barrier: b})
	}
	assert.LessOrEqual(t, len(q.waiting), maxMarks)
	assert.Equal(t, uint64(1), q.waiting[0].id)
	assert.Equal(t, uint64(marks), q.waiting[len(q.waiting)-1].id)
	for i, m := range q.waiting[1:] {
		assert.Less(t, m.id-q.waiting[i].id, uint64(marks/50))
	}
}

func TestQueueBoundsTheBytesOfLargePositions(t *testing.T) {
	var q queue
	b, position := stuck(t), strings.Repeat("p", 1<<20)
	for range 1000 {
		q.add(Mark{Position: position, barrier: b})
		require.LessOrEqual(t, q.bytes, maxMarkBytes)
		require.Equal(t, len(q.waiting)<<20, q.bytes)
	}
}
