package logqueue

import (
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/testlog"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestHealthyWriterHasTheLineWhenTheCallReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Log
		l := Wrap(log.Logger()).With("stream", "a").WithGroup("g")
		assert.Same(t, l, Wrap(l))
		l.Debug("hidden")
		l.Info("shown", "n", 1)
		require.Len(t, log.With(""), 1)
		assert.Contains(t, log.With("")[0], "msg=shown stream=a g.n=1")
	})
}

func TestBlockedWriterCostsOneWaitAndGetsItsLinesLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log testlog.Log
		unblocked := make(chan struct{})
		l := Wrap(slog.New(slog.NewTextHandler(writerFunc(func(p []byte) (int, error) {
			<-unblocked
			return log.Write(p)
		}), nil)))
		start := time.Now()
		for i := range capacity + 11 {
			l.Info("line", "n", i)
		}
		Flush(l, time.Second)
		assert.Equal(t, patience+time.Second, time.Since(start))

		close(unblocked)
		Flush(l, time.Second)
		lines := log.With("")
		require.Len(t, lines, capacity+2)
		for i, line := range lines[:capacity+1] {
			assert.Contains(t, line, fmt.Sprintf("n=%d\n", i))
		}
		assert.Contains(t, lines[capacity+1], "count=10")
	})
}

func TestPanicInTheWriterIsContained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		l := Wrap(slog.New(slog.NewTextHandler(writerFunc(func([]byte) (int, error) {
			calls++
			panic("broken")
		}), nil)))
		l.Info("one")
		l.Info("two")
		assert.Equal(t, 2, calls)
	})
}
