//go:build e2e && unix

package kafka

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

// naive is the pipeline that pawl replaces. Before each checkpoint it flushes,
// which to it means that nothing is in flight, and it ignores the errors. It
// runs under the same faults as the jobs, to show that those faults lose records
// and that the audit sees it.
type naive struct {
	feed
	t          *testing.T
	checkpoint atomic.Int64
	failed     atomic.Int64 // for the test's eyes only
	stop       func()
}

func startNaive(t *testing.T, c *kafkatest.Cluster, topic string, client clientConfig) *naive {
	t.Helper()
	cfg := sarama.NewConfig()
	cfg.Net.SASL = client.sarama().Net.SASL
	cfg.Producer.RequiredAcks, cfg.Producer.Return.Successes = sarama.WaitForAll, true
	p, err := sarama.NewAsyncProducer(client.addrs, cfg)
	require.NoError(t, err)

	n := &naive{feed: feed{cluster: c, topic: topic}, t: t}
	n.length.Store(endless)
	ctx, cancel := context.WithCancel(t.Context())
	var inFlight, running sync.WaitGroup
	running.Go(func() {
		for range p.Successes() {
			inFlight.Done()
		}
	})
	running.Go(func() {
		for range p.Errors() {
			n.failed.Add(1)
			inFlight.Done()
		}
	})
	running.Go(func() {
		defer p.AsyncClose()
		_ = n.play(ctx, 0, func(number int64, r producer.Record) error {
			inFlight.Add(1)
			p.Input() <- &sarama.ProducerMessage{Topic: r.Topic, Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value)}
			if number%5 == 0 {
				inFlight.Wait()
				n.checkpoint.Store(number)
			}
			return ctx.Err()
		})
	})
	n.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(n.stop)
	n.await("a first checkpoint", func() bool { return n.checkpoint.Load() > 0 })
	return n
}

func (n *naive) await(what string, holds func() bool) {
	n.t.Helper()
	require.Eventually(n.t, holds, patience, 20*time.Millisecond, "the naive pipeline, waiting for %s", what)
}

// stumble waits until the pipeline has ignored two flushes' worth of errors, and
// stops it. The first may have been written after all.
func (n *naive) stumble() {
	n.t.Helper()
	n.await("errors", func() bool { return n.failed.Load() >= 10 })
	read := n.read.Load()
	n.await("a checkpoint past its errors", func() bool { return n.checkpoint.Load() >= read })
	n.stop()
}

// caught asserts that the audit finds the loss, and no more than really failed.
func (n *naive) caught() {
	n.t.Helper()
	report := n.auditAt(n.t, n.checkpoint.Load())
	n.t.Logf("naive: %v", report)
	assert.Positive(n.t, report.Lost.Count)
	assert.LessOrEqual(n.t, report.Lost.Count, n.failed.Load())
}
