package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/producer"
)

// A Dial that honours its context has returned well within Linger.
var (
	dialCode    = usercode.Func{Name: "the stream's Dial", FatalAs: "callback_panicked", Linger: 700 * time.Millisecond}
	resolveCode = usercode.Func{Name: "the stream's ResolveDestination", FatalAs: "callback_panicked"}
)

// cutSender closes s without waiting for its records.
func cutSender(s *producer.Sender) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.Close(ended) // its failure is known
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

// dial gets the attempt its sender. The user's Dial is abandoned when the attempt is aborted.
func (a *attempt) dial(standby bool) (err error) {
	if shared := a.runner.stream.Shared; shared != nil {
		if a.shared, err = shared.join(a.drainCtx, a.runner.settings, standby); err != nil {
			return err
		}
		a.sender, err = a.shared.root.Share(a.senderOptions()...)
	}
	if a.shared == nil || errors.Is(err, producer.ErrNotShareable) {
		a.sender, err = a.dialOwn(a.drainCtx)
	} else if err == nil {
		err = a.identify(a.drainCtx, a.sender)
	}
	a.runner.status.showSender(a.sender)
	return err
}

func (a *attempt) senderOptions() []producer.Option {
	return []producer.Option{
		producer.WithWriteGuard(a.guard.check), producer.WithBadRecordHandler(a.badRecord),
		producer.WithLogger(a.runner.log), producer.WithClassifier(a.runner.settings.classifier),
	}
}

// dialOwn returns a sender with connections of its own. It may come with an error, and must then be closed too.
func (a *attempt) dialOwn(waiting context.Context, opts ...producer.Option) (*producer.Sender, error) {
	r := a.runner
	dial := r.stream.Dial
	if dial == nil {
		dial = r.stream.Shared.dial
	}
	life := r.dialContexts.next(waiting)
	keep := context.AfterFunc(waiting, life.cancel)
	s, err := callDial(life.ctx, waiting, dial, append(a.senderOptions(), opts...))
	if keep(); err != nil {
		return nil, err
	}
	return s, a.identify(waiting, s)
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

// identify learns the stream's destination, and refuses a sender that leads elsewhere or has failed.
func (a *attempt) identify(ctx context.Context, s *producer.Sender) error {
	stream, known := &a.runner.stream, &a.runner.destination
	id := s.ClusterID()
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
	known.name = name
	return s.Err()
}

// firstCause returns the sender's failure behind the error of a record that was only cut off.
func firstCause(err error) error {
	if cut, ok := errors.AsType[*producer.CutOffError](err); ok {
		return cut.First
	}
	return err
}
