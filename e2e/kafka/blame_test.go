//go:build e2e && unix

package kafka

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

func TestFirstConnectionThatCanNeverWorkNamesItsCause(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	plaintext := c.Addrs(kafkatest.Plaintext)
	login := clientConfig{addrs: plaintext, mechanism: sarama.SASLTypePlaintext, user: kafkatest.PlainUser, password: kafkatest.PlainPassword}
	loginToTLS := login
	loginToTLS.addrs = c.Addrs(kafkatest.TLS)
	for name, tc := range map[string]struct {
		client       clientConfig
		code, advice string
	}{
		"TLS to plaintext":  {clientConfig{addrs: plaintext, tls: c.TLSConfig()}, "tls_not_spoken", "turn TLS off"},
		"plaintext to TLS":  {clientConfig{addrs: c.Addrs(kafkatest.TLS)}, "tls_required", "turn TLS on"},
		"SASL to TLS":       {loginToTLS, "tls_required", "turn TLS on"},
		"no SASL":           {clientConfig{addrs: c.Addrs(kafkatest.SASL)}, "sasl_required", "SCRAM-SHA-256"},
		"SASL to plaintext": {login, "kafka_34", "turn SASL off"},
		"controller":        {clientConfig{addrs: []string{c.ControllerAddr()}}, "not_a_broker", "controller's port"},
	} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, e kafkaEngine) {
				_, err := e.dial(testContext(t), tc.client, producer.WithLogger(testLogger(t)))
				requireVerdict(t, err, classify.Fatal, tc.code)
				assert.ErrorContains(t, err, tc.advice)
			})
		})
	}
}

// To a topic that allows no lag at all, this machine's clock is behind the broker's.
func TestRefusedTimeOfSendingIsTheClocksFault(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	client := clientConfig{addrs: c.Addrs(kafkatest.Plaintext), linger: 20 * time.Millisecond}
	topic := newTopic(t, c, kafkatest.Topic{Configs: map[string]string{"message.timestamp.before.max.ms": "0"}})
	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		ctx := testContext(t)
		s := e.connect(t, client)
		_ = s.Send(ctx, producer.Record{Topic: topic})
		err := deliverOne(ctx, s, producer.Record{Topic: topic})
		require.ErrorIs(t, err, e.sentinel(kerr.InvalidTimestamp))
		assert.ErrorContains(t, err, "clock")
		assert.Equal(t, refusal.None, refusal.Of(err))

		err = deliverOne(ctx, e.connect(t, client), producer.Record{Topic: topic, Timestamp: time.Now().Add(-time.Hour)})
		assert.Equal(t, refusal.Content, refusal.Of(err), "%v", err)
	})
}

func TestRecordWithoutAKeyIsNamedEvenIfTheSettingsAreHidden(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	topic := newTopic(t, c, kafkatest.Topic{Configs: map[string]string{"cleanup.policy": "compact"}})
	blind := writer(t, c, topic)
	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		err := deliverOne(testContext(t), e.connect(t, blind), producer.Record{Topic: topic})
		assert.Equal(t, refusal.Content, refusal.Of(err))
		assert.ErrorContains(t, err, "every record needs a key")
	})
}

// Kafka ends a connection whose new token has another subject, and accepts a new one.
func TestTokenWhoseSubjectChangesNeverLatches(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		ctx, topic := testContext(t), newTopic(t, c, kafkatest.Topic{Partitions: 3})
		require.NoError(t, c.Grant(ctx, kafkatest.TopicACL("*", kmsg.ACLOperationWrite, topic)))
		var tokens atomic.Int64
		s := e.connect(t, clientConfig{addrs: c.Addrs(kafkatest.SASL), token: func() string {
			return kafkatest.Token(fmt.Sprint("session-", tokens.Add(1)))
		}})
		var sent int64
		for start := time.Now(); time.Since(start) < 3*kafkatest.OAuthSession; time.Sleep(50 * time.Millisecond) {
			sent++
			if sent%20 == 0 { // a new topic needs metadata, whose connection must log in again too
				require.NoError(t, s.Check(producer.Record{Topic: uniqueName()}))
			}
			require.NoError(t, deliverOne(ctx, s, producer.Record{Topic: topic, Key: fmt.Append(nil, sent)}))
		}
		ends, err := c.EndOffsets(ctx, topic)
		require.NoError(t, err)
		assert.Equal(t, sent, ends[0]+ends[1]+ends[2])
	})
}
