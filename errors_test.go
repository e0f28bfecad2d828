package pawl_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/classify"
)

func TestErrorMatchesItsOwnSentinelAndItsCause(t *testing.T) {
	sentinels := map[pawl.Code]error{
		pawl.CodeProduceDataFailed: pawl.ErrProduceDataFailed,
		pawl.CodeSourceFailed:      pawl.ErrSourceFailed,
		pawl.CodeCheckpointFailed:  pawl.ErrCheckpointFailed,
	}
	cause := errors.New("cause")
	for code := range sentinels {
		err := fmt.Errorf("wrapped: %w", &pawl.Error{Code: code, Err: cause})
		assert.ErrorIs(t, err, cause)
		for other, sentinel := range sentinels {
			assert.Equal(t, other == code, errors.Is(err, sentinel), "%s against %s", code, other)
		}
	}
}

func TestErrorTextStartsWithTheCodeAndSaysWhatToDo(t *testing.T) {
	err := &pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: "orders", Partition: 3, Err: sarama.ErrTopicAuthorizationFailed}
	assert.Regexp(t, `^PRODUCE_DATA_FAILED: topic "orders" partition 3: .*grant this user Write`, err.Error())

	err.Partition, err.Err = -1, sarama.ErrSASLAuthenticationFailed
	assert.Regexp(t, `^PRODUCE_DATA_FAILED: topic "orders": .*check the credentials`, err.Error())

	err.Topic, err.Err = "", fmt.Errorf("no broker: %w", errors.Join(errors.New("a"), errors.New("a"), errors.New("b")))
	assert.EqualError(t, err, "PRODUCE_DATA_FAILED: no broker: a; b")

	assert.EqualError(t, &pawl.Error{Code: pawl.CodeSourceFailed}, "SOURCE_FAILED")
}

func TestAdviceFitsTheRefusal(t *testing.T) {
	for cause, advice := range map[sarama.KError]string{
		sarama.ErrClusterAuthorizationFailed: "Write on the topic.*IdempotentWrite",
		sarama.ErrUnsupportedSASLMechanism:   "a SASL mechanism that the brokers have enabled",
		sarama.ErrIllegalSASLState:           "turn SASL off",
		sarama.ErrGroupAuthorizationFailed:   "check this user's permissions",
	} {
		assert.Regexp(t, advice, (&pawl.Error{Code: pawl.CodeProduceDataFailed, Err: cause}).Error())
	}
}

func TestVerdictIsTheCausesWithTheTopicAsTarget(t *testing.T) {
	v := (&pawl.Error{Code: pawl.CodeProduceDataFailed, Topic: "orders", Err: sarama.ErrNotEnoughReplicas}).Verdict()
	assert.Equal(t, classify.SourceRead, v.Category)
	assert.Equal(t, classify.Retriable, v.Disposition)
	assert.Equal(t, "orders", v.Target)
}

func ExampleError() {
	// As a sender returns it when a write is refused.
	var err error = &pawl.Error{
		Code: pawl.CodeProduceDataFailed, Topic: "orders", Partition: 3, Err: sarama.ErrTopicAuthorizationFailed,
	}

	fmt.Println(errors.Is(err, pawl.ErrProduceDataFailed), errors.Is(err, sarama.ErrTopicAuthorizationFailed))
	if failure, ok := errors.AsType[*pawl.Error](err); ok {
		fmt.Println(failure.Verdict())
	}
	// Output:
	// true true
	// AUTH/authorization FATAL (kafka_29 at orders)
}
