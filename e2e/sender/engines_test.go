package sender

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

const (
	user     = "alice"
	password = "correct-horse-battery"
)

// client is a caller's settings, in terms that both engines have.
type client struct {
	password string                 // for SASL PLAIN
	token    func() (string, error) // for SASL OAUTHBEARER; it ignores every context
	tls      *tls.Config
	dialer   dialerFunc // it ignores every context
	manual   bool
	// partition replaces the partitioner.
	partition func(key []byte, partitions int) int
	maxBytes  int
	gzip      bool
	weakAcks  bool
	linger    time.Duration
	txnID     string

	// For the tests of one engine.
	sarama func(*sarama.Config)
	franz  []kgo.Opt
}

type kafkaEngine struct {
	name string
	dial func(ctx context.Context, brokers []string, c client, opts ...producer.Option) (*producer.NonTransactionalSender, error)
	// has reports whether the engine's own error for a Kafka code is among err's causes.
	has       func(err error, code *kerr.Error) bool
	limitName string
}

var (
	saramaEngine = kafkaEngine{
		name: "sarama",
		dial: func(ctx context.Context, brokers []string, c client, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
			return producer.Dial(ctx, brokers, c.saramaConfig(), opts...)
		},
		has:       func(err error, code *kerr.Error) bool { return errors.Is(err, sarama.KError(code.Code)) },
		limitName: "Producer.MaxMessageBytes",
	}
	franzEngine = kafkaEngine{
		name: "franz",
		dial: func(ctx context.Context, brokers []string, c client, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
			return franz.Dial(ctx, brokers, c.franzOptions(), opts...)
		},
		has:       func(err error, code *kerr.Error) bool { return errors.Is(err, code) },
		limitName: "ProducerBatchMaxBytes",
	}
)

func (c client) saramaConfig() *sarama.Config {
	cfg := producer.NewConfig()
	if c.password != "" {
		cfg.Net.SASL.Enable, cfg.Net.SASL.User, cfg.Net.SASL.Password = true, user, c.password
	}
	if c.token != nil {
		cfg.Net.SASL.Enable, cfg.Net.SASL.Mechanism, cfg.Net.SASL.TokenProvider = true, sarama.SASLTypeOAuth, tokenFunc(c.token)
	}
	cfg.Net.TLS.Enable, cfg.Net.TLS.Config = c.tls != nil, c.tls
	if c.dialer != nil {
		cfg.Net.Proxy.Enable, cfg.Net.Proxy.Dialer = true, c.dialer
	}
	if c.manual {
		cfg.Producer.Partitioner = sarama.NewManualPartitioner
	}
	if c.partition != nil {
		cfg.Producer.Partitioner = partitionBy(func(m *sarama.ProducerMessage, n int32) int32 {
			key, _ := m.Key.Encode()
			return int32(c.partition(key, int(n)))
		})
	}
	if c.maxBytes != 0 {
		cfg.Producer.MaxMessageBytes = c.maxBytes
	}
	if c.gzip {
		cfg.Producer.Compression = sarama.CompressionGZIP
	}
	if c.weakAcks {
		cfg.Producer.RequiredAcks, cfg.Producer.Idempotent = sarama.NoResponse, false
		cfg.Producer.Return.Successes, cfg.Producer.Return.Errors = false, false
	}
	cfg.Producer.Flush.Frequency = c.linger
	cfg.Producer.Transaction.ID = c.txnID
	if c.sarama != nil {
		c.sarama(cfg)
	}
	return cfg
}

func (c client) franzOptions() (opts []kgo.Opt) {
	add := func(wanted bool, opt kgo.Opt) {
		if wanted {
			opts = append(opts, opt)
		}
	}
	add(c.password != "", kgo.SASL(plain.Auth{User: user, Pass: c.password}.AsMechanism()))
	add(c.token != nil, kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		token, err := c.token()
		return oauth.Auth{Token: token}, err
	})))
	add(c.tls != nil, kgo.DialTLSConfig(c.tls))
	add(c.dialer != nil, kgo.Dialer(func(_ context.Context, network, address string) (net.Conn, error) {
		return c.dialer(network, address)
	}))
	add(c.manual, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	add(c.partition != nil, kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
		return func(r *kgo.Record, n int) int { return c.partition(r.Key, n) }
	})))
	add(c.maxBytes != 0, kgo.ProducerBatchMaxBytes(int32(c.maxBytes)))
	add(c.gzip, kgo.ProducerBatchCompression(kgo.GzipCompression()))
	add(c.weakAcks, kgo.RequiredAcks(kgo.NoAck()))
	add(c.linger != 0, kgo.ProducerLinger(c.linger))
	add(c.txnID != "", kgo.TransactionalID(c.txnID))
	return append(opts, c.franz...)
}

type dialerFunc func(network, address string) (net.Conn, error)

func (f dialerFunc) Dial(network, address string) (net.Conn, error) { return f(network, address) }

type tokenFunc func() (string, error)

func (f tokenFunc) Token() (*sarama.AccessToken, error) {
	token, err := f()
	return &sarama.AccessToken{Token: token}, err
}

type partitionFunc func(m *sarama.ProducerMessage, partitions int32) int32

func (f partitionFunc) Partition(m *sarama.ProducerMessage, n int32) (int32, error) {
	return f(m, n), nil
}
func (partitionFunc) RequiresConsistency() bool { return true }

func partitionBy(f partitionFunc) sarama.PartitionerConstructor {
	return func(string) sarama.Partitioner { return f }
}
