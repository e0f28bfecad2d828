package sender

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

// share has jobs write through one client, and counts its dials.
func share(jobs ...*job) (dials *atomic.Int32) {
	dials, dial := new(atomic.Int32), jobs[0].Dial
	shared := pipeline.NewSharedSender(func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
		dials.Add(1)
		return dial(ctx, opts...)
	})
	for _, j := range jobs {
		j.Dial, j.Shared = nil, shared
	}
	return dials
}

// fewConnections is one to each broker, and those for metadata and settings.
const fewConnections = 2*brokers + 2

func TestRefusedRecordAmongManyStreamsCostsNoRestartConnectionOrDuplicate(t *testing.T) {
	t.Parallel()
	for name, refuse := range map[string]*kerr.Error{"too large": nil, "an old broker's word for keyless": kerr.CorruptMessage} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				const streams, each, bad = 300, 10, 1234
				f.hideSettings()
				f.createTopic("tight", 1, map[string]string{"max.message.bytes": "20000"})
				f.refuseBatchesWith("keyless", refuse)
				jobs := make([]*job, streams)
				for s := range jobs {
					jobs[s] = f.newJob(fmt.Sprint("s", s), each, func(i int) producer.Record {
						switch i += s * each; {
						case i != bad:
							return keyed("tight", i, 50)
						case refuse != nil:
							return producer.Record{Topic: "tight", Value: []byte("keyless")}
						}
						return keyed("tight", i, 30_000)
					}, client{})
					jobs[s].keepDeadLetters()
				}
				// One stream outlasts the others, as in a relay that follows its logs.
				var p *pipeline.Pipeline
				jobs[0].before = func(_ context.Context, i int, _ *pipeline.Output) error {
					f.eventually("the others have finished", func() bool {
						return i < each-1 || !slices.ContainsFunc(p.Status()[1:], func(st pipeline.Status) bool { return st.State != pipeline.StateFinished })
					})
					return nil
				}
				dials := share(jobs...)
				p = f.newPipeline(jobs...)
				require.NoError(t, p.Run(f.ctx))

				_, connections := f.sockets()
				assert.LessOrEqual(t, connections, fewConnections)
				assert.EqualValues(t, 1, dials.Load())
				assert.Equal(t, streams*each-1, f.stored("tight"))
				assert.Equal(t, []int{bad}, f.missing("tight", streams*each))
				require.Len(t, jobs[bad/each].buried, 1)
				assert.Equal(t, pipeline.Locator{Name: "record", Number: bad % each}, jobs[bad/each].buried[0].At)
				for _, st := range p.Status() {
					require.Zero(t, st.Restarts)
				}
			})
		})
	}
}

// refuseBatchesWith answers code, unless that is nil, to each request whose first batch holds text.
func (f *fixture) refuseBatchesWith(text string, code *kerr.Error) {
	f.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		f.KeepControl()
		asked, resp := req.(*kmsg.ProduceRequest).Topics[0], req.ResponseKind().(*kmsg.ProduceResponse)
		if code == nil || !bytes.Contains(asked.Partitions[0].Records, []byte(text)) {
			return nil, nil, false
		}
		resp.Topics = []kmsg.ProduceResponseTopic{{
			Topic: asked.Topic, TopicID: asked.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code.Code}},
		}}
		return resp, nil, true
	})
}

