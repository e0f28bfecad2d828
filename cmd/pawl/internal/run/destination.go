package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// Destination is a topic in the cluster that answered first. It is safe for concurrent use.
type Destination struct {
	// Check, if set, is asked at each dial. It is for a stream whose topics only its source knows.
	Check func(context.Context) error

	cluster    *connect.Cluster
	topic      string
	required   []string // the topics that must exist, and allow this user to write
	dialEngine pipeline.Dialer
	clusterID  atomic.Pointer[string] // nil until the cluster has answered
}

// Destination returns the way to a topic, with the engine that the flags choose. With an
// empty topic, the stream sends to several, and others are those that are known already.
func (r *Run) Destination(cluster *connect.Cluster, topic string, others ...string) *Destination {
	if topic != "" {
		others = append([]string{topic}, others...)
	}
	r.Use(cluster)
	return &Destination{cluster: cluster, topic: topic, required: others, dialEngine: r.flags.Dialer(cluster)}
}

// Resolve returns the name that is stored with a checkpoint. The name has no broker
// address, since those change.
func (d *Destination) Resolve(ctx context.Context) (string, error) { return d.NameOf(ctx, d.topic) }

// NameOf is Resolve for any topic of the same cluster.
func (d *Destination) NameOf(ctx context.Context, topic string) (string, error) {
	if d.clusterID.Load() == nil {
		if err := d.check(ctx); err != nil {
			return "", err
		}
	}
	return DestinationName(*d.clusterID.Load(), topic), nil
}

// DestinationName is how checkpoints and group offsets name a topic. It must not change.
func DestinationName(clusterID, topic string) string { return "kafka:" + clusterID + "/" + topic }

// Dial is a pipeline.Dialer. It refuses a missing topic at the start, and another cluster later.
// It also refuses a topic that the user may not write to, so that a process which could deliver
// nothing never takes the stream from one that can.
func (d *Destination) Dial(ctx context.Context, opts ...producer.Option) (*producer.NonTransactionalSender, error) {
	sender, err := d.dialEngine(ctx, opts...)
	if err != nil {
		return nil, err
	}
	if err = d.check(ctx); err == nil && d.Check != nil {
		err = d.Check(ctx)
	}
	if err != nil {
		_ = sender.Close(ctx) // it holds no record
		return nil, err
	}
	return sender, nil
}

func (d *Destination) check(ctx context.Context) error {
	metadata, err := d.cluster.Describe(ctx, d.required...)
	if d.clusterID.Load() != nil && errors.Is(err, kerr.UnknownTopicOrPartition) {
		err = nil // brokers that are starting up may not know it yet
	}
	if err := cmp.Or(err, metadata.CheckWritable()); err != nil {
		return err
	}
	id := metadata.ID
	d.clusterID.CompareAndSwap(nil, &id)
	if first := *d.clusterID.Load(); id != first {
		return fault.Fatal("cluster_changed", fmt.Errorf("the brokers now belong to cluster %q, and this run began with %q", id, first))
	}
	return nil
}
