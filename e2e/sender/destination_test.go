package sender

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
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

func TestSenderBelongsToOneCluster(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		other := newCluster(t, kfake.ClusterID("second"))
		var replaced atomic.Bool
		s := f.dial(client{dialer: func(network, address string) (net.Conn, error) {
			if replaced.Load() {
				address = other.ListenAddrs()[max(0, slices.Index(f.ListenAddrs(), address))]
			}
			return new(net.Dialer).DialContext(f.ctx, network, address)
		}})
		f.deliver(s, topic, 0, 30)
		assert.Equal(t, "first", s.ClusterID())

		replaced.Store(true)
		f.cut()
		err := f.attempt(s, numbered(topic, 30))
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "cluster_changed")
		assert.Regexp(t, `"second".*"first"`, err.Error())
		assert.Zero(t, other.stored(topic))
	}, kfake.ClusterID("first"))
}

func TestWeakTopicIsWarnedOfOnce(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("sound", 1, map[string]string{"min.insync.replicas": "2"})
		s := f.dial(client{})
		f.deliver(s, "sound", 0, 10)
		f.deliver(s, topic, 0, 100)
		f.eventually("the topic is known", func() bool { return len(s.WeakTopics()) > 0 })
		assert.Equal(t, []producer.WeakTopic{{Topic: topic, Reason: "min.insync.replicas is 1"}}, s.WeakTopics())
		f.eventually("the warning is logged", func() bool { return f.logged() != "" })
		assert.Regexp(t, `^[^\n]*level=WARN[^\n]*can lose acknowledged records[^\n]*$`, strings.TrimSpace(f.logged()))
	})
}

func TestHiddenSettingsAreAskedForOnceAndNotMentioned(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		denials := f.hideSettings()
		s := f.dial(client{})
		f.deliver(s, topic, 0, 100)
		assert.Empty(t, s.WeakTopics())
		assert.Empty(t, f.logged())
		assert.Equal(t, 1, denials.Hits())
	})
}

func TestBrokerThatIgnoresTheQuestionDelaysOnlyTheFirstRecord(t *testing.T) {
	eachEngine(t, func(_ *testing.T, f *fixture) {
		f.ControlKey(kmsg.DescribeConfigs.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			f.KeepControl()
			return nil, errors.New("hang up"), true
		})
		s := f.dial(client{})
		f.within(3*time.Second, func() { f.deliver(s, topic, 0, 1000) })
		f.requireOnceInOrder(topic, 1000)
	})
}

func TestTopicsSettingsNameTheFirstRecordWithoutALatch(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("tight", 1, map[string]string{"max.message.bytes": "2000"})
		f.createTopic("compacted", 1, map[string]string{"cleanup.policy": "compact,delete"})
		s := f.dial(client{})
		for code, r := range map[string]producer.Record{
			"key_required":     {Topic: "compacted"},
			"record_too_large": {Topic: "tight", Value: make([]byte, 2000)},
		} {
			err := s.Check(r)
			requireFailure(t, err, classify.Unclassified, classify.Fatal, code)
			assert.ErrorIs(t, err, producer.ErrInvalidRecord)
			assert.ErrorIs(t, f.dial(client{}).Send(f.ctx, r), producer.ErrInvalidRecord)
		}
		assert.True(t, f.engine.has(s.Check(producer.Record{Topic: "tight", Value: make([]byte, 2000)}), kerr.MessageTooLarge))
		assert.True(t, f.engine.has(s.Check(producer.Record{Topic: "compacted"}), kerr.InvalidRecord))
		assert.ErrorIs(t, s.Check(producer.Record{Topic: topic, Value: make([]byte, 1_048_540)}), producer.ErrInvalidRecord)
		assert.NoError(t, f.attempt(s, producer.Record{Topic: "compacted", Key: []byte{}}))
	})
}

func TestRecordThatCompressesToFitIsNotRefused(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("tight", 1, map[string]string{"max.message.bytes": "2000"})
		assert.NoError(t, f.attempt(f.dial(client{gzip: true}), producer.Record{Topic: "tight", Value: make([]byte, 50_000)}))
	})
}

func TestDurableTopicsOnlyWritesNothingToAWeakOne(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		err := f.attempt(f.dial(client{}, producer.WithDurableTopicsOnly()), numbered(topic, 0))
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "weak_topic")
		assert.ErrorContains(t, err, "min.insync.replicas is 1")
		assert.Zero(t, f.stored(topic))
	})
}

func TestDurableTopicsOnlyWaitsOutAFailedLookup(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.createTopic("sound", 1, map[string]string{"min.insync.replicas": "2"})
		failures := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.UnknownServerError, Count: 2})
		f.deliver(f.dial(client{}, producer.WithDurableTopicsOnly()), "sound", 0, 1)
		assert.Equal(t, 2, failures.Hits())
	})
}

func TestTrySendTakesNothingForATopicThatIsNotKnownToBeDurable(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		for name, code := range map[string]string{topic: "weak_topic", "absent": "delivery_timeout"} {
			s := f.dial(client{}, producer.WithDurableTopicsOnly(), producer.WithDeliveryTimeout(2*time.Second))
			f.eventually("the sender latches", func() bool {
				taken, err := s.TrySend(numbered(name, 0))
				require.False(t, taken)
				return err != nil
			})
			assert.Equal(t, code, classify.Classify(s.Err()).Code)
		}
	})
}

func TestOversizedRecordsCostNoDialAndNoDuplicate(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n = 1000
		f.createTopic("tight", 1, map[string]string{"max.message.bytes": "2000"})
		j := f.newJob("a", n, func(i int) producer.Record {
			if i%10 == 0 { // the very first too
				return padded("tight", i, 3000)
			}
			return padded("tight", i, 50)
		}, client{})
		j.keepDeadLetters()
		var dials atomic.Int32
		dial := j.Dial
		j.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
			dials.Add(1)
			return dial(ctx, opts...)
		}
		_, err := j.run()

		require.NoError(t, err)
		assert.Len(t, j.buried, n/10)
		assert.Equal(t, n-n/10, f.stored("tight"))
		assert.EqualValues(t, 1, dials.Load())
	})
}

func TestTrySendDoesNotCallATopicMissingOnAnOldAnswer(t *testing.T) {
	f := on(t, franzEngine)
	s := f.dial(client{}, producer.WithDurableTopicsOnly())
	_, err := s.TrySend(numbered("late", 0))
	require.NoError(t, err)
	time.Sleep(18 * time.Second) // the sender's own lookups have found it missing for 10 seconds
	f.createTopic("late", 1, map[string]string{"min.insync.replicas": "2"})
	f.eventually("the record is taken", func() bool {
		taken, err := s.TrySend(numbered("late", 0))
		require.NoError(t, err)
		return taken
	})
}
