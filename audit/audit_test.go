package audit_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/audit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// word reads "key=id", or "id" for a record with no key.
func word(w string, position int) audit.Record {
	if key, id, ok := strings.Cut(w, "="); ok {
		return audit.Record{Key: []byte(key), ID: []byte(id), Position: int64(position)}
	}
	return audit.Record{ID: []byte(w), Position: int64(position)}
}

func TestStories(t *testing.T) {
	for _, tc := range []struct {
		name, sent  string
		checkpoints []int64
		topic, want string
	}{
		{"nothing", "", nil, "", "sent 0, found 0, lost 0"},
		{"clean", "a b", []int64{2}, "a b", "sent 2, found 2, lost 0"},
		{"no checkpoint", "a", nil, "", "sent 1, found 0, lost 0, pending 1 [0:1]"},
		{"the edge of a checkpoint", "a b c", []int64{2}, "a", "sent 3, found 1, lost 1 [0:2], pending 1 [0:3]"},
		{"a rewind excuses nothing", "a b", []int64{2, 1, 1}, "a", "sent 2, found 1, lost 1 [0:2], checkpoint rewinds 1 [0:1]"},
		{"no key, no order", "a b", []int64{2}, "b a", "sent 2, found 2, lost 0"},
		{"an empty key is a key", "=a =b", []int64{2}, "=b =a", "sent 2, found 2, lost 0, overtaken 1 [0:1], stale keys 1 [0:2]"},
		{"a changed key", "=a", []int64{1}, "a", "sent 1, found 1, lost 1 [0:1], unexpected 1 [0:0]"},
		{"a repeat is in order", "k=a k=b", []int64{2}, "k=a k=a k=b", "sent 2, found 3, lost 0, duplicates 1 [0:1]"},
		{"a replay", "k=a k=b", []int64{2}, "k=a k=b k=a k=b", "sent 2, found 4, lost 0, duplicates 2 [0:1 0:2], reordered keys 1 [0:2]"},
		{"a replay after a gap", "k=a k=b", []int64{2}, "k=b k=a k=b", "sent 2, found 3, lost 0, duplicates 1 [0:2], overtaken 1 [0:1], reordered keys 1 [0:2]"},
		{"one overtakes two", "k=a k=b j=x k=c", []int64{4}, "k=c k=a k=b j=x", "sent 4, found 4, lost 0, overtaken 2 [0:1 0:2], stale keys 1 [0:4]"},
		{"a late write", "k=a k=b k=c", []int64{3}, "k=a k=b k=c k=a", "sent 3, found 4, lost 0, duplicates 1 [0:1], stale keys 1 [0:3]"},
		{"equal lines", "k=a k=b k=a k=a", []int64{4}, "k=a k=b k=a k=a", "sent 4, found 4, lost 0"},
		{"an equal line lost", "a a a", []int64{3}, "a a", "sent 3, found 2, lost 1 [0:3]"},
		{"equal lines replayed", "k=a k=b k=a", []int64{3}, "k=a k=b k=a k=b k=a", "sent 3, found 5, lost 0, duplicates 2 [0:2 0:3], reordered keys 1 [0:3]"},
		{"five examples", "a b c d e f g", []int64{7}, "", "sent 7, found 0, lost 7 [0:1 0:2 0:3 0:4 0:5]"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			a := audit.New()
			for i, w := range strings.Fields(tc.sent) {
				require.NoError(t, a.Sent(word(w, i+1)))
			}
			for _, position := range tc.checkpoints {
				a.Checkpoint(0, position)
			}
			for i, w := range strings.Fields(tc.topic) {
				require.NoError(t, a.Found(word(w, i)))
			}
			assert.Equal(t, tc.want, a.Report().String())
		})
	}
}

func TestSentRefusesAPositionThatGoesBack(t *testing.T) {
	a := audit.New()
	require.NoError(t, a.Sent(word("a", 5)))
	require.NoError(t, a.Sent(word("b", 5)))
	require.ErrorContains(t, a.Sent(word("c", 4)), "from position 5 to 4")
	assert.EqualValues(t, 2, a.Report().Sent)
}

