package pipeline_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestStreamIsFailingWhileKafkaLeavesARecordUnanswered(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.cluster.FailRecords(func(producer.Record) error { time.Sleep(time.Minute); return nil })
		ctx, cancel := context.WithCancel(t.Context())
		done := r.start(ctx, thenIdle(count(1, 1)))
		time.Sleep(9 * time.Second)
		assert.False(t, r.status().Failing)

		time.Sleep(2 * time.Second)
		st := r.status()
		assert.True(t, st.Failing && st.State == pipeline.StateRunning)
		assert.ErrorIs(t, st.LastFailure, pawl.ErrProduceDataFailed)
		assert.ErrorContains(t, st.LastFailure, `topic "orders": a record has waited for 11s`)

		time.Sleep(time.Minute)
		assert.False(t, r.status().Failing)
		cancel()
		assert.Equal(t, context.Canceled, <-done)
	})
}

func TestStreamStaysFailingFromItsSendersLatchToItsRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.cluster.FailRecords(func(producer.Record) error { return sarama.ErrNotEnoughReplicas })
		ctx, cancel := context.WithCancel(t.Context())
		stopping, stop := make(chan struct{}), make(chan struct{})
		done := r.start(ctx, func(ctx context.Context, position string, out *pipeline.Output) error {
			err := thenIdle(count(1, 1))(ctx, position, out)
			close(stopping)
			<-stop
			return err
		})
		<-stopping
		synctest.Wait()
		st := r.status()
		assert.True(t, st.Failing)
		assert.ErrorIs(t, st.LastFailure, sarama.ErrNotEnoughReplicas)
		cancel()
		close(stop)
		assert.Error(t, <-done)
	})
}
