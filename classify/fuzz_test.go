package classify_test

import (
	"errors"
	"fmt"
	"regexp"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/classify"
)

// FuzzText puts one text everywhere that a rule reads any. No text may get
// into a label, or outweigh a typed cause that has no rule for it.
func FuzzText(f *testing.F) {
	for _, fixture := range textFixtures {
		f.Add(fixture.text)
	}
	for _, text := range []string{"Too many connects", "Signature expired", "failed to refresh cached credentials", "kafka_-1", "28P01"} {
		f.Add(text)
	}
	label := regexp.MustCompile(`^(unknown|(kafka|http|oauth|kerberos|aws|grpc|pulsar|clickhouse|postgres|mysql)_[\w-]{1,50})$`)
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "\x00hunter2"
		for _, text := range []string{text, text + secret} {
			for _, err := range []error{
				errors.New(text),
				fmt.Errorf("%s%w", text, errOpaque),
				sarama.Wrap(sarama.ErrSASLAuthenticationFailed, errors.New(text)),
				aws(400, text, text),
				grpc(5, text),
				&pgError{state: text},
				classify.WithEvidence(errOpaque, classify.Evidence{Code: text, Target: text}),
			} {
				v := classify.Classify(err)
				require.Regexp(t, label, v.Code)
				require.Equal(t, v.Category == classify.Auth, v.Reason != classify.NoReason)
				require.NotContains(t, v.String()+v.Evidence.Code+v.Evidence.Target, secret)
			}
		}
		require.Equal(t, "kafka_29", classify.Classify(fmt.Errorf("%s%w", text, denied)).Code)
	})
}
