package group

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
)

func TestNewestIsChosenOnce(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	s := spec{source: []group.Option{group.WithStart(group.Newest)}, pipeline: onlyOnDrain}
	denied := w.fail(kmsg.Produce, output, kerr.TopicAuthorizationFailed)
	m := w.join(s)
	m.untilCommitted(all(5))
	w.write(5)
	m.fails(pawl.CodeProduceDataFailed, "kafka_29", classify.Fatal)

	denied.Remove()
	m = w.join(s)
	m.untilAccepted(partitions * 5)
	m.stop()
	w.foundAfterAFence(output, values(5, 10))
}

func TestOldestIsChosenOnce(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	denied := w.fail(kmsg.Produce, output, kerr.TopicAuthorizationFailed)
	w.join(spec{pipeline: onlyOnDrain}).fails(pawl.CodeProduceDataFailed, "kafka_29", classify.Fatal)
	denied.Remove()
	require.NoError(t, w.DeleteRecords(input, 1, 3))
	w.join(spec{}).fails(pawl.CodeSourceFailed, "kafka_1", classify.Fatal)
}

func TestNewestKeepsAnOpenTransactionWhole(t *testing.T) {
	w := newWorld(t)
	w.write(2)
	writer := w.client(kgo.TransactionalID("writer"))
	write := func(text string) {
		require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: input, Value: []byte(text)}).FirstErr())
	}
	require.NoError(t, writer.BeginTransaction())
	write("debit")
	m := w.join(spec{source: []group.Option{group.WithStart(group.Newest)}})
	m.untilCommitted(all(2))
	write("credit")
	require.NoError(t, writer.EndTransaction(t.Context(), kgo.TryCommit))
	m.untilCommitted([...]int64{5, 2, 2, 2})
	m.stop()
	assert.Equal(t, map[string]int{"debit": 1, "credit": 1}, w.found(output))
}

func TestNothingIsReadUntilTheStartIsCommitted(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.NotCoordinator} {
		t.Run(code.Message, func(t *testing.T) {
			w := newWorld(t)
			w.write(2)
			refusal := w.fail(kmsg.OffsetCommit, input, code)
			m := w.join(spec{})
			m.untilLogged("joined the group", 2)
			assert.Zero(t, m.status().Sender.Accepted)
			refusal.Remove()
			m.untilCommitted(all(2))
			m.stop()
		})
	}
}

func TestRebalanceWhileChoosingTheStart(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	held := make(chan struct{})
	w.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		close(held)
		return nil, nil, true // once, with no answer
	})
	s := spec{source: []group.Option{group.WithStart(group.Newest)}}
	first := w.join(s)
	select {
	case <-held:
	case <-first.done:
	}
	second := w.join(s)
	first.untilCommitted(all(5))
	first.stop()
	second.stop()
}

// firstConnection is a dialer whose first connection can go silent.
type firstConnection struct {
	net.Conn
	made, silent atomic.Bool
}

func (c *firstConnection) Dial(network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(context.Background(), network, address)
	if err != nil || c.made.Swap(true) {
		return conn, err
	}
	c.Conn = conn
	return c, nil
}

func (c *firstConnection) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// The leaders' client takes turns between its connection to the seed, which is a member's first, and the
// one on which the lookup hangs. Both are silent here, so a join that used that client would hang too.
func TestSilentLeaderDoesNotHoldUpARebalanceWhileChoosingTheStart(t *testing.T) {
	w := newWorld(t, kfake.NumBrokers(1))
	lookups, seed := w.silence(kmsg.ListOffsets), new(firstConnection)
	forever := func(c *sarama.Config) {
		c.Net.ReadTimeout, c.Consumer.Group.Rebalance.Timeout, c.Consumer.Group.Session.Timeout = time.Hour, time.Hour, 4*time.Minute
	}
	first := w.join(spec{tune: func(c *sarama.Config) {
		forever(c)
		c.Net.Proxy.Enable, c.Net.Proxy.Dialer = true, seed
	}})
	first.until("a lookup hung", func() bool { return lookups.Load() > 0 })
	seed.silent.Store(true)
	second := w.join(spec{tune: forever})
	second.untilLogged("joined the group", 1)
	second.cancel()
	first.stop()
	second.stop()
}

