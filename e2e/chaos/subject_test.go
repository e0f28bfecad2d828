//go:build e2e

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/audit"
	"github.com/pawl/pawl/checkpoint"
	"github.com/pawl/pawl/checkpoint/filestore"
	"github.com/pawl/pawl/internal/positions/registry"
	"github.com/pawl/pawl/internal/testsupport/kafkatest"
	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

// subject is a pipeline under test.
type subject struct {
	name       string
	args       []string
	topics     []string
	partitions int32 // of its source
	history    *pawltest.History
	write      func(ctx context.Context, first, last int64) error
	audit      func(records int64) pawltest.Result
	holder     func() string // as HOST:PID, for a stream with standbys

	command   *pawltest.Command
	processes []*pawltest.Process
	frozen    *pawltest.Process
	engines   []string // they take turns
	starts    int
	feed      *pawltest.Feed
}

// hurry makes commits frequent, and lets a long outage end in a restart.
var hurry = []string{"--checkpoint-interval", "50ms", "--delivery-timeout", "6s"}

// launch starts the process in one place, after killing the one that was there.
func (s *subject) launch(place int) {
	p := &s.processes[place]
	if *p != nil {
		(*p).Kill()
	}
	*p = s.command.Start(nil, append(append(s.args[:len(s.args):len(s.args)], hurry...), "--engine", s.engines[s.starts%len(s.engines)])...)
	s.starts++
}

// victim returns the place of the process that a fault hits: the holder's if there is
// one, and never that of a frozen process, which is to wake.
func (s *subject) victim(target int32) int {
	place := int(target) % len(s.processes)
	if s.holder != nil {
		holder := s.holder()
		holds := func(p *pawltest.Process) bool { return strings.HasSuffix(holder, fmt.Sprint(":", p.ID())) }
		if at := slices.IndexFunc(s.processes, holds); at >= 0 {
			place = at
		}
	}
	if s.processes[place] == s.frozen {
		place = (place + 1) % len(s.processes)
	}
	return place
}

// freeze stops a process until thaw, if another is left to take over from it.
func (s *subject) freeze(target int32) {
	if s.frozen == nil && len(s.processes) > 1 {
		s.frozen = s.processes[s.victim(target)]
		s.frozen.Freeze()
	}
}

func (s *subject) thaw() {
	if s.frozen != nil {
		s.frozen.Thaw()
		s.frozen = nil
	}
}

const topicPartitions = 12

func newRelay(ctx context.Context, t *testing.T, c *kafkatest.Cluster, _ *pawltest.Command) *subject {
	return relayTo(ctx, t, c, "relay-out", false)
}

// newStandbys is a pair of relays of one file, of which one holds the stream.
func newStandbys(ctx context.Context, t *testing.T, c *kafkatest.Cluster, _ *pawltest.Command) *subject {
	return relayTo(ctx, t, c, "standby-out", true)
}

func relayTo(ctx context.Context, t *testing.T, c *kafkatest.Cluster, topic string, standby bool) *subject {
	const stream = "input"
	require.NoError(t, c.CreateTopic(ctx, pawltest.OutputTopic(topic, topicPartitions)))
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, stream+".jsonl"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	store, err := filestore.Open(dir)
	require.NoError(t, err)

	history := pawltest.Watch(ctx, t, func(ctx context.Context) (map[int32]int64, error) {
		info, err := checkpoint.NewRegistry(store).Get(ctx, stream)
		if errors.Is(err, checkpoint.ErrNotFound) || err == nil && info.Position == "" {
			return map[int32]int64{0: 0}, nil
		}
		var line int64
		if err == nil {
			_, err = fmt.Sscanf(info.Position, "v%d:0:%d:", new(int), &line)
		}
		return map[int32]int64{0: line}, err
	})
	var lines []byte
	s := &subject{
		args: []string{
			"relay", file.Name(), "--follow", "--topic", topic, "--key", pawltest.KeyField,
			"--state", dir, "--brokers", strings.Join(c.Addrs(kafkatest.Proxied), ","),
		},
		topics: []string{topic}, partitions: 1, history: history, processes: make([]*pawltest.Process, 1),
		write: func(_ context.Context, first, last int64) error {
			lines = lines[:0]
			for n := first; n <= last; n++ {
				lines = append(pawltest.AppendValue(lines, n), '\n')
			}
			_, err := file.Write(lines)
			return err
		},
		audit: func(records int64) pawltest.Result {
			tally := pawltest.NewTally(history)
			var r audit.Record
			for r.Position = 1; r.Position <= records; r.Position++ {
				r.ID, r.Key = pawltest.AppendValue(r.ID[:0], r.Position), pawltest.AppendKey(r.Key[:0], r.Position)
				if err := tally.Sent(r); err != nil {
					t.Fatal(err)
				}
			}
			result, err := tally.Judge(ctx, c, topic)
			require.NoError(t, err)
			return result
		},
	}
	if standby {
		s.args, s.processes = append(s.args, "--standby"), make([]*pawltest.Process, 2)
		s.holder = func() string {
			// The entry comes with the complaint that this is not its source.
			seen, _ := registry.New(store, time.Second).Observe(ctx, registry.Stream{ID: stream})
			return seen.Holder
		}
	}
	return s
}

func newMirror(_ context.Context, t *testing.T, c *kafkatest.Cluster, command *pawltest.Command) *subject {
	m := command.NewMirror(c, "mirror")
	return &subject{
		args:   m.Args(kafkatest.Proxied, "--session-timeout", "3s", "--rebalance-timeout", "8s"),
		topics: []string{m.In, m.Out}, partitions: pawltest.MirrorPartitions, history: m.History,
		processes: make([]*pawltest.Process, 3),
		write:     m.Write,
		audit: func(int64) pawltest.Result {
			for _, answer := range m.OldAnswers() {
				t.Log(answer)
			}
			return m.Audit()
		},
	}
}

var subjects = map[string]func(context.Context, *testing.T, *kafkatest.Cluster, *pawltest.Command) *subject{
	"relay": newRelay, "standby": newStandbys, "mirror": newMirror,
}
