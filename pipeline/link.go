package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/producer"
)

// A Dial that honours its context has returned well within Linger.
var (
	dialCode    = usercode.Func{Name: "the stream's Dial", FatalAs: "callback_panicked", Linger: 700 * time.Millisecond}
	resolveCode = usercode.Func{Name: "the stream's ResolveDestination", FatalAs: "callback_panicked"}
)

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
	attempt *attempt
	standby bool
	// needsPartitions says that the search must know where its records land.
	needsPartitions bool

	// root, if set, is shared for each sender, with rootOpts. All then write under the producer id that the
	// store knows of. release lets go of it.
	root     *producer.Sender
	rootOpts []producer.Option
	release  func()

	fencing sync.Mutex
	fenced  fence.Log   // whose writers each sender fences
	doubted atomic.Bool // a sender that was replaced may have a request in the network

	present atomic.Pointer[producer.Sender]
	// searching says that records go through a search. It is cleared under the search's lock.
	searching atomic.Bool
	// partition is where the last record of a search was acknowledged.
	partition atomic.Int32
}

func (l *link) sender() *producer.Sender { return l.present.Load() }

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
	if err := l.attempt.guard.check(); err != nil {
		return err
	}
	s, err := l.open(waiting)
	if err != nil {
		return fault.WithCode(pawl.CodeProduceDataFailed, err)
	}
	l.present.Store(s)
	l.fence(fence.Log{})
	l.attempt.runner.status.showSender(s)
	if err := l.identify(waiting); err != nil {
		return fault.WithCode(pawl.CodeProduceDataFailed, err)
	}
	if err := l.attempt.guard.check(); err != nil {
		return err
	}
	return s.Err()
}

func (l *link) open(waiting context.Context) (*producer.Sender, error) {
	if l.root != nil {
		return l.root.Share(l.rootOpts...)
	}
	r := l.attempt.runner
	opts := []producer.Option{producer.WithWriteGuard(l.attempt.guard.check), producer.WithBadRecordHandler(l.attempt.badRecord)}
	if l.needsPartitions {
		opts = append(opts, producer.WithResultObserver(func(r producer.Result) { l.partition.Store(r.Partition) }))
	}
	dial := r.stream.Dial
	if shared := r.stream.Shared; shared != nil {
		if dial = shared.dial; l.release == nil {
			c, err := shared.join(waiting, r.settings, l.standby)
			if err != nil {
				return nil, err
			}
			l.release = c.leave
			if s, err := c.root.Share(opts...); !notShareable(err) {
				l.root, l.rootOpts = c.root, opts
				return s, err
			}
		}
	}
	opts = append(opts, producer.WithLogger(r.log), producer.WithClassifier(r.settings.classifier), producer.WithFailureLogLevel(l))
	life := r.dialContexts.next(waiting)
	defer context.AfterFunc(waiting, life.cancel)()
	s, err := callDial(life.ctx, waiting, dial, opts)
	if err == nil && l.searching.Load() && l.release == nil {
		if share, err := s.Share(); err == nil {
			l.root, l.release = s, func() { cutSender(s) }
			return share, nil
		}
	}
	return s, err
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
	stream, known := &l.attempt.runner.stream, &l.attempt.runner.destination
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

func (l *link) cut() { cutSender(l.sender()) }

// fence has the present sender and all later ones fence the writers in more too.
func (l *link) fence(more fence.Log) {
	l.fencing.Lock()
	defer l.fencing.Unlock()
	l.fenced = l.fenced.Merge(more)
	l.fenced.Apply(l.sender().Fence)
}

func (l *link) inDoubt() bool { return l.doubted.Load() || l.sender().InDoubt() }

// redial replaces a sender that has latched.
func (l *link) redial(waiting context.Context) error {
	l.cut()
	l.doubted.Store(l.inDoubt())
	return l.dial(waiting)
}

// close lets go of the last sender, if there ever was one.
func (l *link) close() {
	if s := l.sender(); s != nil {
		cutSender(s)
		l.attempt.runner.status.showSender(nil)
	}
	if l.release != nil {
		l.release()
	}
}

// firstCause returns the sender's failure behind the error of a record that was only cut off.
func firstCause(err error) error {
	if cut, ok := errors.AsType[*producer.CutOffError](err); ok {
		return cut.First
	}
	return err
}
