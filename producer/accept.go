package producer

import (
	"context"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
)

// What a record takes beside its encoding: for its Locator, for its note, and while it is parked.
const numberCost, noteCost, parkedCost = 8, 32, 256

// accept encodes r into the batch of its partition.
func (s *NonTransactionalSender) accept(ctx context.Context, route *route, r *Record, o *sending) error {
	body, style := batch.Body(r.Key, r.Value, r.Headers), core.Style{Locator: o.at.Name, Stamped: r.Timestamp.IsZero()}
	note, extra := core.Note{Metadata: r.Metadata, Done: o.done}, 0
	if o.original != nil {
		note.Metadata, extra = original{o.original}, parkedCost+roughSize(o.original)
	}
	noted := s.settings.onResult != nil || o.done != nil || note.Metadata != nil && s.settings.onBadRecord != nil
	if noted {
		extra += noteCost
	}
	if o.at.Number != 0 {
		extra += numberCost
	}
	segment, route, err := s.lockSegment(ctx, route, r, body, extra, style, o)
	if err != nil {
		return err
	}

	index, timestamp := segment.Data.Count, s.wall
	if !style.Stamped {
		timestamp = r.Timestamp.UnixMilli()
	}
	batch.Append(&segment.Data, r.Key, r.Value, r.Headers, timestamp, body)
	segment.Payload += len(r.Key) + len(r.Value)
	route.extendRun(r, body+batch.MaxFraming, segment, s.clock)
	if o.at.Number != 0 {
		if index == 0 {
			segment.Numbers = make([]int64, 0, segment.Data.Room()/(body+numberCost))
		}
		segment.Numbers = append(padded(segment.Numbers, index), o.at.Number)
	}
	if noted {
		segment.Notes = append(padded(segment.Notes, index), note)
	}
	if index == 0 && segment.Partition() < 0 {
		if len(route.parked) == 0 {
			route.missing = kafkaconn.MissingTopic{} // only now may the brokers be asked to create it
		}
		route.parked, extra = append(route.parked, parked{s, segment, r.clone()}), extra+parkedCost+body
	}
	c := s.client
	_, before := s.ledger.Pending()
	news := c.core.Added(segment, extra)
	_, after := s.ledger.Pending()
	s.buffered, s.wanted, s.rejected = s.buffered+after-before, 0, 0
	if news {
		if c.pump(); route.topic.Stale {
			nudge(c.stale)
		}
	}
	if o.waits && s.pacing() {
		s.await(ctx, func() bool { return s.ledger.Refuses() || !s.pacing() })
	}
	s.mu.Unlock()
	return nil
}

// lockSegment waits for room, and returns the segment that takes r, with its route. Unless it fails, it returns with mu held.
func (s *NonTransactionalSender) lockSegment(
	ctx context.Context, route *route, r *Record, body, extra int, style core.Style, o *sending,
) (*core.Segment, *route, error) {
	c := s.client.core
	for newBatch := false; ; {
		partition, listens, err := route.place(r, route.layout.Load(), newBatch)
		if err != nil {
			return nil, nil, s.refuse(s.judge(r.Topic, -1, s.blame(err, 0, func() bool { return true })))
		}
		s.mu.Lock()
		cost := body + extra + batch.MaxFraming + batch.HeaderSize + core.SegmentCost
		if partition < 0 {
			cost += parkedCost + body
		}
		if err := s.reserve(ctx, r.Topic, cost, o); err != nil {
			s.mu.Unlock()
			return nil, nil, err
		}
		if partition >= 0 {
			if segment := c.Open(s.flow, &route.topic, partition, body, style); segment != nil {
				return segment, route, nil
			}
		}
		if s.client.routes[r.Topic] != route { // it has just been forgotten
			s.mu.Unlock()
			route, newBatch = s.route(r.Topic), false
			continue
		}
		if tell := listens && !newBatch; tell || partition < 0 && route.layout.Load() != nil {
			newBatch = tell
			s.mu.Unlock()
			continue
		}
		waited := s.clock - o.since
		s.readClock()
		route.usedAt = s.clock
		return c.Begin(s.flow, &route.topic, partition, style, s.clock-waited), route, nil
	}
}

// padded lengthens s to n elements with zeros.
func padded[T any](s []T, n int) []T {
	if len(s) < n {
		return append(s, make([]T, n-len(s))...)
	}
	return s
}

// nudge fills c, which has room for one, unless it is full.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
