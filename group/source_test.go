package group

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// The tests that need a broker are in e2e/group.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func drop(context.Context, *sarama.ConsumerMessage) ([]producer.Record, error) { return nil, nil }

var someBrokers, someTopics = []string{"127.0.0.1:9092"}, []string{"orders"}

func TestNewSourceNamesWhatItRefuses(t *testing.T) {
	refused := func(want string, brokers []string, group string, topics []string, transform Transform, opts ...Option) {
		_, err := NewSource(brokers, group, topics, transform, opts...)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition, want)
	}
	refused("no broker", nil, "g", someTopics, drop)
	refused("not host:port", []string{"localhost"}, "g", someTopics, drop)
	refused("no name", someBrokers, "", someTopics, drop)
	refused("no topic", someBrokers, "g", nil, drop)
	refused(`topic ""`, someBrokers, "g", []string{""}, drop)
	refused(`topic "a,b"`, someBrokers, "g", []string{"a,b"}, drop)
	refused("transform", someBrokers, "g", someTopics, nil)

	config := func(change func(*sarama.Config)) Option {
		cfg := sarama.NewConfig()
		change(cfg)
		return WithConfig(cfg)
	}
	cooperative := sarama.NewBalanceStrategyCooperativeSticky()
	for _, c := range []struct {
		want string
		opt  Option
	}{
		{"WithLogger", WithLogger(nil)},
		{"WithStart", WithStart(0)},
		{"WithReset", WithReset(0)},
		{"WithOutageTimeout", WithOutageTimeout(0)},
		{"Consumer.Fetch.Max", config(func(c *sarama.Config) { c.Consumer.Fetch.Max = 1 << 20 })},
		{"Net.Proxy.Dialer", config(func(c *sarama.Config) { c.Net.Proxy.Enable = true })},
		{"ReadCommitted requires", config(func(c *sarama.Config) { c.Version = sarama.V0_10_2_0 })},
		{"must not be empty", config(func(c *sarama.Config) { c.Consumer.Group.Rebalance.GroupStrategies[0] = nil })},
		{`"cooperative-sticky"`, config(func(c *sarama.Config) { c.Consumer.Group.Rebalance.GroupStrategies[0] = cooperative })},
		{`"cooperative-sticky"`, config(func(c *sarama.Config) { c.Consumer.Group.Rebalance.Strategy = cooperative })}, //nolint:staticcheck // still obeyed
	} {
		refused(c.want, someBrokers, "g", someTopics, drop, c.opt)
	}
}

func TestConfigIsChangedOnACopy(t *testing.T) {
	theirs := sarama.NewConfig()
	s := &settings{brokers: someBrokers, group: "g", givenTopics: someTopics, transform: drop}
	require.NoError(t, s.apply([]Option{WithConfig(theirs)}))
	assert.Equal(t, sarama.ReadCommitted, s.cfg.Consumer.IsolationLevel)
	assert.Equal(t, sarama.ReadUncommitted, theirs.Consumer.IsolationLevel)
	assert.Less(t, s.drainTimeout(), theirs.Consumer.Group.Rebalance.Timeout)
}

// A member that rejoins a settled group keeps its generation, so the broker would
// accept the position of its earlier session.
func TestOnlyTheLatestSessionCommits(t *testing.T) {
	now := membership{session: 2, generation: 7, memberID: "m"}
	s, m := &source{}, &member{}
	m.latest.Store(&session{member: m, assignment: assignment{membership: now}})
	earlier := position{now, []offset{{partition{"orders", 0}, 5}}}
	earlier.session--
	assert.ErrorIs(t, s.confirm(t.Context(), earlier.String()), pipeline.ErrSkipPosition)
	s.current.Store(m)
	assert.ErrorIs(t, s.confirm(t.Context(), earlier.String()), pipeline.ErrSkipPosition)
}

func TestASourceIsOneMember(t *testing.T) {
	var s source
	s.busy.Store(true)
	assert.ErrorContains(t, s.read(t.Context(), "", nil), "call NewSource for each")
}

func TestCommitNeedsAnAnswerForEveryPartition(t *testing.T) {
	offsets := []offset{{partition{"a", 0}, 1}, {partition{"a", 1}, 1}, {partition{"b", 0}, 1}}
	answer := func(codes ...sarama.KError) error {
		var response kmsg.OffsetCommitResponse
		for i, code := range codes {
			response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{
				Topic: offsets[i].topic, Partitions: []kmsg.OffsetCommitResponseTopicPartition{{Partition: offsets[i].number, ErrorCode: int16(code)}},
			})
		}
		return commitError(&response, offsets)
	}
	assert.ErrorIs(t, answer(0, 0), sarama.ErrIncompleteResponse)
	assert.NoError(t, answer(0, 0, 0))
	assert.ErrorIs(t, answer(0, sarama.ErrRequestTimedOut, 0), sarama.ErrRequestTimedOut)
	assert.ErrorIs(t, answer(0, sarama.ErrRequestTimedOut, sarama.ErrTopicAuthorizationFailed), sarama.ErrTopicAuthorizationFailed)
}

func TestCopyOfAMessageWithoutATimestamp(t *testing.T) {
	// sarama reads -1 as the zero time, and adds each record's delta to it.
	assert.Zero(t, Copy(&sarama.ConsumerMessage{Timestamp: time.Time{}.Add(time.Millisecond)}, "out").Timestamp)
	assert.Equal(t, time.Unix(0, 0), Copy(&sarama.ConsumerMessage{Timestamp: time.Unix(0, 0)}, "out").Timestamp)
}

func TestEachConnectionGetsCurrentCredentialsAndNoOtherChange(t *testing.T) {
	password := ""
	s := &settings{cfg: sarama.NewConfig(), credentials: func(cfg *sarama.Config) { cfg.Net.SASL.Password, cfg.ClientID = password, "other" }}
	for _, password = range []string{"old", "new"} {
		cfg, _, err := s.tether(t.Context())
		require.NoError(t, err)
		assert.Equal(t, password, cfg.Net.SASL.Password)
		assert.Equal(t, s.cfg.ClientID, cfg.ClientID)
	}
}
