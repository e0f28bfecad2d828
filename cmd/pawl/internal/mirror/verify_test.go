package mirror

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

func (c mirrorCluster) verify(t *testing.T, wantStatus int, args string) string {
	t.Helper()
	var log testlog.Log
	status := clitest.Execute(t.Context(), NewVerifyCommand(), strings.Fields("mirror --group g --brokers "+c.addr+" "+args), &log, &log)
	output := strings.Join(log.With(""), "\n")
	assert.Equal(t, wantStatus, status, output)
	return output
}

// commit gives the group an offset in partition 0 of "a", as a release without bindings would.
func (c mirrorCluster) commit(t *testing.T, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset("a", 0, offset, -1)
	require.NoError(t, kadm.NewClient(c.client(t)).CommitAllOffsets(t.Context(), "g", offsets))
}

func TestVerifyBesideALiveMirror(t *testing.T) {
	t.Parallel()
	east, west := newMirrorCluster(t, "east"), newMirrorCluster(t, "west")
	east.create(t, 3, "wide")
	west.create(t, 3, "wide")
	east.write(t, "a", 0, 3)
	east.write(t, "wide", 2, 5)
	route := "--from-pattern a|wide --topic {topic} --keep-partitions --to-brokers " + west.addr
	verified := ""
	_, output := east.mirrorUntil(t, route, func(*testlog.Log) bool {
		if info := east.GroupInfo("g"); verified == "" && info != nil && info.Commits["a"][0].Offset == 3 && info.Commits["wide"][2].Offset == 5 {
			verified = east.verify(t, exit.OK, route)
			assert.Equal(t, info, east.GroupInfo("g"), "the group is untouched")
		}
		return verified != ""
	})
	assert.Contains(t, verified, "a verified: 3 records, 0 missing, 0 duplicates")
	assert.Contains(t, verified, "wide verified: 5 records, 0 missing")
	assert.Equal(t, 1, strings.Count(output, "joined the group"))

	require.NoError(t, west.DeleteRecords("wide", 2, 2))
	assert.Contains(t, east.verify(t, exit.Failure, route), `"wide" lacks 2 records behind the group's offsets, starting with wide/2 offset 0`)
	assert.Contains(t, east.verify(t, exit.Failure, "--from-topic a --topic b"), `for destination "kafka:west/a", and this is "kafka:east/b"`)
	assert.Contains(t, east.verify(t, exit.Failure, route+" --group other"), "no offsets")
	assert.Contains(t, east.verify(t, exit.Failure, "--from-topic b --topic a"), `no offsets for topic "b"`)
}

func TestVerifyComparesAllOfARecord(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*kgo.Record){
		"key":       func(r *kgo.Record) { r.Key = nil },
		"tombstone": func(r *kgo.Record) { r.Value = []byte{} },
		"header":    func(r *kgo.Record) { r.Headers = nil },
		"timestamp": func(r *kgo.Record) { r.Timestamp = time.UnixMilli(2) },
		"partition": func(r *kgo.Record) { r.Partition = 1 },
		"":          func(*kgo.Record) {},
	} {
		c := newMirrorCluster(t, "east")
		c.create(t, 2, "out")
		original := kgo.Record{Topic: "a", Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h"}}, Timestamp: time.UnixMilli(1)}
		copied := original
		copied.Topic = "out"
		change(&copied)
		require.NoError(t, c.client(t, kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), &original, &copied).FirstErr())
		c.commit(t, 1)
		status, want := exit.Failure, "1 record, 1 missing"
		if name == "" {
			status, want = exit.OK, "1 record, 0 missing"
		}
		assert.Contains(t, c.verify(t, status, "--from-topic a --topic out --keep-partitions"), want, name)
	}
}

func TestVerifyExpectsOnlyWhatAMirrorCopies(t *testing.T) {
	t.Parallel()
	c := newMirrorCluster(t, "east")
	require.NoError(t, c.CreateTopic("stamped", 1, map[string]string{"message.timestamp.type": "LogAppendTime"}))
	beforeTheStart := &kgo.Record{Value: []byte("old"), Timestamp: time.Now().Add(-2 * time.Hour)}
	require.NoError(t, c.client(t).ProduceSync(t.Context(), beforeTheStart).FirstErr())
	c.commit(t, 1)
	writer := c.client(t, kgo.TransactionalID("writer"))
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, writer.BeginTransaction())
		small := &kgo.Record{Value: []byte("small"), Timestamp: time.Now().Add(-time.Minute)}
		require.NoError(t, writer.ProduceSync(t.Context(), small, kgo.StringRecord(strings.Repeat("large", 1000))).FirstErr())
		require.NoError(t, writer.EndTransaction(t.Context(), end))
	}
	route, dead := "--from-topic a --topic stamped", " --dead-letter "+filepath.Join(t.TempDir(), "dead")
	c.mirror(t, 7, route+dead+" --max-record-bytes 1024")
	c.write(t, "a", 0, 2)

	assert.Contains(t, c.verify(t, exit.Failure, route), "3 records, 2 missing")
	assert.Contains(t, c.verify(t, exit.OK, route+dead+" --last 1h"),
		"1 record, 0 missing, 0 duplicates, and 1 more in the dead-letter file; not checked: 2 offsets")
}

func TestADeadLetterExcusesOnlyItsOwnRecord(t *testing.T) {
	t.Parallel()
	c := newMirrorCluster(t, "east")
	original := kgo.Record{Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h"}}, Timestamp: time.UnixMilli(1)}
	require.NoError(t, c.client(t).ProduceSync(t.Context(), &original).FirstErr())
	c.commit(t, 1)
	for name, change := range map[string]func(*pipeline.DeadLetter){
		"key":       func(d *pipeline.DeadLetter) { d.Record.Key = nil },
		"tombstone": func(d *pipeline.DeadLetter) { d.Record.Value = []byte{} },
		"header":    func(d *pipeline.DeadLetter) { d.Record.Headers = nil },
		"timestamp": func(d *pipeline.DeadLetter) { d.Record.Timestamp = time.UnixMilli(2) },
		"offset":    func(d *pipeline.DeadLetter) { d.At.Number = 1 },
		"":          func(*pipeline.DeadLetter) {},
	} {
		letter := pipeline.DeadLetter{
			At:     pipeline.Locator{Name: "a/0 offset"},
			Record: producer.Record{Topic: "b", Key: []byte("k"), Headers: []producer.Header{{Key: "h"}}, Timestamp: time.UnixMilli(1)},
		}
		change(&letter)
		path := filepath.Join(t.TempDir(), "dead")
		file, err := deadletter.OpenFile(path)
		require.NoError(t, err)
		require.NoError(t, file.Write(t.Context(), letter))
		status, want := exit.Failure, "1 record, 1 missing"
		if name == "" {
			status, want = exit.OK, "1 more in the dead-letter file"
		}
		assert.Contains(t, c.verify(t, status, "--from-topic a --topic b --dead-letter "+path), want, name)
	}
}
