//go:build e2e

package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/xdg-go/scram"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
)

// clientConfig is what a scenario asks of a Kafka client, in neither engine's terms.
type clientConfig struct {
	addrs []string
	tls   *tls.Config

	mechanism      sarama.SASLMechanism
	user, password string

	codec    sarama.CompressionCodec
	maxBytes int
	linger   time.Duration
	manual   bool // Record.Partition chooses the partition
}

type kafkaEngine struct {
	name string
	dial func(context.Context, clientConfig, ...producer.Option) (*producer.NonTransactionalSender, error)
	// sentinel is the engine's own error for a broker's code.
	sentinel func(*kerr.Error) error
}

var saramaEngine = kafkaEngine{
	name: "sarama",
	dial: func(ctx context.Context, c clientConfig, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		return producer.Dial(ctx, c.addrs, c.sarama(), opts...)
	},
	sentinel: func(code *kerr.Error) error { return sarama.KError(code.Code) },
}

var engines = []kafkaEngine{saramaEngine}

// eachEngine runs a scenario that hurts no broker once for each engine.
func eachEngine(t *testing.T, scenario func(*testing.T, kafkaEngine)) {
	t.Helper()
	for _, e := range engines {
		t.Run(e.name, func(t *testing.T) {
			t.Parallel()
			scenario(t, e)
		})
	}
}

func (c clientConfig) sarama() *sarama.Config {
	cfg := producer.NewConfig()
	cfg.Net.TLS.Enable, cfg.Net.TLS.Config = c.tls != nil, c.tls
	sasl := &cfg.Net.SASL
	sasl.Enable, sasl.Mechanism, sasl.User, sasl.Password = c.user != "", c.mechanism, c.user, c.password
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{} }
	cfg.Producer.Compression, cfg.Producer.Flush.Frequency = c.codec, c.linger
	if c.maxBytes > 0 {
		cfg.Producer.MaxMessageBytes = c.maxBytes
	}
	if c.manual {
		cfg.Producer.Partitioner = sarama.NewManualPartitioner
	}
	return cfg
}

type scramClient struct{ *scram.ClientConversation }

func (s *scramClient) Begin(user, password, authzID string) error {
	client, err := scram.SHA256.NewClient(user, password, authzID)
	if err == nil {
		s.ClientConversation = client.NewConversation()
	}
	return err
}

func testLogger(t *testing.T) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }

// failure is what a scenario expects of a PRODUCE_DATA_FAILED error.
type failure struct {
	category    classify.Category
	reason      classify.Reason
	disposition classify.Disposition
	code        *kerr.Error // the broker's, if it gave one
	cause       error       // anything else that errors.Is must find
}

var (
	timedOut = failure{category: classify.SourceRead, disposition: classify.Retriable, cause: producer.ErrDeliveryTimeout}
	denied   = failure{category: classify.Auth, reason: classify.Authorization, disposition: classify.Fatal, code: kerr.TopicAuthorizationFailed}
)

func loginRefused(code *kerr.Error) failure {
	return failure{category: classify.Auth, reason: classify.Authentication, disposition: classify.Fatal, code: code}
}

func (want failure) check(t *testing.T, e kafkaEngine, err error) {
	t.Helper()
	got, ok := errors.AsType[*pawl.Error](err)
	require.True(t, ok, "%s: want a *pawl.Error, got %v", e.name, err)
	t.Logf("%s: %v", e.name, err)
	assert.Equal(t, pawl.CodeProduceDataFailed, got.Code, e.name)
	v := classify.Classify(err)
	assert.Equal(t,
		[]string{want.category.String(), want.reason.String(), want.disposition.String()},
		[]string{v.Category.String(), v.Reason.String(), v.Disposition.String()}, e.name)
	if want.code != nil {
		assert.ErrorIs(t, err, e.sentinel(want.code), e.name)
	}
	if want.cause != nil {
		assert.ErrorIs(t, err, want.cause, e.name)
	}
}
