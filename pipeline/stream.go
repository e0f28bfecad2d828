package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/producer"
)

// Source is where a stream's records come from.
type Source struct {
	// Kind and Identity say what is read, such as "file" and its path. They are
	// stored with the checkpoint, and must be the same whenever it is resumed. A
	// stream with a store needs an Identity.
	Kind, Identity string

	// Read sends the input after the position from, which is empty at the start,
	// and marks positions as it goes. Nil means that the input has ended. Read must
	// return when ctx ends, or when out returns an error. It is called again for
	// each restart, never twice at once.
	//
	// Its error is classified to decide about a restart. A panic counts as UNKNOWN.
	Read func(ctx context.Context, from string, out *Output) error

	// Confirm, if set, is told when a position is safe: Kafka has its records and
	// the store has the position. Marks coalesce, so it hears only of some, in order.
	// In a stream without a store it is the commit itself, for a source whose server
	// keeps the position. Read's from is then the last position that this process has
	// confirmed, or empty.
	//
	// It runs on another goroutine, beside Read or just after it. It must return when
	// ctx ends, or the next call may overlap it. If it needs Read's connection, call
	// Output.Flush before Read returns.
	//
	// An error costs one restart. The next attempt then repeats a stored position until
	// the call succeeds, so it may come before Read has connected, and may fail freely.
	// Without a store, the source must see to it that a call which failed cannot take
	// effect once the next Read has begun.
	Confirm func(ctx context.Context, position string) error

	// DeadLettered, if set, hears of each dead letter before the stream's handler does, and so before any
	// position passes it. It is for a source that must remember what Kafka lacks. Its error counts as the handler's.
	DeadLettered DeadLetterFunc

	// OneShot says that the input cannot be read again, as with a pipe. The stream
	// then needs no store, and every failure is terminal.
	OneShot bool

	// Watch, if set, runs for as long as the stream does, and must return when ctx ends. Its
	// report is Output.Report for the times when Read is not running, such as a Kafka outage,
	// and does nothing at other times. It leaves OutOfSync as Read last reported it.
	Watch func(ctx context.Context, report func(SourceStatus))

	// Redact, if set, returns what the status and the log may show of a position that holds
	// keys or values. It must be quick.
	Redact func(position string) string
}

// ErrSkipPosition is for [Source.Confirm] to return when it has not committed the
// position and that is no failure: because a rebalance has taken the partitions away,
// say. The stream goes on, and the position does not count as confirmed.
var ErrSkipPosition = errors.New("the position was not committed")

// Dialer returns a new sender, made with opts. [Brokers] returns the usual one;
// write your own for another engine, or for credentials that change.
type Dialer func(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error)

// Brokers returns a Dialer that calls [producer.Dial] with these arguments.
func Brokers(brokers []string, cfg *sarama.Config, opts ...producer.Option) Dialer {
	return func(ctx context.Context, first ...producer.Option) (*producer.NonTransactionalSender, error) {
		return producer.Dial(ctx, brokers, cfg, slices.Concat(first, opts)...)
	}
}

// Stream is one source with its own checkpoint and restart budget.
type Stream struct {
	// ID matches [a-z][a-z0-9_]*, in up to 128 bytes.
	ID     string
	Source Source
	// Destination says where the records go, such as the cluster and the topic. It
	// is stored with the checkpoint, and must be the same whenever it is resumed. A
	// stream with a store needs one.
	Destination string
	// ResolveDestination takes the place of Destination when only the cluster can tell it. It is
	// called after each dial, and its errors are judged as the dial's are. A stream whose
	// destination changes stops for good.
	ResolveDestination func(ctx context.Context) (string, error)
	// Dial gets the stream a sender of its own. It is abandoned after five minutes.
	Dial Dialer
	// Shared takes the place of Dial for a stream that shares a sender with others.
	Shared *SharedSender
	// Store keeps the position. It may be nil if the source has Confirm or OneShot.
	Store checkpoint.Store
	// DeadLetter, if set, takes records that are themselves at fault. Without it
	// such a record stops the stream.
	DeadLetter DeadLetterFunc
}

func (s *Stream) identity() registry.Stream {
	return registry.Stream{ID: s.ID, Kind: s.Source.Kind, Source: s.Source.Identity, Destination: s.Destination}
}

func (s *Stream) check(settings *settings) error {
	err := registry.CheckID(s.ID)
	if s.Store != nil {
		identity := s.identity()
		if s.ResolveDestination != nil {
			identity.Destination = "unknown" // it is checked once it is known
		}
		err = registry.CheckStream(identity)
	}
	if err != nil {
		return err
	}
	switch {
	case s.Source.Read == nil:
		return s.invalid(pawl.CodeSourceFailed, "Source.Read is nil")
	case s.Dial == nil && (s.Shared == nil || s.Shared.dial == nil):
		return s.invalid(pawl.CodeProduceDataFailed, "Dial is nil")
	case s.Dial != nil && s.Shared != nil:
		return s.invalid(pawl.CodeProduceDataFailed, "set either Dial or Shared")
	case s.Destination != "" && s.ResolveDestination != nil:
		return s.invalid(pawl.CodeProduceDataFailed, "set either Destination or ResolveDestination")
	case s.Shared != nil && s.Source.OneShot:
		return s.invalid(pawl.CodeProduceDataFailed, "a OneShot source cannot share a sender, since it could not replay after a failure of the shared connections")
	case settings.standby && (s.Store == nil || s.Source.OneShot):
		return s.invalid(pawl.CodeCheckpointFailed, "WithStandby needs a Store, and a source that can be read again")
	case s.Store == nil && s.Source.Confirm == nil && !s.Source.OneShot:
		return s.invalid(pawl.CodeCheckpointFailed, "nothing would keep its position: set Store, Source.Confirm or Source.OneShot")
	}
	return nil
}

func (s *Stream) invalid(code pawl.Code, why string) error {
	return fault.Wrap(code, fault.Fatal("invalid_option", fmt.Errorf("stream %q: %s", s.ID, why)))
}
