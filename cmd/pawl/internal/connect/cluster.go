// Package connect turns the connection flags into clients for a Kafka cluster.
package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/connections/dialer"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/producer"
)

const (
	defaultClientID = "pawl"
	dialTimeout     = 10 * time.Second // as franz-go has it
)

// Codec is one kind of compression, as each client names it.
type Codec struct {
	Sarama sarama.CompressionCodec
	Franz  kgo.CompressionCodec
}

// CodecNames lists the keys of Codecs, for messages.
const CodecNames = "none, gzip, snappy, lz4 or zstd"

// Codecs has each kind of compression under Kafka's name for it.
var Codecs = map[string]Codec{
	"none":   {sarama.CompressionNone, kgo.NoCompression()},
	"gzip":   {sarama.CompressionGZIP, kgo.GzipCompression()},
	"snappy": {sarama.CompressionSnappy, kgo.SnappyCompression()},
	"lz4":    {sarama.CompressionLZ4, kgo.Lz4Compression()},
	"zstd":   {sarama.CompressionZSTD, kgo.ZstdCompression()},
}

// Cluster is how to reach one Kafka cluster, with either client. It is safe for concurrent use.
type Cluster struct {
	Brokers []string
	// Compression is the codec that the properties file names, or empty.
	Compression string
	// Embedded says that the cluster is this process's own broker.
	Embedded bool

	clientID string
	tokens   tokenCache

	mu          sync.Mutex   // guards the rest
	files       *secretFiles // nil if the cluster was not made from flags
	security    security     // the last that was valid
	changesSeen int          // files.changes when JustRotated last found a change
	rotatedAt   time.Time    // when that was
	logger      *slog.Logger // nil until LogTo
	warnings    []string     // those that have waited for a logger
}

// LogTo logs the warnings about the settings, now and whenever their files are read again.
func (c *Cluster) LogTo(logger *slog.Logger) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, warning := range c.warnings {
		logger.Warn(warning)
	}
	c.logger, c.warnings = logger, nil
}

// SaramaConfig returns a new producer.NewConfig with the cluster's TLS and SASL.
func (c *Cluster) SaramaConfig() *sarama.Config {
	config := producer.NewConfig()
	config.ClientID = cmp.Or(c.clientID, defaultClientID)
	c.Secure(config)
	return config
}

// Secure gives config the TLS and SASL settings that the files have now.
func (c *Cluster) Secure(config *sarama.Config) {
	if secured := c.tlsConfig(); secured != nil {
		config.Net.TLS.Enable, config.Net.TLS.Config = true, secured
	}
	if login := c.currentSecurity().sasl; login != nil {
		c.configureSaramaSASL(config, login)
	}
}

// FranzOptions returns the cluster's TLS and SASL for franz-go, without the brokers.
func (c *Cluster) FranzOptions() []kgo.Opt {
	opts := []kgo.Opt{kgo.ClientID(cmp.Or(c.clientID, defaultClientID)), kgo.DialTLSConfig(c.tlsConfig())}
	if login := c.currentSecurity().sasl; login != nil {
		opts = append(opts, kgo.SASL(c.franzMechanism(login.mechanism)))
	}
	return opts
}

// Client returns a franz-go client, for everything but sending.
func (c *Cluster) Client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(c.ClientOptions(), opts...)...)
}

// ClientOptions returns the options of such a client.
func (c *Cluster) ClientOptions() []kgo.Opt {
	own := append(c.FranzOptions(), kgo.SeedBrokers(c.Brokers...))
	if config := c.tlsConfig(); config != nil {
		d := &dialer.Dialer{Life: context.Background(), TLS: config, Timeout: dialTimeout}
		own = append(own, kgo.DialTLSConfig(nil), kgo.Dialer(d.DialContext))
	}
	return own
}

// tlsConfig returns nil for plain text.
func (c *Cluster) tlsConfig() *tls.Config {
	if config := c.currentSecurity().tls; config != nil {
		return c.withCurrentCertificates(config)
	}
	return nil
}

// explain names the cause of a failed lookup if the brokers' ports do not suit the settings.
func (c *Cluster) explain(ctx context.Context, err error) error {
	d := &dialer.Dialer{TLS: c.tlsConfig(), SASL: c.currentSecurity().sasl != nil}
	return fault.JudgeEOF(nil, d.Explain(ctx, c.Brokers, err))
}
