package franz

import (
	"context"
	"errors"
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
	"github.com/pawl/pawl/internal/delivery/engine"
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
		"TransactionalID":           {kgo.TransactionalID("mine")},
		"ManualFlushing":            {kgo.ManualFlushing()},
		"DefaultProduceTopicAlways": {kgo.DefaultProduceTopic("other"), kgo.DefaultProduceTopicAlways()},
		"WithoutIdempotence":        {kgo.DisableIdempotentWrite()},
		"RecordPartitioner":         {kgo.RecordPartitioner(nil)},
		"ConsumeTopics":             {kgo.ConsumeTopics("orders")},
		"ConsumePartitions":         {kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset()}})},
		"ConsumerGroup":             {kgo.ConsumerGroup("mine")},
		"ShareGroup":                {kgo.ShareGroup("mine")},
		"MaxVersions":               {kgo.MaxVersions(kversion.V0_10_2())},
		"nil":                       {nil},
		"max record batch bytes":    {kgo.ProducerBatchMaxBytes(1)}, // franz-go's own refusal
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

func resolved(t *testing.T, opts ...kgo.Opt) *config {
	cfg, err := resolve(strengthen(nowhere, opts, &engine.Settings{DeliveryTimeout: 2 * time.Minute}))
	require.NoError(t, err)
	return cfg
}

func TestDefaultsGiveWayToTheCaller(t *testing.T) {
	assert.Equal(t, time.Millisecond, setting[time.Duration](resolved(t), kgo.ProducerLinger))
	assert.Equal(t, 10*time.Second, setting[time.Duration](resolved(t), kgo.RequestTimeoutOverhead))

	cfg := resolved(t, kgo.ProducerLinger(time.Second), kgo.RequestTimeoutOverhead(time.Minute))
	assert.Equal(t, time.Second, setting[time.Duration](cfg, kgo.ProducerLinger))
	assert.Equal(t, time.Minute, setting[time.Duration](cfg, kgo.RequestTimeoutOverhead))
}

func TestTheLowerLimitIsNamed(t *testing.T) {
	assert.Equal(t, engine.Traits{
		MaxRecordBytes: 1048535, LimitName: "kgo.ProducerBatchMaxBytes", Owned: true, Paced: true, Linger: time.Millisecond,
	}, resolved(t).traits())
	assert.Equal(t, "kgo.BrokerMaxWriteBytes", resolved(t, kgo.ProducerBatchMaxBytes(4096), kgo.BrokerMaxWriteBytes(4096)).traits().LimitName)
}

func TestResolveLetsTheCallersPanicThrough(t *testing.T) {
	assert.PanicsWithValue(t, "theirs", func() {
		_, _ = resolve([]kgo.Opt{kgo.ProducerBatchMaxBytesFn(func(string) int32 { panic("theirs") })})
	})
}
