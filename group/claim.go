package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/ordered"
	"github.com/pawl/pawl/internal/usercode"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

var theTransform = usercode.Func{Name: "the transform"}

// claim is one of a session's partitions. The session's fetch gives its records to its reader.
type claim struct {
	partition
	locator   string       // the Name of its messages' pipeline.Locator
	next      atomic.Int64 // every send for the messages below this offset has returned
	committed int64        // under the session's commits.mu
	written   epochs

	// While withReader is set, blocks holds an answer or the reader is decoding it, and fetchFrom is the reader's.
	withReader atomic.Bool
	blocks     chan *kmsg.FetchResponseTopicPartition
	fetchFrom  int64

	// The rest belongs to fetch.
	asked                           bool // a request for it is under way
	fromReplica                     bool // that request, or the last, did not go to the leader
	epoch, replica                  int32
	handedAt, retryAt, replicaUntil time.Time
	leaderUntil                     time.Time // its replica has failed, so none is to be named before this
}

func newClaim(p partition) *claim {
	c := &claim{partition: p, locator: p.String() + " offset", committed: unknown, fetchFrom: unknown, blocks: make(chan *kmsg.FetchResponseTopicPartition, 1)}
	c.next.Store(unknown)
	return c
}

// read transforms and sends a partition's messages, until the session or the member ends.
func (s *session) read(c *claim) {
	// A failure stops the member, and the only other error is the end of the session.
	if s.pool == nil {
		_ = s.receive(c, nil)
	} else {
		_ = s.pool.Run(s.readCtx, func(_ context.Context, queue *ordered.Queue) error { return s.receive(c, queue) })
	}
}

// receive uses no workers if queue is nil.
func (s *session) receive(c *claim, queue *ordered.Queue) (err error) {
	for err == nil {
		select {
		case block := <-c.blocks:
			err = s.receiveBlock(c, queue, block)
		case <-s.readCtx.Done():
			err = s.readCtx.Err()
		}
	}
	return err
}

var decompressor = sync.OnceValue(func() kgo.Decompressor { return kgo.DefaultDecompressor() })

func (s *session) receiveBlock(c *claim, queue *ordered.Queue, block *kmsg.FetchResponseTopicPartition) error {
	scratch, _ := scratchRecords.Get().(*recordSpace)
	defer scratch.release()
	decoded, end := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Topic: c.topic, Partition: c.number, Offset: c.fetchFrom, IsolationLevel: kgo.ReadCommitted(), Pools: []kgo.Pool{scratch},
	}, block, decompressor(), nil)
	if decoded.Err != nil {
		s.fail(c.partition, fmt.Errorf("decoding the records from offset %d: %w", c.fetchFrom, decoded.Err))
		return decoded.Err
	}
	c.written.noteBatches(block.RecordBatches, end)
	c.fetchFrom = end
	c.withReader.Store(false)
	s.needsFetch.raise()

	if err := s.handleAll(c, queue, decoded.Records); err != nil {
		return err
	}
	// A transaction's marker and its aborted records take offsets, and are no messages. If the group's
	// offset stayed before them, its lag would never reach zero, and once retention had deleted them it
	// would be out of range although nothing was lost.
	if queue == nil {
		s.advance(c, end)
		return nil
	}
	return queue.Submit(nil, func(context.Context) error { return nil }, func(error) error { s.advance(c, end); return nil })
}

