package producer_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
	"github.com/pawl/pawl/mocks"
	"github.com/pawl/pawl/producer"
)

func TestRecordRefusedForWhatItIsLatchesButCheckDoesNot(t *testing.T) {
	large := []byte(strings.Repeat("secret", 200_000))
	for name, tc := range map[string]struct {
		record producer.Record
		text   string
	}{
		"no topic":      {producer.Record{}, "no topic"},
		"illegal topic": {producer.Record{Topic: "my orders"}, "letters, digits"},
		"long topic":    {producer.Record{Topic: strings.Repeat("a", 250)}, "up to 249"},
		"large value":   {producer.Record{Topic: "t", Value: large}, "Producer.MaxMessageBytes allows 1048576"},
		"large header":  {producer.Record{Topic: "t", Headers: []producer.Header{{Key: "h", Value: large}}}, "1200047 bytes"},
		"year 2300":     {producer.Record{Topic: "t", Timestamp: time.Date(2300, 1, 1, 0, 0, 0, 0, time.UTC)}, "year 2300"},
		"before 1970":   {producer.Record{Topic: "t", Timestamp: time.Unix(0, -1)}, "year 1969"},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := mocks.NewProducer(t, quiet)
			requireLatched(t, s.Check(tc.record), producer.ErrInvalidRecord)
			require.NoError(t, s.SnapshotState(t.Context()))

			err := s.Send(t.Context(), tc.record)
			requireLatched(t, err, producer.ErrInvalidRecord)
			assert.ErrorContains(t, err, tc.text)
			assert.Equal(t, classify.Fatal, classify.Classify(err).Disposition)
			requireLatched(t, s.SnapshotState(t.Context()), producer.ErrInvalidRecord)
		})
	}
}

func TestSizeLimitIsSaramasToTheByte(t *testing.T) {
	s, _ := mocks.NewProducer(t)
	m := sarama.ProducerMessage{Key: sarama.StringEncoder("k"), Headers: []sarama.RecordHeader{{Key: []byte("h"), Value: []byte("v")}}}
	room := producer.NewConfig().Producer.MaxMessageBytes - m.ByteSize(2)
	r := producer.Record{Topic: "t", Key: []byte("k"), Headers: []producer.Header{{Key: "h", Value: []byte("v")}}, Value: make([]byte, room)}

	assert.NoError(t, s.Check(r))
	r.Value = append(r.Value, 0)
	assert.ErrorIs(t, s.Check(r), producer.ErrInvalidRecord)
}

func TestSendCopiesAndKeepsNullApartFromEmpty(t *testing.T) {
	s, held := mocks.NewProducer(t, quiet)
	build := func() []producer.Record {
		return []producer.Record{
			{Topic: "t", Key: []byte("key"), Value: []byte("value"), Timestamp: time.Unix(0, 0), Headers: []producer.Header{
				{Key: "a", Value: []byte("1")}, {Key: "a"}, {Key: "", Value: []byte{}},
			}},
			{Topic: "t", Key: []byte{}},
			{Topic: "t", Value: []byte{}},
		}
	}
	for _, r := range build() {
		require.NoError(t, s.Send(t.Context(), r))
		clear(r.Key)
		clear(r.Value)
		for _, h := range r.Headers {
			clear(h.Value)
		}
		clear(r.Headers)
	}
	for i, want := range build() {
		assert.Equal(t, want, held.Record(i))
	}
}

func TestSendMessageCopiesAndNeverWritesToTheMessage(t *testing.T) {
	var result producer.Result
	s, mock := mocks.NewSender(t, producer.WithResultCallback(func(r producer.Result) { result = r }))
	changed := make(chan struct{})
	mock.ExpectInputWithMessageCheckerFunctionAndSucceed(func(m *sarama.ProducerMessage) error {
		<-changed
		assert.Equal(t, sarama.ByteEncoder("value"), m.Value)
		assert.Nil(t, m.Key, "a ByteEncoder of nil is no key")
		assert.Equal(t, "mine", m.Metadata)
		return nil
	})
	value := []byte("value")
	m := sarama.ProducerMessage{Topic: "t", Key: sarama.ByteEncoder(nil), Value: sarama.ByteEncoder(value), Metadata: "mine"}
	before := m
	require.NoError(t, s.SendMessage(t.Context(), &m))
	clear(value)
	close(changed)

	require.NoError(t, s.SnapshotState(t.Context()))
	assert.Equal(t, before, m)
	assert.Equal(t, "mine", result.Metadata)
	assert.Equal(t, int64(1), result.Offset)
}

type encoderFunc func() ([]byte, error)

func (f encoderFunc) Encode() ([]byte, error) { return f() }
func (f encoderFunc) Length() int             { return 0 }

func TestMessageThatCannotBeEncodedLatches(t *testing.T) {
	for text, m := range map[string]*sarama.ProducerMessage{
		"is nil":              nil,
		"its key: no schema":  {Topic: "t", Key: encoderFunc(func() ([]byte, error) { return nil, errors.New("no schema") })},
		"an encoder panicked": {Topic: "t", Value: encoderFunc(func() ([]byte, error) { panic("secret") })},
	} {
		s, _ := mocks.NewProducer(t, quiet)
		assert.ErrorContains(t, s.SendMessage(t.Context(), m), text)
		requireLatched(t, s.SnapshotState(t.Context()), producer.ErrInvalidRecord)
	}
}

func TestEncoderThatIsMerelyDownKeepsItsVerdict(t *testing.T) {
	s, _ := mocks.NewProducer(t, quiet)
	down := encoderFunc(func() ([]byte, error) { return nil, syscall.ECONNREFUSED })

	err := s.SendMessage(t.Context(), &sarama.ProducerMessage{Topic: "t", Value: down})
	requireLatched(t, err, syscall.ECONNREFUSED)
	assert.Equal(t, classify.Retriable, classify.Classify(err).Disposition)
	assert.NotErrorIs(t, err, producer.ErrInvalidRecord)
}
