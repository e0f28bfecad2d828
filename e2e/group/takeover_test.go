package group

import (
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
)

func static(c *sarama.Config) { c.Consumer.Group.InstanceId = "host-1" }

func TestStaticLeaderReadsATopicThatWasAddedWhileItWasAway(t *testing.T) {
	w := newWorld(t)
	m := w.join(spec{tune: static, topics: []string{spare}})
	m.untilLogged("joined the group", 1)
	m.stop()
	w.write(1)
	m = w.join(spec{tune: static, topics: []string{input, spare}})
	m.untilCommitted(all(1))
	m.stop()
}

func TestStaticMemberWritesNothingOnceItIsFenced(t *testing.T) {
	w := newWorld(t)
	stall := w.stall(output)
	w.write(1)
	m := w.join(spec{tune: static})
	m.untilAccepted(partitions)
	fenced := w.fail(kmsg.Heartbeat, "", kerr.FencedInstanceID)
	assert.Eventually(t, func() bool { return fenced.Hits() > 0 }, patience, retry)
	time.Sleep(time.Second) // for a request that was under way
	stall.Remove()
	require.ErrorIs(t, m.wait(), sarama.ErrFencedInstancedId) // from the source or the sender, whichever is first
	assert.Equal(t, classify.Fatal, classify.Classify(m.err).Disposition)
	assert.Empty(t, w.found(output))
}

func TestRebalanceTimeoutCountsFromTheLastAcceptedHeartbeat(t *testing.T) {
	const timeout = 4 * time.Second
	w := newWorld(t)
	stall := w.stall(output)
	w.write(1)
	m := w.join(spec{tune: func(c *sarama.Config) { c.Consumer.Group.Rebalance.Timeout = timeout }})
	m.untilAccepted(partitions)
	began := time.Now()
	w.ControlKey(kmsg.Heartbeat.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		w.KeepControl()
		response := r.ResponseKind().(*kmsg.HeartbeatResponse)
		if response.ErrorCode = kerr.RebalanceInProgress.Code; time.Since(began) < timeout*2/3 {
			response.ErrorCode = kerr.RequestTimedOut.Code
		}
		return response, nil, true
	})
	time.Sleep(timeout + time.Second)
	stall.Remove()
	m.fails(pawl.CodeProduceDataFailed, "partitions_lost", classify.Retriable)
	assert.Empty(t, w.found(output))
}
