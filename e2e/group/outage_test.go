package group

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
)

func TestCommitCountsOnlyWhenEveryPartitionIsConfirmed(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	w.begin()
	refusal := w.fail(kmsg.OffsetCommit, input, kerr.CoordinatorNotAvailable, 0, 1, 2)
	m := w.join(spec{pipeline: []pipeline.Option{pipeline.WithStoreTimeout(time.Second)}})
	m.untilLogged("cannot commit; retrying", 1) // for longer than one Confirm may take
	assert.NotContains(t, m.status().Position, "0=5")
	m.until("it showed as failing", func() bool { return errors.Is(m.status().LastFailure, pawl.ErrCheckpointFailed) })
	refusal.Remove()
	m.untilCommitted(all(5)) // with no new message to prompt it
	m.stop()
	assert.Equal(t, values(0, 5), w.found(output))
}

func TestRefusalsSurfaceWithTheirVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		key         kmsg.Key
		refusal     *kerr.Error
		code        pawl.Code
		disposition classify.Disposition
	}{
		"commit denied":   {kmsg.OffsetCommit, kerr.GroupAuthorizationFailed, pawl.CodeCheckpointFailed, classify.Fatal},
		"commit broken":   {kmsg.OffsetCommit, kerr.UnknownServerError, pawl.CodeCheckpointFailed, classify.Unknown},
		"commit for long": {kmsg.OffsetCommit, kerr.NotCoordinator, pawl.CodeCheckpointFailed, classify.Retriable},
		"fetch denied":    {kmsg.Fetch, kerr.TopicAuthorizationFailed, pawl.CodeSourceFailed, classify.Fatal},
		"fetch for long":  {kmsg.Fetch, kerr.KafkaStorageError, pawl.CodeSourceFailed, classify.Retriable},
		"join denied":     {kmsg.JoinGroup, kerr.GroupAuthorizationFailed, pawl.CodeSourceFailed, classify.Fatal},
		"join for long":   {kmsg.JoinGroup, kerr.CoordinatorLoadInProgress, pawl.CodeSourceFailed, classify.Retriable},
		"beat denied":     {kmsg.Heartbeat, kerr.GroupAuthorizationFailed, pawl.CodeSourceFailed, classify.Fatal},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write(5)
			w.begin()
			w.fail(c.key, "", c.refusal)
			outage := time.Hour
			if c.disposition == classify.Retriable {
				outage = 2 * time.Second
			}
			m := w.join(spec{source: []group.Option{group.WithOutageTimeout(outage)}})
			m.fails(c.code, "kafka_"+strconv.Itoa(int(c.refusal.Code)), c.disposition)
			assert.ErrorIs(t, m.err, sarama.KError(c.refusal.Code))
			if c.key != kmsg.Heartbeat && c.key != kmsg.Fetch {
				assert.Empty(t, m.status().Position)
			}
		})
	}
}

func TestMissingInput(t *testing.T) {
	w := newWorld(t, kfake.AllowAutoTopicCreation())
	m := w.join(spec{topics: []string{input, "misspelt"}, source: []group.Option{group.WithOutageTimeout(time.Millisecond)}})
	m.fails(pawl.CodeSourceFailed, "kafka_3", classify.Retriable)
	assert.ErrorContains(t, m.err, "misspelt")
	assert.Nil(t, w.TopicInfo("misspelt"))
}

func TestUnreachableInputFailsAtOnce(t *testing.T) {
	w := newWorld(t)
	w.Close()
	source, err := group.NewSource(w.addrs, groupID, []string{input}, copyTo(output), group.WithOutageTimeout(time.Hour))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	err = pipeline.Run(ctx, pipeline.Stream{ID: "copy", Source: source, Dial: mocks.NewCluster().Dial},
		pipeline.WithMaxRestarts(0), pipeline.WithLogger(new(testlog.Log).Logger()))
	assert.ErrorIs(t, err, pawl.ErrSourceFailed)
	assert.ErrorIs(t, err, sarama.ErrOutOfBrokers)
}

