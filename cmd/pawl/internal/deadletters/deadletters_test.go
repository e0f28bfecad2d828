package deadletters

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/connect"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
	"github.com/pawl/pawl/internal/testsupport/testlog"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/pipeline/filesource"
	"github.com/pawl/pawl/producer"
)

// scene is a working folder and a cluster with the topics "orders" and "dead".
type scene struct {
	t      *testing.T
	broker *kfake.Cluster
}

func newScene(t *testing.T) scene {
	clitest.InNewFolder(t)
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.SeedTopics(3, "dead"))
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	return scene{t, broker}
}

func (s scene) run(wantStatus int, args string) string {
	s.t.Helper()
	var output testlog.Log
	status := clitest.Execute(s.t.Context(), NewCommand(), strings.Fields("dead-letters "+args+" --brokers "+s.broker.ListenAddrs()[0]), &output, &output)
	text := strings.Join(output.With(""), "\n")
	require.Equal(s.t, wantStatus, status, text)
	return text
}

func (s scene) file() pipeline.DeadLetterFunc {
	file, err := deadletter.OpenFile("dead.jsonl")
	require.NoError(s.t, err)
	return file.Write
}

func (s scene) topic() pipeline.DeadLetterFunc {
	topic := deadletter.NewTopic("dead", pipeline.Brokers(s.broker.ListenAddrs(), nil, producer.WithLogger(slog.New(slog.DiscardHandler))))
	s.t.Cleanup(func() { assert.NoError(s.t, topic.Close(context.Background())) })
	return topic.Write
}

func (s scene) add(write pipeline.DeadLetterFunc, stream string, values ...string) {
	for _, value := range values {
		require.NoError(s.t, write(s.t.Context(), pipeline.DeadLetter{
			Stream: stream, At: pipeline.Locator{Name: "row", Number: 7}, Err: errors.New("too large"),
			Record: producer.Record{Topic: "orders", Value: []byte(value), Timestamp: time.UnixMilli(1234), Headers: []producer.Header{{Key: "h"}}},
		}))
	}
}

// replayed returns the values in "orders", after checking that the rest of each record is as add made it.
func (s scene) replayed() (values []string) {
	cluster := connect.Cluster{Brokers: s.broker.ListenAddrs()}
	require.NoError(s.t, cluster.ReadTopic(s.t.Context(), "orders", time.Minute, func(r *kgo.Record) error {
		assert.Nil(s.t, r.Key)
		assert.EqualValues(s.t, 1234, r.Timestamp.UnixMilli())
		assert.Equal(s.t, []kgo.RecordHeader{{Key: "h"}}, r.Headers)
		values = append(values, string(r.Value))
		return nil
	}))
	return values
}

func TestReplayResumes(t *testing.T) {
	for from, open := range map[string]func(scene) pipeline.DeadLetterFunc{"dead.jsonl": scene.file, "--from-topic dead": scene.topic} {
		t.Run(from, func(t *testing.T) {
			s := newScene(t)
			write, large := open(s), strings.Repeat("\xff", 2000)
			s.add(write, "a", "secret", "")
			list := s.run(exit.OK, "list "+from)
			assert.Regexp(t, `(line 1|dead/\d offset \d)\s+\S+Z\s+a\s+row 7\s+orders\s+6\s+too large`, list)
			assert.NotContains(t, list, "secret")
			assert.Contains(t, s.run(exit.OK, "list --json "+from), `"value":"c2VjcmV0"`)
			s.run(exit.OK, "replay "+from)

			s.add(write, "a", large)
			assert.Contains(t, s.run(exit.Failure, "replay --max-record-bytes 1024 "+from), "--max-record-bytes")
			s.run(exit.OK, "replay "+from)
			assert.Contains(t, s.run(exit.OK, "replay "+from), "0 records")
			assert.ElementsMatch(t, []string{"secret", "", large}, s.replayed())
		})
	}
}

func TestReplayRefusesOtherLettersUnderTheSameName(t *testing.T) {
	s := newScene(t)
	s.add(s.file(), "a", "1")
	s.add(s.topic(), "a", "2")
	s.run(exit.OK, "replay dead.jsonl")
	s.run(exit.OK, "replay --from-topic dead")

	require.NoError(t, os.Remove("dead.jsonl"))
	s.narrowTopic()
	s.add(s.file(), "a", "3", "4")
	assert.Contains(t, s.run(exit.Failure, "replay dead.jsonl"), "pawl streams reset replay_dead_jsonl")
	assert.Contains(t, s.run(exit.Failure, "replay --from-topic dead"), "pawl streams reset replay_dead")
	assert.Equal(t, []string{"1", "2"}, s.replayed())
}

