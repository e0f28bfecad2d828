package pipeline_test

import (
	"context"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

// echoProducer acknowledges each message by handing it straight back.
type echoProducer struct {
	sarama.AsyncProducer
	messages chan *sarama.ProducerMessage
	errors   chan *sarama.ProducerError
}

func (p echoProducer) Input() chan<- *sarama.ProducerMessage     { return p.messages }
func (p echoProducer) Successes() <-chan *sarama.ProducerMessage { return p.messages }
func (p echoProducer) Errors() <-chan *sarama.ProducerError      { return p.errors }
func (p echoProducer) IsTransactional() bool                     { return false }
func (p echoProducer) AsyncClose()                               { close(p.messages); close(p.errors) }

func dialEcho(_ context.Context, opts ...producer.Option) (*producer.Sender, error) {
	p := echoProducer{messages: make(chan *sarama.ProducerMessage), errors: make(chan *sarama.ProducerError)}
	return producer.NewNonTransactionalSender(p, producer.NewConfig(), append(opts, producer.WithMaxBufferedBytes(1<<20))...)
}

// BenchmarkSendAndMark shows what a pipeline adds to its sender, with a mark after each record.
func BenchmarkSendAndMark(b *testing.B) {
	record := producer.Record{Topic: "orders", Value: make([]byte, 100)}
	b.Run("sender", func(b *testing.B) {
		s, err := dialEcho(b.Context())
		for err == nil && b.Loop() {
			err = s.Send(b.Context(), record)
		}
		require.NoError(b, err)
		require.NoError(b, s.Close(b.Context()))
	})
	b.Run("pipeline", func(b *testing.B) {
		read := func(ctx context.Context, _ string, out *pipeline.Output) (err error) {
			for i := 0; i < b.N && err == nil; i++ {
				if err = out.Send(ctx, record); err == nil {
					err = out.Mark("position")
				}
			}
			return err
		}
		require.NoError(b, pipeline.Run(b.Context(), pipeline.Stream{
			ID: "orders", Source: pipeline.Source{Identity: "rows", Read: read}, Destination: "echo", Dial: dialEcho, Store: mocks.NewStore(),
		}))
	})
}
