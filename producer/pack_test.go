package producer

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
)

// instant is an engine with no client, which leaves the sender's own costs.
type instant struct {
	life    context.Context
	sink    engine.Sink
	hold    bool // never answer
	paced   bool
	flushes int

	submitting sync.Mutex
	last       *instantMessage
}

type instantMessage struct {
	envelope.Envelope
	engine     *instant
	key, value []byte
}

func (m *instantMessage) Load(key, value []byte, _ time.Time, _ int32, _, _ int) {
	m.key, m.value = key, value
}
func (m *instantMessage) AddHeader(string, []byte) {}

func (m *instantMessage) Submit(context.Context) {
	m.engine.submitting.Lock()
	defer m.engine.submitting.Unlock()
	if m.engine.last = m; !m.engine.hold {
		m.engine.sink.Acked(&m.Envelope, 0, 0)
	}
}

func (e *instant) NewEnvelopes(n int) []*envelope.Envelope {
	messages, envelopes := make([]instantMessage, n), make([]*envelope.Envelope, n)
	for i := range messages {
		m := &messages[i]
		m.Carrier, m.engine, envelopes[i] = m, e, &m.Envelope
	}
	return envelopes
}
func (e *instant) Traits() engine.Traits {
	return engine.Traits{MaxRecordBytes: 1 << 20, Owned: true, Paced: e.paced, EndLinger: func() { e.flushes++ }}
}
func (e *instant) Done() <-chan struct{} { return e.life.Done() }

func (e *instant) sender(t testing.TB) *NonTransactionalSender {
	s, err := open(t.Context(), func(_, life context.Context, _ *engine.Settings, sink engine.Sink) (engine.Engine, error) {
		e.life, e.sink = life, sink
		return e, nil
	}, []Option{WithMaxBufferedBytes(1 << 30), WithLogger(slog.New(slog.DiscardHandler))})
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close(t.Context()); <-s.swept })
	return s
}

func TestReusedEnvelopeKeepsNothingOfItsLastRecord(t *testing.T) {
	e := &instant{}
	s := e.sender(t)
	for range 1000 {
		require.NoError(t, s.Send(t.Context(), Record{Topic: "a", Key: []byte("k"), Value: []byte("v"), Headers: []Header{{"h", nil}}, Metadata: 1}))
	}
	for range 1000 {
		require.NoError(t, s.Send(t.Context(), Record{Topic: "b"}))
		require.Equal(t, "b", e.last.Topic)
		require.Nil(t, e.last.key)
		require.Nil(t, e.last.value)
	}
}

func TestASlowRecordKeepsItsBytesWhileLaterOnesComeAndGo(t *testing.T) {
	for _, size := range []int{4, envelope.MaxSmall + 1} {
		e := &instant{hold: true}
		s := e.sender(t)
		want := bytes.Repeat([]byte("s"), size)
		require.NoError(t, s.Send(t.Context(), Record{Topic: "t", Value: want}))
		slow := e.last
		e.hold = false
		for range 2000 {
			require.NoError(t, s.Send(t.Context(), Record{Topic: "t", Value: make([]byte, size)}))
		}
		require.Equal(t, want, slow.value)
		require.Equal(t, 1, s.Stats().PendingRecords)
		e.sink.Acked(&slow.Envelope, 0, 0)
		require.NoError(t, s.SnapshotState(t.Context()))
	}
}

func TestOnlySmallRecordsWithFewHeadersGoIntoSlabs(t *testing.T) {
	require.True(t, measure(&Record{Value: make([]byte, envelope.MaxSmall), Headers: make([]Header, 3)}).small())
	require.False(t, measure(&Record{Headers: []Header{{Value: make([]byte, envelope.MaxSmall+1)}}}).small())
	require.False(t, measure(&Record{Headers: make([]Header, 5)}).small())
	require.False(t, measure(&Record{Headers: []Header{{Key: string(make([]byte, 500))}}}).small())
}

func TestOwnedEngineIsCutOffByTheLatch(t *testing.T) {
	e := &instant{hold: true}
	s := e.sender(t)
	require.NoError(t, s.Send(t.Context(), Record{Topic: "t"}))
	require.Error(t, s.Send(t.Context(), Record{}))
	require.Error(t, e.life.Err())
}

func BenchmarkSend(b *testing.B) {
	for _, size := range []int{100, 1 << 10, 60 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s, ctx := (&instant{}).sender(b), b.Context()
			r := Record{Topic: "orders", Key: make([]byte, 16), Value: make([]byte, size), Headers: []Header{{"h", []byte("v")}}}
			b.ReportAllocs()
			for b.Loop() {
				if err := s.Send(ctx, r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkBarrier(b *testing.B) {
	for _, pending := range []int{1, 1000, 1_000_000} {
		b.Run(fmt.Sprint("pending=", pending), func(b *testing.B) {
			s := (&instant{hold: true}).sender(b)
			for range pending {
				require.NoError(b, s.Send(b.Context(), Record{Topic: "orders"}))
			}
			b.ReportAllocs()
			for b.Loop() {
				s.Barrier().Done()
			}
		})
	}
}

func BenchmarkWatchingBarriersNewestFirst(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				s, barriers := (&instant{hold: true}).sender(b), make([]*Barrier, n)
				for i := range barriers {
					require.NoError(b, s.Send(b.Context(), Record{Topic: "orders"}))
					barriers[n-1-i] = s.Barrier()
				}
				for _, barrier := range barriers {
					barrier.Done()
				}
			}
		})
	}
}
