// Package embedded runs a broker inside the process, to try pawl without Kafka.
package embedded

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
)

const (
	embeddedPartitions = 3
	batchOverheadBytes = 64 << 10 // the broker limits batches, with their framing
)

// Broker is kfake on a loopback port, with its log on disk.
type Broker struct {
	Cluster *connect.Cluster
	fake    *kfake.Cluster
	lock    *flock.Flock
}

// Start starts the broker that lives in dir, and creates topic in it unless that is empty.
func Start(dir, topic string, maxRecordBytes int, logger *slog.Logger) (*Broker, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, fmt.Errorf("another process is using %s; stop it, or give this one another --state", dir)
	}

	limit := fmt.Sprint(maxRecordBytes + batchOverheadBytes)
	fake, err := kfake.NewCluster(
		kfake.NumBrokers(1),
		kfake.DataDir(dir),
		kfake.SyncWrites(),
		// kfake keeps the id that it first stored. A broker that was wiped gets
		// a new one, so the checkpoints made for the old are refused.
		kfake.ClusterID("embedded-"+rand.Text()),
		kfake.BrokerConfigs(map[string]string{"message.max.bytes": limit}),
		kfake.WithLogger(brokerLogger{logger}),
	)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir, err), lock.Unlock())
	}
	b := &Broker{Cluster: &connect.Cluster{Brokers: fake.ListenAddrs(), Embedded: true}, fake: fake, lock: lock}
	if err := b.prepareTopic(topic, limit); err != nil {
		b.Close()
		return nil, fmt.Errorf("create topic %q: %w", topic, err)
	}
	return b, nil
}

// prepareTopic creates the topic if need be, and sets its size limit. A sender asks the
// topic for that, and kfake does not answer with the broker's.
func (b *Broker) prepareTopic(topic, limit string) error {
	if topic == "" {
		return nil
	}
	if b.fake.TopicInfo(topic) == nil {
		if err := b.fake.CreateTopic(topic, embeddedPartitions, nil); err != nil {
			return err
		}
	}
	client, err := b.Cluster.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute) // the broker is in this process
	defer cancel()
	replies, err := kadm.NewClient(client).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}, topic)
	for _, reply := range replies {
		err = errors.Join(err, reply.Err)
	}
	return err
}

// Close stops the broker.
func (b *Broker) Close() {
	b.fake.Close()
	_ = b.lock.Unlock() // the process is about to end, which unlocks too
}

// brokerLogger passes on kfake's warnings, its only way to report a failing disk.
type brokerLogger struct{ logger *slog.Logger }

func (l brokerLogger) Logf(level kfake.LogLevel, format string, args ...any) {
	if level <= kfake.LogLevelWarn {
		l.logger.Warn("embedded broker: " + fmt.Sprintf(format, args...))
	}
}
