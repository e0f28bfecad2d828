package franz

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOnlyABrokerThatTimedOutIsShunnedAndOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s silences
		frozen, gone := kgo.BrokerMetadata{Host: "::1", Port: 1}, kgo.BrokerMetadata{Host: "::1", Port: 2}
		s.OnBrokerE2E(frozen, 0, kgo.BrokerE2E{ReadErr: &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}})
		s.OnBrokerE2E(gone, 0, kgo.BrokerE2E{ReadErr: &net.OpError{Op: "read", Err: io.EOF}})
		assert.NoError(t, s.recent("[::1]:2"))

		time.Sleep(shunFor / 2)
		refusal := s.recent("[::1]:1")
		assert.ErrorIs(t, refusal, os.ErrDeadlineExceeded)
		assert.True(t, kgo.IsRetryableBrokerErr(refusal))
		s.OnBrokerConnect(frozen, 0, nil, fmt.Errorf("unable to dial: %w", refusal)) // no new timeout
		time.Sleep(shunFor / 2)
		assert.NoError(t, s.recent("[::1]:1"))
	})
}
