package group

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/group"
	"github.com/pawl/pawl/producer"
)

func TestLagGrowsWhileNothingIsRead(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	release := make(chan struct{})
	m := w.join(spec{
		source: []group.Option{group.WithOutageTimeout(4 * time.Second)}, // it is measured four times in that
		transform: func(ctx context.Context, m *sarama.ConsumerMessage) ([]producer.Record, error) {
			select {
			case <-release:
			case <-ctx.Done():
			}
			return copyTo(output)(ctx, m)
		},
	})
	untilLag := func(n int64) { m.until("the lag was right", func() bool { return m.status().Source.LagRecords == n }) }
	untilLag(5 * partitions)
	w.write(2)
	untilLag(7 * partitions)
	close(release)
	untilLag(0)
	m.stop()
}

func TestStatusSaysWhyTheMemberCannotRead(t *testing.T) {
	for want, c := range map[string]struct {
		key  kmsg.Key
		code *kerr.Error
	}{
		"joining group":  {kmsg.JoinGroup, kerr.CoordinatorLoadInProgress},
		"cannot be read": {kmsg.Fetch, kerr.KafkaStorageError},
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t)
			w.write(5)
			trouble := w.fail(c.key, "", c.code)
			m := w.join(spec{})
			m.until("it was waiting", func() bool { return strings.Contains(m.status().Source.Waiting, want) })
			trouble.Remove()
			m.untilCommitted(all(5))
			m.until("it had stopped waiting", func() bool { return m.status().Source.Waiting == "" })
			m.stop()
		})
	}
}

func TestStatusShowsAClusterThatHasGone(t *testing.T) {
	w := newWorld(t)
	w.write(5)
	m := w.join(spec{})
	m.untilCommitted(all(5))
	m.until("the commit was answered", func() bool { return strings.Count(m.status().Position, "=5") == partitions })
	w.Close()
	m.until("it was waiting", func() bool { return m.status().Source.Waiting != "" })
	m.cancel()
}
