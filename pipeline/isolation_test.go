package pipeline_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// A source that marks after 40 seconds, with a bad record just before, shares its topic with a busy one.
func TestSuspectWithRareMarksIsFoundOut(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.keepDeadLetters()
		r.cluster.FailRecords(func(record producer.Record) error {
			if time.Sleep(200 * time.Millisecond); number(record) == -1 {
				return sarama.ErrInvalidRecord
			}
			return nil
		})
		stop := r.share([]producer.Option{producer.WithMaxBufferedBytes(4000)}, 0)
		reads := 0
		r.ID, r.Source.Confirm = "slow", nil
		r.add(func(ctx context.Context, _ string, out *pipeline.Output) error {
			reads++
			select {
			case <-time.After(40 * time.Second):
			case <-ctx.Done():
				return ctx.Err()
			}
			bad := numbered(-1)
			bad.Topic = "s0"
			if err := out.Send(ctx, bad); err != nil {
				return err
			}
			_ = out.Mark("1")
			return out.Flush(ctx)
		})
		time.Sleep(20 * time.Minute)
		st := r.pipeline.Status()[1]
		_ = stop()
		assert.Equal(t, pipeline.StateFinished, st.State, "%d reads, %d restarts, failing %v", reads, st.Restarts, st.Failing)
	})
}

func TestManyStalledTopicsHoldTheOthersBackForSeconds(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		heal := make(chan struct{})
		r.cluster.FailRecords(func(record producer.Record) error {
			if record.Topic != "s0" && number(record) == 3 {
				<-heal
			}
			return nil
		})
		stop := r.share(nil, slices.Repeat([]time.Duration{time.Second}, 21)...)
		time.Sleep(100 * time.Second)
		position, _ := strconv.Atoi(r.pipeline.Status()[0].Position)
		assert.Greater(t, position, 70)
		close(heal)
		time.Sleep(time.Second)
		_ = stop()
	})
}

func TestStandbyOnASharedSenderSaysThatItCannotDial(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		holder := r.rival()
		holder.Dial = mocks.NewCluster().Dial
		holder.Source.Confirm = nil
		defer holder.replica(thenIdle(count(1, 1)))()

		stop := r.startDynamic(pipeline.WithStandby())
		r.Dial, r.Shared = nil, pipeline.NewSharedSender(r.cluster.Dial)
		r.add(thenIdle(count(1, 1)))
		r.ID = "idle"
		r.add(thenIdle(count(0, 1)))
		r.cluster.FailDials(sarama.ErrOutOfBrokers)
		time.Sleep(5 * time.Minute)
		assert.True(t, r.status().Failing)
		_ = stop()
	})
}
