package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/stream/lifecycle"
	"github.com/pawl/pawl/producer"
)

// deliver sends batch, which is the oldest held records. If that is refused it sends its halves, down to a
// record that is refused on its own.
func (s *search) deliver(ctx context.Context, batch []*heldRecord) error {
	size := 0
	for _, h := range batch {
		size += h.size
	}
	if limit := s.plan.batchBytes; limit > 0 && size > limit && len(batch) > 1 {
		return s.deliverHalves(ctx, batch)
	}
	err := s.send(ctx, batch...)
	kind, deadAt := refusalOf(err), s.deadAt
	switch {
	case err == nil:
		s.settle(len(batch), false)
		return nil
	case kind == refusal.None, kind == refusal.Unexplained && s.plan.unexplained == 0:
		return err
	case len(batch) > 1:
		if err = s.deliverHalves(ctx, batch); err == nil && kind == refusal.Size && s.deadAt == deadAt {
			s.limitBatches(size / 2)
		}
		return err
	case kind == refusal.Unexplained:
		if guilty, err := s.try(ctx, batch[0], err); !guilty {
			return err
		}
	}
	if err := s.attempt.out.deadLetterHeld(DeadLetter{Record: batch[0].record, At: batch[0].at, Err: err}, s.plan.streak+1); err != nil {
		return err
	}
	s.settle(1, true)
	return nil
}

func (s *search) deliverHalves(ctx context.Context, batch []*heldRecord) error {
	if err := s.deliver(ctx, batch[:len(batch)/2]); err != nil {
		return err
	}
	return s.deliver(ctx, batch[len(batch)/2:])
}

func (s *search) limitBatches(size int) {
	if s.plan.batchBytes > 0 && s.plan.batchBytes <= size {
		return
	}
	s.attempt.runner.log.Warn("batches were too big for the topic, and stay smaller from now on; "+
		"for full speed, lower the client's batch limit to the topic's max.message.bytes", "bytes", size)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plan.batchBytes = size
}

// turns is the order in which a trial sends the suspect and the witness. It has no period, so that a
// broker that fails every nth request cannot match it.
const turns = "swwswsswwsswswws"

// try is for a code such as UNKNOWN_SERVER_ERROR, which may be one record's fault, a partition's, or nobody's.
// The suspect is guilty only if it is refused every time, and a witness on its partition never is. Otherwise it
// has been delivered, or the attempt fails as it would have without a search.
func (s *search) try(ctx context.Context, suspect *heldRecord, refused error) (guilty bool, _ error) {
	s.trying.Store(true)
	defer s.trying.Store(false)
	witness, err := s.findWitness(ctx, suspect, refused)
	if err != nil {
		return false, err
	}
	for _, turn := range turns {
		if turn == 'w' {
			if err := s.send(ctx, witness); err != nil {
				return false, err
			}
		} else if err := s.send(ctx, suspect); err == nil {
			s.settle(1, false)
			return false, nil
		} else if refusalOf(err) == refusal.None {
			return false, err
		}
	}
	return true, nil
}

// A witness is looked for among maxCandidates records, and no further once maxRefused have been refused too.
const maxCandidates, maxRefused = 256, 8

// findWitness returns a later record that the suspect's partition has accepted. It is sent again in its turn.
func (s *search) findWitness(ctx context.Context, suspect *heldRecord, refused error) (*heldRecord, error) {
	s.mu.Lock()
	candidates := slices.Clone(s.held[1:min(len(s.held), maxCandidates)])
	s.mu.Unlock()

	partition, failed := fault.WithCode(pawl.CodeProduceDataFailed, refused).Partition, []*heldRecord{suspect}
	for _, c := range candidates {
		overtakes := c.record.Key != nil && slices.ContainsFunc(failed, func(f *heldRecord) bool { return bytes.Equal(f.record.Key, c.record.Key) })
		if overtakes || c.record.Topic != suspect.record.Topic || partition < 0 || len(failed) > maxRefused {
			continue
		}
		s.landed.Store(-1)
		switch err := s.send(ctx, c); {
		case err == nil && s.landed.Load() == partition:
			return c, nil
		case refusalOf(err) != refusal.None, errors.Is(err, producer.ErrInvalidRecord):
			failed = append(failed, c)
		case err != nil:
			return nil, err
		}
	}
	return nil, refused
}

// send sends batch on the probe, and waits for Kafka's answer. ctx only keeps it from beginning.
func (s *search) send(ctx context.Context, batch ...*heldRecord) error {
	err := s.openProbe(ctx)
	if err != nil {
		return err
	}
	s.attempt.fencing.Lock()
	s.fenced = refence(s.probe, s.fenced, s.attempt.fenced)
	s.attempt.fencing.Unlock()
	for i := 0; i < len(batch) && err == nil; i++ {
		r := batch[i].record
		if r.Context == nil {
			r.Context = batch[i].ctx
		}
		err = firstCause(s.probe.SendAt(s.sendCtx, r, producer.Locator(batch[i].at)))
	}
	if err == nil {
		err = s.probe.SnapshotState(s.sendCtx)
	}
	if err != nil {
		s.closeProbe()
	}
	return err
}

// openProbe makes sure that there is a probe. It shares the attempt's sender if it can, and so writes under
// the producer id that the store knows of.
func (s *search) openProbe(ctx context.Context) (err error) {
	a := s.attempt
	if s.probe == nil && ctx.Err() == nil && a.guard.check() == nil {
		opts := []producer.Option{
			producer.WithLogger(slog.New(slog.DiscardHandler)), // its failures are expected
			producer.WithResultCallback(func(r producer.Result) { s.landed.Store(r.Partition) }),
			producer.WithBadRecordHandler(s.badRecord),
		}
		if s.probe, err = a.sender.Share(opts...); errors.Is(err, producer.ErrNotShareable) {
			waiting, cancel := context.WithTimeout(ctx, lifecycle.DialTimeout)
			defer cancel()
			s.probe, err = a.dialOwn(waiting, opts...)
		}
		a.runner.status.showSender(s.probe)
	}
	if ctx.Err() != nil {
		return fault.SendCancelled("", context.Canceled)
	}
	if err = cmp.Or(a.guard.check(), err); err != nil { // the stream may have been lost during the dial
		return fault.WithCode(pawl.CodeProduceDataFailed, err)
	}
	return nil
}

// badRecord is the probe's handler. In a trial it sets nothing aside, or a record that its partition
// has never accepted would pass for a witness.
func (s *search) badRecord(bad producer.BadRecord) error {
	if s.trying.Load() {
		return bad.Err
	}
	return s.attempt.badRecord(bad)
}

func (s *search) closeProbe() {
	if a := s.attempt; s.probe != nil {
		if cutSender(s.probe); s.probe.InDoubt() {
			a.doubted.Store(true)
		}
		s.probe = nil
		a.runner.status.showSender(a.sender)
	}
}
