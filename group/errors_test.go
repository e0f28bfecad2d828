package group

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/classify"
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