func TestCoordinatorAndLeadersMove(t *testing.T) {
	w := newWorld(t)
	m := w.join(spec{})
	for round := int64(1); round <= 3; round++ {
		w.write(20)
		for from := w.CoordinatorFor(groupID); w.CoordinatorFor(groupID) == from; {
			w.RehashCoordinators()
		}
		w.ShufflePartitionLeaders()
		m.untilCommitted(all(20 * round))
	}
	m.stop()
	assert.Len(t, w.found(output), partitions*60)
}

func TestBrokerRestartIsNoFailure(t *testing.T) {
	durable := []kfake.Opt{kfake.NumBrokers(1), kfake.DataDir(t.TempDir())}
	w := newWorld(t, durable...)
	w.write(5)
	m := w.join(spec{tune: func(c *sarama.Config) { c.Consumer.Group.Session.Timeout = 2 * time.Second }})
	m.untilCommitted(all(5))

	_, text, err := net.SplitHostPort(w.addrs[0])
	require.NoError(t, err)
	port, err := strconv.Atoi(text)
	require.NoError(t, err)
	w.Close()
	m.untilLogged("retrying", 1)
	m.until("it showed as failing", func() bool { return m.status().Failing })
	w.boot(append(durable, kfake.Ports(port))...)
	w.write(5)
	m.untilCommitted(all(10))
	m.until("it no longer showed as failing", func() bool { return !m.status().Failing })
	m.stop()
	assert.Len(t, w.found(output), partitions*10)
}

// silence leaves requests of one kind unanswered, and counts them.
func (w *world) silence(key kmsg.Key) *atomic.Int32 {
	var count atomic.Int32
	w.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		count.Add(1)
		return nil, nil, true
	})
	return &count
}

func TestStopDoesNotWaitForASilentBroker(t *testing.T) {
	forever := func(c *sarama.Config) { c.Net.ReadTimeout = time.Hour }
	t.Run("fetch", func(t *testing.T) {
		w := newWorld(t)
		w.write(5)
		m := w.join(spec{tune: forever, pipeline: onlyOnDrain})
		m.untilAccepted(partitions * 5)
		fetches := w.silence(kmsg.Fetch)
		m.until("a fetch hung", func() bool { return fetches.Load() > 0 })
		m.stop()
		assert.Equal(t, all(5), w.committed())
	})
	t.Run("choosing the start", func(t *testing.T) {
		w := newWorld(t)
		w.apart()
		lookups := w.silence(kmsg.ListOffsets)
		m := w.join(spec{tune: forever, pipeline: []pipeline.Option{pipeline.WithGracePeriod(time.Hour)}})
		m.until("a lookup hung", func() bool { return lookups.Load() > 0 })
		m.stop()
	})
	t.Run("join", func(t *testing.T) {
		w := newWorld(t)
		joins := w.silence(kmsg.JoinGroup)
		m := w.join(spec{tune: forever, pipeline: []pipeline.Option{pipeline.WithGracePeriod(100 * time.Millisecond)}})
		m.until("a join hung", func() bool { return joins.Load() > 0 })
		m.stop()
	})
}

func TestPortThatExpectsALoginIsNamed(t *testing.T) {
	w := newWorld(t)
	guarded, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "password"))
	require.NoError(t, err)
	defer guarded.Close()
	source, err := group.NewSource(guarded.ListenAddrs(), groupID, []string{input}, copyTo(output))
	require.NoError(t, err)
	var log testlog.Log
	err = pipeline.Run(t.Context(), pipeline.Stream{ID: "copy", Source: source, Dial: pipeline.Brokers(w.addrs, nil)},
		pipeline.WithLogger(log.Logger()), pipeline.WithMaxRestarts(0))
	assert.Equal(t, "sasl_required", classify.Classify(err).Code, err)
}
