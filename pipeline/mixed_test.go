package pipeline_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// Streams of every kind come and go under random faults. Once those end, all must finish.
func TestRandomFaultsOnADynamicPipeline(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { randomRun(t, seed) }) })
	}
}

func randomRun(t *testing.T, seed uint64) {
	const records, keys = 30, 4
	var mu sync.Mutex
	var calm atomic.Bool
	random := rand.New(rand.NewPCG(seed, 1))
	roll := func(n int) int { mu.Lock(); defer mu.Unlock(); return random.IntN(n) }
	strikes := func(n int) bool { return !calm.Load() && roll(n) == 0 }
	nap := func(ms int) { time.Sleep(time.Duration(roll(ms)) * time.Millisecond) }
	bad := func(i int) bool { return i%13 == 12 }

	cluster, store, dead := mocks.NewCluster(), mocks.NewStore(), new(sync.Map)
	cluster.FailRecords(func(r producer.Record) error {
		switch nap(40); {
		case bad(number(r)):
			return sarama.ErrInvalidRecord
		case strikes(40):
			return sarama.ErrNotEnoughReplicas
		case strikes(60):
			nap(9000)
		}
		return nil
	})
	dial := func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
		if nap(50); strikes(10) {
			return nil, sarama.ErrOutOfBrokers
		}
		return cluster.Dial(ctx, append(opts, producer.WithMaxBufferedBytes(4000))...)
	}
	covers := func(id, position string) {
		found := map[int]bool{}
		for _, r := range cluster.Records() {
			found[number(r)] = found[number(r)] || r.Topic == id
		}
		n, _ := strconv.Atoi(position)
		for i := range n {
			_, buried := dead.Load(fmt.Sprint(id, " ", i))
			assert.True(t, found[i] || buried, "%s: position %d covers %d", id, n, i)
		}
	}
	shared := pipeline.NewSharedSender(dial)
	opts := []pipeline.Option{pipeline.WithLogger(slog.New(slog.DiscardHandler)), pipeline.WithMaxRestarts(-1),
		pipeline.WithBackoff(100*time.Millisecond, time.Second), pipeline.WithGracePeriod(3 * time.Second)}
	standby := seed%3 == 0
	if standby {
		opts = append(opts, pipeline.WithStandby())
	}
	p, err := pipeline.NewDynamic(opts...)
	require.NoError(t, err)

	streams := make([]pipeline.Stream, 4)
	for k := range streams {
		id, style := fmt.Sprint("s", k), roll(3)
		record := func(i int) producer.Record {
			r := numbered(i)
			r.Topic, r.Key = id, []byte{byte(i % keys)}
			return r
		}
		var reading atomic.Int32
		s := pipeline.Stream{ID: id, Destination: "mock", Store: store, Source: pipeline.Source{Identity: id}}
		s.DeadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
			assert.True(t, bad(number(d.Record)))
			if strikes(8) {
				return syscall.ECONNRESET
			}
			dead.Store(fmt.Sprint(id, " ", number(d.Record)), true)
			return nil
		}
		s.Source.Confirm = func(_ context.Context, position string) error {
			if covers(id, position); strikes(8) {
				return syscall.ECONNRESET
			} else if strikes(8) {
				return pipeline.ErrSkipPosition
			}
			return nil
		}
		s.Source.Read = func(ctx context.Context, from string, out *pipeline.Output) error {
			assert.EqualValues(t, 1, reading.Add(1))
			defer reading.Add(-1)
			covers(id, from)
			start, _ := strconv.Atoi(from)
			var workers sync.WaitGroup
			defer workers.Wait()
			return out.RunWorkers(ctx, 3, func(ctx context.Context, w *pipeline.Workers) (err error) {
				for i := start; i < records && err == nil; i++ {
					switch nap(500); {
					case strikes(40):
						return syscall.ECONNRESET
					case style == 0:
						err = w.Submit(pipeline.Task{Key: record(i).Key, Position: strconv.Itoa(i + 1),
							Run: func(context.Context) ([]producer.Record, error) { nap(900); return []producer.Record{record(i)}, nil }})
					case style == 1:
						release := out.Reserve(strconv.Itoa(i + 1))
						workers.Go(func() {
							if nap(900); out.Send(ctx, record(i)) == nil {
								release()
							}
						})
						err = ctx.Err()
					default:
						_ = out.Send(ctx, record(i))
						if err = out.Mark(strconv.Itoa(i + 1)); strikes(10) {
							_ = out.Flush(ctx)
						}
					}
				}
				workers.Wait()
				return err
			})
		}
		if s.Source.Kind = fmt.Sprint(style); roll(4) == 0 {
			s.Dial = dial
		} else {
			s.Shared = shared
		}
		if !standby && roll(3) == 0 {
			s.Store = nil
		}
		streams[k] = s
		require.NoError(t, p.Add(s))
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	for range 8 {
		switch nap(4000); roll(5) {
		case 0, 1:
			s := streams[roll(len(streams))]
			_ = p.Remove(ctx, s.ID)
			assert.NoError(t, p.Add(s))
		case 2:
			store.LoseNextReply(syscall.ECONNRESET)
		case 3:
			release := store.HoldWrites()
			nap(14000)
			release()
		}
		for _, st := range p.Status() {
			covers(st.Stream, st.Position)
		}
	}
	calm.Store(true)
	time.Sleep(2 * time.Minute)
	for _, st := range p.Status() {
		assert.Equal(t, pipeline.StateFinished, st.State, "%s: %v", st.Stream, st.LastFailure)
	}
	cancel()
	assert.Equal(t, context.Canceled, <-done)
	for _, s := range streams {
		covers(s.ID, strconv.Itoa(records))
		if s.Store != nil {
			info, _ := checkpoint.NewRegistry(store).Get(t.Context(), s.ID)
			assert.Equal(t, strconv.Itoa(records), info.Position)
		}
	}
}
