package sender

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/producer"
)

// hideSettings answers as Kafka does to a user without the DescribeConfigs permission.
func (c *cluster) hideSettings() *kfake.FaultHandle {
	return c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
}

var errLeaseOver = errors.New("the lease is over")

func guardUntil(over *atomic.Bool) producer.Option {
	return producer.WithWriteGuard(func() error {
		if over.Load() {
			return errLeaseOver
		}
		return nil
	})
}

func TestWriteGuardStopsTheNextWriteAndLatches(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var over atomic.Bool
		s := f.dial(client{}, guardUntil(&over))
		f.deliver(s, topic, 0, 100)
		require.NoError(t, f.attempt(s, padded(topic, 100, 200_000)))

		over.Store(true)
		err := f.attempt(s, numbered(topic, 101))
		require.ErrorIs(t, err, pawl.ErrProduceDataFailed)
		assert.ErrorIs(t, err, errLeaseOver)
		f.requireNoSocket()
		assert.Equal(t, 101, f.stored(topic))
	})
}

func TestWriteGuardStopsARetry(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var over atomic.Bool
		s := f.dial(client{}, guardUntil(&over))
		f.deliver(s, single, 0, 1)
		f.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			over.Store(true)
			return nil, errors.New("hang up"), true
		})
		assert.ErrorIs(t, f.attempt(s, numbered(single, 1)), errLeaseOver)
		f.requireNoSocket()
		assert.Equal(t, 1, f.stored(single))
	})
}

func TestWriteGuardFailsDial(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var over atomic.Bool
		over.Store(true)
		_, err := f.tryDial(f.ctx, client{}, guardUntil(&over), producer.WithWriteGuard(func() error { return nil }))
		assert.ErrorIs(t, err, errLeaseOver)
	})
}
