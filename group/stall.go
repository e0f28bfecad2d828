package group

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/wait"
)

// sarama reports some failed fetches, retries others in silence, and never says that
// one has succeeded. So a quiet partition is probed, to tell idle from stalled.

const (
	// probeInterval is the pause between two rounds of probes, unless the outage
	// timeout is short.
	probeInterval = 5 * time.Second
	// stallRetryTime is ample time for a fetch that has failed to be tried again.
	stallRetryTime = 10 * time.Second
)

func (s *settings) probePause() time.Duration { return max(min(probeInterval, s.outage/4), retryPause) }

// stall is an outage of one partition.
type stall struct {
	outage
	at    int64 // the partition's next offset, for as long as the stall lasts
	cause error // the last
}

// stalls belongs to the member and not to a session, since a partition that cannot be opened ends its session.
type stalls struct {
	mu sync.Mutex
	of map[partition]*stall
}

// add notes an error of p, whose next offset is at. It reports whether that begins
// a stall, and returns the failure once the stall has lasted for limit.
func (s *stalls) add(p partition, at int64, err error, limit time.Duration) (first bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.of == nil {
		s.of = map[partition]*stall{}
	}
	if old := s.of[p]; old == nil || at != unknown && at != old.at {
		s.of[p], first = &stall{at: at}, true
	}
	s.of[p].cause = err
	return first, s.of[p].add(err, limit)
}

// end forgets the stall of p, unless its last error is younger than age.
func (s *stalls) end(p partition, age time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.of[p]; old != nil && time.Since(old.last) >= age {
		delete(s.of, p)
	}
}

// endOld forgets the stalls that have had no error lately, as happens during a rebalance.
func (s *stalls) endOld() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.of, func(_ partition, old *stall) bool { return time.Since(old.last) > stallRetryTime })
}

// stalled stops the member if p has been unreadable for the outage timeout.
func (m *member) stalled(p partition, err error) {
	first, failure := m.stalls.add(p, m.latest.Load().nextOffset(p), fmt.Errorf("fetching: %w", err), m.outage)
	if first {
		m.log.Warn("a partition cannot be read; retrying", "partition", p.String(), "error", err.Error())
	}
	if failure != nil {
		m.failAt(p, failure)
	}
}

// probeQuietPartitions probes the partitions that have been waiting for a message since its last
// round. That takes one request for each leader, however many they are.
func (s *session) probeQuietPartitions() {
	before := map[partition]int64{}
	for wait.Sleep(s.readCtx, s.probePause()) {
		var quiet []partition
		for _, p := range s.partitions {
			at := s.nextOffset(p)
			if last, seen := before[p]; s.inProgress[p].Load() > 0 {
				s.stalls.end(p, 0)
			} else if !seen || at == last {
				quiet = append(quiet, p)
			}
			before[p] = at
		}

		// This also finds a leader that has come back. sarama waits for one to appear
		// in its cache, and does not look it up.
		leaders, failed := s.client.leaders(quiet)
		s.reportStalls(failed)
		var probes sync.WaitGroup
		for leader, led := range leaders {
			probes.Go(func() { s.probe(leader, led, before) })
		}
		probes.Wait()
	}
}

// probe fetches as sarama would, and on its connection, but one batch at most.
func (s *session) probe(leader *sarama.Broker, led []partitionEpoch, next map[partition]int64) {
	request := s.newFetch(1)
	for _, p := range led {
		request.AddBlock(p.topic, p.number, max(next[p.partition], 0), 1, p.epoch)
	}
	response, err := leader.Fetch(request)
	failed, topics := map[partition]error{}, map[string]bool{}
	for _, p := range led {
		if err != nil {
			failed[p.partition], topics[p.topic] = err, true
			continue
		}
		switch block := response.GetBlock(p.topic, p.number); {
		case block == nil: // throttled
		case block.Err == sarama.ErrOffsetOutOfRange: // sarama reports this; its own offset may be further on
		case block.Err != sarama.ErrNoError:
			failed[p.partition], topics[p.topic] = block.Err, true
		case next[p.partition] >= block.LastStableOffset:
			s.stalls.end(p.partition, 0)
		default: // there is something to read, and sarama's larger fetch may still be failing
			s.stalls.end(p.partition, s.cfg.Net.ReadTimeout+s.cfg.Consumer.Retry.Backoff+stallRetryTime)
		}
	}
	s.reportStalls(failed)
	for topic := range topics {
		_ = s.client.RefreshMetadata(topic) // the leader may have moved; the next round tells
	}
}

// reportStalls treats every error as transient, since sarama reports the permanent ones itself.
func (s *session) reportStalls(failed map[partition]error) {
	for p, err := range failed {
		if s.readCtx.Err() == nil {
			s.stalled(p, s.client.withCause(err))
		}
	}
}
