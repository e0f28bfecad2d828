package producer

import (
	"time"

	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/ledger"
	"github.com/pawl/pawl/internal/usercode"
)

// result is what became of the records of one entry of the ledger.
type result struct {
	entry     *ledger.Entry
	notes     []core.Note // one for each record, if anybody listens
	payload   int
	partition int32
	offset    int64 // of the first record, or -1
	err       error
	count     *uint64 // in the sender's tally
}

// original is the Metadata of a note whose record the interceptors may have changed.
type original struct{ *Record }

// finish settles r once the callbacks have had it. They run on another goroutine, in the order of these
// calls. The caller holds mu, and calls wake.
func (s *NonTransactionalSender) finish(r result) {
	if len(r.notes) == 0 && len(s.results) == 0 {
		s.settle(r)
	} else if s.results = append(s.results, r); len(s.results) == 1 {
		go s.reportAll() // Close waits for the results
	}
}

func (s *NonTransactionalSender) reportAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.results) > 0 {
		r := s.results[0]
		s.mu.Unlock()
		s.report(r)
		s.mu.Lock()
		s.results[0], s.results = result{}, s.results[1:]
		s.settle(r)
		s.wake()
	}
}

// report calls the callbacks.
func (s *NonTransactionalSender) report(r result) {
	for i, note := range r.notes {
		heard := Result{Metadata: note.Metadata, Topic: r.entry.Topic, Partition: r.partition, Offset: r.offset, Err: r.err}
		if o, ok := note.Metadata.(original); ok {
			heard.Metadata = o.Metadata
		}
		if r.offset >= 0 {
			heard.Offset += int64(i)
		}
		s.reporting.Lock()
		s.call(heard.Topic, func() {
			if note.Done != nil {
				note.Done(heard.Partition, heard.Offset, heard.Err)
			}
			for _, callback := range s.settings.onResult {
				callback(heard)
			}
		})
		s.reporting.Unlock()
	}
}

// call runs a result callback, and latches if it panics.
func (s *NonTransactionalSender) call(topic string, callback func()) {
	if err := (usercode.Func{Name: "the result callback", FatalAs: "callback_panicked"}).Call(func() error { callback(); return nil }); err != nil {
		s.fail(failure(topic, -1, err))
	}
}

// settle lets barriers pass r's records, unless the sender has latched. The caller holds mu, and calls wake.
func (s *NonTransactionalSender) settle(r result) {
	_, before := s.ledger.Pending()
	records := uint64(s.ledger.Settle(r.entry)) //nolint:gosec // a count
	_, after := s.ledger.Pending()
	s.buffered -= before - after
	if *r.count += records; r.err == nil {
		s.tally.traffic.Bytes += uint64(r.payload) //nolint:gosec // a length
		s.tally.traffic.Latency.Observe(max(s.clock-r.entry.Since, time.Duration(0)), records)
	}
	s.stopIfDrained()
}
