package manual

import (
	"context"
	"errors"
	"io"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func keepSending(ctx context.Context, dial pipeline.Dialer, sendFromSavedPosition func(*producer.Sender) error) error {
	for {
		sender, err := dial(ctx)
		if err == nil {
			err = errors.Join(sendFromSavedPosition(sender), sender.Close(context.WithoutCancel(ctx)))
		}
		if err == nil || classify.Classify(err).Disposition == classify.Fatal {
			return err // such as a wrong password, or a record that is too large
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return err
		}
	}
}

// failOnce refuses the first record with a key.
func failOnce(key string, err error) func(producer.Record) error {
	return func(r producer.Record) (refusal error) {
		if string(r.Key) == key {
			refusal, err = err, nil
		}
		return refusal
	}
}

func TestHostDialsAgainUnlessTheFailureIsFatal(t *testing.T) {
	for refusal, dials := range map[sarama.KError]int{sarama.ErrNotEnoughReplicas: 2, sarama.ErrTopicAuthorizationFailed: 1} {
		synctest.Test(t, func(t *testing.T) {
			cluster, saved := mocks.NewCluster(), ""
			cluster.FailRecords(failOnce("b", refusal))
			err := keepSending(t.Context(), cluster.Dial, func(sender *producer.Sender) error {
				for _, o := range ordersAfter(saved) {
					if err := errors.Join(sender.Send(t.Context(), producer.Record{Topic: "orders", Key: o.ID}), sender.SnapshotState(t.Context())); err != nil {
						return err
					}
					saved = o.Cursor
				}
				return nil
			})
			assert.Equal(t, dials, cluster.Dials())
			assert.Equal(t, dials == 2, err == nil && len(cluster.Records()) == len(orders), err)
		})
	}
}

// message is one of a queue's, which remembers what became of it.
type message struct {
	Key, Body []byte
	fate      string
}

func (m *message) Ack()     { m.fate = "acknowledged" }
func (m *message) Reject()  { m.fate = "rejected" }
func (m *message) Requeue() { m.fate = "requeued" }

func forward(ctx context.Context, dial pipeline.Dialer, queue <-chan *message) error {
	settle := func(m *message, err error) {
		switch {
		case err == nil:
			m.Ack() // Kafka has it
		case errors.Is(err, producer.ErrInvalidRecord):
			m.Reject() // it can never be sent
		default:
			m.Requeue() // it may be in Kafka all the same
		}
	}
	sender, err := dial(ctx, producer.WithResultCallback(func(r producer.Result) { settle(r.Metadata.(*message), r.Err) }))
	if err != nil {
		return err
	}
	for m := range queue {
		record := producer.Record{Topic: "orders", Key: m.Key, Value: m.Body, Metadata: m}
		if err := sender.Check(record); err != nil {
			settle(m, err) // Send would latch
		} else if err := sender.Send(ctx, record); err != nil {
			settle(m, err) // a record that Send refuses gets no result
			break
		}
	}
	return sender.Close(context.WithoutCancel(ctx)) // every result has come by then
}

func TestHostSettlesEachMessageOfItsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, queue := mocks.NewCluster(), make(chan *message, 3)
		cluster.FailRecords(failOnce("c", sarama.ErrNotEnoughReplicas))
		messages := []*message{{Key: []byte("a")}, {Key: []byte("b"), Body: make([]byte, 2<<20)}, {Key: []byte("c")}}
		for _, m := range messages {
			queue <- m
		}
		close(queue)
		require.ErrorIs(t, forward(t.Context(), cluster.Dial, queue), sarama.ErrNotEnoughReplicas)
		assert.Equal(t, []string{"acknowledged", "rejected", "requeued"}, []string{messages[0].fate, messages[1].fate, messages[2].fate})
		assert.Len(t, cluster.Records(), 1)
	})
}

// changeLog is a database's log of transactions. Its first read fails, after another transaction has committed.
type changeLog struct {
	transactions []transaction
	reads        int
}

type transaction struct {
	Rows []order
	End  string
}

var errPurged = errors.New("that part of the log has been purged")

func (l *changeLog) End(context.Context) (string, error) {
	return strconv.Itoa(len(l.transactions)), nil
}

func (l *changeLog) Next(_ context.Context, after string) (transaction, error) {
	if l.reads++; l.reads == 1 {
		l.transactions = append(l.transactions, transaction{orders, strconv.Itoa(len(l.transactions) + 1)})
		return transaction{}, io.ErrUnexpectedEOF
	}
	if i, _ := strconv.Atoi(after); i < len(l.transactions) {
		return l.transactions[i], nil
	}
	return transaction{}, errPurged
}

func (l *changeLog) read(ctx context.Context, from string, out *pipeline.Output) (err error) {
	if from == "" { // start from now, and store where that is before reading anything
		if from, err = l.End(ctx); err != nil {
			return err
		}
		if err := errors.Join(out.Mark(from), out.Flush(ctx)); err != nil {
			return err
		}
	}
	for {
		tx, err := l.Next(ctx, from)
		if errors.Is(err, errPurged) {
			return classify.WithVerdict(err, classify.Verdict{Disposition: classify.Fatal, Code: "log_purged"})
		} else if err != nil {
			return err
		}
		for _, row := range tx.Rows {
			if err := out.Send(ctx, producer.Record{Topic: "orders", Key: row.ID, Value: row.JSON}); err != nil {
				return err
			}
		}
		from = tx.End
		if err := out.Mark(from); err != nil { // at the commit, where reading can resume
			return err
		}
	}
}

func TestSourceThatStartsFromNowLosesNothingToItsFirstFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, log := mocks.NewCluster(), &changeLog{transactions: []transaction{{orders, "1"}}}
		stream := orderStream(cluster.Dial)
		stream.Source.Read = log.read
		err := pipeline.Run(t.Context(), stream)
		assert.Equal(t, "log_purged", classify.Classify(err).Code)
		assert.Equal(t, 3, log.reads, "one restart, and none for the fatal error")
		assert.Len(t, cluster.Records(), len(orders), "only the transaction that committed after the start")
	})
}
