package ledger

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// model restates the rules naively: it keeps every record and every barrier, and
// decides a barrier by looking at each record that it covers.
type model struct {
	limit    int
	records  []*record // every one that was offered without an error
	accepted []*record
	barriers []*barrier

	latch, failure, closed error
	refused                bool
}

type record struct {
	Entry[*record]
	want       State
	acked      bool
	wakes, due int // how often it was woken, and should have been
}

type barrier struct {
	real    Barrier
	watch   <-chan struct{}
	covers  []*record
	decided bool
	err     error
}

func (m *model) in(state State) (found []*record, cost int) {
	for _, r := range m.records {
		if r.want == state {
			found, cost = append(found, r), cost+r.Cost
		}
	}
	return found, cost
}

// refusal is what an offer, or a barrier after one, would meet.
func (m *model) refusal() error {
	if m.failure != nil {
		return m.failure
	}
	return m.closed
}

// settle applies the consequences of a step. offered has just arrived, so it is not woken.
func (m *model) settle(offered *record) {
	waiting, _ := m.in(Waiting)
	for _, r := range waiting {
		if m.refusal() != nil {
			r.want, m.refused = Refused, true
		} else if pending, used := m.in(Pending); len(pending) == 0 || used+r.Cost <= m.limit {
			r.want, m.accepted = Pending, append(m.accepted, r)
		} else {
			break
		}
		if r != offered {
			r.due++
		}
	}
	for _, b := range m.barriers {
		if !b.decided {
			b.err = m.latch
			b.decided = m.latch != nil || !slices.ContainsFunc(b.covers, func(r *record) bool { return !r.acked })
		}
	}
}

func (m *model) fail(err error, latch bool) {
	if m.failure == nil {
		m.failure = err
	}
	if latch && m.latch == nil {
		m.latch = err
	}
}

func (m *model) step(t *testing.T, l *Ledger[*record], rng *rand.Rand) {
	var offered, picked *record
	if len(m.accepted) > 0 { // settled ones too: results can come twice
		picked = m.accepted[len(m.accepted)-1-rng.IntN(min(len(m.accepted), 10))]
	}
	err := fmt.Errorf("failure %d", rng.Int())
	switch n := rng.IntN(400); {
	case n < 130:
		offered = &record{want: Waiting}
		offered.Item, offered.Cost = offered, 1+rng.IntN(30)
		require.Equal(t, m.refusal(), l.Offer(&offered.Entry))
		if m.refusal() == nil {
			m.records = append(m.records, offered)
		} else {
			m.refused = true
		}
	case n < 330 && picked != nil:
		require.Equal(t, picked.want == Pending, l.Ack(&picked.Entry))
		picked.acked = picked.acked || picked.want == Pending
		picked.want = Settled
	case n < 394:
		b := &barrier{real: l.Barrier(), covers: slices.Clone(m.accepted)}
		if m.failure != nil || m.refused {
			b.decided, b.err = true, m.refusal()
		}
		m.barriers = append(m.barriers, b)
	case n < 396 && picked != nil:
		require.Equal(t, picked.want == Pending, l.Fail(&picked.Entry, err))
		picked.want = Settled
		m.fail(err, true)
	case n == 396:
		require.Equal(t, m.latch == nil, l.Latch(err))
		m.fail(err, true)
	case n < 399:
		l.Hole(err)
		m.fail(err, false)
	default:
		m.closed = errClosed
		l.Close(errClosed)
	}
	m.settle(offered)
	if len(m.barriers) > 0 { // watch barriers late, and in any order
		if b := m.barriers[rng.IntN(len(m.barriers))]; b.watch == nil {
			b.watch = l.Watch(b.real)
			require.Equal(t, b.decided, b.watch == nil)
		}
	}
}

var errClosed = errors.New("closed")

// difference returns how l departs from the model, or "".
func (m *model) difference(l *Ledger[*record]) string {
	for i, r := range m.records {
		if r.State() != r.want || r.wakes != r.due {
			return fmt.Sprintf("record %d: state %d and %d wakes, want %d and %d", i, r.State(), r.wakes, r.want, r.due)
		}
	}
	for i, b := range m.barriers {
		decided, err := l.Outcome(b.real)
		if decided != b.decided || !errors.Is(err, b.err) {
			return fmt.Sprintf("barrier %d: %v, %v, want %v, %v", i, decided, err, b.decided, b.err)
		}
		select {
		case <-b.watch:
		default:
			decided = b.watch == nil && decided
		}
		if decided != b.decided {
			return fmt.Sprintf("barrier %d: its channel is open though it is decided", i)
		}
	}
	pending, cost := m.in(Pending)
	if records, bytes := l.Pending(); records != len(pending) || bytes != cost || records > 1 && bytes > m.limit {
		return fmt.Sprintf("%d records and %d bytes pending, want %d and %d within %d", records, bytes, len(pending), cost, m.limit)
	}
	if len(pending) > 0 && l.Oldest() != &pending[0].Entry {
		return "another record is the oldest"
	}
	if !errors.Is(l.Err(), m.failure) || !errors.Is(l.Latched(), m.latch) || l.Drained() != (m.closed != nil && len(pending) == 0) {
		return fmt.Sprintf("failure %v, latch %v, drained %v", l.Err(), l.Latched(), l.Drained())
	}
	return ""
}

func TestLedgerAgreesWithANaiveModel(t *testing.T) {
	var passed, failed, waited int
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		m := &model{limit: 10 + rng.IntN(150)}
		l := New(m.limit, func(r *record) { r.wakes++ })
		for step := range 150 {
			m.step(t, l, rng)
			if diff := m.difference(l); diff != "" {
				require.FailNow(t, diff, "seed %d, step %d", seed, step)
			}
		}
		for _, b := range m.barriers {
			if b.err != nil {
				failed++
			} else if b.decided {
				passed++
			}
		}
		for _, r := range m.records {
			waited += r.wakes
		}
	}
	require.Greater(t, min(passed, failed, waited), 1000, "the runs must reach every outcome")
}
