package commit

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/positions/registry"
)

var errFailed = errors.New("failed")

// gate is a barrier that the test decides.
type gate struct {
	done chan struct{}
	err  error
}

func newGate() *gate { return &gate{done: make(chan struct{})} }

func (g *gate) decide(err error) *gate     { g.err = err; close(g.done); return g }
func (g *gate) Done() <-chan struct{}      { return g.done }
func (g *gate) Wait(context.Context) error { <-g.done; return g.err }

// recorder is a committer with an interval of a minute, and what it has asked of its store.
type recorder struct {
	*Committer

	mu        sync.Mutex
	positions []string
	checks    int
	storeErr  error
	checkErr  error
}

func withCommitter(t *testing.T, test func(*testing.T, *recorder)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &recorder{}
		r.Committer = Start(Config{
			Interval: time.Minute,
			Store: func(_ context.Context, m Mark) error {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.positions = append(r.positions, m.Position)
				return r.storeErr
			},
			Check: func(context.Context) error {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.checks++
				return r.checkErr
			},
		})
		test(t, r)
		_ = r.Close(t.Context())
	})
}

// after lets d pass, and returns what was stored and how often the store was checked meanwhile.
func (r *recorder) after(d time.Duration) (positions []string, checks int) {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	positions, checks, r.positions, r.checks = r.positions, r.checks, nil, 0
	return positions, checks
}

func (r *recorder) stored(d time.Duration) []string {
	positions, _ := r.after(d)
	return positions
}

func TestNewestSafeMarkIsStoredOnceInEachInterval(t *testing.T) {
	withCommitter(t, func(t *testing.T, r *recorder) {
		slow := newGate()
		require.NoError(t, errors.Join(r.Mark("1", 0, Passed), r.Mark("2", 0, Passed), r.Mark("3", 0, slow)))
		assert.Empty(t, r.stored(time.Minute-1))
		assert.Equal(t, []string{"2"}, r.stored(1))
		assert.Empty(t, r.stored(time.Hour+time.Second))
		slow.decide(nil)
		assert.Equal(t, []string{"3"}, r.stored(0))

		require.NoError(t, r.Mark("4", 0, Passed))
		assert.Empty(t, r.stored(65*time.Second-1), "the interval is rounded up to a beat of 6 seconds")
		assert.Equal(t, []string{"4"}, r.stored(1))

		assert.Empty(t, r.stored(time.Hour+time.Second))
		require.NoError(t, r.Mark("5", 0, Passed))
		assert.Equal(t, []string{"5"}, r.stored(0), "the interval is long over")
	})
}

func TestFlushWaitsForTheNewestMark(t *testing.T) {
	withCommitter(t, func(t *testing.T, r *recorder) {
		require.NoError(t, r.Flush(t.Context()), "there is no mark")
		slow := newGate()
		require.NoError(t, r.Mark("1", 0, slow))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, r.Flush(ctx), context.DeadlineExceeded)
		require.NoError(t, r.Err())

		start := time.Now()
		time.AfterFunc(time.Second/2, func() { slow.decide(nil) })
		require.NoError(t, r.Close(t.Context()))
		assert.Equal(t, time.Second/2, time.Since(start))
		assert.Equal(t, []string{"1"}, r.stored(0))
		require.ErrorIs(t, r.Mark("2", 0, Passed), ErrClosed)
		require.NoError(t, r.Err())
		assert.False(t, isClosed(r.Failed()))
	})
}

func TestNothingIsStoredBehindAFailure(t *testing.T) {
	for name, test := range map[string]struct {
		fail func(*recorder)
		err  error
		want []string
	}{
		"a barrier": {func(r *recorder) { _ = r.Mark("lost", 0, newGate().decide(errFailed)) }, errFailed, []string{"safe"}},
		"the store": {func(r *recorder) { r.storeErr = errFailed }, errFailed, []string{"safe"}},
		"the check": {func(r *recorder) { r.checkErr = errFailed }, errFailed, nil},
		"a long position": {func(r *recorder) {
			_ = r.Mark(strings.Repeat("p", registry.MaxPositionBytes+1), 0, Passed)
			assert.True(t, isClosed(r.Failed()))
		}, registry.ErrInvalid, nil},
	} {
		withCommitter(t, func(t *testing.T, r *recorder) {
			require.NoError(t, r.Mark("safe", 0, Passed))
			r.after(0)
			test.fail(r)
			r.wake()
			<-r.Failed()
			require.ErrorIs(t, r.Err(), test.err, name)
			require.ErrorIs(t, r.Mark("later", 0, Passed), test.err, name)
			require.ErrorIs(t, r.Flush(t.Context()), test.err, name)
			assert.Equal(t, test.want, r.stored(time.Hour), name)
		})
	}
}

