package checkpoint

import (
	"context"
	"errors"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/commit"
	"github.com/pawl/pawl/internal/positions/fence"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/producer"
)

// Writer stores one stream's position behind its sender's barriers. Its first
// failure is final: close it and the sender, and open the stream again. Errors
// are PRODUCE_DATA_FAILED when the sender failed, and CHECKPOINT_FAILED otherwise.
// All methods are safe for concurrent use.
type Writer struct {
	sender    *producer.NonTransactionalSender
	lease     *registry.Lease
	committer *commit.Committer
	prefix    *commit.Prefix
	senders   fence.Senders
}

// Open takes over stream, and adds it to store if it is new. It fails with
// [ErrMismatch] if the stream is stored with another source or destination, and with the
// sender's failure if it has one. It also refuses a sender for another cluster than the last one's, and
// has the sender fence those that did not end cleanly. So open the stream before you send.
//
// All of the stream's records must go through sender. Give each stream a sender
// of its own, so that one stream's failure does not hold another back. The
// writer must be closed; it does not close the sender.
func Open(ctx context.Context, store Store, stream Stream, sender *producer.NonTransactionalSender, opts ...Option) (*Writer, error) {
	s := newSettings(opts)
	switch {
	case store == nil:
		return nil, misuse("the store is nil")
	case sender == nil:
		return nil, misuse("the sender is nil")
	case s.interval < 0:
		return nil, misuse("WithInterval: the interval is negative")
	case sender.Err() != nil: // it must not fence a writer that can still write
		return nil, sender.Err()
	}
	var senders fence.Senders
	senders.Dialled(sender.ClusterID(), sender.ProducerID())
	lease, replaced, err := registry.New(store, s.storeTimeout).Claim(ctx, registry.Stream(stream), registry.Claim{Senders: senders})
	if err != nil {
		return nil, err
	}
	senders.Inherit(replaced.Senders)
	lease.Info().Senders.Apply(sender.Fence)
	c := commit.Start(commit.Config{
		Interval: s.interval,
		Store:    func(ctx context.Context, m commit.Mark) error { return lease.Save(ctx, m.Position) },
		Check:    lease.Check,
	})
	uncounted := func() uint64 { return 0 }
	mark := func(position string, _ uint64) error { return c.Mark(position, 0, sender.Barrier()) }
	return &Writer{sender, lease, c, commit.NewPrefix(uncounted, mark), senders}, nil
}

func misuse(why string) error {
	return fault.Wrap(pawl.CodeCheckpointFailed, fault.Fatal("invalid_option", errors.New(why)))
}

// Position returns the stored position, which is empty for a new stream.
func (w *Writer) Position() string { return w.lease.Info().Position }

// Mark says that every Send for the input up to position has returned. The
// position is stored after Kafka has acknowledged those records, even if the
// sender fails later. Mark after the Send: marking before it can lose that record.
//
// Mark never blocks, and is cheap enough for every record: marks coalesce. An
// error says that neither this position nor a later one will be stored.
func (w *Writer) Mark(position string) error {
	if err := w.prefix.Mark(position); err != nil {
		return err
	}
	if err := w.committer.Err(); err != nil {
		return err
	}
	return w.sender.Err()
}

// Reserve is Mark for input that is handed to workers. Reserve positions in the
// source's order, and call release once every Send for that piece of input has
// returned. A position is stored only after all before it have been released.
//
// A worker that gives up before its last Send must not call release, so do not
// defer it. Calling it twice is harmless.
func (w *Writer) Reserve(position string) (release func()) { return w.prefix.Reserve(position) }

// Flush waits until the newest marked position is stored, without regard to the
// interval. It does not wait for open reservations, or for what lies behind them.
func (w *Writer) Flush(ctx context.Context) error { return w.committer.Flush(ctx) }

// Close flushes and stops the writer. If ctx ends first, an earlier position stays
// stored; so after a cancellation, pass one that has not ended, such as
// [context.WithoutCancel]. Close may be called twice, and before or after the sender's.
func (w *Writer) Close(ctx context.Context) error {
	err := w.committer.Close(ctx)
	senders := w.senders
	senders.Ended(w.sender.InDoubt())
	if stored := w.lease.Info().Senders; !stored.Close(senders, false).Equal(stored) {
		_ = w.lease.Release(ctx, senders, false) // without this, the next sender only writes a few duplicates
	}
	return err
}

// Err returns why the writer has stopped storing positions, or nil.
func (w *Writer) Err() error { return w.committer.Err() }

// Failed returns a channel that closes when Err becomes non-nil. A writer that is
// fenced notices within a few seconds, even while its stream is idle.
func (w *Writer) Failed() <-chan struct{} { return w.committer.Failed() }
