package producer

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/engine"
)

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
}

// instant is an engine with no client, which leaves the sender's own costs.
type instant struct {
	life context.Context
	sink engine.Sink
	hold bool // never answer
	last *engine.Envelope
}

type instantMessage struct {
	engine.Envelope
	engine *instant
}

func (m *instantMessage) Submit() {
	if m.engine.last = &m.Envelope; !m.engine.hold {
		m.engine.sink.Acked(&m.Envelope, 0, 0)
	}
}

func (e *instant) NewEnvelope() *engine.Envelope {
	m := &instantMessage{engine: e}
	m.Carrier = m
	return &m.Envelope
}
func (e *instant) Traits() engine.Traits { return engine.Traits{MaxRecordBytes: 1 << 20, Owned: true} }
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
	for range 100 {
		require.NoError(t, s.Send(t.Context(), Record{Topic: "a", Key: []byte("k"), Value: []byte("v"), Headers: []Header{{"h", nil}}, Metadata: 1}))
		require.NoError(t, s.Send(t.Context(), Record{Topic: "b"}))
		require.Equal(t, "b", e.last.Topic)
		require.Nil(t, e.last.Key)
		require.Nil(t, e.last.Value)
		require.Empty(t, e.last.Headers)
	}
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
