package deadletter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/pipeline/deadletter"
	"github.com/pawl/pawl/producer"
)

func letter() pipeline.DeadLetter {
	return pipeline.DeadLetter{
		Stream: "orders", At: pipeline.Locator{Name: "line", Number: 7}, Err: errors.New("bad timestamp"),
		Record: producer.Record{
			Topic: "sales", Value: []byte{0xff, '\n'}, Timestamp: time.Date(12000, 1, 1, 0, 0, 0, 0, time.UTC),
			Headers: []producer.Header{{Key: "h", Value: []byte{}}},
		},
	}
}

func TestFileKeepsTheWholeRecordOnALineOfItsOwn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "dead.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(`{"torn`), 0o600))
	for range 2 {
		f, err := deadletter.OpenFile(path)
		require.NoError(t, err)
		require.NoError(t, f.Write(t.Context(), letter()))
	}

	data, err := os.ReadFile(path)
	require.NoError(t, err)
	lines := strings.Split(string(data), "\n")
	require.Len(t, lines, 4)
	assert.Equal(t, `{"torn`, lines[0])
	for _, line := range lines[1:3] {
		assert.JSONEq(t, `{"version": 1, "stream": "orders", "at": "line 7", "error": "bad timestamp", "topic": "sales",
			"timestamp_ms": 316516204800000, "key": null, "value": "/wo=", "headers": [{"key": "aA==", "value": ""}]}`,
			regexp.MustCompile(`"time":"[^"]+",`).ReplaceAllString(line, ""))
	}
}

func TestFileThatWasDeletedIsMadeAgainOrTheWriteFails(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "dead.jsonl")
	f, err := deadletter.OpenFile(path)
	require.NoError(t, err)
	require.NoError(t, os.Remove(path))

	require.NoError(t, f.Write(t.Context(), letter()))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(data), "line 7")

	require.NoError(t, os.RemoveAll(dir))
	assert.ErrorIs(t, f.Write(t.Context(), letter()), os.ErrNotExist)
}

func TestFileRefusesAPlaceThatKeepsNothing(t *testing.T) {
	_, err := deadletter.OpenFile(os.DevNull)
	assert.ErrorContains(t, err, "not a regular file")
	_, err = deadletter.OpenFile(filepath.Join(t.TempDir(), "missing", "dead.jsonl"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func quietly(c *mocks.Cluster) pipeline.Dialer {
	return func(ctx context.Context, _ ...producer.Option) (*producer.NonTransactionalSender, error) {
		return c.Dial(ctx, producer.WithLogger(slog.New(slog.DiscardHandler)))
	}
}

func TestTopicKeepsTheRecordAndWhereItCameFrom(t *testing.T) {
	cluster := mocks.NewCluster()
	topic := deadletter.NewTopic("dead", cluster.Dial)
	require.NoError(t, topic.Write(t.Context(), letter()))

	assert.Equal(t, []producer.Record{{Topic: "dead", Value: []byte{0xff, '\n'}, Headers: []producer.Header{
		{Key: "h", Value: []byte{}},
		{Key: "pawl-dead-stream", Value: []byte("orders")},
		{Key: "pawl-dead-at", Value: []byte("line 7")},
		{Key: "pawl-dead-topic", Value: []byte("sales")},
		{Key: "pawl-dead-error", Value: []byte("bad timestamp")},
		{Key: "pawl-dead-timestamp-ms", Value: []byte("316516204800000")},
	}}}, cluster.Records())
	require.NoError(t, topic.Close(t.Context()))
	assert.ErrorIs(t, topic.Write(t.Context(), letter()), producer.ErrClosed)
}

func TestTopicReportsARefusalAndReplacesAStaleSender(t *testing.T) {
	cluster := mocks.NewCluster()
	answers := []error{sarama.ErrTopicAuthorizationFailed, nil, sarama.ErrUnknownProducerID, nil}
	cluster.FailRecords(func(producer.Record) (err error) {
		err, answers = answers[0], answers[1:]
		return err
	})
	topic := deadletter.NewTopic("dead", quietly(cluster))

	assert.ErrorIs(t, topic.Write(t.Context(), letter()), sarama.ErrTopicAuthorizationFailed)
	assert.NoError(t, topic.Write(t.Context(), letter()))
	assert.NoError(t, topic.Write(t.Context(), letter()))
	assert.Len(t, cluster.Records(), 2)
	assert.NoError(t, topic.Close(t.Context()))
}

func ExampleTopic() {
	ctx, cluster := context.Background(), mocks.NewCluster()
	dead := deadletter.NewTopic("orders.dead", cluster.Dial)
	defer dead.Close(ctx)

	err := pipeline.Run(ctx, pipeline.Stream{
		ID: "orders", Destination: "main/orders", Dial: cluster.Dial, Store: mocks.NewStore(), DeadLetter: dead.Write,
		Source: pipeline.Source{Identity: "shop.orders", Read: func(ctx context.Context, _ string, out *pipeline.Output) error {
			bad := producer.Record{Topic: "orders", Value: []byte("{oops")}
			if err := out.Reject(ctx, bad, pipeline.Locator{Name: "row", Number: 1}, errors.New("not JSON")); err != nil {
				return err
			}
			return out.Mark("1")
		}},
	}, pipeline.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	r := cluster.Records()[0]
	fmt.Printf("%s %s\n", r.Topic, r.Value)
	// Output: orders.dead {oops
}
