package group

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// replicaLease is how long a partition is read from the replica that its leader has named for our rack.
	replicaLease = 5 * time.Minute
	// stallMemory is how long a stall outlasts its session.
	stallMemory = 10 * time.Second
)

// fetched is a broker's answer to one request.
type fetched struct {
	broker   int32
	claims   []*claim
	response *kmsg.FetchResponse
	err      error
}

// fetch keeps one request under way to each broker that has a partition to read. A partition whose
// reader has not taken its last answer is left out, so a slow one holds back no other.
func (s *session) fetch() {
	select {
	case <-s.firstHeartbeat:
	case <-s.readCtx.Done():
		return
	}
	maps.DeleteFunc(s.stalls, func(p partition, o *outage) bool { return s.claims[p] == nil || time.Since(o.last) > stallMemory })
	s.showStalls()
	answers, busy := make(chan fetched), map[int32]bool{}
	retries := time.NewTicker(retryPause / 2)
	defer retries.Stop()
	for s.readCtx.Err() == nil {
		ready, patience := s.planFetches(busy)
		for broker, claims := range ready {
			busy[broker] = true
			request := s.newFetch(claims, patience)
			go func() {
				response, err := ask[*kmsg.FetchResponse](s.readCtx, s.client.Broker(int(broker)).RetriableRequest, request)
				answers <- fetched{broker, claims, response, err}
			}()
		}
		select {
		case answer := <-answers:
			delete(busy, answer.broker)
			s.deliver(answer)
		case <-s.needsFetch:
		case <-retries.C:
		case <-s.readCtx.Done():
		}
	}
	for range busy {
		<-answers
	}
}

// planFetches returns the partitions to ask each idle broker for, and how long a broker that has
// nothing may wait. A partition that is left out must soon be asked for, or idle ones would slow it
// down. So the wait is a fraction of the time for which its reader has kept it already.
func (s *session) planFetches(busy map[int32]bool) (ready map[int32][]*claim, patience time.Duration) {
	ready, patience = map[int32][]*claim{}, s.cfg.Consumer.MaxWaitTime
	now, topics := time.Now(), *s.layout.Load()
	for _, c := range s.claims {
		if c.withReader.Load() {
			patience = min(patience, now.Sub(c.handedAt)/4+time.Millisecond)
			continue
		}
		if c.asked || now.Before(c.retryAt) {
			continue
		}
		at, err := topics.leaderOf(c.partition)
		if c.fromReplica = err == nil && at.epoch == c.epoch && now.Before(c.replicaUntil); c.fromReplica {
			at.broker = c.replica
		}
		switch {
		case err != nil:
			s.stalled(c, err)
		case c.fetchFrom == unknown: // it has a leader now, so the next session can choose its start
			s.stopReading()
		case !busy[at.broker]:
			c.asked, c.epoch = true, at.epoch
			ready[at.broker] = append(ready[at.broker], c)
		}
	}
	return ready, patience
}

func (s *session) newFetch(claims []*claim, patience time.Duration) *kmsg.FetchRequest {
	sizes, request := &s.cfg.Consumer.Fetch, kmsg.NewPtrFetchRequest()
	request.MinBytes, request.MaxBytes, request.MaxWaitMillis = sizes.Min, sizes.MaxBytes, int32(patience.Milliseconds())
	request.IsolationLevel, request.Rack = int8(sarama.ReadCommitted), s.cfg.RackID
	// Only the first partition that has records is sure to get a batch that exceeds the limits.
	rand.Shuffle(len(claims), func(i, j int) { claims[i], claims[j] = claims[j], claims[i] })
	for topic, claims := range byTopic(claims) {
		t := kmsg.FetchRequestTopic{Topic: topic}
		for _, c := range claims {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = c.number, c.epoch, c.fetchFrom, sizes.Default
			p.LastFetchedEpoch = c.written.before(c.fetchFrom)
			t.Partitions = append(t.Partitions, p)
			if time.Now().Before(c.leaderUntil) {
				request.Rack = "" // a leader that names a replica sends no records
			}
		}
		request.Topics = append(request.Topics, t)
	}
	return request
}

