package saramaengine

import (
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/delivery/engine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRetriesOutlastTheDeliveryTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, 2 * time.Minute, 3 * time.Hour, 30 * 24 * time.Hour} {
		s := &engine.Settings{DeliveryTimeout: timeout}
		cfg, err := strengthen(sarama.NewConfig(), s)
		require.NoError(t, err)
		var waited time.Duration
		for _, pause := range resendPauses(timeout)[:cfg.Producer.Retry.Max] {
			assert.LessOrEqual(t, pause, max(250*time.Millisecond, waited/pauseShare), "a batch is soon sent again")
			waited += pause
		}
		assert.Less(t, cfg.Producer.Retry.Max, 500, "each costs memory for every partition")
		assert.Greater(t, waited, timeout)
	}
}

func TestOnlyDefaultNetworkTimeoutsAreShortened(t *testing.T) {
	theirs := sarama.NewConfig()
	theirs.Net.DialTimeout = time.Minute
	cfg, err := strengthen(theirs, &engine.Settings{DeliveryTimeout: 32 * time.Second})
	require.NoError(t, err)
	assert.Equal(t, time.Minute, cfg.Net.DialTimeout)
	assert.Equal(t, 4*time.Second, cfg.Net.ReadTimeout)
	assert.Equal(t, 3*time.Second, cfg.Producer.Timeout, "the broker must give up before we do")
}

func TestStrengthenRefusesWhatItCannotMend(t *testing.T) {
	for named, spoil := range map[string]func(*sarama.Config){
		"Transaction.ID":       func(cfg *sarama.Config) { cfg.Producer.Transaction.ID = "mine" },
		"WithoutIdempotence":   func(cfg *sarama.Config) { cfg.Version = sarama.V0_10_2_0 },
		"Net.Proxy.Dialer":     func(cfg *sarama.Config) { cfg.Net.Proxy.Enable = true },
		"Flush.Frequency":      func(cfg *sarama.Config) { cfg.Producer.Flush.Frequency = time.Hour },
		"Producer.Partitioner": func(cfg *sarama.Config) { cfg.Producer.Partitioner = nil },
	} {
		cfg := sarama.NewConfig()
		spoil(cfg)
		_, err := strengthen(cfg, &engine.Settings{DeliveryTimeout: time.Minute})
		assert.ErrorContains(t, err, named)
	}
}

func TestOneLineKeepsEachCauseOnce(t *testing.T) {
	refused, silent := errors.New("login refused"), errors.New("no answer")
	err := oneLine(sarama.Wrap(sarama.ErrOutOfBrokers, refused, silent, refused, silent))
	assert.EqualError(t, err, sarama.ErrOutOfBrokers.Error()+": login refused; no answer")
	assert.ErrorIs(t, err, sarama.ErrOutOfBrokers)
	assert.ErrorIs(t, err, silent)
}
