package franz

import (
	"context"
	"errors"
	"iter"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
	"go.uber.org/goleak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// nowhere is never dialled.
var nowhere = []string{"127.0.0.1:0"}

func TestDialRefusesOptionsByName(t *testing.T) {
	noDial := kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
		t.Error("dialled with options that should have been refused")
		return nil, errors.ErrUnsupported
	})
	for named, opts := range map[string][]kgo.Opt{
		"TransactionalID":               {kgo.TransactionalID("mine")},
		"ManualFlushing":                {kgo.ManualFlushing()},
		"DefaultProduceTopicAlways":     {kgo.DefaultProduceTopic("other"), kgo.DefaultProduceTopicAlways()},
		"WithoutIdempotence":            {kgo.DisableIdempotentWrite()},
		"RecordPartitioner":             {kgo.RecordPartitioner(nil)},
		"ConsumeTopics":                 {kgo.ConsumeTopics("orders")},
		"ConsumePartitions":             {kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset()}})},
		"ConsumerGroup":                 {kgo.ConsumerGroup("mine")},
		"ShareGroup":                    {kgo.ShareGroup("mine")},
		"MaxVersions":                   {kgo.MaxVersions(kversion.V0_10_2())},
		"RackAwarePartitioning":         {kgo.Rack("a"), kgo.RackAwarePartitioning()},
		"StreamingCompression":          {kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.StreamingCompression()},
		"HookProduceRecordPartitioned":  {kgo.WithHooks(partitionedHook{})},
		"ProducerOnDataLossDetected":    {kgo.ProducerOnDataLossDetected(func(string, int32) {})},
		"DefaultProduceTopic must":      {kgo.DefaultProduceTopic("other")},
		"UserMetricsFn":                 {kgo.UserMetricsFn(func() iter.Seq[kgo.Metric] { return nil })},
		"both Dialer and DialTLSConfig": {kgo.DialTLS()},
		"nil":                           {nil},
		"max record batch bytes":        {kgo.ProducerBatchMaxBytes(1)}, // franz-go's own refusal
	} {
		t.Run(named, func(t *testing.T) {
			s, err := Dial(t.Context(), nowhere, append(opts, noDial))
			assert.Nil(t, s)
			assert.ErrorIs(t, err, pawl.ErrProduceDataFailed)
			assert.ErrorContains(t, err, named)
			assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)
		})
	}
}

func opened(t *testing.T, opts ...kgo.Opt) (*kgo.Client, transport.Limits) {
	tr, err := open(nowhere, opts, transport.Env{Life: t.Context(), DeliveryTimeout: 2 * time.Minute})
	require.NoError(t, err)
	t.Cleanup(tr.Close)
	c, _ := tr.Client.(*client)
	return c.kgo, tr.Limits
}

func TestDefaultsGiveWayToTheCaller(t *testing.T) {
	c, limits := opened(t)
	assert.Equal(t, time.Millisecond, limits.Batching.Linger)
	assert.Equal(t, 10*time.Second, setting[time.Duration](c, kgo.RequestTimeoutOverhead))

	c, limits = opened(t, kgo.ProducerLinger(time.Second), kgo.RequestTimeoutOverhead(time.Minute))
	assert.Equal(t, time.Second, limits.Batching.Linger)
	assert.Equal(t, time.Minute, setting[time.Duration](c, kgo.RequestTimeoutOverhead))
}

func TestTheLowerLimitIsNamed(t *testing.T) {
	_, limits := opened(t)
	assert.Equal(t, 1048535, limits.RecordBytes)
	assert.Equal(t, "kgo.ProducerBatchMaxBytes", limits.LimitName)
	_, limits = opened(t, kgo.ProducerBatchMaxBytes(4096), kgo.BrokerMaxWriteBytes(4096))
	assert.Equal(t, "kgo.BrokerMaxWriteBytes", limits.LimitName)
}

type partitionedHook struct{}

func (partitionedHook) OnProduceRecordPartitioned(*kgo.Record, int32) {}