func (s *session) handleAll(c *claim, queue *ordered.Queue, records []*kgo.Record) error {
	if s.outputOf != nil && queue == nil && len(s.cfg.Consumer.Interceptors) == 0 {
		return s.copyAll(c, records)
	}
	for some := range slices.Chunk(records, 64) {
		messages := make([]sarama.ConsumerMessage, len(some)) // one allocation for many
		for i, r := range some {
			if err := s.handle(c, queue, toMessage(&messages[i], r)); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyAll does what a mirror's transform would, where nobody needs to see a message.
func (s *session) copyAll(c *claim, records []*kgo.Record) error {
	copied := [1]producer.Record{{Partition: c.number}}
	out := &copied[0]
	err := theTransform.Call(func() error { out.Topic = s.outputOf(c.topic); return nil })
	for _, r := range records {
		out.Key, out.Value, out.Timestamp, out.Headers = r.Key, r.Value, timestampOf(r), out.Headers[:0]
		for _, h := range r.Headers {
			out.Headers = append(out.Headers, producer.Header(h))
		}
		if s.readCtx.Err() != nil {
			return s.readCtx.Err()
		}
		if err := s.send(c, r.Offset, nil, copied[:], err); err != nil {
			return err
		}
	}
	return nil
}

// timestampOf returns the zero time for Kafka's -1, which means that r has none.
func timestampOf(r *kgo.Record) time.Time {
	// franz-go multiplies the milliseconds by 2^6 * 15625, which overflows after the year 2262, as when a
	// producer has written microseconds. Undoing that gives back all but the top six bits.
	const inverseOf15625 = 0x10fb65668c26139 // modulo 2^58
	if nanos := r.Timestamp.UnixNano(); !r.Timestamp.IsZero() && nanos%1e6 != 0 {
		return time.UnixMilli((nanos >> 6 * inverseOf15625) & (1<<58 - 1))
	}
	if r.Timestamp.Unix() < 0 {
		return time.Time{}
	}
	return r.Timestamp
}

// recordSpace is where one answer is decoded. Its records are copied into messages, so it can be used again.
type recordSpace struct{ records []kgo.Record }

var scratchRecords = sync.Pool{New: func() any { return new(recordSpace) }}

// GetRecords and PutRecords implement kgo.PoolRecords.
func (r *recordSpace) GetRecords(n int) []kgo.Record {
	used := len(r.records)
	r.records = slices.Grow(r.records, n)[:used+n]
	return r.records[used : used+n : used+n]
}

func (*recordSpace) PutRecords([]kgo.Record) {}

func (r *recordSpace) release() {
	clear(r.records)
	r.records = r.records[:0]
	scratchRecords.Put(r)
}

func toMessage(m *sarama.ConsumerMessage, r *kgo.Record) *sarama.ConsumerMessage {
	m.Topic, m.Partition, m.Offset, m.Key, m.Value, m.Timestamp = r.Topic, r.Partition, r.Offset, r.Key, r.Value, timestampOf(r)
	if len(r.Headers) > 0 {
		headers := make([]sarama.RecordHeader, len(r.Headers))
		m.Headers = make([]*sarama.RecordHeader, len(r.Headers))
		for i, h := range r.Headers {
			headers[i], m.Headers[i] = sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value}, &headers[i]
		}
	}
	return m
}

// handle transforms m, on a worker if there is a queue, and sends its records after those of the messages before it.
func (s *session) handle(c *claim, queue *ordered.Queue, m *sarama.ConsumerMessage) error {
	at := m.Offset // the transform may write to m
	if queue != nil {
		var records []producer.Record
		return queue.Submit(m.Key, func(ctx context.Context) (err error) {
			records, err = s.callTransform(ctx, m)
			return err
		}, func(err error) error { return s.send(c, at, m, records, err) })
	}
	records, err := s.callTransform(s.readCtx, m)
	if s.readCtx.Err() != nil {
		return s.readCtx.Err()
	}
	return s.send(c, at, m, records, err)
}

func (s *settings) callTransform(ctx context.Context, m *sarama.ConsumerMessage) (_ []producer.Record, err error) {
	defer theTransform.Catch(&err)
	for _, interceptor := range s.cfg.Consumer.Interceptors {
		interceptor.OnConsume(m)
	}
	return s.transform(ctx, m)
}

// send acts on the transform's result. If all of m's records are sent, or m is a dead
// letter, it moves the partition's offset past m. Otherwise it stops the member.
func (s *session) send(c *claim, offset int64, m *sarama.ConsumerMessage, records []producer.Record, err error) error {
	// A send that is cancelled ends the attempt, and half a message would be sent
	// twice. So sends go on through a rebalance or a stop.
	switch at := (pipeline.Locator{Name: c.locator, Number: offset}); {
	case err == nil:
		for i := 0; i < len(records) && err == nil; i++ {
			if err = s.out.SendAt(s.drainCtx, records[i], at); err != nil && i > 0 {
				s.ownership.noteHalfSent()
			}
		}
	case errors.Is(err, ErrBadMessage):
		_ = s.mark() // if this stops the stream, the group's offset points at m
		err = s.out.Reject(s.drainCtx, Copy(m, c.topic), at, err)
	default:
		s.fail(c.partition, fmt.Errorf("transforming the message at offset %d: %w", offset, err))
	}
	if err != nil {
		s.stop(err)
		return err
	}
	s.advance(c, offset+1)
	return nil
}

// advance notes that every send for the messages below next has returned.
func (s *session) advance(c *claim, next int64) {
	c.next.Store(next)
	s.needsMark.raise()
}
