//go:build unix

package pawltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/audit"
)

// Committed asks for the group's offsets.
func (m *Mirror) Committed(ctx context.Context) (map[int32]int64, error) {
	offsets, _, err := m.fetchOffsets(ctx)
	return offsets, err
}

func (m *Mirror) fetchOffsets(ctx context.Context) (offsets map[int32]int64, broker int32, err error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group = m.Group
	request.Groups = append(request.Groups, group)
	shard := m.client.RequestSharded(ctx, request)[0]
	reply, ok := shard.Resp.(*kmsg.OffsetFetchResponse)
	if shard.Err != nil || !ok || len(reply.Groups) != 1 {
		return nil, 0, errors.Join(errors.New("no offsets"), shard.Err)
	}
	offsets, err = map[int32]int64{}, kerr.ErrorForCode(reply.Groups[0].ErrorCode)
	for _, topic := range reply.Groups[0].Topics { // the group reads only m.In
		for _, p := range topic.Partitions {
			if err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode)); p.Offset >= 0 {
				offsets[p.Partition] = p.Offset
			}
		}
	}
	return offsets, shard.Meta.NodeID, err
}

// answers remembers which broker gave the last sample, to explain one that goes back.
type answers struct {
	mu      sync.Mutex
	offsets map[int32]int64
	broker  int32
	at      time.Time
	old     []string
}

func (m *Mirror) sample(ctx context.Context) (map[int32]int64, error) {
	offsets, broker, err := m.fetchOffsets(ctx)
	if err != nil {
		return nil, err
	}
	a := &m.answers
	a.mu.Lock()
	defer a.mu.Unlock()
	var partitions, records int64
	for partition, offset := range offsets {
		if back := a.offsets[partition] - offset; back > 0 {
			partitions, records = partitions+1, records+back
		}
	}
	if partitions > 0 {
		a.old = append(a.old, fmt.Sprintf("at %s broker %d gave %d offsets that were %d records in all behind those that broker %d gave %v earlier",
			time.Now().Format(time.TimeOnly), broker, partitions, records, a.broker, time.Since(a.at).Round(time.Millisecond)))
	}
	a.offsets, a.broker, a.at = offsets, broker, time.Now()
	return offsets, nil
}

// OldAnswers describes each sample of the group's offsets that was behind the one before.
func (m *Mirror) OldAnswers() []string {
	m.answers.mu.Lock()
	defer m.answers.mu.Unlock()
	return slices.Clone(m.answers.old)
}

// storedRewinds reads every commit of the group from the coordinators' log.
func (m *Mirror) storedRewinds() audit.Finding {
	m.t.Helper()
	commits := audit.New()
	var n int
	require.NoError(m.t, m.cluster.ReadTopic(m.ctx, "__consumer_offsets", func(r *kgo.Record) error {
		var key kmsg.OffsetCommitKey
		var value kmsg.OffsetCommitValue
		// Higher versions of the key are other kinds of record.
		if key.ReadFrom(r.Key) != nil || key.Version > 1 || key.Group != m.Group || r.Value == nil {
			return nil //nolint:nilerr // it is not a commit
		}
		err := value.ReadFrom(r.Value)
		commits.Checkpoint(key.Partition, value.Offset)
		n++
		return err
	}))
	require.Positive(m.t, n, "no commit was found")
	return commits.Report().Rewinds
}
