package producer_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestRefusedTimestampIsTheClocksFaultUnlessARecordHasItsOwn(t *testing.T) {
	const chosen = time.Duration(-1) // by pawl
	for name, tc := range map[string]struct {
		ages   []time.Duration // of the pending records' timestamps; the first one fails
		topic  string          // of the last record
		waited time.Duration
		want   string
		kind   refusal.Kind
	}{
		"pawl's":                  {[]time.Duration{chosen, chosen}, "t", 0, "FATAL clock_skew", refusal.None},
		"the caller's time.Now":   {[]time.Duration{0}, "t", 0, "FATAL clock_skew", refusal.None},
		"after an outage":         {[]time.Duration{chosen}, "t", time.Minute, "RETRIABLE stale_timestamp", refusal.None},
		"its own":                 {[]time.Duration{time.Hour}, "t", 0, "FATAL kafka_32", refusal.Content},
		"a neighbour's":           {[]time.Duration{chosen, -time.Hour}, "t", 0, "FATAL kafka_32", refusal.Content},
		"one in some other topic": {[]time.Duration{chosen, time.Hour}, "other", 0, "FATAL clock_skew", refusal.None},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, held := mocks.NewProducer(t, quiet)
				for i, age := range tc.ages {
					r := producer.Record{Topic: "t"}
					if age != chosen {
						r.Timestamp = time.Now().Add(-age)
					}
					if i == len(tc.ages)-1 {
						r.Topic = tc.topic
					}
					require.NoError(t, s.Send(t.Context(), r))
				}
				time.Sleep(tc.waited)
				held.Fail(0, sarama.ErrInvalidTimestamp)

				err := s.SnapshotState(t.Context())
				requireLatched(t, err, sarama.ErrInvalidTimestamp)
				v := classify.Classify(err)
				assert.Equal(t, tc.want, fmt.Sprint(v.Disposition, " ", v.Code))
				assert.Equal(t, tc.kind, refusal.Of(err))
			})
		})
	}
}

func TestUnknownPartitionIsFinalOnlyForANewSender(t *testing.T) {
	for age, want := range map[time.Duration]classify.Disposition{0: classify.Fatal, time.Minute: classify.Retriable} {
		synctest.Test(t, func(t *testing.T) {
			s, held := mocks.NewProducer(t, quiet)
			time.Sleep(age)
			send(t, s, 1)
			held.Fail(0, sarama.ErrInvalidPartition)
			assert.Equal(t, want, classify.Classify(s.SnapshotState(t.Context())).Disposition)
		})
	}
}

func TestEncodersTroubleIsNotTheRecordsFault(t *testing.T) {
	for _, cause := range []error{
		context.DeadlineExceeded,
		syscall.EMFILE,
		&fs.PathError{Op: "open", Path: "order.avsc", Err: fs.ErrNotExist},
		classify.WithEvidence(errors.New("refused"), classify.Evidence{Code: "aws_RequestTimeTooSkewed"}),
	} {
		s, _ := mocks.NewProducer(t, quiet)
		err := s.SendMessage(t.Context(), &sarama.ProducerMessage{Topic: "t", Value: encoderFunc(func() ([]byte, error) { return nil, cause })})
		requireLatched(t, err, cause)
		assert.NotErrorIs(t, err, producer.ErrInvalidRecord)
	}
}
