//go:build e2e

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

// pipelineKinds share the records equally.
var pipelineKinds = map[string]func(r *run, name string) pipeline{
	"relay":   (*run).newRelay,
	"standby": (*run).newStandbyRelays,
	"mirror":  (*run).newMirror,
	"cdc":     (*run).newCapture,
}

// newRelay is one relay, with its checkpoint in a folder.
func (r *run) newRelay(name string) pipeline {
	dir := r.TempDir()
	store, err := filestore.Open(dir)
	require.NoError(r, err)
	p := r.relay(name, store)
	p.args = append(p.args, "--state", dir)
	p.lockFile = strings.TrimSuffix(store.Path(name), ".ckpt") + ".lock"
	return p
}

func (r *run) newStandbyRelays(name string) pipeline {
	return r.withStandby(name, r.relay(name, r.store))
}

// withStandby makes a pair of processes, with their checkpoint in PostgreSQL.
func (r *run) withStandby(name string, p pipeline) pipeline {
	p.args, p.replicas = append(p.args, "--standby", "--state", r.storeURL), 2
	var last string // stands in while the store is down
	p.holder = func() string {
		// The entry comes with the complaint that this is not its source.
		if seen, _ := registry.New(r.store, time.Second).Observe(r.ctx, registry.Stream{ID: name}); seen.Holder != "" {
			last = seen.Holder
		}
		return last
	}
	return p
}

func (r *run) relay(name string, store checkpoint.Store) pipeline {
	file, err := os.Create(filepath.Join(r.TempDir(), name+".jsonl"))
	require.NoError(r, err)
	r.Cleanup(func() { _ = file.Close() })
	p := r.numbered(name, name, store, pawltest.AppendKey, nil, func(position string) (line int64, err error) {
		if position, err = tail.ShortPosition(position); err == nil {
			_, err = fmt.Sscanf(position, "v2:0:%d:", &line)
		}
		return line, err
	})
	p.args = append([]string{"relay", file.Name(), "--follow", "--topic", name, "--key", pawltest.KeyField}, p.args...)
	var lines []byte
	p.write = func(_ context.Context, first, last int64) error {
		lines = lines[:0]
		for n := first; n <= last; n++ {
			lines = append(pawltest.AppendValue(lines, n), '\n')
		}
		_, err := file.Write(lines)
		return err
	}
	return p
}

// numbered is what the pipelines have in common whose source holds the feed's records in
// one sequence. covers tells how many of them a position covers, and prepare is [pawltest.Tally.Prepare].
func (r *run) numbered(name, topic string, store checkpoint.Store,
	appendKey func([]byte, int64) []byte, prepare func(*kgo.Record) bool, covers func(position string) (int64, error),
) pipeline {
	require.NoError(r, r.cluster.CreateTopic(r.ctx, pawltest.OutputTopic(topic, brokers)))
	history := r.command.Watch(func(ctx context.Context) (map[int32]int64, error) {
		info, err := checkpoint.NewRegistry(store).Get(ctx, name)
		if errors.Is(err, checkpoint.ErrNotFound) || err == nil && info.Position == "" {
			return map[int32]int64{0: 0}, nil
		}
		if err != nil {
			return nil, err
		}
		n, err := covers(info.Position)
		return map[int32]int64{0: n}, err
	})
	return pipeline{
		args:     []string{"--stream", name, "--brokers", strings.Join(r.cluster.Addrs(kafkatest.Proxied), ",")},
		replicas: 1, topics: []string{topic}, partitions: 1, history: history,
		audit: func(records int64) (pawltest.Result, error) {
			tally := pawltest.NewTally(history)
			tally.Prepare = prepare
			var sent audit.Record
			for sent.Position = 1; sent.Position <= records; sent.Position++ {
				sent.ID, sent.Key = pawltest.AppendValue(sent.ID[:0], sent.Position), appendKey(sent.Key[:0], sent.Position)
				if err := tally.Sent(sent); err != nil {
					return pawltest.Result{}, err
				}
			}
			return tally.Judge(r.ctx, r.cluster, topic)
		},
	}
}

// newMirror is a group of two members.
func (r *run) newMirror(name string) pipeline {
	const members, partitions = 2, 4
	m := r.command.NewMirrorOf(r.cluster, name, partitions)
	return pipeline{
		args:     m.Args(kafkatest.Proxied, "--session-timeout", "6s", "--rebalance-timeout", "15s"),
		replicas: members, topics: []string{m.In, m.Out}, partitions: partitions, history: m.History,
		write: m.Write, settled: m.Settled(members),
		audit: func(int64) (pawltest.Result, error) { return m.Judge() },
	}
}
