package group

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func TestConfigIsStrengthenedOnACopy(t *testing.T) {
	theirs := sarama.NewConfig()
	theirs.Consumer.Retry.Backoff = time.Minute
	s, err := newSettings([]Option{WithConfig(theirs)})
	require.NoError(t, err)
	assert.False(t, s.cfg.Consumer.Offsets.AutoCommit.Enable)
	assert.Equal(t, time.Minute, s.cfg.Consumer.Retry.Backoff)
	assert.True(t, theirs.Consumer.Offsets.AutoCommit.Enable)
	assert.Less(t, s.drainTimeout(), theirs.Consumer.Group.Rebalance.Timeout)
}

// A member that rejoins a settled group keeps its generation, so the broker would
// accept the position of its earlier session.
func TestOnlyTheLatestSessionCommits(t *testing.T) {
	now := membership{session: 2, generation: 7, memberID: "m"}
	s, m := &source{}, &member{}
	m.latest.Store(&session{member: m, membership: now})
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
	var response sarama.OffsetCommitResponse
	response.AddError("a", 0, sarama.ErrNoError)
	response.AddError("a", 1, sarama.ErrNoError)
	assert.ErrorIs(t, commitError(&response, offsets), sarama.ErrIncompleteResponse)
	response.AddError("b", 0, sarama.ErrNoError)
	assert.NoError(t, commitError(&response, offsets))
	response.AddError("a", 1, sarama.ErrRequestTimedOut)
	assert.ErrorIs(t, commitError(&response, offsets), sarama.ErrRequestTimedOut)
	response.AddError("b", 0, sarama.ErrTopicAuthorizationFailed)
	assert.ErrorIs(t, commitError(&response, offsets), sarama.ErrTopicAuthorizationFailed)
}

func TestCopyOfAMessageWithoutATimestamp(t *testing.T) {
	// sarama reads -1 as the zero time, and adds each record's delta to it.
	assert.Zero(t, Copy(&sarama.ConsumerMessage{Timestamp: time.Time{}.Add(time.Millisecond)}, "out").Timestamp)
	assert.Equal(t, time.Unix(0, 0), Copy(&sarama.ConsumerMessage{Timestamp: time.Unix(0, 0)}, "out").Timestamp)
}

func TestEachClientGetsCurrentCredentialsAndNoOtherChange(t *testing.T) {
	password := ""
	settings, err := newSettings([]Option{WithCredentials(func(cfg *sarama.Config) {
		cfg.Net.SASL.Password, cfg.Consumer.Offsets.AutoCommit.Enable = password, true
	})})
	require.NoError(t, err)
	s := &source{settings: settings, brokers: someBrokers}
	for _, password = range []string{"old", "new"} {
		c, err := s.newClient(t.Context())
		require.NoError(t, err)
		assert.Equal(t, password, c.Config().Net.SASL.Password)
		assert.False(t, c.Config().Consumer.Offsets.AutoCommit.Enable)
		c.close()
	}
}