func TestEachFilterHasItsOwnCheckpoint(t *testing.T) {
	s := newScene(t)
	s.add(s.file(), "a", "1")
	s.add(s.file(), "b", "2")
	s.run(exit.OK, "replay dead.jsonl --of-stream b")
	s.run(exit.Failure, "replay dead.jsonl --of-stream a --stream replay_dead_jsonl_b")
	s.run(exit.OK, "replay dead.jsonl --of-stream a")
	assert.Equal(t, []string{"2", "1"}, s.replayed())
}

func TestLineThatWasNotKeptIsNotReplayedAsATombstone(t *testing.T) {
	s := newScene(t)
	require.NoError(t, s.file()(t.Context(), pipeline.DeadLetter{Stream: "a", Err: errors.New("too long"),
		Record: producer.Record{Topic: "orders", Headers: []producer.Header{{Key: filesource.HeaderPosition}}}}))
	s.add(s.file(), "a", "1")
	assert.Contains(t, s.run(exit.Failure, "replay dead.jsonl"), "nothing to replay")
	s.run(exit.OK, "replay dead.jsonl --dead-letter rest.jsonl")
	assert.Equal(t, []string{"1"}, s.replayed())
}

func (s scene) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(s.broker.ListenAddrs()...))...)
	require.NoError(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// narrowTopic is topic with one partition, so that the letters have an order.
func (s scene) narrowTopic() pipeline.DeadLetterFunc {
	_, err := kadm.NewClient(s.client()).DeleteTopic(s.t.Context(), "dead")
	require.NoError(s.t, errors.Join(err, s.broker.CreateTopic("dead", 1, nil)))
	return s.topic()
}

func TestReplaySaysThatRetentionTookLetters(t *testing.T) {
	s := newScene(t)
	write := s.narrowTopic()
	s.add(write, "a", "1")
	s.add(write, "another", "2")
	const replay = "replay --from-topic dead --of-stream a"
	s.run(exit.OK, replay)
	require.NoError(t, s.broker.DeleteRecords("dead", 0, 2))
	s.run(exit.OK, replay)
	s.add(write, "a", "3", "4", "5")
	require.NoError(t, s.broker.DeleteRecords("dead", 0, 4))
	assert.Regexp(t, `(?s)before they were replayed: offsets 2 to 3.*pawl streams reset`, s.run(exit.Failure, replay))
}

func TestReplayNoticesADeletionInAPartitionThatHadNoLetter(t *testing.T) {
	s := newScene(t)
	s.add(s.narrowTopic(), "a", "1")
	_, err := kadm.NewClient(s.client()).CreatePartitions(t.Context(), 1, "dead")
	require.NoError(t, err)
	s.run(exit.OK, "replay --from-topic dead")
	lost := &kgo.Record{Topic: "dead", Partition: 1}
	require.NoError(t, s.client(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), lost).FirstErr())
	require.NoError(t, s.broker.DeleteRecords("dead", 1, 1))
	assert.Contains(t, s.run(exit.Failure, "replay --from-topic dead"), "dead/1: Kafka deleted")
}

func TestForeignRecordDoesNotHideTheLettersBehindIt(t *testing.T) {
	s := newScene(t)
	write := s.narrowTopic()
	require.NoError(t, s.client().ProduceSync(t.Context(), &kgo.Record{Topic: "dead", Value: []byte("a test")}).FirstErr())
	s.add(write, "a", "1")
	assert.Regexp(t, `(?s)not a dead letter.*dead/0 offset 1`, s.run(exit.OK, "list --from-topic dead"))
	assert.Regexp(t, `(?s)dead/0 offset 0.*not a dead letter.*--dead-letter FILE`, s.run(exit.Failure, "replay --from-topic dead"))
	s.run(exit.OK, "replay --from-topic dead --dead-letter rest.jsonl")
	assert.Equal(t, []string{"1"}, s.replayed())
}

func TestMistakesAreRefused(t *testing.T) {
	s := newScene(t)
	s.file()
	for args, want := range map[string]string{
		"list":                              "either one FILE or --from-topic",
		"list dead.jsonl --from-topic dead": "either one FILE or --from-topic",
		"replay absent":                     "cannot read",
		"replay .":                          "not a regular file",
		"replay dead.jsonl --dead-letter ./dead.jsonl": "must not be the file",
		"replay dead.jsonl --topic a/b":                "not a topic's name",
		"replay --from-topic dead --keep-partitions":   "needs a file",
	} {
		assert.Contains(t, s.run(exit.Usage, args), want)
	}
}
