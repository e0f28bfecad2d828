//go:build e2e && unix

package kafka

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/producer"
)

// endless is the length of a feed that runs until the test ends it.
const endless = math.MaxInt64

// feed is a source that can replay: records numbered from 1, where a position
// is the number of the last record that it covers.
type feed struct {
	cluster *kafkatest.Cluster
	topic   string
	// alter, if set, changes some records. It must do the same on every call.
	alter func(n int64, r *producer.Record)

	length atomic.Int64
	read   atomic.Int64 // the highest number ever handed out
}

func (f *feed) record(n int64) producer.Record {
	r := producer.Record{Topic: f.topic, Key: fmt.Append(nil, "key-", n%97), Value: fmt.Appendf(nil, "%0200d", n)}
	if f.alter != nil {
		f.alter(n, &r)
	}
	return r
}

// play emits the records after a position. An endless feed gives up to 2,000 a
// second, which keeps requests in flight and leaves CPU for the brokers.
func (f *feed) play(ctx context.Context, from int64, emit func(n int64, r producer.Record) error) error {
	for n := from + 1; n <= f.length.Load(); n++ {
		f.read.Store(max(n, f.read.Load()))
		if err := emit(n, f.record(n)); err != nil {
			return err
		}
		if n%20 == 0 && f.length.Load() == endless {
			select {
			case <-time.After(10 * time.Millisecond):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// end makes an endless feed stop soon. The margin is for a play that is running.
func (f *feed) end() { f.length.Store(f.read.Load() + 1000) }

// auditAt compares the topic with the feed and a checkpoint that was read before.
func (f *feed) auditAt(t *testing.T, checkpoint int64) audit.Report {
	t.Helper()
	a := audit.New()
	var sent int64
	catchUp := func() { // the feed may still be playing
		for sent < max(checkpoint, f.read.Load()) {
			sent++
			r := f.record(sent)
			require.NoError(t, a.Sent(audit.Record{ID: r.Value, Key: r.Key, Position: sent}))
		}
	}
	catchUp()
	a.Checkpoint(0, checkpoint)
	require.NoError(t, f.cluster.ReadTopic(testContext(t), f.topic, func(r *kgo.Record) error {
		catchUp()
		return a.Found(audit.Record{ID: r.Value, Key: r.Key, Partition: r.Partition, Position: r.Offset})
	}))
	return a.Report()
}
