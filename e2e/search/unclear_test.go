package search

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
	"github.com/pawl/pawl/producer/franz"
)

func TestMain(m *testing.M) {
	// sarama starts this goroutine once, for the whole process.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

type batch = kmsg.ProduceRequestTopicPartition

// refusing starts a broker that answers code to each request with a batch for which refuse holds.
func refusing(t *testing.T, code *kerr.Error, refuse func(batch) bool) []string {
	return answering(t, func(b batch) *kerr.Error {
		if refuse(b) {
			return code
		}
		return nil
	})
}

// answering starts a broker that refuses each request with the code of its last batch that has one. It acknowledges
// the others itself: kfake keeps one epoch for a producer, where Kafka keeps one for each of its partitions.
func answering(t *testing.T, codeOf func(batch) *kerr.Error) []string {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, "orders"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	cluster.ControlKey(int16(kmsg.Produce), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		request, _ := r.(*kmsg.ProduceRequest)
		topic := request.Topics[0]
		var code int16
		for _, b := range topic.Partitions {
			if refusal := codeOf(b); refusal != nil {
				code = refusal.Code
			}
		}
		response, _ := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID}}
		for _, p := range topic.Partitions {
			response.Topics[0].Partitions = append(response.Topics[0].Partitions,
				kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		return response, nil, true
	})
	return cluster.ListenAddrs()
}

// relay sends 40 rows on each engine, and passes what became of them to check.
func relay(t *testing.T, start func(*testing.T) []string, check func(t *testing.T, dead []int64, err error)) {
	for engine, dialer := range map[string]func([]string) pipeline.Dialer{
		"sarama": func(brokers []string) pipeline.Dialer { return pipeline.Brokers(brokers, nil) },
		"franz": func(brokers []string) pipeline.Dialer {
			return func(ctx context.Context, opts ...producer.Option) (*producer.Sender, error) {
				return franz.Dial(ctx, brokers, []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression())}, opts...)
			}
		},
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			var dead []int64
			err := pipeline.Run(t.Context(), pipeline.Stream{
				ID: "orders", Destination: "orders", Dial: dialer(start(t)), Store: mocks.NewStore(),
				DeadLetter: func(_ context.Context, d pipeline.DeadLetter) error { dead = append(dead, d.At.Number); return nil },
				Source: pipeline.Source{Identity: "rows", Read: func(ctx context.Context, from string, out *pipeline.Output) (err error) {
					for i, _ := strconv.Atoi(from); i < 40 && err == nil; i++ {
						r := producer.Record{Topic: "orders", Key: fmt.Append(nil, i), Value: fmt.Appendf(nil, "<row %d>", i)}
						if err = out.SendAt(ctx, r, pipeline.Locator{Number: int64(i)}); err == nil {
							err = out.Mark(strconv.Itoa(i + 1))
						}
					}
					return err
				}},
			}, pipeline.WithLogger(slog.New(slog.DiscardHandler)), pipeline.WithBackoff(time.Millisecond, time.Millisecond), pipeline.WithMaxRestarts(4))
			check(t, dead, err)
		})
	}
}

func TestRefusalThatFollowsOneRecordIsItsFaultWhateverTheCode(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.UnknownServerError, kerr.InvalidRequest} {
		t.Run(code.Message, func(t *testing.T) {
			relay(t, func(t *testing.T) []string {
				return refusing(t, code, func(b batch) bool { return bytes.Contains(b.Records, []byte("<row 9>")) })
			}, func(t *testing.T, dead []int64, err error) {
				assert.NoError(t, err)
				assert.Equal(t, []int64{9}, dead)
			})
		})
	}
}

func TestUnclearRefusalOfAWholePartitionBlamesNoRecord(t *testing.T) {
	relay(t, func(t *testing.T) []string {
		return refusing(t, kerr.UnknownServerError, func(b batch) bool { return b.Partition == 1 })
	}, func(t *testing.T, dead []int64, err error) {
		assert.ErrorContains(t, err, "gave up after 4 restarts")
		assert.Empty(t, dead)
	})
}

// A broker checks a record before it finds that it cannot write, so such a record says nothing about its partition.
func TestInvalidRecordIsNoWitnessAgainstAGoodOne(t *testing.T) {
	good := regexp.MustCompile(`<row \d>`)
	relay(t, func(t *testing.T) []string {
		return answering(t, func(b batch) *kerr.Error {
			switch {
			case b.Partition != 1:
				return nil
			case good.Match(b.Records):
				return kerr.UnknownServerError
			}
			return kerr.InvalidRecord
		})
	}, func(t *testing.T, dead []int64, err error) {
		assert.ErrorContains(t, err, "gave up after 4 restarts")
		assert.Empty(t, dead)
	})
}

// The sender itself refuses the second row, which the trial of the first asks before any other.
func TestInvalidRecordBehindASuspectDoesNotEndItsTrial(t *testing.T) {
	dead := map[int64]bool{}
	brokers := refusing(t, kerr.UnknownServerError, func(b batch) bool { return bytes.Contains(b.Records, []byte("<row 0>")) })
	err := pipeline.Run(t.Context(), pipeline.Stream{
		ID: "orders", Destination: "orders", Dial: pipeline.Brokers(brokers, nil), Store: mocks.NewStore(),
		DeadLetter: func(_ context.Context, d pipeline.DeadLetter) error { dead[d.At.Number] = true; return nil },
		Source: pipeline.Source{Identity: "rows", Read: func(ctx context.Context, _ string, out *pipeline.Output) (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				r := producer.Record{Topic: "orders", Key: fmt.Append(nil, i), Value: fmt.Appendf(nil, "<row %d>", i)}
				if i == 1 {
					r.Timestamp = time.Unix(-1, 0)
				}
				err = out.SendAt(ctx, r, pipeline.Locator{Name: "row", Number: int64(i)})
			}
			return cmp.Or(err, out.Mark("end"))
		}},
	}, pipeline.WithLogger(slog.New(slog.DiscardHandler)), pipeline.WithBackoff(time.Millisecond, time.Millisecond))
	require.NoError(t, err)
	assert.Equal(t, map[int64]bool{0: true, 1: true}, dead)
}

// Each row has the key of the refused one, so none can bear witness against it.
func TestNoRecordOvertakesARefusedOneWithItsKey(t *testing.T) {
	var overtook atomic.Bool
	brokers := refusing(t, kerr.UnknownServerError, func(b batch) bool {
		refused := bytes.Contains(b.Records, []byte("<row 0>"))
		overtook.Store(overtook.Load() || !refused)
		return refused
	})
	err := pipeline.Run(t.Context(), pipeline.Stream{
		ID: "orders", Destination: "orders", Dial: pipeline.Brokers(brokers, nil), Store: mocks.NewStore(),
		DeadLetter: func(context.Context, pipeline.DeadLetter) error { return nil },
		Source: pipeline.Source{Identity: "rows", Read: func(ctx context.Context, _ string, out *pipeline.Output) (err error) {
			for i := 0; i < 5 && err == nil; i++ {
				err = out.Send(ctx, producer.Record{Topic: "orders", Key: []byte("k"), Value: fmt.Appendf(nil, "<row %d>", i)})
			}
			return err
		}},
	}, pipeline.WithLogger(slog.New(slog.DiscardHandler)), pipeline.WithBackoff(time.Millisecond, time.Millisecond), pipeline.WithMaxRestarts(3))
	assert.ErrorContains(t, err, "gave up")
	assert.False(t, overtook.Load())
}
