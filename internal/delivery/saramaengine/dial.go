package saramaengine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/internal/delivery/inbox"
)

// dialled runs a client and a producer of its own.
type dialled struct {
	life     context.Context
	settings *engine.Settings
	cfg      *sarama.Config
	sink     engine.Sink
	inbox    *inbox.Inbox
	done     chan struct{}

	// These belong to the goroutine of run.
	client   *client
	producer sarama.AsyncProducer // nil between two producers
	readers  sync.WaitGroup
	fed      int64 // records given to producer

	drained chan struct{} // hears when producer has acknowledged settings.RenewAfter records
}

// Dial returns the opener of an engine with its own client.
func Dial(brokers []string, theirs *sarama.Config) engine.Opener {
	return func(ctx, life context.Context, s *engine.Settings, sink engine.Sink) (engine.Engine, error) {
		if err := kafkaconn.CheckBrokers(brokers); err != nil {
			return nil, err
		}
		cfg, err := strengthen(theirs, s)
		if err != nil {
			return nil, err
		}
		life, giveUp := context.WithCancel(life)
		d := &dialled{
			life: life, settings: s, cfg: cfg, sink: sink, inbox: inbox.NewPaced(),
			done: make(chan struct{}), drained: make(chan struct{}, 1),
			client: newClient(life, s, sink),
		}
		d.client.attach(cfg)
		cfg.Producer.Retry.BackoffFunc = d.client.backoff
		cfg.Producer.Partitioner = guardPartitioner(cfg.Producer.Partitioner)

		connected := make(chan error, 1)
		go func() {
			defer close(d.done)
			defer giveUp()
			d.run(brokers, connected)
		}()
		if err := engine.AwaitStart(ctx, s, connected, d.client.lastCause); err != nil {
			giveUp()
			engine.AwaitStop(d.done)
			return nil, err
		}
		return d, nil
	}
}

func (d *dialled) NewEnvelopes(n int) []*envelope.Envelope { return newEnvelopes(d.inbox, n) }
func (d *dialled) Traits() engine.Traits                   { return traits(d.cfg, true) }
func (d *dialled) Done() <-chan struct{}                   { return d.done }

func (d *dialled) run(brokers []string, connected chan<- error) {
	var err error
	if d.client.Client, err = sarama.NewClient(brokers, d.cfg); err != nil {
		connected <- err
		return
	}
	defer d.client.shutDown()
	if err = d.startProducer(false); err == nil {
		defer d.stopProducer()
	}
	if connected <- err; err == nil {
		d.inbox.Feed(d.life, d.put)
	}
}

// startProducer gets a producer ID, which brokers withhold for a while after they
// start. Only a patient call waits for brokers that cannot be reached at all.
func (d *dialled) startProducer(patient bool) error {
	for tries := 1; ; tries++ {
		err := d.client.reach()
		if err != nil && !patient {
			return err
		}
		if err == nil {
			if d.producer, err = sarama.NewAsyncProducerFromClient(d.client); err == nil {
				break
			}
			err = fmt.Errorf("getting a producer ID: %w", err)
		}
		if d.settings.IsFatal(err) {
			return err
		}
		d.client.retrying(err)
		if !d.client.pause(tries) {
			return err
		}
	}
	d.fed = 0
	p := d.producer
	d.readers.Go(func() { d.readSuccesses(p) })
	d.readers.Go(func() { d.readErrors(p) })
	return nil
}

// stopProducer never calls Close, which would compete for the errors.
func (d *dialled) stopProducer() {
	if d.producer != nil {
		d.producer.AsyncClose()
		d.readers.Wait()
		d.producer = nil
	}
}

func (d *dialled) put(e *envelope.Envelope, now time.Time) bool {
	if d.fed == d.settings.RenewAfter && !d.renew() {
		return false
	}
	d.fed++
	m, _ := e.Carrier.(*message)
	if m.native.Timestamp.IsZero() {
		m.native.Timestamp = now
	}
	d.producer.Input() <- &m.native // no select: an abort sets the producer's channels moving
	return true
}

// renew replaces the producer before a sequence number can overflow: sarama's
// would go negative, where Kafka expects zero. It waits until the old producer
// has nothing in flight, so that order holds and no retry loses its sequence.
func (d *dialled) renew() bool {
	select {
	case <-d.drained:
	case <-d.life.Done():
		return false
	}
	d.stopProducer()
	err := d.startProducer(true)
	if err != nil && d.life.Err() == nil {
		d.sink.Broken("", -1, err)
	}
	return err == nil
}

func (d *dialled) readSuccesses(p sarama.AsyncProducer) {
	var acknowledged int64
	for native := range p.Successes() {
		if m, ok := native.Metadata.(*message); ok {
			d.sink.Acked(&m.Envelope, native.Partition, native.Offset)
			if acknowledged++; acknowledged == d.settings.RenewAfter {
				d.drained <- struct{}{}
			}
		}
	}
}

func (d *dialled) readErrors(p sarama.AsyncProducer) {
	for f := range p.Errors() {
		m, ok := f.Msg.Metadata.(*message)
		aborted := d.life.Err() != nil && !isFinalAnswer(f.Err)
		switch {
		case !ok && aborted:
		case !ok: // one of sarama's own markers, which keep retries in order
			d.sink.Broken(f.Msg.Topic, f.Msg.Partition, explain(f.Err, d.cfg))
		case aborted:
			d.sink.Aborted(&m.Envelope)
		case m.partitioned:
			d.sink.Failed(&m.Envelope, f.Msg.Partition, explain(f.Err, d.cfg))
		default:
			d.sink.Failed(&m.Envelope, -1, explain(f.Err, d.cfg))
		}
	}
}

// isFinalAnswer reports whether err is a broker's refusal that sarama would not
// have retried, and so is no effect of an abort.
func isFinalAnswer(err error) bool {
	code, ok := errors.AsType[sarama.KError](err)
	switch code { //nolint:exhaustive // the codes that sarama retries
	case sarama.ErrInvalidMessage, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable,
		sarama.ErrNotLeaderForPartition, sarama.ErrRequestTimedOut, sarama.ErrNotEnoughReplicas,
		sarama.ErrNotEnoughReplicasAfterAppend, sarama.ErrKafkaStorageError:
		return false
	}
	return ok
}
