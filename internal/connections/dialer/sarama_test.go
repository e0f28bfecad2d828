package dialer

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/classify"
)

// panicsIn is a SCRAM client that panics in the method of this name.
type panicsIn string

func (p panicsIn) enter(method string) bool {
	if string(p) == method {
		panic("broken")
	}
	return true
}

func (p panicsIn) Begin(_, _, _ string) error { p.enter("Begin"); return nil }
func (p panicsIn) Done() bool                 { return p.enter("Done") }

func (p panicsIn) Step(challenge string) (string, error) {
	p.enter("Step")
	return challenge + "!", nil
}

func TestPanicOfASCRAMClientFailsTheLogin(t *testing.T) {
	for _, method := range []panicsIn{"generate", "Begin", "Step", "Done", "none"} {
		cfg := sarama.NewConfig()
		cfg.Net.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { method.enter("generate"); return method }
		Tether(t.Context(), cfg)
		client, response := cfg.Net.SASL.SCRAMClientGeneratorFunc(), ""
		err := client.Begin("user", "password", "")
		if err == nil {
			response, err = client.Step("hello")
		}
		if assert.Equal(t, method == "none", client.Done(), method); method == "none" {
			assert.NoError(t, err)
			assert.Equal(t, "hello!", response)
		} else {
			assert.Equal(t, "callback_panicked", classify.Classify(err).Code, method)
		}
	}
}