func TestCloseThatGivesUpFailsTheCommitter(t *testing.T) {
	withCommitter(t, func(t *testing.T, r *recorder) {
		require.NoError(t, r.Mark(strings.Repeat("p", registry.MaxPositionBytes), 0, newGate()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, r.Close(ctx), context.DeadlineExceeded)
		require.ErrorIs(t, r.Err(), context.DeadlineExceeded)
	})
}

func TestStoreIsCheckedWhileNoNewPositionIsStored(t *testing.T) {
	withCommitter(t, func(t *testing.T, r *recorder) {
		checksIn := func(positions ...string) (total int) {
			for _, position := range positions {
				require.NoError(t, errors.Join(r.Mark(position, 0, Passed), r.Flush(t.Context())))
				_, checks := r.after(900 * time.Millisecond)
				total += checks
			}
			return total
		}
		assert.Zero(t, checksIn("1", "2", "3", "4", "5"))
		assert.Equal(t, 2, checksIn("5", "5", "5", "5"))
	})
}

func TestOnlyAFirstMarkOrAFailureIsNews(t *testing.T) {
	var c Core
	failed := newGate().decide(errFailed)
	for i := range maxMarks {
		news, err := c.Mark("p", 0, failed)
		require.NoError(t, err)
		require.Equal(t, i == 0 || i == maxMarks-1, news, "a full queue looks at its barriers; mark %d", i)
	}
	_, err := c.Mark("p", 0, Passed)
	require.ErrorIs(t, err, errFailed)
	assert.Equal(t, Step{Err: errFailed}, c.Next(false))
}

func TestQueueKeepsEveryMarkAgainOnceItHasDrained(t *testing.T) {
	var q queue
	first, second := newGate(), newGate()
	for range 100 * maxMarks {
		q.add(Mark{Position: "p", barrier: first})
	}
	stride := q.stride
	for range 3 * stride {
		q.add(Mark{Position: "p", barrier: second})
	}
	q.collect()
	assert.Equal(t, stride, q.stride, "nothing has passed")
	first.decide(nil)
	q.collect()
	assert.Equal(t, stride/2, q.stride)
	assert.Equal(t, len(q.waiting), q.bytes)

	second.decide(nil)
	q.collect()
	for range maxMarks - 1 {
		q.add(Mark{barrier: newGate()})
	}
	assert.Len(t, q.waiting, maxMarks-1)
}

func TestPrefixCountsOnlyRecordsThatAreCertainToLieBehindAPosition(t *testing.T) {
	var sent uint64
	got := map[string]uint64{}
	p := NewPrefix(func() uint64 { return sent }, func(position string, records uint64) error { got[position] = records; return nil })
	first := p.Reserve("first")
	sent += 2
	second := p.Reserve("second")
	sent += 3
	first()
	second()
	assert.Equal(t, map[string]uint64{"first": 2, "second": 5}, got)
}

func TestQueueAlwaysKeepsItsOldestMarkAndItsNewest(t *testing.T) {
	var q queue
	first, second := newGate(), newGate()
	for id := range uint64(10 * maxMarks) {
		q.add(Mark{id: id, barrier: first})
		require.Equal(t, id, q.waiting[len(q.waiting)-1].id)
	}
	for q.skip > 0 {
		q.add(Mark{barrier: first})
	}
	q.add(Mark{Position: "oldest", barrier: second})
	first.decide(nil)
	q.collect()
	q.add(Mark{Position: "newest", barrier: second})
	assert.Equal(t, "oldest", q.waiting[0].Position)
}
