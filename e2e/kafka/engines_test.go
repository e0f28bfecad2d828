//go:build e2e && unix

package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

// clientConfig is what a scenario asks of a Kafka client, in neither engine's terms.
type clientConfig struct {
	addrs []string
	tls   *tls.Config

	mechanism      sarama.SASLMechanism
	user, password string
	token          func() string               // for OAUTHBEARER
	redirect       func(address string) string // chooses where each connection really goes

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

var franzEngine = kafkaEngine{
	name: "franz",
	dial: func(ctx context.Context, c clientConfig, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
		return franz.Dial(ctx, c.addrs, c.franz(), opts...)
	},
	sentinel: func(code *kerr.Error) error { return code },
}

var engines = []kafkaEngine{saramaEngine, franzEngine}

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
	if c.token != nil {
		sasl.Enable, sasl.Mechanism, sasl.TokenProvider = true, sarama.SASLTypeOAuth, c
	}
	if c.redirect != nil {
		cfg.Net.Proxy.Enable, cfg.Net.Proxy.Dialer = true, c
	}
	cfg.Producer.Compression, cfg.Producer.Flush.Frequency = c.codec, c.linger
	if c.maxBytes > 0 {
		cfg.Producer.MaxMessageBytes = c.maxBytes
	}
	if c.manual {
		cfg.Producer.Partitioner = sarama.NewManualPartitioner
	}
	return cfg
}

func (c clientConfig) Token() (*sarama.AccessToken, error) {
	return &sarama.AccessToken{Token: c.token()}, nil
}

func (c clientConfig) Dial(network, address string) (net.Conn, error) {
	return c.DialContext(context.Background(), network, address)
}

func (c clientConfig) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, c.redirect(address))
}

func (c clientConfig) franz() []kgo.Opt {
	codecs := map[sarama.CompressionCodec]kgo.CompressionCodec{
		sarama.CompressionNone: kgo.NoCompression(), sarama.CompressionGZIP: kgo.GzipCompression(),
		sarama.CompressionSnappy: kgo.SnappyCompression(), sarama.CompressionLZ4: kgo.Lz4Compression(),
		sarama.CompressionZSTD: kgo.ZstdCompression(),
	}
	opts := []kgo.Opt{kgo.ProducerBatchCompression(codecs[c.codec]), kgo.ProducerLinger(c.linger)}
	if c.tls != nil {
		opts = append(opts, kgo.DialTLSConfig(c.tls))
	}
	if c.token != nil {
		opts = append(opts, kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) { return oauth.Auth{Token: c.token()}, nil })))
	}
	if c.redirect != nil {
		opts = append(opts, kgo.Dialer(c.DialContext))
	}
	switch c.mechanism {
	case sarama.SASLTypePlaintext:
		opts = append(opts, kgo.SASL(plain.Auth{User: c.user, Pass: c.password}.AsMechanism()))
	case sarama.SASLTypeSCRAMSHA256:
		opts = append(opts, kgo.SASL(franzscram.Auth{User: c.user, Pass: c.password}.AsSha256Mechanism()))
	case sarama.SASLTypeSCRAMSHA512:
		opts = append(opts, kgo.SASL(franzscram.Auth{User: c.user, Pass: c.password}.AsSha512Mechanism()))
	}
	if c.maxBytes > 0 {
		opts = append(opts, kgo.ProducerBatchMaxBytes(int32(c.maxBytes)))
	}
	if c.manual {
		opts = append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return opts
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
