package group

import (
	"errors"
	"fmt"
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

func TestOnlyAnUnbrokenStallFails(t *testing.T) {
	p := partition{"orders", 0}
	for name, c := range map[string]struct {
		between func(*stalls)
		step    int64
		fails   bool
	}{
		"errors far apart":           {func(*stalls) {}, 0, true},
		"messages between":           {func(*stalls) {}, 1, false},
		"found idle":                 {func(s *stalls) { s.end(p, 0) }, 0, false},
		"found with records waiting": {func(s *stalls) { s.end(p, 40*time.Second) }, 0, true},
		"long rebalances":            {(*stalls).endOld, 0, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var s stalls
			var err error
			for i := range int64(10) {
				_, err = s.add(p, i*c.step, io.EOF, time.Minute)
				time.Sleep(30 * time.Second)
				c.between(&s)
			}
			assert.Equal(t, c.fails, err != nil, name)
		})
	}
}

func TestLeaderlessPartitionHidesNoOtherError(t *testing.T) {
	leaderless := fmt.Errorf("orders: %w", sarama.ErrLeaderNotAvailable)
	assert.True(t, onlyLeaderless(errors.Join(leaderless, leaderless)))
	assert.False(t, onlyLeaderless(errors.Join(leaderless, sarama.ErrTopicAuthorizationFailed)))
	assert.False(t, onlyLeaderless(sarama.Wrap(sarama.ErrOutOfBrokers)))
}
