package inbox

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/envelope"
)

func TestInboxKeepsOrderAndNeverHoldsUpAPush(t *testing.T) {
	life, end := context.WithCancel(t.Context())
	defer end()
	in, taken := New(), make(chan *envelope.Envelope)
	go in.Feed(life, func(e *envelope.Envelope, _ time.Time) bool {
		taken <- e
		return true
	})
	pushed := make([]envelope.Envelope, 3*clockEvery)
	for i := range pushed {
		in.Push(&pushed[i])
	}
	for i := range pushed {
		require.Same(t, &pushed[i], <-taken, "envelope %d", i)
	}
}
