package checkpoint_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

// rig is a writer whose records the test answers.
type rig struct {
	*checkpoint.Writer
	t      *testing.T
	sender *producer.NonTransactionalSender
	held   *mocks.Producer
	store  *mocks.Store
}

func withWriter(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, store: mocks.NewStore()}
		r.sender, r.held = mocks.NewProducer(t, producer.WithLogger(slog.New(slog.DiscardHandler)))
		var err error
		r.Writer, err = checkpoint.Open(t.Context(), r.store, checkpoint.Stream{ID: "orders", Source: "shop.orders", Destination: "main/orders"}, r.sender)
		require.NoError(t, err)
		t.Cleanup(func() { _ = r.Close(t.Context()) })
		test(t, r)
	})
}

// sendAndMark sends a record before each position.
func (r *rig) sendAndMark(positions ...string) {
	r.t.Helper()
	for _, position := range positions {
		require.NoError(r.t, r.sender.Send(r.t.Context(), producer.Record{Topic: "t"}))
		require.NoError(r.t, r.Mark(position))
	}
}

// stored returns what is in the store once an interval has gone by.
func (r *rig) stored() string {
	r.t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	info, err := checkpoint.NewRegistry(r.store).Get(r.t.Context(), "orders")
	require.NoError(r.t, err)
	return info.Position
}

func TestPositionIsStoredOnlyBehindItsBarrier(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		r.sendAndMark("1", "2", "3")
		assert.Empty(t, r.stored())
		r.held.Ack(1)
		assert.Empty(t, r.stored())
		r.held.Ack(0)
		assert.Equal(t, "2", r.stored())
		assert.Equal(t, "2", r.Position())
	})
}

func TestCheckpointStaysBelowARefusedRecord(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		r.sendAndMark("1", "2", "3")
		r.held.Ack(0, 2)
		r.held.Fail(1, sarama.ErrTopicAuthorizationFailed)

		assert.ErrorIs(t, r.Mark("4"), pawl.ErrProduceDataFailed)
		assert.ErrorIs(t, r.Close(t.Context()), sarama.ErrTopicAuthorizationFailed)
		assert.Equal(t, "1", r.stored(), "what had passed is stored, though the sender failed afterwards")
	})
}

func TestMarkAfterAnIgnoredSendErrorIsNeverStored(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		r.sendAndMark("1")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_ = r.sender.Send(ctx, producer.Record{Topic: "t"})
		_ = r.Mark("2")
		r.held.Ack(0)

		assert.ErrorIs(t, r.Close(t.Context()), producer.ErrSendCancelled)
		assert.Equal(t, "1", r.stored())
	})
}

func TestPositionWithNoRecordsAdvancesAfterEarlierOnes(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.Mark("idle"))
		assert.Equal(t, "idle", r.stored())
		r.sendAndMark("1")
		require.NoError(t, r.Mark("heartbeat"))
		assert.Equal(t, "idle", r.stored())
		r.held.Ack(0)
		assert.Equal(t, "heartbeat", r.stored())
	})
}

func TestOnlyTheFinishedPrefixOfReservationsIsStored(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		first, second := r.Reserve("1"), r.Reserve("2")
		require.NoError(t, r.Mark("3"))
		second()
		assert.Empty(t, r.stored())

		require.NoError(t, r.sender.Send(t.Context(), producer.Record{Topic: "t"}))
		first()
		assert.Empty(t, r.stored(), "the slow worker's record is still pending")
		r.held.Ack(0)
		assert.Equal(t, "3", r.stored())
	})
}

func TestSteadyLoadStarvesNoCommit(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		const lag = 1000 // more marks than are kept
		opened := r.store.Writes()
		for i := range 5000 {
			r.sendAndMark(strconv.Itoa(i))
			if i >= lag {
				r.held.Ack(i - lag)
			}
			time.Sleep(time.Millisecond)
		}
		assert.LessOrEqual(t, r.store.Writes()-opened, 5, "one commit a second")
		stored, err := strconv.Atoi(r.stored())
		require.NoError(t, err)
		assert.InDelta(t, 3950, stored, 49, "at or just below the last acknowledged record")
	})
}

func TestSlowStoreHoldsUpNoMark(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		release := r.store.HoldWrites()
		require.NoError(t, r.Mark("first"))
		time.Sleep(2 * time.Second)
		start := time.Now()
		for i := range 10_000 {
			require.NoError(t, r.Mark(strconv.Itoa(i)))
		}
		assert.Zero(t, time.Since(start))

		release()
		require.NoError(t, r.Flush(t.Context()))
		assert.Equal(t, "9999", r.Position())
	})
}

