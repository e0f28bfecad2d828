package refusal_test

import (
	"io"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/delivery/refusal"
	"github.com/pawl/pawl/internal/fault"
)

func TestKindOfEachCode(t *testing.T) {
	for want, codes := range map[refusal.Kind][]sarama.KError{
		refusal.Size:        {10, 18},
		refusal.Content:     {32, 87},
		refusal.Unexplained: {-1, 2, 42, 43, 44, 200},
		refusal.None:        {3, 6, 19, 29, 31, 45, 46, 47, 58, 76},
	} {
		for _, code := range codes {
			assert.Equal(t, want, refusal.Of(fault.Wrap(pawl.CodeProduceDataFailed, code)), "code %d", code)
			assert.Equal(t, refusal.None, refusal.Of(fault.Wrap(pawl.CodeSourceFailed, code)), "code %d from a source", code)
		}
	}
	for _, cause := range []error{io.EOF, fault.Fatal("clock_skew", sarama.ErrInvalidTimestamp), fault.Unavailable("delivery_timeout", sarama.ErrUnknown)} {
		assert.Equal(t, refusal.None, refusal.Of(fault.Wrap(pawl.CodeProduceDataFailed, cause)), cause)
	}
}
