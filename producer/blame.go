package producer

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/usercode"
)

// Locator says where in its source a record lies.
type Locator struct {
	Name   string // such as "line"
	Number int64
}

// BadRecord is a record that is itself at fault.
type BadRecord struct {
	// Record is as Send got it, but one that a broker has refused has its partition, any trace
	// headers, and its timestamp in milliseconds. Its bytes are valid only during the call.
	Record Record
	At     Locator // as given to SendAt
	Err    error   // a *pawl.Error that matches ErrInvalidRecord
	// Streak counts the bad records in a row, this one included.
	Streak int
}

// WithBadRecordHandler has fn set aside a record that is itself at fault, in place of a latch. If it returns
// nil, barriers pass the record, so it must have made the record durable. If it returns an error, the
// sender fails with that, though after a record that Send itself has refused, those before it still drain.
// Calls never overlap, and no later batch is begun during one.
//
// A sender from Dial finds the record by splitting the batch that a broker has refused. A wrapped
// producer fails whole batches, so there fn gets only the records that Send itself refuses.
func WithBadRecordHandler(fn func(BadRecord) error) Option {
	return func(s *settings) { s.onBadRecord, s.handling = fn, new(sync.Mutex) }
}

// reject returns what Send is to return for r, which it has not accepted because of err.
func (s *NonTransactionalSender) reject(r Record, at Locator, err *pawl.Error) error {
	if s.settings.onBadRecord == nil || !errors.Is(err, ErrInvalidRecord) {
		return s.refuse(err)
	}
	s.mu.Lock()
	s.rejected++
	bad := BadRecord{Record: r, At: at, Err: err, Streak: s.rejected}
	s.mu.Unlock()
	if refusal := s.refusal(r.Topic); refusal != nil {
		return refusal
	}
	if err = s.setAside(bad); err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hole(err)
	return err
}

// setAside returns the failure to latch, unless the handler has taken the record.
func (s *NonTransactionalSender) setAside(bad BadRecord) *pawl.Error {
	s.settings.handling.Lock()
	defer s.settings.handling.Unlock()
	err := usercode.Func{Name: "the handler of bad records", FatalAs: "callback_panicked"}.Call(func() error { return s.settings.onBadRecord(bad) })
	if err == nil {
		return nil
	}
	return fault.WithCode(pawl.CodeProduceDataFailed, err)
}

// lose acts on an event that says Refused or Failed.
func (s *NonTransactionalSender) lose(e core.Event) {
	segment, cause := e.Segment, s.client.Error(e.Code)
	bad := s.badRecord(e)
	if e.Kind == core.Refused && e.Code == core.CodeCorrupt {
		cause = fault.Fatal("key_required", foreseen{"it has no key, and the broker calls it corrupt, as older ones do if the topic is compacted", cause})
	} else {
		cause = s.blame(cause, segment.Since, func() bool {
			at := bad.Record.Timestamp
			return !at.IsZero() && (at.Before(s.born.Add(segment.Since-aMoment)) || time.Until(at) > aMoment)
		})
	}
	guilty := e.Kind == core.Refused && classify.Classify(cause).Code != "clock_skew" && classify.Classify(cause).Disposition == classify.Fatal
	if guilty {
		cause = fmt.Errorf("%w: %w", ErrInvalidRecord, cause)
	}
	err := s.judge(segment.Topic, e.Partition, cause)
	latch := err
	s.mu.Lock()
	handled := guilty && s.settings.onBadRecord != nil && s.ledger.Latched() == nil
	s.mu.Unlock()
	if bad.Err = err; handled {
		latch = s.setAside(bad)
	}
	if latch != nil {
		s.fail(latch)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if latch == nil {
		s.tally.SetAside++
		s.client.core.Excuse(s.flow)
	}
	s.finish(result{entry: &segment.Entry, notes: segment.Notes, partition: e.Partition, offset: -1, err: err, count: &s.tally.Failed})
	s.client.pump()
	s.wake()
}

// badRecord returns the first record of e's segment.
func (s *NonTransactionalSender) badRecord(e core.Event) BadRecord {
	segment := e.Segment
	bad := BadRecord{Record: Record{Topic: segment.Topic, Partition: e.Partition}, At: Locator{Name: segment.Style.Locator}, Streak: e.Streak}
	if len(segment.Numbers) > 0 {
		bad.At.Number = segment.Numbers[0]
	}
	r := &bad.Record
	if len(segment.Notes) > 0 {
		if o, ok := segment.Notes[0].Metadata.(original); ok {
			bad.Record = *o.Record
			return bad
		}
		r.Metadata = segment.Notes[0].Metadata
	}
	for _, first := range segment.Data.All() {
		var headers []byte
		r.Key, r.Value, headers = first.Fields()
		for key, value := range batch.Headers(headers) {
			r.Headers = append(r.Headers, Header{Key: string(key), Value: value})
		}
		if !segment.Style.Stamped {
			r.Timestamp = time.UnixMilli(first.Timestamp)
		}
		break
	}
	return bad
}

const (
	// aMoment is how near a timestamp must be to this machine's time to count as that time.
	aMoment = 5 * time.Second
	// metadataAge is the age from which a sender's list of partitions may be out of date.
	metadataAge = 30 * time.Second
)

// blame adds what the sender knows to the cause for which a record, which was sent at since, has failed.
// ownTime reports whether a timestamp in its batch may be part of a record's content, and not the time of sending.
func (s *NonTransactionalSender) blame(cause error, since time.Duration, ownTime func() bool) error {
	switch code, _ := classify.Classify(cause).KafkaCode(); {
	case sarama.KError(code) == sarama.ErrInvalidTimestamp && !ownTime():
		if s.now()-since > aMoment {
			return fault.Pin(fmt.Errorf("%w; the timestamp was this machine's time when the record was sent: "+
				"either it has waited too long for the topic, or this machine's clock or the broker's is wrong", cause),
				classify.Verdict{Disposition: classify.Retriable, Code: "stale_timestamp"}) // the next try gets a new one
		}
		// Kafka allows an hour by default, and time services leave so large an error to a person.
		return fault.Fatal("clock_skew", fmt.Errorf("%w; the timestamp was this machine's time, so its clock or the broker's is wrong: "+
			"set the clock, or widen the topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms", cause))
	case sarama.KError(code) == sarama.ErrInvalidRecord:
		return fmt.Errorf("%w; if the topic is compacted, every record needs a key", cause)
	case code == core.CodeTooLarge, code == core.CodeListTooLarge:
		limit := s.limits.RecordBytes
		if s.limits.BatchBytes != nil {
			limit = s.limits.BatchBytes("")
		}
		return fmt.Errorf("%w; the record or its batch is over the topic's max.message.bytes, while %s allows %d: raise the first or lower the second",
			cause, cmp.Or(s.settings.limitName, s.limits.LimitName), limit)
	case errors.Is(cause, sarama.ErrInvalidPartition) && s.now() > metadataAge:
		return fault.Pin(fmt.Errorf("%w; the topic may have grown since the sender last asked", cause),
			classify.Verdict{Disposition: classify.Retriable, Code: "stale_partitions"})
	}
	return cause
}
