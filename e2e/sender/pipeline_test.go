package sender

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// job is a stream of n records. Its position is the number of records that it covers.
type job struct {
	pipeline.Stream
	f *fixture
	// before, if set, runs before each record is sent.
	before func(ctx context.Context, i int, out *pipeline.Output) error
	buried []pipeline.DeadLetter
}

func (f *fixture) newJob(id string, n int, record func(i int) producer.Record, c client, opts ...producer.Option) *job {
	j := &job{f: f}
	read := func(ctx context.Context, from string, out *pipeline.Output) error {
		i, _ := strconv.Atoi(from) // "" is 0
		for ; i < n; i++ {
			if j.before != nil {
				if err := j.before(ctx, i, out); err != nil {
					return err
				}
			}
			if err := out.SendAt(ctx, record(i), pipeline.Locator{Name: "record", Number: int64(i)}); err != nil {
				return err
			}
			if err := out.Mark(strconv.Itoa(i + 1)); err != nil {
				return err
			}
		}
		return nil
	}
	j.Stream = pipeline.Stream{
		ID: id, Destination: "kfake", Store: mocks.NewStore(),
		Source: pipeline.Source{Kind: "test", Identity: id, Read: read},
		Dial: func(ctx context.Context, first ...producer.Option) (*producer.NonTransactionalSender, error) {
			return f.tryDial(ctx, c, append(first, opts...)...)
		},
	}
	return j
}

func (j *job) keepDeadLetters() {
	j.DeadLetter = func(_ context.Context, d pipeline.DeadLetter) error {
		j.buried = append(j.buried, d)
		return nil
	}
}

// stored reads the checkpoint.
func (j *job) stored() int {
	info, err := checkpoint.NewRegistry(j.Store).Get(context.Background(), j.ID)
	if !errors.Is(err, checkpoint.ErrNotFound) {
		require.NoError(j.f.t, err)
	}
	covered, _ := strconv.Atoi(info.Position)
	return covered
}

func (f *fixture) newPipeline(jobs ...*job) *pipeline.Pipeline {
	var streams []pipeline.Stream
	for _, j := range jobs {
		streams = append(streams, j.Stream)
	}
	p, err := pipeline.New(streams, pipeline.WithLogger(f.log.Logger()), pipeline.WithCheckpointInterval(tick),
		pipeline.WithBackoff(tick, 20*tick), pipeline.WithMaxRestarts(budget), pipeline.WithGracePeriod(time.Second))
	require.NoError(f.t, err)
	return p
}

const budget = 1000

func (j *job) run() (pipeline.Status, error) {
	p := j.f.newPipeline(j)
	err := p.Run(j.f.ctx)
	return p.Status()[0], err
}

func to(topic string) func(int) producer.Record {
	return func(i int) producer.Record { return numbered(topic, i) }
}

// padded is a numbered record of size bytes.
func padded(topic string, i, size int) producer.Record {
	return producer.Record{Topic: topic, Value: fmt.Appendf(nil, "%-*d", size, i)}
}

// missing lists the numbered records below n that a topic lacks.
func (f *fixture) missing(topic string, n int) (lacking []int) {
	found := map[int]bool{}
	for _, value := range f.values(topic) {
		var i int
		_, err := fmt.Sscan(value, &i)
		require.NoError(f.t, err)
		found[i] = true
	}
	for i := range n {
		if !found[i] {
			lacking = append(lacking, i)
		}
	}
	return lacking
}

func TestPipelineFitsBatchesToATightTopic(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n = 5000
		f.hideSettings()
		f.createTopic("tight", 1, map[string]string{"max.message.bytes": "4096"})
		j := f.newJob("a", n, func(i int) producer.Record { return padded("tight", i, 200) }, client{})
		j.keepDeadLetters()
		status, err := j.run()

		require.NoError(t, err)
		assert.Zero(t, status.Restarts)
		f.requireOnceInOrder("tight", n)
		assert.Empty(t, j.buried)
		assert.Equal(t, n, j.stored())
		assert.Empty(t, f.missing("tight", n))
	})
}

func TestPipelineNamesOrBuriesARecordOverALimit(t *testing.T) {
	t.Parallel()
	for code, c := range map[string]client{"kafka_10": {}, "record_too_large": {maxBytes: 100_000}} {
		t.Run(code, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, f *fixture) {
				const n, bad = 20, 13
				f.hideSettings()
				f.createTopic("tight", 1, map[string]string{"max.message.bytes": "131072"})
				j := f.newJob("a", n, func(i int) producer.Record {
					if i == bad {
						return padded("tight", i, 140_000)
					}
					return padded("tight", i, 200)
				}, c)

				status, err := j.run()
				requireFailure(t, err, classify.Unclassified, classify.Fatal, code)
				assert.ErrorContains(t, err, "record 13")
				assert.Equal(t, budget, status.RestartsLeft)
				assert.LessOrEqual(t, j.stored(), bad)
				assert.Empty(t, f.missing("tight", j.stored()))

				j.keepDeadLetters()
				_, err = j.run()
				require.NoError(t, err)
				require.Len(t, j.buried, 1)
				assert.EqualValues(t, bad, j.buried[0].At.Number)
				assert.Equal(t, code, classify.Classify(j.buried[0].Err).Code)
				assert.Equal(t, n, j.stored())
				assert.Equal(t, []int{bad}, f.missing("tight", n))
			})
		})
	}
}