func TestAnAuditCanGoOnAfterAReport(t *testing.T) {
	a := audit.New()
	for i := range 3 {
		require.NoError(t, a.Sent(word("k=a", i)))
		assert.EqualValues(t, 1, a.Report().Pending.Count)
		require.NoError(t, a.Found(word("k=a", i)))
		assert.Equal(t, audit.Report{Sent: int64(i + 1), Found: int64(i + 1)}, a.Report())
	}
}

func TestAgainstANaiveModel(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		a := audit.New()
		partitions, keys := 1+rng.Int32N(4), 1+rng.IntN(200)

		sent := make([]audit.Record, 1+rng.IntN(600))
		for i := range sent {
			sent[i] = audit.Record{ID: fmt.Append(nil, i), Partition: rng.Int32N(partitions), Position: int64(i)}
			if key := rng.IntN(keys + 1); key > 0 {
				sent[i].Key = fmt.Append(nil, key)
			}
			require.NoError(t, a.Sent(sent[i]))
		}
		checkpoints := map[int32]int64{}
		for p := range rng.Int32N(partitions + 1) {
			checkpoints[p] = rng.Int64N(int64(len(sent)))
			a.Checkpoint(p, checkpoints[p])
		}
		var topic []int
		for i := 0; i < len(sent); i++ {
			switch rng.IntN(40) {
			case 0: // dropped
			case 1: // a replay
				i = max(0, i-rng.IntN(20))
			case 2: // a stray write
				topic = append(topic, rng.IntN(len(sent)))
			default:
				topic = append(topic, i)
			}
		}
		for _, i := range topic {
			require.NoError(t, a.Found(audit.Record{ID: sent[i].ID, Key: sent[i].Key}))
		}

		r := a.Report()
		got := counts{r.Lost.Count, r.Pending.Count, r.Duplicates.Count, r.Overtaken.Count, r.Reordered.Count, r.Stale.Count}
		require.Equal(t, model(sent, checkpoints, topic), got, "seed %d", seed)
	}
}

type counts struct{ lost, pending, duplicates, overtaken, reordered, stale int64 }

func model(sent []audit.Record, checkpoints map[int32]int64, topic []int) (c counts) {
	copies, logs := map[int]int64{}, map[string][]int{}
	for _, i := range topic {
		copies[i]++
		if r := sent[i]; r.Key != nil {
			key := fmt.Sprintf("%d/%s", r.Partition, r.Key)
			logs[key] = append(logs[key], i)
		}
	}
	for i, r := range sent {
		switch checkpoint, stored := checkpoints[r.Partition]; {
		case copies[i] > 0:
			c.duplicates += copies[i] - 1
		case stored && r.Position <= checkpoint:
			c.lost++
		default:
			c.pending++
		}
	}
	for _, log := range logs {
		for at, i := range log {
			if slices.Index(log, i) == at && slices.Max(log[:at+1]) > i {
				c.overtaken++
			}
		}
		if log[len(log)-1] != slices.Max(log) {
			c.stale++
		} else if !slices.IsSorted(log) {
			c.reordered++
		}
	}
	return c
}

// A report sorts by half of a key's hash, which some of so many keys share.
func TestKeysWithSimilarHashesStayApart(t *testing.T) {
	const keys = 300_000
	a := audit.New()
	record := func(i int) audit.Record { return audit.Record{Key: strconv.AppendInt(nil, int64(i), 10)} }
	var err error
	for i := range keys {
		err = cmp.Or(err, a.Sent(record(i)))
	}
	for i := range keys {
		err = cmp.Or(err, a.Found(record(keys-1-i)))
	}
	require.NoError(t, err)
	assert.Equal(t, audit.Report{Sent: keys, Found: keys}, a.Report())
}
