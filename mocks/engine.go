package mocks

import (
	"context"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/engine"
	"github.com/pawl/pawl/internal/delivery/envelope"
	"github.com/pawl/pawl/producer"
)

// dial returns a sender that producer.Dial has built on the engine that open starts over p.
func dial(p sarama.AsyncProducer, open engine.Opener, opts []producer.Option) (*producer.NonTransactionalSender, error) {
	useMock := func(s *engine.Settings) { s.Open = open }
	sender, err := producer.Dial(context.Background(), nil, nil, append(slices.Clip(opts), useMock)...)
	if err != nil {
		p.AsyncClose()
	}
	return sender, err
}

// answerLate treats every accepted record as a request that is on the wire. When the
// sender stops, the mock still gets those records and may answer them, for as long as the
// sender listens or until over closes. So a test can set an expectation for each record
// that it sends, and need not win a race with the latch.
func answerLate(open engine.Opener, over <-chan struct{}) engine.Opener {
	return func(ctx, life context.Context, s *engine.Settings, sink engine.Sink) (engine.Engine, error) {
		wire, cut := context.WithCancel(context.Background())
		heard := listener{sink, make(chan struct{}, 1)}
		go func() {
			defer cut()
			<-life.Done()
			deadline := time.NewTimer(engine.LateResults)
			defer deadline.Stop()
			for sink.Pending() > 0 {
				select {
				case <-heard.answered:
				case <-deadline.C:
					return
				case <-over:
					return
				}
			}
		}()
		return open(ctx, wire, s, heard)
	}
}

// listener signals each result after the sender has taken it in.
type listener struct {
	engine.Sink
	answered chan struct{}
}

func (l listener) Acked(e *envelope.Envelope, partition int32, offset int64) {
	l.Sink.Acked(e, partition, offset)
	l.signal()
}

func (l listener) Failed(e *envelope.Envelope, partition int32, err error) {
	l.Sink.Failed(e, partition, err)
	l.signal()
}

func (l listener) signal() {
	select {
	case l.answered <- struct{}{}:
	default:
	}
}