// deliver hands each partition's records to its reader.
func (s *session) deliver(answer fetched) {
	blocks := map[partition]*kmsg.FetchResponseTopicPartition{}
	answer.err = cmp.Or(answer.err, codeError(answer.response.ErrorCode))
	for _, t := range answer.response.Topics {
		for i, block := range t.Partitions {
			blocks[partition{t.Topic, block.Partition}] = &t.Partitions[i]
		}
	}
	for _, c := range answer.claims {
		c.asked = false
		switch block := blocks[c.partition]; {
		case s.readCtx.Err() != nil:
		case answer.err == nil && block == nil && answer.response.ThrottleMillis > 0: // franz-go delays the next request
		case answer.err != nil || block == nil:
			s.stalled(c, cmp.Or(answer.err, sarama.ErrIncompleteResponse))
		case block.ErrorCode != 0:
			s.stalled(c, codeError(block.ErrorCode))
		case block.DivergingEpoch.EndOffset >= 0 && c.fromReplica:
			s.stalled(c, sarama.ErrReplicaNotAvailable) // only the leader's word counts
		case block.DivergingEpoch.EndOffset >= 0:
			// The next session goes back, so that a session's offsets only ever grow.
			s.diverged[c.partition] = storedOffset{next: min(block.DivergingEpoch.EndOffset, c.fetchFrom), epoch: block.DivergingEpoch.Epoch}
			s.stopReading()
		default:
			if s.stalls[c.partition] != nil {
				delete(s.stalls, c.partition)
				s.showStalls()
			}
			if s.cfg.RackID != "" && block.PreferredReadReplica >= 0 {
				c.replica, c.replicaUntil = block.PreferredReadReplica, time.Now().Add(replicaLease)
			}
			if len(block.RecordBatches) > 0 {
				c.handedAt = time.Now()
				c.withReader.Store(true)
				c.blocks <- block
			}
		}
	}
}

// stalls has the outage of each partition that cannot be read. Only a session's fetch uses it. It
// belongs to the member, or a partition whose error ends each session would never fail.
type stalls map[partition]*outage

// stalled retries a partition after an error that can pass, and otherwise stops the member.
func (s *session) stalled(c *claim, err error) {
	c.retryAt, c.replicaUntil = time.Now().Add(retryPause), time.Time{}
	s.needsLayout.raise()
	switch outOfRange := errors.Is(err, sarama.ErrOffsetOutOfRange); {
	case c.fromReplica: // which may be behind its leader, or out of reach
		c.leaderUntil = time.Now().Add(replicaLease)
		return
	case outOfRange && s.reset == nil:
		s.fail(c.partition, fmt.Errorf("%w; records were deleted before group %q read them, or the topic was recreated: "+
			"move the group's offset, or allow a reset", err, s.group))
		return
	case outOfRange:
		s.stopReading() // the next session resets it
	case !isTransient(err):
		s.fail(c.partition, fmt.Errorf("fetching: %w", err))
		return
	}
	if s.stalls[c.partition] == nil {
		s.stalls[c.partition] = new(outage)
		s.log.Warn("a partition cannot be read; retrying", "partition", c.String(), "error", err.Error())
	}
	if failure := s.stalls[c.partition].add(fmt.Errorf("fetching: %w", err), s.outage); failure != nil {
		s.fail(c.partition, failure)
	}
	s.showStalls()
}

// showStalls puts one of the stalls into the status.
func (s *session) showStalls() {
	for p, stall := range s.stalls {
		s.retrying.fetch.Store(new(fmt.Errorf("%s cannot be read: %w", p, stall.cause)))
		return
	}
	s.retrying.fetch.Store(nil)
}
