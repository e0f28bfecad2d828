//go:build e2e && unix

package kafka

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// supervise starts the job under a pipeline, and returns a way to read its status.
func (j *job) supervise(deadLetter pipeline.DeadLetterFunc, opts ...pipeline.Option) func() pipeline.Status {
	j.t.Helper()
	read := func(ctx context.Context, position string, out *pipeline.Output) error {
		from, err := parsePosition(position)
		if err != nil {
			return err
		}
		return j.play(ctx, from, func(n int64, r producer.Record) error {
			if err := out.SendAt(ctx, r, pipeline.Locator{Name: "record", Number: n}); err != nil {
				return err
			}
			return out.Mark(strconv.FormatInt(n, 10))
		})
	}
	p, err := pipeline.New([]pipeline.Stream{{
		ID: jobID, Source: pipeline.Source{Kind: "feed", Identity: "numbers", Read: read},
		Destination: j.topic, Dial: j.dial, Store: j.store, DeadLetter: deadLetter,
	}}, append(opts, pipeline.WithLogger(testLogger(j.t).With("engine", j.engine.name)), pipeline.WithCheckpointInterval(commitInterval))...)
	require.NoError(j.t, err)
	j.launch(p.Run)
	return func() pipeline.Status { return p.Status()[0] }
}

// startSupervised returns once every job has stored a checkpoint.
func (js jobs) startSupervised() map[*job]func() pipeline.Status {
	status := map[*job]func() pipeline.Status{}
	js.each(func(j *job) { status[j] = j.supervise(nil) })
	js.each((*job).advance)
	return status
}

func TestPipelineHealsAfterAnOutageLongerThanTheDeliveryTimeout(t *testing.T) {
	c, ctx := cluster(t), testContext(t)
	js := newJobs(t, c, kafkatest.Topic{Partitions: 3}, impatient)
	status := js.startSupervised()

	for _, broker := range c.Brokers() {
		require.NoError(t, c.Kill(broker))
	}
	for _, j := range js {
		j.await("a failure", func() bool { return status[j]().LastFailure != nil })
		failure{category: classify.SourceRead, disposition: classify.Retriable}.check(t, j.engine, status[j]().LastFailure)
		assert.Less(t, j.checkpoint(), j.read.Load(), j.engine.name)
	}

	require.NoError(t, c.Heal(ctx))
	js.each(func(j *job) { j.end() })
	for _, j := range js {
		require.NoError(t, j.wait(), j.engine.name)
		assert.Equal(t, pipeline.StateFinished, status[j]().State, j.engine.name)
		assert.Positive(t, status[j]().Restarts, j.engine.name)
		j.delivered()
	}
}

func TestPipelineStopsAtOnceOnARevokedACL(t *testing.T) {
	t.Parallel()
	c, ctx := cluster(t), testContext(t)
	js := newJobs(t, c, kafkatest.Topic{Partitions: 3})
	write := js.actAs(newUser(t, c), kmsg.ACLOperationWrite)
	require.NoError(t, c.Grant(ctx, write...))
	status := js.startSupervised()

	require.NoError(t, c.Revoke(ctx, write...))
	js.fail(denied)
	for _, j := range js {
		assert.Equal(t, pipeline.StateFailed, status[j]().State, j.engine.name)
		assert.Zero(t, status[j]().Restarts, j.engine.name)
		j.keptThePromise()
	}

	require.NoError(t, c.Grant(ctx, write...))
	js.each((*job).resume)
}

func TestAnyClusterPipelineFitsItsBatchesToTheTopic(t *testing.T) {
	t.Parallel()
	c := anyCluster(t)
	eachEngine(t, func(t *testing.T, e kafkaEngine) {
		j := newJob(t, c, e, newTopic(t, c, kafkatest.Topic{Configs: map[string]string{"max.message.bytes": "131072"}}), 5000)
		j.client.linger = 300 * time.Millisecond // so that a batch does outgrow the limit
		var deadLetters atomic.Int64
		status := j.supervise(func(context.Context, pipeline.DeadLetter) error {
			deadLetters.Add(1)
			return nil
		})
		require.NoError(t, j.wait())
		assert.Zero(t, status().Sender.Failed, "a batch was refused")
		assert.Zero(t, deadLetters.Load())
		j.delivered()
	})
}

func TestAnyClusterPipelineFindsTheOneBadRecord(t *testing.T) {
	t.Parallel()
	c := anyCluster(t)
	for _, bad := range badRecords {
		t.Run(bad.name, func(t *testing.T) {
			eachEngine(t, func(t *testing.T, e kafkaEngine) {
				j := newJob(t, c, e, newTopic(t, c, kafkatest.Topic{Partitions: 2, Configs: bad.configs}), 500)
				j.client.maxBytes, j.client.codec, j.alter = bad.maxBytes, bad.codec, spoiling(bad.spoil)
				want := failure{disposition: classify.Fatal, code: bad.code, cause: bad.cause}
				at := pipeline.Locator{Name: "record", Number: badNumber}

				j.supervise(nil)
				want.check(t, e, j.wait())
				assert.ErrorContains(t, j.wait(), at.String())
				assert.Less(t, j.checkpoint(), at.Number)
				j.keptThePromise()

				var dead []pipeline.DeadLetter
				j.supervise(func(_ context.Context, d pipeline.DeadLetter) error {
					dead = append(dead, d)
					return nil
				})
				require.NoError(t, j.wait())
				require.Len(t, dead, 1)
				assert.Equal(t, at, dead[0].At)
				assert.Equal(t, j.record(badNumber).Value, dead[0].Record.Value)
				want.check(t, e, dead[0].Err)

				assert.Equal(t, j.length.Load(), j.checkpoint())
				report := j.auditAt(t, j.checkpoint())
				assert.Equal(t, audit.Finding{Count: 1, Examples: []audit.Place{{Position: badNumber}}}, report.Lost, "only the dead letter")
				assert.Zero(t, report.Stale)
			})
		})
	}
}
