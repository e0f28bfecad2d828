package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/producer"
)

// A Dial that honours its context has returned well within Linger.
var (
	dialCode    = usercode.Func{Name: "the stream's Dial", FatalAs: "callback_panicked", Linger: 700 * time.Millisecond}
	resolveCode = usercode.Func{Name: "the stream's ResolveDestination", FatalAs: "callback_panicked"}
)

// sender is what an attempt writes through: a sender of its own, or its share of one. It is a
// struct so that a record reaches a [producer.Sender] with no wrapper to copy it.
type sender struct {
	senderMethods
	barrier func() commit.Barrier
	// cut makes sure at once that no more of the stream's records are written.
	cut func()
}

type senderMethods interface {
	Send(context.Context, producer.Record) error
	Check(producer.Record) error
	HasInterceptors() bool
	ClusterID() string
	WeakTopics() []producer.WeakTopic
	Failed() <-chan struct{}
	Err() error
	Stats() producer.Stats
	Traffic() producer.Traffic
	Close(context.Context) error
}

func ownSender(s *producer.Sender) *sender {
	return &sender{s, func() commit.Barrier { return s.Barrier() }, func() { cutSender(s) }}
}

func cutSender(s *producer.Sender) { _ = s.Close(endedContext()) } // its failure is known

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// destination is where a stream's records go, as its first dial found it.
type destination struct {
	name, clusterID string
}

// dialContexts are for the user's Dial, which may keep its context, as a source of tokens does. So
// a context lasts as long as the stream, unless a call that has it is given up. The first call's is
// the one that is usually kept, and no later call gets it.
type dialContexts struct{ first, later dialContext }

type dialContext struct {
	ctx    context.Context
	cancel context.CancelFunc
}

func (d *dialContexts) next(values context.Context) dialContext {
	c := &d.later
	if d.first.ctx == nil {
		c = &d.first
	}
	if c.ctx == nil || c.ctx.Err() != nil {
		c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(values))
	}
	return *c
}

func (d *dialContexts) end() {
	for _, c := range []dialContext{d.first, d.later} {
		if c.cancel != nil {
			c.cancel()
		}
	}
}

// link is an attempt's connection to Kafka. It has one sender at a time; a search replaces it.
type link struct {
	runner          *runner
	guard           *writeGuard
	shared, standby bool
	// needsPartitions says that the search must know where its records land.
	needsPartitions bool

	present atomic.Pointer[sender]
	// searching says that records go through a search. It is cleared under the search's lock.
	searching atomic.Bool
	// partition is where the last record of a search was acknowledged.
	partition atomic.Int32
}

func (l *link) sender() *sender { return l.present.Load() }

// Level keeps the failures that a search expects out of the log.
func (l *link) Level() slog.Level {
	if l.searching.Load() {
		return slog.LevelDebug
	}
	return slog.LevelError
}

// dial makes a new sender the present one. The user's Dial is abandoned when waiting ends.
func (l *link) dial(waiting context.Context) error {
	// A stream that has lost its checkpoint, even during the dial, must not write again.
	if err := l.guard.check(); err != nil {
		return err
	}
	s, err := l.open(waiting)
	if err != nil {
		return fault.WithCode(pawl.CodeProduceDataFailed, err)
	}
	l.present.Store(s)
	l.runner.status.showSender(s)
	if err := l.identify(waiting); err != nil {
		return fault.WithCode(pawl.CodeProduceDataFailed, err)
	}
	if err := l.guard.check(); err != nil {
		return err
	}
	return s.Err()
}

func (l *link) open(waiting context.Context) (*sender, error) {
	r := l.runner
	dial := r.stream.Dial
	if l.shared {
		m, err := r.stream.Shared.join(waiting, r.settings, l.guard.check, l.standby)
		if err != nil {
			return nil, err
		}
		return &sender{m, m.barrier, m.cut}, nil
	} else if dial == nil {
		dial = r.stream.Shared.dial
	}
	opts := []producer.Option{
		producer.WithLogger(r.log), producer.WithClassifier(r.settings.classifier),
		producer.WithFailureLogLevel(l), producer.WithWriteGuard(l.guard.check),
	}
	if l.needsPartitions {
		opts = append(opts, producer.WithResultObserver(func(r producer.Result) { l.partition.Store(r.Partition) }))
	}
	life := r.dialContexts.next(waiting)
	defer context.AfterFunc(waiting, life.cancel)()
	s, err := callDial(life.ctx, waiting, dial, opts)
	return ownSender(s), err
}

func callDial(life, waiting context.Context, dial Dialer, opts []producer.Option) (*producer.Sender, error) {
	return usercode.Await(waiting, dialCode, func() (*producer.Sender, error) {
		s, err := dial(life, opts...)
		if err == nil && s == nil {
			err = fault.Fatal("invalid_option", errors.New("the stream's Dial returned no sender"))
		}
		return s, err
	}, cutSender)
}

// identify learns the stream's destination, and refuses a sender that leads elsewhere.
func (l *link) identify(ctx context.Context) error {
	stream, known := &l.runner.stream, &l.runner.destination
	id := l.sender().ClusterID()
	if known.clusterID = cmp.Or(known.clusterID, id); id != "" && id != known.clusterID {
		return kafkaconn.ClusterChanged(known.clusterID, id)
	}
	name := stream.Destination
	if stream.ResolveDestination != nil {
		var err error
		if name, err = usercode.Await(ctx, resolveCode, func() (string, error) { return stream.ResolveDestination(ctx) }, nil); err != nil {
			return err
		}
		identity := stream.identity()
		if identity.Destination = name; stream.Store != nil {
			if err := registry.CheckStream(identity); err != nil {
				return err
			}
		}
	}
	if known.name != "" && name != known.name {
		return fault.Fatal("destination_changed", fmt.Errorf("the destination is now %q, and the stream began with %q", name, known.name))
	}
	if known.name == "" {
		known.name = name
	}
	return nil
}

func (l *link) cut() { l.sender().cut() }

// close lets go of the last sender, if there ever was one.
func (l *link) close() {
	if s := l.present.Load(); s != nil {
		_ = s.Close(endedContext()) // what it has left unconfirmed is known
		l.runner.status.showSender(nil)
	}
}
