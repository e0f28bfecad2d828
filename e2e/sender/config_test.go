package sender

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

func TestWeakSettingsAreStrengthened(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			assert.EqualValues(t, -1, req.(*kmsg.ProduceRequest).Acks)
			return nil, nil, false
		})
		s := f.dial(client{weakAcks: true})
		f.deliver(s, single, 0, 1)
		assert.GreaterOrEqual(t, f.read(single)[0].ProducerID, int64(0), "idempotence is on")
		f.refuse(single, kerr.TopicAuthorizationFailed, 1)
		requireFailure(t, f.attempt(s, numbered(single, 1)), classify.Auth, classify.Fatal, "kafka_29")
	})
}

func TestHopelessSettingsAreRefusedBeforeConnecting(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		err := f.dialError(client{txnID: "mine"})
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "kafka_configuration")
		assert.ErrorContains(t, err, "Transaction")

		_, err = f.tryDial(f.ctx, client{linger: 5 * time.Second}, producer.WithDeliveryTimeout(5*time.Second))
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "kafka_configuration")
		assert.ErrorContains(t, err, "below the delivery timeout")

		for _, addresses := range [][]string{nil, {"kafka://alice:" + password + "@127.0.0.1"}} {
			_, err = f.engine.dial(f.ctx, addresses, client{})
			requireFailure(t, err, classify.Unclassified, classify.Fatal, "invalid_option")
			assert.NotContains(t, err.Error(), password)
		}
		_, accepted := f.sockets()
		assert.Zero(t, accepted)
	})
}

func TestCompressionIsOffUnlessAskedFor(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		for _, gzip := range []bool{false, true} {
			require.NoError(t, f.attempt(f.dial(client{gzip: gzip}), producer.Record{Topic: single, Value: make([]byte, 4096)}))
		}
		found := f.read(single)
		assert.Equal(t, []uint8{0, 1}, []uint8{found[0].Attrs.CompressionType(), found[1].Attrs.CompressionType()})
	})
}

func TestCallersDialerOpensEveryConnection(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var dials atomic.Int64
		s := f.dial(client{dialer: func(network, address string) (net.Conn, error) {
			dials.Add(1)
			return net.Dial(network, address)
		}})
		f.deliver(s, topic, 0, 30)
		_, accepted := f.sockets()
		assert.GreaterOrEqual(t, accepted, brokers)
		assert.GreaterOrEqual(t, int(dials.Load()), accepted)
	})
}

func TestCallersPartitionerPlacesRecords(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.deliver(f.dial(client{partition: func(_ []byte, n int) int { return n - 1 }}), topic, 0, 20)
		require.NoError(t, f.attempt(f.dial(client{manual: true}), at(1, 20)))
		assert.EqualValues(t, 20, f.PartitionInfo(topic, 2).HighWatermark)
		assert.EqualValues(t, 1, f.PartitionInfo(topic, 1).HighWatermark)
	})
}

func TestPartitionerThatFailsLatches(t *testing.T) {
	t.Parallel()
	for code, misbehave := range map[string]func() int{
		"partitioner_panicked":    func() int { panic("the secret key") },
		"kafka_invalid_partition": func() int { return brokers },
	} {
		t.Run(code, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				c := client{partition: func(key []byte, _ int) int {
					if string(key) == "1" {
						return misbehave()
					}
					return 0
				}}
				for _, warm := range []int{0, 1} {
					s := f.dial(c)
					f.deliver(s, topic, 0, warm)
					err := f.attempt(s, numbered(topic, 1))
					failure := requireFailure(t, err, classify.Unclassified, classify.Fatal, code)
					assert.Equal(t, topic, failure.Topic)
					assert.EqualValues(t, -1, failure.Partition)
					assert.NotContains(t, err.Error(), "secret")
					require.Error(t, s.Close(f.ctx))
					assert.EqualValues(t, warm, s.Stats().Accepted)
				}
			})
		})
	}
}
