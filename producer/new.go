package producer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/delivery/pace"
	"github.com/pawl/pawl/internal/delivery/saramaengine"
	"github.com/pawl/pawl/internal/fault"
)

// NewConfig returns sarama's defaults with the safe settings: acknowledgement by
// all in-sync replicas, both result channels, idempotence, no topic
// auto-creation, and the Java client's partitioner. That partitioner puts keys
// on other partitions than sarama's default does.
func NewConfig() *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Producer.RequiredAcks = sarama.WaitForAll
	cfg.Producer.Return.Successes = true
	cfg.Producer.Return.Errors = true
	cfg.Producer.Idempotent = true
	cfg.Net.MaxOpenRequests = 1
	cfg.Producer.Partitioner = sarama.NewMurmur2Partitioner
	cfg.Metadata.AllowAutoTopicCreation = false
	return cfg
}

// Dial connects to a cluster and returns a sender that owns its client. Such a
// sender rides out any outage shorter than the delivery timeout, and cuts its
// connections when it latches. ctx bounds this call only. Dial itself fails at
// once if no broker can be reached. If the addresses can never work with cfg's TLS and
// SASL settings, or are not a broker's, the error says so and is FATAL.
//
// It works on a copy of cfg; nil means [NewConfig]. It sets the acknowledgements,
// result channels, idempotence and retries itself, and keeps the rest: TLS, SASL,
// dialer, compression, partitioner and topic auto-creation. Interceptors run once
// for each record, in Send, before the size check. A transactional ID is refused.
func Dial(ctx context.Context, brokers []string, cfg *sarama.Config, opts ...Option) (*NonTransactionalSender, error) {
	if cfg == nil {
		cfg = NewConfig()
	}
	seeds := func(s *engine.Settings) { s.Destination.Seeds = brokers }
	s, err := open(ctx, saramaengine.Dial(brokers, cfg), append(slices.Clip(opts), seeds))
	if err != nil {
		return nil, err
	}
	s.interceptors = slices.Clone(cfg.Producer.Interceptors)
	return s, nil
}

// NewNonTransactionalSender takes over p, which was built from cfg: from now on
// only the sender may use or close it. After an error, p is still the caller's.
//
// The sender cannot change p's settings, so it refuses a config that would break
// the promise or hang a barrier, and names the field. Nor can it reach p's
// client: a short outage may latch, and after an abort p stops in its own time.
// Prefer [Dial] in production.
func NewNonTransactionalSender(p sarama.AsyncProducer, cfg *sarama.Config, opts ...Option) (*NonTransactionalSender, error) {
	return open(context.Background(), func(ctx, life context.Context, s *engine.Settings, sink engine.Sink) (engine.Engine, error) {
		if s.Destination.DurableOnly {
			return nil, fault.Fatal("invalid_option", errors.New("WithDurableTopicsOnly needs a sender from Dial, which can read topics' settings"))
		}
		return saramaengine.Adopt(p, cfg)(ctx, life, s, sink)
	}, opts)
}

func open(ctx context.Context, start engine.Opener, opts []Option) (*NonTransactionalSender, error) {
	settings, err := newSettings(opts)
	if err != nil {
		return nil, failure("", -1, fault.Fatal("invalid_option", err))
	}
	if settings.Open != nil {
		start = settings.Open
	}
	life, stop := context.WithCancel(context.Background())
	s := &NonTransactionalSender{
		settings: settings,
		pacer:    pace.New(settings.DeliveryTimeout),
		born:     time.Now(),
		stop:     stop,
		stopping: life.Done(),
		failed:   make(chan struct{}),
		swept:    make(chan struct{}),
		ledger:   ledger.New(settings.MaxBufferedBytes, func(e *envelope.Envelope) { e.Room <- struct{}{} }),
	}
	settings.Destination.Gate = s.newGate(life)
	if s.engine, err = start(ctx, life, settings, sink{s}); err != nil {
		stop()
		if refused := s.Err(); refused != nil {
			return nil, refused // by the gate, which the engine saw only as an abort
		}
		if d := &settings.Destination; d.Probe != nil && !settings.IsFatal(err) {
			err = d.Probe.Explain(ctx, d.Seeds, err)
		}
		return nil, s.judge("", -1, err)
	}
	s.mu.Lock() // the engine may have latched already
	if s.traits = s.engine.Traits(); s.traits.Owned && s.ledger.Latched() != nil {
		stop()
	}
	s.pacer.SetLinger(s.traits.Linger)
	slabs := 0 // they pay only if their envelopes come back
	if s.traits.Owned {
		slabs = settings.MaxBufferedBytes / 2
	}
	s.envelopes = envelope.NewPool(s.engine, slabs)
	s.mu.Unlock()
	go s.watch()
	return s, nil
}
