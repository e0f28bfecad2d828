package group

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestFilterAndFanOut(t *testing.T) {
	w := newWorld(t)
	w.write(31) // the last of each partition is filtered out
	var next [partitions]int64
	var started atomic.Int32
	together := make(chan struct{})
	m := w.join(spec{transform: func(ctx context.Context, msg *sarama.ConsumerMessage) (records []producer.Record, _ error) {
		// Unsynchronised: the race detector checks that a partition's calls are serial.
		assert.Equal(t, next[msg.Partition], msg.Offset)
		next[msg.Partition]++
		if msg.Offset == 0 && started.Add(1) == partitions {
			close(together)
		}
		select {
		case <-together:
		case <-ctx.Done():
		}
		for range msg.Offset % 3 {
			records = append(records, group.Copy(msg, output))
		}
		return records, nil
	}})
	m.untilCommitted(all(31))
	m.stop()

	found := w.found(output)
	for offset := range int64(31) {
		assert.EqualValues(t, offset%3, found[value(2, offset)])
	}
	assert.Len(t, found, partitions*20)
	assert.Contains(t, m.status().Position, "in:0=31,1=31,2=31,3=31 (session 1, generation 1, member ")
	assert.Empty(t, w.GroupInfo(groupID).Members, "a member that stops leaves the group")
}

func TestOffsetsWaitForAcknowledgementsAndReadingDoesNot(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	m := w.join(spec{transform: func(_ context.Context, msg *sarama.ConsumerMessage) ([]producer.Record, error) {
		return []producer.Record{group.Copy(msg, output), group.Copy(msg, spare)}, nil
	}})
	m.untilCommitted(all(5))

	stall := w.stall(spare) // half of each message
	w.write(100)
	m.untilAccepted(2 * partitions * 105)
	hits := stall.Hits()
	m.until("many commit intervals had passed", func() bool { return stall.Hits() > hits+6 })
	assert.Equal(t, all(5), w.committed())

	stall.Remove()
	m.untilCommitted(all(105))
	m.stop()
	assert.Equal(t, values(0, 105), w.found(spare))
}

func TestRefusedOutputIsNeverPassed(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	m := w.join(spec{})
	m.untilCommitted(all(5))
	denied := w.fail(kmsg.Produce, output, kerr.TopicAuthorizationFailed)
	w.write(5)
	m.fails(pawl.CodeProduceDataFailed, "kafka_29", classify.Fatal)
	assert.Equal(t, all(5), w.committed())

	denied.Remove()
	w.join(spec{}).untilCommitted(all(10))
	w.foundAfterAFence(output, values(0, 10))
}

// spoil copies every message but the one at offset 3 of partition 1.
func spoil(bad group.Transform) group.Transform {
	return func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
		if m.Partition == 1 && m.Offset == 3 {
			return bad(ctx, m)
		}
		return copyTo(output)(ctx, m)
	}
}

func rejected(context.Context, *sarama.ConsumerMessage) ([]producer.Record, error) {
	return nil, fmt.Errorf("%w: no order", group.ErrBadMessage)
}

func TestBadMessageStopsTheStreamAtItsOffset(t *testing.T) {
	w := newWorld(t)
	w.write(6)
	m := w.join(spec{transform: spoil(rejected)})
	m.fails(pawl.CodeSourceFailed, "bad_record", classify.Fatal)
	assert.ErrorIs(t, m.err, group.ErrBadMessage)
	assert.ErrorContains(t, m.err, "in/1 offset 3")
	assert.EqualValues(t, 3, w.committed()[1])
}

func TestDeadLetters(t *testing.T) {
	sized := func(n int) group.Transform {
		return func(context.Context, *sarama.ConsumerMessage) ([]producer.Record, error) {
			return []producer.Record{{Topic: "small", Value: make([]byte, n)}}, nil
		}
	}
	for name, c := range map[string]struct {
		bad   group.Transform
		topic string
		cause error
	}{
		"rejected":             {rejected, input, group.ErrBadMessage},
		"over the client's":    {sized(2 << 20), "small", producer.ErrInvalidRecord},
		"over only the topics": {sized(8 << 10), "small", sarama.ErrMessageSizeTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			require.NoError(t, w.CreateTopic("small", 1, map[string]string{"max.message.bytes": "4096"}))
			w.write(6)
			var mu sync.Mutex
			var letters []pipeline.DeadLetter
			m := w.join(spec{transform: spoil(c.bad), deadLetter: func(_ context.Context, d pipeline.DeadLetter) error {
				mu.Lock()
				defer mu.Unlock()
				letters = append(letters, d)
				return nil
			}})
			m.untilCommitted(all(6))
			m.stop()
			require.Len(t, letters, 1)
			assert.Equal(t, "in/1 offset 3", letters[0].At.String())
			assert.Equal(t, c.topic, letters[0].Record.Topic)
			assert.ErrorIs(t, letters[0].Err, c.cause)
			assert.Len(t, w.found(output), partitions*6-1)
		})
	}
}

func TestFailedTransformIsRetriedByTheSupervisor(t *testing.T) {
	w := newWorld(t)
	w.write(6)
	var calls atomic.Int32
	m := w.join(spec{
		pipeline: []pipeline.Option{pipeline.WithMaxRestarts(2)},
		transform: spoil(func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
			switch calls.Add(1) {
			case 1:
				return []producer.Record{group.Copy(m, output)}, errors.New("the database is away")
			case 2:
				panic(string(m.Value))
			}
			return copyTo(output)(ctx, m)
		}),
	})
	m.untilCommitted(all(6))
	m.stop()
	status := m.status()
	assert.EqualValues(t, 2, status.Restarts)
	assert.ErrorContains(t, status.LastFailure, "offset 3: the transform panicked")
	var failure *pawl.Error
	require.ErrorAs(t, status.LastFailure, &failure)
	assert.Equal(t, input, failure.Topic)
	assert.EqualValues(t, 1, failure.Partition)
	assert.Empty(t, m.log.With(value(1, 3)), "a value reached the log")
	assert.Equal(t, values(0, 6), w.found(output), "a failed attempt drains too")
}
