package kafkaconn

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCheckBrokers(t *testing.T) {
	assert.NoError(t, CheckBrokers([]string{"kafka:9092", "[::1]:9093"}))
	assert.ErrorContains(t, CheckBrokers(nil), "no broker")
	for _, address := range []string{"", "kafka", "kafka:", "kafka:65536", "a:1,b:2", "kafka://user:secret@host"} {
		assert.EqualError(t, CheckBrokers([]string{"kafka:9092", address}), "broker address 2 of 2 is not host:port")
	}
}

func TestBackoffGrowsToItsLimit(t *testing.T) {
	assert.Equal(t, 10*time.Millisecond, Backoff(1))
	assert.Equal(t, 160*time.Millisecond, Backoff(5))
	assert.Equal(t, MaxBackoff, Backoff(6))
	assert.Equal(t, MaxBackoff, Backoff(math.MaxInt))
}
