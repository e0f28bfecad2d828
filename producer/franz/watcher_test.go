package franz

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/internal/connections/kafkaconn"
	"github.com/pawl/pawl/internal/delivery/engine"
)

// troubles is a sink that keeps what belongs to no record.
type troubles struct {
	engine.Sink
	broken, retrying []error
}

func (s *troubles) Broken(_ string, _ int32, err error) { s.broken = append(s.broken, err) }
func (s *troubles) Retrying(err error)                  { s.retrying = append(s.retrying, err) }

func runningWatcher(t *testing.T) (*watcher, *troubles) {
	sink := new(troubles)
	w := newWatcher(t.Context(), new(engine.Settings), sink)
	w.start(nil)
	return w, sink
}

func TestFatalCauseDuringTheStartFailsDialAndLatchesNothing(t *testing.T) {
	sink := new(troubles)
	w := newWatcher(t.Context(), new(engine.Settings), sink)
	w.note("", -1, kerr.SaslAuthenticationFailed)
	w.start(nil)
	w.note("", -1, kerr.SaslAuthenticationFailed)
	assert.ErrorIs(t, <-w.started, kerr.SaslAuthenticationFailed)
	assert.Empty(t, sink.broken)
}

func TestOnlyAnUnbrokenAbsenceMakesATopicMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, sink := runningWatcher(t)
		miss := func(d time.Duration) {
			for range d / time.Second {
				w.note("orders", -1, kerr.UnknownTopicOrPartition)
				time.Sleep(time.Second)
			}
		}
		miss(kafkaconn.MissingTopicTimeout)
		w.note("orders", -1, kerr.LeaderNotAvailable) // it exists
		miss(kafkaconn.MissingTopicTimeout)
		time.Sleep(time.Minute) // it served records
		miss(kafkaconn.MissingTopicTimeout)
		require.Empty(t, sink.broken)

		miss(time.Second)
		require.Len(t, sink.broken, 1)
		assert.ErrorIs(t, sink.broken[0], kerr.UnknownTopicOrPartition)
	})
}

func TestRetryIsFoundAmongOtherResults(t *testing.T) {
	retry := "{retrying@-1,4(" + kerr.NotEnoughReplicas.Error() + ")}"
	for _, summary := range []string{
		"my.orders-2[12" + retry + "]",
		"other[0{5=>9}], my.orders-2[1{5=>9}, 3{skipped@7}, 12" + retry + ", 4{0=>1}]",
	} {
		err := retryIn(summary)
		assert.ErrorIs(t, err, kerr.NotEnoughReplicas)
		assert.ErrorContains(t, err, `topic "my.orders-2" partition 12`)
	}
	for _, summary := range []string{"", "orders[0{5=>9}]", "retrying@", "orders[0{retrying@-1,4(NO_SUCH_CODE: no)}]"} {
		assert.NoError(t, retryIn(summary))
	}
}

func TestDebugLogIsReadOnlyAfterTrouble(t *testing.T) {
	w, sink := runningWatcher(t)
	l := &logReader{watcher: w}
	assert.Equal(t, kgo.LogLevelInfo, l.Level())
	l.Log(kgo.LogLevelInfo, "metadata update triggered", "why")
	for range attentionSpan {
		require.Equal(t, kgo.LogLevelDebug, l.Level())
		l.Log(kgo.LogLevelDebug, logProduceResponse, "to", "orders[0{5=>9}]")
	}
	assert.Equal(t, kgo.LogLevelInfo, l.Level())
	assert.Empty(t, sink.retrying)
}
