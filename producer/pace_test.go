package producer

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPollingTrySendDoesNotStarveAPausedSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &instant{hold: true, paced: true}
		s, r := e.sender(t), Record{Topic: "t", Value: make([]byte, 100)}
		var pending []*instantMessage
		poll := func() {
			for {
				taken, err := s.TrySend(r)
				require.NoError(t, err)
				if !taken {
					return
				}
				pending = append(pending, e.last)
			}
		}
		poll()
		window := len(pending)
		returned := make(chan error, 1)
		go func() { returned <- s.Send(t.Context(), r) }()
		synctest.Wait()
		pending = append(pending, e.last)

		acknowledged := 0
		for ; len(returned) == 0 && acknowledged < window/2; acknowledged++ {
			e.sink.Acked(&pending[acknowledged].Envelope, 0, 0)
			synctest.Wait()
			poll()
		}
		assert.Len(t, returned, 1, "Send is still paused")
		for _, m := range pending[acknowledged:] {
			e.sink.Acked(&m.Envelope, 0, 0)
		}
		require.NoError(t, s.WaitForRoom(t.Context()))
	})
}
