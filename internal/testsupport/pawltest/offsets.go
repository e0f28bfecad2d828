//go:build unix

package pawltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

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

func (m *Mirror) oldAnswers() []string {
	m.answers.mu.Lock()
	defer m.answers.mu.Unlock()
	return slices.Clone(m.answers.old)
}

// storedCommits reads each partition's commits, in order, from the coordinators' log.
// None has been compacted away while that log is within its first segment of 100 MiB.
func (m *Mirror) storedCommits() (map[int32][]int64, error) {
	commits := map[int32][]int64{}
	err := m.cluster.ReadTopic(m.ctx, "__consumer_offsets", func(r *kgo.Record) error {
		var key kmsg.OffsetCommitKey
		var value kmsg.OffsetCommitValue
		// Higher versions of the key are other kinds of record.
		if key.ReadFrom(r.Key) != nil || key.Version > 1 || key.Group != m.Group || r.Value == nil {
			return nil //nolint:nilerr // it is not a commit
		}
		err := value.ReadFrom(r.Value)
		commits[key.Partition] = append(commits[key.Partition], value.Offset)
		return err
	})
	if err == nil && len(commits) == 0 {
		err = errors.New("no commit was found")
	}
	return commits, err
}

// rewinds finds where a group's offsets really went back: at a stored commit that is
// below the one before it, and at a sampled offset that the log no longer holds. A sample
// that only repeats an earlier commit came from a coordinator that was out of date.
func rewinds(stored map[int32][]int64, sampled map[int32][]sample) (found audit.Finding) {
	add := func(partition int32, offset int64) {
		if found.Count++; found.Count <= 5 {
			found.Examples = append(found.Examples, audit.Place{Partition: partition, Position: offset})
		}
	}
	kept := map[audit.Place]bool{}
	for partition, offsets := range stored {
		for i, offset := range offsets {
			kept[audit.Place{Partition: partition, Position: offset}] = true
			if i > 0 && offset < offsets[i-1] {
				add(partition, offset)
			}
		}
	}
	for partition, samples := range sampled {
		for _, s := range samples {
			if !kept[audit.Place{Partition: partition, Position: s.position}] {
				add(partition, s.position)
			}
		}
	}
	return found
}
