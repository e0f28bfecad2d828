package franz

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/inbox"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/wait"
)

// dialled is an engine.Engine with a franz-go client of its own.
type dialled struct {
	life       context.Context
	sink       engine.Sink
	inbox      *inbox.Inbox
	client     *kgo.Client
	traits     engine.Traits
	batchBytes int
	limitName  string // what errors call batchBytes
	done       chan struct{}
	valve      *engine.Valve
	probes     int

	// unbroken is the context of every record, and halt ends it when any of them fails.
	// franz-go fails all that it holds for the partition, and would then send later records.
	// The latch comes too late to stop those, as it waits for the failure's promise. But
	// franz-go looks at a batch's context before it first sends it.
	unbroken context.Context
	halt     context.CancelFunc
}

func opener(brokers []string, theirs []kgo.Opt) engine.Opener {
	return func(ctx, life context.Context, s *engine.Settings, sink engine.Sink) (engine.Engine, error) {
		if err := kafkaconn.CheckBrokers(brokers); err != nil {
			return nil, err
		}
		opts := strengthen(brokers, theirs, s)
		cfg, err := resolve(opts)
		if err != nil {
			return nil, err
		}
		if err := cfg.check(s); err != nil {
			return nil, err
		}

		opts = append(cfg.smallRequests(), opts...)

		life, giveUp := context.WithCancel(life)
		unbroken, halt := context.WithCancel(context.Background())
		w := newWatcher(life, s, sink)
		client, err := kgo.NewClient(slices.Concat(
			[]kgo.Opt{tetherSASL(life, cfg)},
			opts,
			tetherConnections(life, cfg, s),
			[]kgo.Opt{
				kgo.WithHooks(w, throttles{sink}),
				kgo.WithLogger(&logReader{watcher: w, halt: halt, theirs: setting[kgo.Logger](cfg, kgo.WithLogger)}),
				kgo.RecordPartitioner(guardedPartitioner{setting[kgo.Partitioner](cfg, kgo.RecordPartitioner), halt}),
			})...)
		if err != nil {
			halt()
			giveUp()
			return nil, refusal("%w", err)
		}
		d := &dialled{
			life: life, sink: sink, inbox: inbox.NewGathering(s.Gather, s.MaxBufferedBytes), client: client, unbroken: unbroken, halt: halt,
			traits: cfg.traits(), batchBytes: cfg.batchBytes(), done: make(chan struct{}),
			limitName: cmp.Or(s.LimitName, "kgo.ProducerBatchMaxBytes"),
		}
		d.traits.EndLinger = func() { d.inbox.Then(d.flush) }
		d.valve = engine.NewValve(life, s, sink, d.batchBytes, d.probe)
		go func() {
			defer close(d.done)
			defer giveUp()
			d.run(w)
		}()
		if err := engine.AwaitStart(ctx, s, w.started, w.lastCause); err != nil {
			giveUp()
			engine.AwaitStop(d.done)
			return nil, err
		}
		return d, nil
	}
}

func (d *dialled) Traits() engine.Traits { return d.traits }
func (d *dialled) Done() <-chan struct{} { return d.done }

func (d *dialled) run(w *watcher) {
	w.start(d.connect(w))
	d.inbox.Feed(d.life, d.produce)
	d.client.Close()
	d.valve.Wait()
	// Close fails what is left, but does not wait for the promises.
	_ = d.client.Flush(context.Background())
}

// connect reaches a broker and gets a producer ID, which brokers withhold for a
// while after they start.
func (d *dialled) connect(w *watcher) error {
	for tries := 1; ; tries++ {
		if err := d.client.Ping(d.life); err != nil {
			return fault.JudgeEOF(w.settings.Classifier, err)
		}
		id, _, err := d.client.ProducerID(context.Background()) // ends with the client
		if err == nil {
			if id < 0 && !w.settings.NoIdempotence {
				return refusal("the brokers, or MaxVersions, do not support idempotence; pass %s",
					cmp.Or(w.settings.NoIdempotenceName, "producer.WithoutIdempotence"))
			}
			return nil
		}
		if err = fmt.Errorf("getting a producer ID: %w", err); isFinalAnswer(err) {
			return err
		}
		w.note("", -1, err)
		if !wait.Sleep(d.life, kafkaconn.Backoff(tries)) {
			return err
		}
	}
}

// isFinalAnswer reports whether err is a broker's refusal that franz-go does not
// retry, and so is no effect of an abort.
func isFinalAnswer(err error) bool {
	code, ok := errors.AsType[*kerr.Error](err)
	return ok && !code.Retriable
}
