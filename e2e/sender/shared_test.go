package sender

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestOneDeniedTopicEndsOnlyItsStream(t *testing.T) {
	for name, prefix := range map[string]string{"plain": "", "an interceptor renames topics": "tenant."} {
		t.Run(name, func(t *testing.T) {
			f := on(t, saramaEngine)
			f.createTopic(prefix+"good", 1, nil)
			f.createTopic(prefix+"denied", 1, nil)
			f.refuse(prefix+"denied", kerr.TopicAuthorizationFailed, 1000)
			c := onSend(func(m *sarama.ProducerMessage) { m.Topic = prefix + m.Topic }).client()
			good := f.newJob("good", 5000, func(i int) producer.Record { return numbered("good", i) }, c)
			denied := f.newJob("denied", 1, func(i int) producer.Record { return numbered("denied", i) }, c)
			good.before = func(_ context.Context, i int, _ *pipeline.Output) error {
				if i%10 == 0 {
					time.Sleep(time.Millisecond)
				}
				return nil
			}
			shared := pipeline.NewSharedSender(good.Dial)
			good.Dial, good.Shared, denied.Dial, denied.Shared = nil, shared, nil, shared
			p := f.newPipeline(good, denied)
			assert.Error(t, p.Run(f.ctx))
			assert.Equal(t, pipeline.StateFinished, p.Status()[0].State, "%v", p.Status()[0].LastFailure)
		})
	}
}