func TestPipelineKeepsCheckpointingBesideAHungLeader(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n = 50
		a := f.newJob("a", n, to(single), client{}, producer.WithDeliveryTimeout(2*time.Second))
		b := f.newJob("b", n, func(i int) producer.Record { return at(1, i) }, client{manual: true})
		hung, release := f.hold(0)
		b.before = func(ctx context.Context, _ int, out *pipeline.Output) error {
			select {
			case <-hung:
			case <-ctx.Done():
			}
			return out.Flush(ctx) // a checkpoint for each record
		}
		p := f.newPipeline(a, b)
		done := make(chan error, 1)
		go func() { done <- p.Run(f.ctx) }()

		f.eventually("B has finished", func() bool { return b.stored() == n })
		f.eventually("A shows its fault", func() bool { return p.Status()[0].LastFailure != nil })
		requireFailure(t, p.Status()[0].LastFailure, classify.SourceRead, classify.Retriable, "delivery_timeout")
		assert.Zero(t, a.stored())

		release()
		require.NoError(t, <-done)
		assert.Equal(t, n, a.stored())
		assert.Empty(t, f.missing(single, n))
	})
}

func TestPipelineSendsARefusedRecordAgainThoughALaterOneWasAccepted(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		j := f.newJob("a", 3, func(i int) producer.Record { return at(int32(i), i) }, client{manual: true})
		_, release := f.hold(1)
		denial := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{1}, Err: kerr.TopicAuthorizationFailed, Count: -1})
		p := f.newPipeline(j)
		done := make(chan error, 1)
		go func() { done <- p.Run(f.ctx) }()
		f.eventually("the first and last records are acknowledged", func() bool { return p.Status()[0].Sender.Acknowledged == 2 })
		release()

		requireFailure(t, <-done, classify.Auth, classify.Fatal, "kafka_29")
		assert.LessOrEqual(t, j.stored(), 1)
		denial.Remove()
		_, err := j.run()
		require.NoError(t, err)
		assert.Equal(t, 3, j.stored())
		assert.Empty(t, f.missing(topic, 3))
	})
}

func TestPipelineLeavesTheLastValueOfAKeyRightAfterARestart(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n, failing = 6, 3
		j := f.newJob("a", n, func(i int) producer.Record {
			return producer.Record{Topic: single, Key: []byte("key"), Value: []byte(strconv.Itoa(i))}
		}, client{})
		var arrived <-chan struct{}
		var release func()
		j.before = func(ctx context.Context, i int, out *pipeline.Output) (err error) {
			switch i {
			case failing:
				err = out.Flush(ctx)
				f.refuse(single, kerr.UnsupportedCompressionType, 1)
				arrived, release = f.hold(0)
			case failing + 1:
				<-arrived
			case n - 1:
				release()
			}
			return err
		}
		_, err := j.run()
		requireFailure(t, err, classify.Unclassified, classify.Fatal, "kafka_76")
		assert.Equal(t, failing, j.stored())

		j.before = nil
		_, err = j.run()
		require.NoError(t, err)
		values := f.values(single)
		assert.Equal(t, []string{"3", "4", "5"}, values[len(values)-3:])
	})
}

func TestPipelineReplaysAfterAnOutageLongerThanTheDeliveryTimeout(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		const n = 300
		j := f.newJob("a", n, to(topic), client{}, producer.WithDeliveryTimeout(2*time.Second))
		var begun atomic.Bool
		j.before = func(_ context.Context, i int, _ *pipeline.Output) error {
			if i == n/2 && !begun.Swap(true) {
				f.set(down)
			}
			return nil
		}
		p := f.newPipeline(j)
		done := make(chan error, 1)
		go func() { done <- p.Run(f.ctx) }()
		f.eventually("the stream restarts", func() bool { return p.Status()[0].Restarts > 0 })
		assert.LessOrEqual(t, j.stored(), min(n/2, f.stored(topic)))
		f.set(healthy)

		require.NoError(t, <-done)
		assert.Equal(t, n, j.stored())
		assert.Empty(t, f.missing(topic, n))
	})
}

