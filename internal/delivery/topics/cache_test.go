package topics_test

import (
	"context"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/topics"
)

const patience = 3 * time.Second

// brokers describe every topic in the same way, after a delay.
type brokers struct {
	mu       sync.Mutex
	answer   topics.Description
	delay    time.Duration
	lookups  int
	warnings []string
}

func (b *brokers) set(answer topics.Description) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answer = answer
}

func (b *brokers) cache(t *testing.T) *topics.Cache {
	c := topics.Start(t.Context(), func(ctx context.Context, names []string) (map[string]topics.Description, error) {
		select {
		case <-time.After(b.delay):
		case <-ctx.Done():
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.lookups++
		described := map[string]topics.Description{}
		for _, name := range names {
			described[name] = b.answer
		}
		return described, nil
	}, patience, func(_, weakness string) { b.warnings = append(b.warnings, weakness) })
	t.Cleanup(c.Wait)
	return c
}

func limited(bytes, minInSync string) topics.Description {
	return topics.Description{Replicas: 3, Configs: map[string]string{"max.message.bytes": bytes, "min.insync.replicas": minInSync}}
}

func TestSettingsFollowTheTopicAndOutlastAFailedLookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{answer: limited("2000", "1")}
		c := b.cache(t)
		require.Equal(t, 2000, c.Recent(t.Context(), "t", time.Second).MaxMessageBytes)

		b.set(topics.Description{Err: io.EOF})
		time.Sleep(time.Hour)
		assert.Error(t, c.Recent(t.Context(), "t", time.Second).Err)
		assert.Equal(t, 2000, c.Known("t").MaxMessageBytes)
		assert.Equal(t, "min.insync.replicas is 1", c.Known("t").Weakness)

		b.set(limited("9000", "2"))
		time.Sleep(6 * time.Minute)
		assert.Equal(t, 9000, c.Known("t").MaxMessageBytes)
		assert.Empty(t, c.Known("t").Weakness)
		assert.Equal(t, []string{"min.insync.replicas is 1"}, b.warnings)
	})
}

func TestSilentBrokersCostOneWaitInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := (&brokers{delay: time.Minute}).cache(t), time.Now()
		for range 100 {
			assert.Nil(t, c.Recent(t.Context(), "t", time.Second))
		}
		assert.Equal(t, patience, time.Since(start))
	})
}

func TestDenialIsNotRetriedSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{answer: topics.Description{Replicas: 1, Err: sarama.ErrTopicAuthorizationFailed}}
		c := b.cache(t)
		assert.True(t, c.Recent(t.Context(), "t", time.Second).Denied())
		time.Sleep(4 * time.Minute)
		assert.Equal(t, "it has one replica", c.Known("t").Weakness)
		b.mu.Lock()
		defer b.mu.Unlock()
		assert.Equal(t, 1, b.lookups)
	})
}

func TestTopicIsMissingOnlyAfterTheBrokersHaveSaidSoForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &brokers{answer: topics.Description{Err: io.EOF}}
		c := b.cache(t)
		require.Error(t, c.Recent(t.Context(), "t", 0).Err)
		time.Sleep(time.Minute)

		b.set(topics.Description{Err: sarama.ErrUnknownTopicOrPartition}) // as from a broker that has just started
		assert.NoError(t, c.Recent(t.Context(), "t", 0).Missing)
		time.Sleep(11 * time.Second)
		assert.ErrorIs(t, c.Recent(t.Context(), "t", 0).Missing, sarama.ErrUnknownTopicOrPartition)
	})
}
