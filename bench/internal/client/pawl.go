package client

import (
	"context"

	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

// Pawl is pawl's sender as it comes. Unlike the peers, it has barriers.
type Pawl struct {
	*producer.NonTransactionalSender
	topic string
}

// DialPawl returns a sender on the engine of [PawlSarama] or [PawlFranz].
func DialPawl(ctx context.Context, name Name, brokers []string, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	if name == PawlFranz {
		return franz.Dial(ctx, brokers, nil, opts...)
	}
	return producer.Dial(ctx, brokers, nil, opts...)
}

// OpenPawl is [Open] for pawl, with options.
func OpenPawl(ctx context.Context, name Name, cfg Config, opts ...producer.Option) (*Pawl, error) {
	sender, err := DialPawl(ctx, name, cfg.Brokers, opts...)
	if err != nil {
		return nil, err
	}
	return &Pawl{sender, cfg.Topic}, nil
}

// Send implements [Client].
func (p *Pawl) Send(ctx context.Context, key, value []byte) error {
	return p.NonTransactionalSender.Send(ctx, producer.Record{Topic: p.topic, Key: key, Value: value})
}

// Flush implements [Client].
func (p *Pawl) Flush(ctx context.Context) error { return p.SnapshotState(ctx) }

// Acknowledged implements [Client].
func (p *Pawl) Acknowledged() int64 { return int64(p.Stats().Acknowledged) }
