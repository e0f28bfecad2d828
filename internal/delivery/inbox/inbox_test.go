package inbox

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/delivery/envelope"
)

func TestInboxPacesAFastSourceButFillsUpBehindAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 10 * paceBacklog
		life, end := context.WithCancel(t.Context())
		defer end()
		in, taken, resume := NewPaced(), make(chan *envelope.Envelope, 3*n), make(chan struct{})
		go in.Feed(life, func(e *envelope.Envelope, _ time.Time) bool {
			if time.Sleep(time.Microsecond); len(taken) == n {
				<-resume
			}
			taken <- e
			return true
		})
		var pushed []*envelope.Envelope
		push := func() (largestBacklog int) {
			for range n {
				pushed = append(pushed, new(envelope.Envelope))
				in.Push(pushed[len(pushed)-1])
				largestBacklog = max(largestBacklog, len(pushed)-len(taken))
			}
			return largestBacklog
		}

		assert.LessOrEqual(t, push(), paceBacklog)
		start := time.Now()
		assert.Equal(t, n, push())
		assert.Less(t, time.Since(start), 2*paceWait, "a stall costs one wait")

		close(resume)
		time.Sleep(time.Millisecond)
		push()
		assert.LessOrEqual(t, len(pushed)-len(taken), paceBacklog, "the backlog is worked off")
		for i, e := range pushed {
			require.Same(t, e, <-taken, "envelope %d", i)
		}
	})
}
