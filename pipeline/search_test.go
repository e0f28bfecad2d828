package pipeline

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/producer"
)

func TestSearchThatADeadLetterProlongsTakesTheRecordThatWaitedForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		s := newSearch(&attempt{runner: &runner{plan: searchPlan{suspects: 1}}, drainCtx: ctx}, "")
		defer s.cut()
		hold := func(value string) {
			held, err := s.hold(ctx, &producer.Record{Value: []byte(value)}, Locator{})
			assert.NoError(t, err, value)
			assert.True(t, held, value)
		}
		hold("the last suspect")
		hold("bad")
		s.settle(1, false)
		go hold("waiting")
		synctest.Wait()
		s.settle(1, true)

		batch, _ := s.next(ctx)
		synctest.Wait()
		require.Len(t, batch, 1)
		assert.Equal(t, "waiting", string(batch[0].record.Value))
	})
}
