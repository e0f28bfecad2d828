package mocks

import (
	"context"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/producer"
)

// lateAnswers is how long a sender that has stopped still hears a mock's answers.
const lateAnswers = 400 * time.Millisecond

// standIn is a producer whose sender stops when it latches, as a dialled one does.
//
// It treats every accepted record as a request that is on the wire. The mock still gets those
// records and may answer them, for as long as patience or until over closes. So a test can set an
// expectation for each record that it sends, and need not win a race with the latch.
type standIn struct {
	sarama.AsyncProducer
	patience time.Duration
	over     <-chan struct{}
}

// AwaitLateAnswers is called by the sender once it has stopped.
func (s standIn) AwaitLateAnswers(allAnswered <-chan struct{}) {
	// With a timer's channel that is already due, Go 1.26's race detector can crash inside synctest.
	deadline, cancel := context.WithTimeout(context.Background(), s.patience)
	defer cancel()
	select {
	case <-allAnswered:
	case <-deadline.Done():
	case <-s.over:
	}
}

func wrap(p standIn, opts []producer.Option) (*producer.NonTransactionalSender, error) {
	sender, err := producer.NewNonTransactionalSender(p, producer.NewConfig(), opts...)
	if err != nil {
		p.AsyncClose()
	}
	return sender, err
}