func TestOffsetOutOfRange(t *testing.T) {
	// behind returns a group at offset 2, in partitions that hold 6 to 9.
	behind := func(t *testing.T) *world {
		w := newWorld(t)
		w.write(2)
		m := w.join(spec{transform: copyTo(spare)})
		m.untilCommitted(all(2))
		m.stop()
		w.write(8)
		for p := range int32(partitions) {
			require.NoError(t, w.DeleteRecords(input, p, 6))
		}
		return w
	}
	t.Run("stops", func(t *testing.T) {
		w := behind(t)
		m := w.join(spec{})
		m.fails(pawl.CodeSourceFailed, "kafka_1", classify.Fatal)
		assert.ErrorIs(t, m.err, sarama.ErrOffsetOutOfRange)
		assert.Equal(t, input, m.failure.Topic)
		assert.Equal(t, all(2), w.committed())
		assert.Empty(t, w.found(output))
	})
	for name, c := range map[string]struct {
		to    group.Edge
		first int64
	}{"oldest": {group.Oldest, 6}, "newest": {group.Newest, 10}} {
		t.Run(name, func(t *testing.T) {
			w := behind(t)
			m := w.join(spec{source: []group.Option{group.WithReset(c.to)}})
			m.untilCommitted(all(10))
			w.write(2)
			m.untilCommitted(all(12))
			m.stop()
			assert.Equal(t, values(c.first, 12), w.found(output))
			assert.Len(t, m.log.With("reset an offset"), partitions)
		})
	}
}

func TestOffsetFallsOutOfRangeWhileRunning(t *testing.T) {
	overtake := func(t *testing.T, opts ...group.Option) *member {
		w := newWorld(t)
		w.write(2)
		m := w.join(spec{source: opts})
		m.untilCommitted(all(2))
		blind := w.fail(kmsg.Fetch, input, kerr.NotLeaderForPartition)
		m.until("no fetch was left waiting", func() bool { return blind.Hits() > 2*partitions })
		w.write(8)
		require.NoError(t, w.DeleteRecords(input, 1, 6))
		blind.Remove()
		return m
	}
	t.Run("stops", func(t *testing.T) {
		m := overtake(t)
		m.fails(pawl.CodeSourceFailed, "kafka_1", classify.Fatal)
		assert.EqualValues(t, 1, m.failure.Partition)
		assert.EqualValues(t, 2, m.committed()[1])
	})
	t.Run("resets", func(t *testing.T) {
		m := overtake(t, group.WithReset(group.Oldest))
		m.untilCommitted(all(10))
		m.stop()
		assert.Len(t, m.found(output), partitions*10-4)
	})
}

func TestInputIsReadCommitted(t *testing.T) {
	w := newWorld(t)
	writer := w.client(kgo.TransactionalID("writer"))
	begin := func(text string) {
		require.NoError(t, writer.BeginTransaction())
		require.NoError(t, writer.ProduceSync(t.Context(), &kgo.Record{Topic: input, Value: []byte(text)}).FirstErr())
	}
	end := func(how kgo.TransactionEndTry) { require.NoError(t, writer.EndTransaction(t.Context(), how)) }
	begin("aborted first")
	end(kgo.TryAbort)
	begin("committed")
	end(kgo.TryCommit)
	begin("aborted last")
	end(kgo.TryAbort)
	begin("open")

	m := w.join(spec{})
	m.untilCommitted([partitions]int64{6}) // past the markers, and up to the open transaction
	assert.Equal(t, map[string]int{"committed": 1}, w.found(output))
	end(kgo.TryCommit)
	m.untilCommitted([partitions]int64{8})
	m.stop()
	assert.Equal(t, map[string]int{"committed": 1, "open": 1}, w.found(output))
}
