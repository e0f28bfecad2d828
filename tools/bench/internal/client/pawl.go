package client

import (
	"context"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

// Pawl is pawl's sender as it comes. Unlike the peers, it has barriers.
type Pawl struct {
	*producer.NonTransactionalSender
	topic   string
	headers []producer.Header
}

// DialPawl returns a sender on the engine of [PawlSarama] or [PawlFranz].
func DialPawl(ctx context.Context, name Name, cfg Config, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	if name == PawlFranz {
		return franz.Dial(ctx, cfg.Brokers, cfg.franzOptions(), opts...)
	}
	config := producer.NewConfig()
	if config.Net.TLS.Enable, config.Net.TLS.Config = cfg.Secure, cfg.tls(); cfg.Zstd {
		config.Producer.Compression = sarama.CompressionZSTD
	}
	return producer.Dial(ctx, cfg.Brokers, config, opts...)
}

// OpenPawl is [Open] for pawl, with options.
func OpenPawl(ctx context.Context, name Name, cfg Config, opts ...producer.Option) (*Pawl, error) {
	sender, err := DialPawl(ctx, name, cfg, opts...)
	if err != nil {
		return nil, err
	}
	p := &Pawl{NonTransactionalSender: sender, topic: cfg.Topic}
	for i := 0; cfg.Headers && i < len(headers); i++ {
		p.headers = append(p.headers, producer.Header(headers[i]))
	}
	return p, nil
}

// Send implements [Client].
func (p *Pawl) Send(ctx context.Context, key, value []byte) error {
	return p.NonTransactionalSender.Send(ctx, producer.Record{Topic: p.topic, Key: key, Value: value, Headers: p.headers})
}

// Flush implements [Client].
func (p *Pawl) Flush(ctx context.Context) error { return p.SnapshotState(ctx) }

// Acknowledged implements [Client].
func (p *Pawl) Acknowledged() int64 { return int64(p.Stats().Acknowledged) }
