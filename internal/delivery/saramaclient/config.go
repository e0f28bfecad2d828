// Package saramaclient carries a dialled sender's requests over sarama's brokers.
package saramaclient

import (
	"cmp"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
)

const defaultNetTimeout = 30 * time.Second // sarama's

// requestOverhead is more than a request adds to its one record.
const requestOverhead = 1024

// Refusal is the error for a config that a sender cannot work with.
func Refusal(format string, args ...any) error {
	return sarama.ConfigurationError(fmt.Sprintf(format, args...))
}

// Check refuses what no sender can honour.
func Check(cfg *sarama.Config, deliveryTimeout time.Duration) error {
	switch p := &cfg.Producer; {
	case p.Transaction.ID != "":
		return Refusal("Producer.Transaction.ID must be empty: the sender does not use transactions")
	case p.Flush.Frequency >= deliveryTimeout:
		return Refusal("Producer.Flush.Frequency must be below the delivery timeout of %v", deliveryTimeout)
	}
	return cfg.Validate()
}

// adjust returns a copy of the caller's config for connections that carry the sender's own batches.
func adjust(theirs *sarama.Config, env transport.Env) (*sarama.Config, error) {
	cfg := *theirs
	p := &cfg.Producer
	p.RequiredAcks, p.Idempotent = sarama.WaitForAll, false // the sender numbers the batches itself
	cfg.Net.MaxOpenRequests = core.MaxRequests
	for _, timeout := range []*time.Duration{&cfg.Net.DialTimeout, &cfg.Net.ReadTimeout, &cfg.Net.WriteTimeout} {
		if *timeout == defaultNetTimeout {
			*timeout = env.RequestTimeout()
		}
	}
	if p.Timeout >= cfg.Net.ReadTimeout {
		p.Timeout = max(cfg.Net.ReadTimeout*3/4, time.Millisecond).Truncate(time.Millisecond)
	}
	if cfg.Net.SASL.Mechanism == sarama.SASLTypeOAuth {
		cfg.Net.SASL.Version = sarama.SASLHandshakeV1 // or each connection writes this, in a race
	}
	switch {
	case cfg.Net.Proxy.Enable && cfg.Net.Proxy.Dialer == nil:
		return nil, Refusal("Net.Proxy.Dialer must be set when Net.Proxy.Enable is")
	case p.Compression < sarama.CompressionNone || p.Compression > sarama.CompressionZSTD:
		return nil, Refusal("Producer.Compression is none of sarama's codecs")
	case !cfg.Version.IsAtLeast(sarama.V0_11_0_0):
		return nil, Refusal("Version must be 0.11 or later; for older brokers, use producer.NewNonTransactionalSender")
	}
	return &cfg, Check(&cfg, env.DeliveryTimeout)
}

func limits(cfg *sarama.Config, env transport.Env) transport.Limits {
	p, request := &cfg.Producer, int(sarama.MaxRequestSize)-requestOverhead
	l := transport.Limits{
		RecordBytes: p.MaxMessageBytes, LimitName: "Producer.MaxMessageBytes", BatchBytes: func(string) int { return p.MaxMessageBytes },
		Batching: core.Config{
			RequestBytes: min(transport.SafeRequestBytes, request), RequestRecords: p.Flush.MaxMessages,
			Linger: cmp.Or(p.Flush.Frequency, env.DefaultLinger()), LingerBytes: p.Flush.Bytes, LingerRecords: p.Flush.Messages,
		},
		Compresses: p.Compression != sarama.CompressionNone, CreateTopics: cfg.Metadata.AllowAutoTopicCreation,
		MetadataAge: cfg.Metadata.RefreshFrequency,
	}
	if request < l.RecordBytes {
		l.RecordBytes, l.LimitName = request, "sarama.MaxRequestSize"
	}
	return l
}
