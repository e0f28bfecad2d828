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
	"github.com/pawl/pawl/internal/wait"
)

// dialled runs a client and a producer of its own.
type dialled struct {
	life     context.Context
	settings *engine.Settings
	cfg      *sarama.Config
	sink     engine.Sink
	inbox    *inbox.Inbox
	caughtUp chan struct{}   // see orderedDialer
	pauses   []time.Duration // before each retry of a batch
	probes   int
	done     chan struct{}

	// These belong to the goroutine of run.
	client   *client
	leaders  leaders
	valve    *engine.Valve
	producer sarama.AsyncProducer // nil between two producers
	readers  sync.WaitGroup
	fed      int64 // records given to producer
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
			life: life, settings: s, cfg: cfg, sink: sink, inbox: inbox.NewGathering(s.Gather, s.MaxBufferedBytes),
			done: make(chan struct{}), caughtUp: make(chan struct{}), pauses: resendPauses(s.DeliveryTimeout),
			client: newClient(life, s, sink),
		}
		d.client.attach(cfg)
		d.leaders.Client, d.leaders.named = d.client, map[int32]*sarama.Broker{}
		d.valve = engine.NewValve(life, s, sink, cfg.Producer.MaxMessageBytes, d.probe)
		cfg.Net.Proxy.Dialer = &orderedDialer{life: life, inner: cfg.Net.Proxy.Dialer, caughtUp: d.caughtUp}
		cfg.MetricRegistry = &throttleRegistry{cfg.MetricRegistry, sink.Throttled}
		cfg.Producer.Retry.BackoffFunc = d.backoff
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
func (d *dialled) Done() <-chan struct{}                   { return d.done }

func (d *dialled) Traits() engine.Traits {
	t := traits(d.cfg, true)
	t.Paced, t.Linger = true, d.cfg.Producer.Flush.Frequency
	return t
}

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
		var aborting sync.WaitGroup
		aborting.Go(func() { <-d.life.Done(); d.leaders.interrupt() })
		d.inbox.Feed(d.life, d.put)
		aborting.Wait()
		d.valve.Wait()
	}
}

// backoff is the producer's BackoffFunc. It does the sleeping itself, because
// sarama's sleep cannot be cancelled.
func (d *dialled) backoff(retries, most int) time.Duration {
	d.client.backoff(retries, most)
	if longer := d.pauses[min(max(retries, 1), len(d.pauses))-1] - kafkaconn.Backoff(retries); longer > 0 {
		wait.Sleep(d.life, longer)
	}
	return 0
}

// probe is an engine.Prober.
func (d *dialled) probe(topic string, names []string) error {
	if !d.cfg.Version.IsAtLeast(sarama.V0_11_0_0) {
		return nil // it cannot be asked, and no service with a low limit is that old
	}
	brokers := d.client.Brokers()
	if len(brokers) == 0 {
		return sarama.ErrOutOfBrokers
	}
	d.probes++
	b := openAside(brokers[d.probes%len(brokers)].Addr(), d.cfg)
	defer func() { _ = b.Close() }()
	request := &sarama.DescribeConfigsRequest{
		Resources: []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: topic, ConfigNames: names}},
	}
	if d.cfg.Version.IsAtLeast(sarama.V1_1_0_0) {
		request.Version = 1 // the oldest that Kafka 4 serves
	}
	_, err := b.DescribeConfigs(request)
	return err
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
			if d.producer, err = sarama.NewAsyncProducerFromClient(&d.leaders); err == nil {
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
	if d.fed == d.settings.RenewAfter && !d.renew() || !d.valve.Pass(e) {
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
	if !d.valve.Drain() {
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
	for native := range p.Successes() {
		if m, ok := native.Metadata.(*message); ok {
			d.sink.Acked(&m.Envelope, native.Partition, native.Offset)
		}
	}
}

func (d *dialled) readErrors(p sarama.AsyncProducer) {
	for failures := p.Errors(); ; {
		select {
		case f, open := <-failures:
			if !open {
				return
			}
			d.settle(f)
		case d.caughtUp <- struct{}{}:
		}
	}
}

func (d *dialled) settle(f *sarama.ProducerError) {
	m, ok := f.Msg.Metadata.(*message)
	aborted := d.life.Err() != nil && !isFinalAnswer(f.Err)
	switch {
	case !ok && aborted:
	case !ok: // one of sarama's own markers, which keep retries in order
		d.sink.Broken(f.Msg.Topic, f.Msg.Partition, explain(f.Err, d.cfg, d.settings.LimitName))
	case aborted:
		d.sink.Aborted(&m.Envelope)
	case m.partitioned:
		d.sink.Failed(&m.Envelope, f.Msg.Partition, explain(f.Err, d.cfg, d.settings.LimitName))
	default:
		d.sink.Failed(&m.Envelope, -1, explain(f.Err, d.cfg, d.settings.LimitName))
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
