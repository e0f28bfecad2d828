package sender

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/producer"
)

type onSend func(*sarama.ProducerMessage)

func (f onSend) OnSend(m *sarama.ProducerMessage) { f(m) }

func (f onSend) client() client {
	return client{sarama: func(cfg *sarama.Config) { cfg.Producer.Interceptors = []sarama.ProducerInterceptor{f} }}
}

func TestPipelineJudgesARecordAsItsInterceptorsLeaveIt(t *testing.T) {
	f := on(t, saramaEngine)
	const large = 2 << 20
	// The first record shrinks to fit, and the second grows too large.
	swap := onSend(func(m *sarama.ProducerMessage) {
		if m.Value.Length() == large {
			m.Value = sarama.StringEncoder("0")
		} else {
			m.Value = sarama.ByteEncoder(make([]byte, large))
		}
	})
	j := f.newJob("orders", 2, func(i int) producer.Record { return producer.Record{Topic: single, Value: make([]byte, large-i)} }, swap.client())
	j.keepDeadLetters()

	_, err := j.run()
	require.NoError(t, err)
	assert.Equal(t, []int{1}, f.missing(single, 2))
	require.Len(t, j.buried, 1)
	assert.Equal(t, int64(1), j.buried[0].At.Number)
}

func TestPanicInAnInterceptorBuriesNoRecord(t *testing.T) {
	f := on(t, saramaEngine)
	j := f.newJob("orders", 5, to(single), onSend(func(*sarama.ProducerMessage) { panic("a bug") }).client())
	j.keepDeadLetters()

	_, err := j.run()
	assert.ErrorContains(t, err, "an interceptor panicked")
	assert.Empty(t, j.buried)
	assert.Zero(t, j.stored())
}
