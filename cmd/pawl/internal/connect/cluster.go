// Package connect turns the connection flags into clients for a Kafka cluster.
package connect

import (
	"crypto/tls"
	"errors"
	"fmt"
	"syscall"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	franzscram "github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/xdg-go/scram"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/producer"
)

const (
	clientID = "pawl"

	saslPlain    = "PLAIN"
	saslSCRAM256 = "SCRAM-SHA-256"
	saslSCRAM512 = "SCRAM-SHA-512"
)

// Cluster is how to reach one Kafka cluster, with either client.
type Cluster struct {
	Brokers []string
	tls     *tls.Config  // nil for plain text
	sasl    *credentials // nil for none
}

type credentials struct{ mechanism, user, password string }

// SaramaConfig returns a new producer.NewConfig with the cluster's TLS and SASL.
func (c *Cluster) SaramaConfig() *sarama.Config {
	config := producer.NewConfig()
	config.ClientID = clientID
	config.Net.TLS.Enable, config.Net.TLS.Config = c.tls != nil, c.tls
	if c.sasl == nil {
		return config
	}
	sasl := &config.Net.SASL
	sasl.Enable, sasl.Mechanism = true, sarama.SASLMechanism(c.sasl.mechanism)
	sasl.User, sasl.Password = c.sasl.user, c.sasl.password
	switch c.sasl.mechanism {
	case saslSCRAM256:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA256} }
	case saslSCRAM512:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA512} }
	}
	return config
}

// FranzOptions returns the cluster's TLS and SASL for franz-go, without the brokers.
func (c *Cluster) FranzOptions() []kgo.Opt {
	opts := []kgo.Opt{kgo.ClientID(clientID)}
	if c.tls != nil {
		opts = append(opts, kgo.DialTLSConfig(c.tls))
	}
	if c.sasl == nil {
		return opts
	}
	auth := franzscram.Auth{User: c.sasl.user, Pass: c.sasl.password}
	switch c.sasl.mechanism {
	case saslSCRAM256:
		return append(opts, kgo.SASL(auth.AsSha256Mechanism()))
	case saslSCRAM512:
		return append(opts, kgo.SASL(auth.AsSha512Mechanism()))
	default:
		return append(opts, kgo.SASL(plain.Auth{User: c.sasl.user, Pass: c.sasl.password}.AsMechanism()))
	}
}

// Client returns a franz-go client, for everything but sending.
func (c *Cluster) Client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(append(c.FranzOptions(), kgo.SeedBrokers(c.Brokers...)), opts...)...)
}

// ExplainHangUp adds the usual causes of a broker that closes a new connection
// without a word.
func (c *Cluster) ExplainHangUp(err error) error {
	if !fault.IsHangUp(err) && !errors.Is(err, syscall.ECONNRESET) {
		return err
	}
	hint := "check the credentials and the client certificate"
	switch {
	case c.tls == nil:
		hint = "it may need --tls or other --sasl flags"
	case c.sasl == nil:
		hint = "it may need --sasl flags or --tls-cert, or have no TLS on this port"
	}
	if failure, ok := errors.AsType[*pawl.Error](err); ok {
		err = failure.Err // the pipeline puts the code back
	}
	return fmt.Errorf("%w (the broker hung up; unless it is restarting, %s)", err, hint)
}

// scramClient adapts xdg-go/scram to sarama.
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (c *scramClient) Begin(user, password, authzID string) error {
	// Kafka does not apply SASLprep, and its errors would quote the password.
	client, err := c.hash.NewClientUnprepped(user, password, authzID)
	if err != nil {
		return err
	}
	c.ClientConversation = client.NewConversation()
	return nil
}
