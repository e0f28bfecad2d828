package sender

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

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

func TestTopicOfUnknownDurabilityDoesNotHoldASharedSenderBack(t *testing.T) {
	f := on(t, franzEngine)
	for _, name := range []string{"good", "unread"} {
		f.createTopic(name, 1, map[string]string{"min.insync.replicas": "2"})
	}
	good := f.newJob("good", 1000, func(i int) producer.Record { return numbered("good", i) }, client{}, producer.WithDurableTopicsOnly())
	unread := f.newJob("unread", 1, func(i int) producer.Record { return numbered("unread", i) }, client{})
	failing := make(chan struct{})
	good.before = func(_ context.Context, i int, _ *pipeline.Output) error {
		if i == 1 { // its own topic's settings are known by now
			failures := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.UnknownServerError, Count: -1})
			close(failing)
			f.eventually("the other stream waits for its topic", func() bool { return failures.Hits() > 0 })
		}
		return nil
	}
	unread.before = func(context.Context, int, *pipeline.Output) error { <-failing; return nil }
	shared := pipeline.NewSharedSender(good.Dial)
	good.Dial, good.Shared, unread.Dial, unread.Shared = nil, shared, nil, shared
	p := f.newPipeline(good, unread)
	ctx, cancel := context.WithCancel(f.ctx)
	done := make(chan error)
	go func() { done <- p.Run(ctx) }()
	f.eventually("the good stream finishes", func() bool { return p.Status()[0].State == pipeline.StateFinished })
	assert.NoError(t, p.Status()[1].LastFailure, "the other still waits")
	cancel()
	assert.ErrorIs(t, <-done, context.Canceled)
	assert.Zero(t, f.stored("unread"))
}