func TestPipelineRunsOutOfBudgetFailingAtTheSamePosition(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		j := f.newJob("a", 2, func(i int) producer.Record { return at(int32(i), i) }, client{manual: true})
		f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{0}, Err: kerr.UnknownProducerID, Count: -1})
		read, attempts := j.Source.Read, 0
		j.Source.Read = func(ctx context.Context, from string, out *pipeline.Output) error {
			// Each attempt gets a record through, but no position for it.
			before := f.stored(topic)
			attempts++
			assert.NoError(t, out.Send(ctx, at(2, 0)))
			for f.stored(topic) == before && ctx.Err() == nil {
				time.Sleep(tick)
			}
			return read(ctx, from, out)
		}
		err := pipeline.Run(f.ctx, j.Stream,
			pipeline.WithLogger(f.log.Logger()), pipeline.WithMaxRestarts(2), pipeline.WithBackoff(tick, tick))

		assert.True(t, f.engine.has(err, kerr.UnknownProducerID), "%v", err)
		assert.Equal(t, 3, attempts)
		assert.Zero(t, j.stored())
	})
}

func TestPositionWithNoRecordsIsStoredOnlyAfterEarlierRecords(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		s := f.dial(client{})
		w, err := checkpoint.Open(f.ctx, mocks.NewStore(), checkpoint.Stream{ID: "a", Kind: "test", Source: "a", Destination: "kfake"}, s)
		require.NoError(t, err)
		_, release := f.hold(0)
		f.send(s, single, 0, 1)
		require.NoError(t, w.Mark("1"))
		require.NoError(t, w.Mark("2"))
		require.ErrorIs(t, w.Flush(f.timeout(20*tick)), context.DeadlineExceeded)
		assert.Empty(t, w.Position())

		release()
		require.NoError(t, w.Close(f.ctx))
		assert.Equal(t, "2", w.Position())
	})
}

func TestCheckpointBelongsToOneClusterUntilItIsReset(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		j := f.newJob("a", 10, to(topic), client{})
		_, err := j.run()
		require.NoError(t, err)

		other := newCluster(t, kfake.ClusterID("second"))
		j.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
			return f.engine.dial(ctx, other.ListenAddrs(), client{}, opts...)
		}
		_, err = j.run()
		assert.Equal(t, "UNCLASSIFIED FATAL (cluster_changed)", classify.Classify(err).String())
		s, err := j.Dial(f.ctx)
		require.NoError(t, err)
		_, err = checkpoint.Open(f.ctx, j.Store, checkpoint.Stream{ID: "a", Kind: "test", Source: "a", Destination: "kfake"}, s)
		assert.Equal(t, "cluster_changed", classify.Classify(err).Code)
		require.NoError(t, s.Close(f.ctx))

		require.NoError(t, checkpoint.NewRegistry(j.Store).Reset(f.ctx, checkpoint.Stream{ID: "a"}, "4"))
		_, err = j.run()
		require.NoError(t, err)
		assert.Equal(t, 6, other.stored(topic))
	}, kfake.ClusterID("first"))
}

func TestStreamWithoutAStoreDoesNotRestartOnAnotherCluster(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		j, other := f.newJob("a", 1, to(topic), client{}), newCluster(t, kfake.ClusterID("second"))
		brokers := f.ListenAddrs()
		j.Store, j.Source.Confirm = nil, func(context.Context, string) error {
			brokers = other.ListenAddrs()
			return io.ErrUnexpectedEOF
		}
		j.Dial = func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
			return f.engine.dial(ctx, brokers, client{}, opts...)
		}
		_, err := j.run()
		assert.Equal(t, "cluster_changed", classify.Classify(err).Code)
		assert.Zero(t, other.stored(topic))
	}, kfake.ClusterID("first"))
}

func TestSendAtHonoursItsContextWhileItChecksARecord(t *testing.T) {
	eachEngine(t, func(t *testing.T, f *fixture) {
		asked, answer := make(chan struct{}), make(chan struct{})
		f.ControlKey(kmsg.DescribeConfigs.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			close(asked)
			f.DropControl()
			f.SleepControl(func() { <-answer })
			return nil, nil, false
		})
		defer close(answer)
		j := f.newJob("a", 0, nil, client{})
		j.Source.OneShot, j.Source.Read = true, func(ctx context.Context, _ string, out *pipeline.Output) error {
			ctx, cancel := context.WithCancel(ctx)
			go func() { <-asked; cancel() }()
			start := time.Now()
			err := out.Send(ctx, numbered(topic, 0))
			assert.Less(t, time.Since(start), 3*time.Second, "it has waited for the settings as long as it would without a context")
			return err
		}
		_, err := j.run()
		assert.ErrorIs(t, err, producer.ErrSendCancelled)
	})
}
