package producer_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/producer"
)

// inRuns gives test a send, which delivers a record and returns how many runs have begun.
func inRuns(t *testing.T, test func(t *testing.T, send func(key []byte, size int) int32)) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		s := (&brokers{replicas: 3, configs: limited("10000", "2"), placing: func() { runs.Add(1) }}).dial(t)
		deliver(t, s, "t", 1)
		time.Sleep(time.Minute) // the lookups are over
		test(t, func(key []byte, size int) int32 {
			require.NoError(t, s.Send(t.Context(), producer.Record{Topic: "t", Key: key, Value: make([]byte, size)}))
			require.NoError(t, s.SnapshotState(t.Context()))
			return runs.Load()
		})
	})
}

func TestRunEndsWhenItsRecordsWouldFillABatch(t *testing.T) {
	inRuns(t, func(t *testing.T, send func([]byte, int) int32) {
		for i := range 9 {
			send([]byte("does not count"), 5000)
			assert.EqualValues(t, 1+i/3, send(nil, 3000), "record %d", i)
		}
	})
}

func TestRunOfAQuietSourceEndsWithItsFirstRecordAfterTenSeconds(t *testing.T) {
	inRuns(t, func(t *testing.T, send func([]byte, int) int32) {
		for i := range 33 {
			assert.EqualValues(t, 1+i/11, send(nil, 1), "second %d", i)
			time.Sleep(time.Second)
		}
	})
}

// Its partition may have lost its leader.
func TestRunEndsWhenThePartitionsAreLookedUp(t *testing.T) {
	inRuns(t, func(t *testing.T, send func([]byte, int) int32) {
		send(nil, 1)
		time.Sleep(5 * time.Minute)
		assert.EqualValues(t, 2, send(nil, 1))
	})
}