func TestFlushIgnoresTheIntervalAndObeysItsContext(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		r.sendAndMark("1")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.ErrorIs(t, r.Flush(ctx), context.DeadlineExceeded)

		r.held.Ack(0)
		start := time.Now()
		require.NoError(t, r.Flush(t.Context()))
		assert.Zero(t, time.Since(start))
		assert.Equal(t, "1", r.Position())

		require.NoError(t, r.Close(t.Context()))
		assert.NoError(t, r.Close(t.Context()))
		assert.ErrorIs(t, r.Mark("2"), pawl.ErrCheckpointFailed)
	})
}

func TestWriterFailsForGood(t *testing.T) {
	down := errors.New("disk on fire")
	for name, tc := range map[string]struct {
		breakIt func(*rig)
		cause   error
		want    classify.Disposition
	}{
		"store fails": {func(r *rig) { r.store.FailWrites(down); _ = r.Mark("1") }, down, classify.Unknown},
		"store hangs": {func(r *rig) { r.t.Cleanup(r.store.HoldWrites()); _ = r.Mark("1") }, context.DeadlineExceeded, classify.Retriable},
		"position too long": {
			func(r *rig) { r.Reserve(strings.Repeat("p", 1<<20+1))() }, checkpoint.ErrInvalid, classify.Fatal,
		},
		"removed while idle": {
			func(r *rig) { require.NoError(r.t, checkpoint.NewRegistry(r.store).Remove(r.t.Context(), "orders")) },
			checkpoint.ErrFenced, classify.Fatal,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withWriter(t, func(t *testing.T, r *rig) {
				tc.breakIt(r)
				<-r.Failed()
				for _, err := range []error{r.Err(), r.Mark("2"), r.Flush(t.Context()), r.Close(t.Context())} {
					assert.ErrorIs(t, err, pawl.ErrCheckpointFailed)
					assert.ErrorIs(t, err, tc.cause)
					assert.Equal(t, tc.want, classify.Classify(err).Disposition)
				}
				assert.Empty(t, r.Position())
			})
		})
	}
}

func TestWriterOutlivesALostReplyAndAStoreThatIsDownWhileIdle(t *testing.T) {
	withWriter(t, func(t *testing.T, r *rig) {
		r.store.FailReads(errors.New("down"))
		time.Sleep(time.Minute)
		r.store.FailReads(nil)
		r.store.LoseNextReply(errors.New("connection reset"))

		require.NoError(t, r.Mark("1"))
		assert.NoError(t, r.Close(t.Context()))
		assert.Equal(t, "1", r.stored())
	})
}

func TestStoredPositionNeverCoversAnUnacknowledgedRecord(t *testing.T) {
	for seed := range uint64(60) {
		withWriter(t, func(t *testing.T, r *rig) {
			const records = 20
			rng := rand.New(rand.NewPCG(seed, 0))
			for i := range records {
				r.sendAndMark(strconv.Itoa(i + 1))
			}
			acked, failAt, safe := [records + 1]bool{}, rng.IntN(2*records), 0
			for step, i := range rng.Perm(records) {
				if step == failAt {
					r.held.Fail(i, sarama.ErrNotEnoughReplicas)
				} else {
					r.held.Ack(i)
					acked[i] = step < failAt
				}
				for acked[safe] {
					safe++
				}
				require.Equal(t, strings.TrimPrefix(strconv.Itoa(safe), "0"), r.stored(), "seed %d", seed)
			}
		})
	}
}

func TestOpenRefusesWhatCannotWork(t *testing.T) {
	stream, store := checkpoint.Stream{ID: "orders", Source: "shop.orders", Destination: "main/orders"}, mocks.NewStore()
	sender, _ := mocks.NewProducer(t)
	_, err := checkpoint.Open(t.Context(), nil, stream, sender)
	require.ErrorContains(t, err, "the store is nil")
	_, err = checkpoint.Open(t.Context(), store, stream, nil)
	require.ErrorContains(t, err, "the sender is nil")
	_, err = checkpoint.Open(t.Context(), store, stream, sender, checkpoint.WithInterval(-1))
	require.ErrorContains(t, err, "the interval is negative")

	w, err := checkpoint.Open(t.Context(), store, stream, sender, checkpoint.WithInterval(0))
	require.NoError(t, err)
	require.NoError(t, w.Close(t.Context()))
}
