package producer

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/topics"
)

func TestNoRecordIsOrdinaryThatTheFullChecksRefuse(t *testing.T) {
	described := map[string]topics.Description{
		"tight":     {Configs: map[string]string{"max.message.bytes": "200"}},
		"wide":      {Configs: map[string]string{"max.message.bytes": "1000"}},
		"compacted": {Configs: map[string]string{"max.message.bytes": "1000", "cleanup.policy": "compact"}},
		"unknown":   {},
	}
	cache := topics.Start(t.Context(), func(context.Context, []string) (map[string]topics.Description, error) {
		return described, nil
	}, time.Minute, func(string, string) {})
	t.Cleanup(cache.Wait)

	rng, names := rand.New(rand.NewPCG(1, 2)), []string{"tight", "wide", "compacted", "unknown", "not legal", ""}
	ordinary := 0
	for range 5000 {
		s := &Sender{settings: &engine.Settings{}, traits: engine.Traits{MaxRecordBytes: 300, NoHeaders: rng.IntN(8) == 0}}
		s.settings.Destination.Topics = cache
		s.settings.Destination.ClientError = func(int16) error { return assert.AnError }
		r := Record{
			Topic: names[rng.IntN(len(names))], Key: [][]byte{nil, {}}[rng.IntN(2)], Value: make([]byte, rng.IntN(320)),
			Headers: make([]Header, rng.IntN(2)), Timestamp: []time.Time{{}, {}, time.Unix(-1, 0)}[rng.IntN(3)],
		}
		refused := s.check(&r)
		if refused == nil {
			refused = s.checkForTopic(t.Context(), &r)
		}
		if s.isOrdinary(&r) {
			ordinary++
			require.Nil(t, refused)
		}
	}
	require.Greater(t, ordinary, 100)
}