func TestStalledTopicsCostOnlyTheirStreams(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		f.refuse(single, kerr.NotEnoughReplicas, -1)
		var jobs []*job
		for s := range 102 {
			j := f.newJob(fmt.Sprint("s", s), math.MaxInt, func(i int) producer.Record { return keyed(single, i, 1000) }, client{},
				producer.WithMaxBufferedBytes(1<<20), producer.WithDeliveryTimeout(2*time.Second))
			if s >= 2 {
				j = f.newJob(j.ID, math.MaxInt, to(topic), client{})
				j.before = func(context.Context, int, *pipeline.Output) error { time.Sleep(tick); return nil }
			}
			jobs = append(jobs, j)
		}
		dials := share(jobs...)
		p, err := pipeline.NewDynamic(pipeline.WithLogger(f.log.Logger()), pipeline.WithBackoff(tick, tick), pipeline.WithGracePeriod(time.Second))
		require.NoError(t, err)
		for _, j := range jobs {
			require.NoError(t, p.Add(j.Stream))
		}
		ctx, stop := context.WithCancel(f.ctx)
		done := make(chan error)
		go func() { done <- p.Run(ctx) }()

		f.eventually("the stalled streams have restarted, and are stalled again", func() bool {
			st := p.Status()
			require.LessOrEqual(t, st[0].Sender.PendingBytes+st[1].Sender.PendingBytes, 1<<20)
			return st[0].Restarts > 0 && st[1].Restarts > 0 && st[0].Sender.PendingRecords > 0
		})
		for _, st := range p.Status()[2:] {
			assert.Zero(t, st.Restarts)
		}
		delivered := 0
		for _, j := range jobs[2:] {
			require.NoError(t, p.Remove(f.ctx, j.ID), "a healthy stream drains beside the stalled ones")
			assert.Greater(t, j.stored(), 20)
			delivered += j.stored()
		}
		assert.Equal(t, delivered, f.stored(topic), "no duplicate")
		_, connections := f.sockets()
		assert.LessOrEqual(t, connections, fewConnections)
		assert.EqualValues(t, 1, dials.Load())
		stop()
		assert.Error(t, <-done)
	})
}

func TestSharersHaveTheirOwnBarriersAndLatches(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		var over atomic.Bool
		first := f.dial(client{linger: time.Minute})
		second, err := first.Share(guardUntil(&over))
		require.NoError(t, err)
		f.send(first, single, 0, 5)
		require.NoError(t, second.SnapshotState(ended()), "it has sent nothing")
		f.send(second, single, 100, 105) // into the same batch
		f.send(first, single, 5, 10)

		over.Store(true)
		require.NoError(t, first.SnapshotState(f.ctx))
		assert.ErrorIs(t, second.Close(f.ctx), errLeaseOver)
		f.deliver(first, single, 10, 20)
		f.requireOnceInOrder(single, 20)

		require.NoError(t, first.Close(f.ctx))
		_, err = first.Share()
		assert.ErrorIs(t, err, producer.ErrClosed)
	})
}

// What a sender remembers must not grow with the records that pass a stalled one.
func TestStalledPartitionLeavesNothingBehindForTheOthers(t *testing.T) {
	c := newCluster(t)                                                                       // not in parallel, since it weighs the heap
	c.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) { // it stores nothing
		c.KeepControl()
		asked, resp := req.(*kmsg.ProduceRequest).Topics[0], req.ResponseKind().(*kmsg.ProduceResponse)
		answer := kmsg.ProduceResponseTopicPartition{Partition: asked.Partitions[0].Partition}
		if answer.Partition == 1 {
			answer.ErrorCode = kerr.NotEnoughReplicas.Code
		}
		resp.Topics = []kmsg.ProduceResponseTopic{{Topic: asked.Topic, TopicID: asked.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{answer}}}
		return resp, nil, true
	})
	root, err := franzEngine.dial(t.Context(), c.ListenAddrs(), client{manual: true}, producer.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer root.Close(ended())
	s, err := root.Share()
	require.NoError(t, err)
	defer s.Close(ended())
	require.NoError(t, s.Send(t.Context(), at(1, 0)))
	before := liveHeap()
	for range 300_000 {
		require.NoError(t, s.Send(t.Context(), producer.Record{Topic: topic}))
	}
	require.Eventually(t, func() bool { return s.Stats().PendingRecords == 1 }, patience, tick)
	assert.Less(t, liveHeap()-before, 2.0, "MiB")
}
