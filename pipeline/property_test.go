package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// Cancelled sends whose errors are ignored, failed dials, searches, and a stop at any
// moment with a short grace period, in a seeded mix.
func TestPromiseHoldsWhereverARunIsStopped(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				var mu sync.Mutex
				g := rand.New(rand.NewPCG(seed, 1))
				n := func(k int) int { mu.Lock(); defer mu.Unlock(); return g.IntN(k) }
				nap := func() { time.Sleep(time.Duration(n(3)) * time.Millisecond) }
				const total = 90
				bad := func(i int) bool { return (uint64(i)*7+seed)%23 == 0 }
				rej := func(i int) bool { return (uint64(i)*5+seed)%31 == 0 }
				r.keepDeadLetters()
				keep := r.DeadLetter
				r.DeadLetter = func(ctx context.Context, d pipeline.DeadLetter) error {
					nap()
					i := number(d.Record)
					assert.True(t, bad(i) || rej(i), "good record %d buried", i)
					return keep(ctx, d)
				}
				r.Dial = func(ctx context.Context, o ...producer.Option) (*producer.NonTransactionalSender, error) {
					if nap(); n(30) == 0 {
						return nil, sarama.ErrOutOfBrokers
					}
					return r.cluster.Dial(ctx, append(o, producer.WithMaxBufferedBytes(600*(1+n(20))))...)
				}
				r.cluster.FailRecords(func(rec producer.Record) error {
					if nap(); bad(number(rec)) {
						return sarama.ErrInvalidRecord
					} else if n(100) == 0 {
						return sarama.ErrNotEnoughReplicas
					}
					return nil
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+n(900))*time.Millisecond)
				defer cancel()
				err := <-r.start(ctx, func(ctx context.Context, from string, out *pipeline.Output) error {
					start, _ := strconv.Atoi(from)
					var wg sync.WaitGroup
					defer wg.Wait()
					for i := start; i < total; i += 3 {
						if nap(); n(80) == 0 {
							return errors.New("source hiccup")
						}
						release := out.Reserve(strconv.Itoa(i + 3))
						wg.Go(func() {
							for j := i; j < i+3; j++ {
								c := ctx
								if nap(); n(60) == 0 {
									var stop func()
									c, stop = context.WithTimeout(ctx, time.Millisecond)
									defer stop()
								}
								if rej(j) {
									_ = out.Reject(c, numbered(j), pipeline.Locator{}, nil)
								} else {
									_ = out.Send(c, numbered(j))
								}
							}
							release()
							if n(10) == 0 {
								_ = out.Flush(ctx)
							}
						})
					}
					return nil
				}, pipeline.WithMaxRestarts(1000), pipeline.WithBackoff(time.Millisecond, time.Millisecond),
					pipeline.WithCheckpointInterval(time.Duration(n(5))*time.Millisecond), pipeline.WithGracePeriod(time.Duration(1+n(60))*time.Millisecond))
				time.Sleep(time.Second)
				p, _ := strconv.Atoi(r.info().Position)
				assert.Empty(t, r.missingBelow(p))
				assert.Empty(t, r.log.With("secret"))
				if err == nil {
					assert.Equal(t, total, p)
				} else if ctx.Err() == nil {
					t.Error(err)
				}
			})
		})
	}
}

// Workers, bad records of each kind and passing faults, in a seeded mix. The rig
// checks each commit.
func TestNothingIsLostUnderAnyMix(t *testing.T) {
	for seed := range uint64(15) {
		inBubble(t, func(t *testing.T, r *rig) {
			const n = 120
			rng := rand.New(rand.NewPCG(seed, 0))
			bad := rng.Perm(n)[:6]
			byBroker, byClient := containing(sarama.ErrInvalidRecord, bad[:4]...), withHuge(bad[4:]...)
			var mu sync.Mutex
			r.keepDeadLetters()
			r.batching(func(batch []producer.Record) error {
				mu.Lock()
				defer mu.Unlock()
				if len(batch) > 0 && rng.IntN(25) == 0 {
					return sarama.ErrNotEnoughReplicas
				}
				return byBroker(batch)
			})
			err := r.run(func(ctx context.Context, from string, out *pipeline.Output) error {
				var workers sync.WaitGroup
				defer workers.Wait()
				start, _ := strconv.Atoi(from)
				for i := start; i < n; i++ {
					release := out.Reserve(strconv.Itoa(i + 1))
					workers.Go(func() {
						time.Sleep(time.Duration(i+i*7919%13) * 200 * time.Microsecond)
						_ = out.Send(ctx, byClient(i))
						release()
					})
				}
				return nil
			}, pipeline.WithCheckpointInterval(0), pipeline.WithBackoff(1, 1), pipeline.WithMaxRestarts(100))

			require.NoError(t, err, "seed %d", seed)
			assert.Equal(t, strconv.Itoa(n), r.info().Position, "seed %d", seed)
			assert.ElementsMatch(t, bad, slices.Compact(slices.Sorted(slices.Values(r.dead))), "seed %d", seed)
		})
	}
}
