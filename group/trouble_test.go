package group

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testlog"
)

func TestOutageEndsAsRetriable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o outage
		assert.NoError(t, o.add(io.EOF, time.Minute))
		time.Sleep(59 * time.Second)
		assert.NoError(t, o.add(sarama.ErrUnknownTopicOrPartition, time.Minute), "a broker that is starting")
		time.Sleep(time.Second)
		assert.Equal(t, classify.Retriable, classify.Classify(o.add(io.EOF, time.Minute)).Disposition)
	})
}

func TestMissingTopicGetsLessTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o outage
		assert.NoError(t, o.add(sarama.ErrUnknownTopicOrPartition, time.Hour))
		time.Sleep(10 * time.Second)
		assert.ErrorContains(t, o.add(sarama.ErrUnknownTopicOrPartition, time.Hour), "check its name")
	})
}

func TestOnlyAnUnbrokenStallFails(t *testing.T) {
	for pause, fails := range map[time.Duration]bool{time.Second: true, 30 * time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			settings, err := newSettings([]Option{WithLogger(new(testlog.Log).Logger())})
			assert.NoError(t, err)
			m := &member{source: &source{settings: settings}}
			m.latest.Store(&session{})
			var s stall
			for range 200 {
				err = m.judgeFetch(partition{"orders", 0}, &s, io.EOF)
				time.Sleep(pause)
			}
			assert.Equal(t, fails, err != nil, pause)
		})
	}
}
