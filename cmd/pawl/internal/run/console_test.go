package run

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/producer"
)

func TestLogLineErasesTheProgressLine(t *testing.T) {
	var screen bytes.Buffer
	c := &console{err: &screen}
	status := pipeline.Status{Stream: "orders", State: pipeline.StateRunning,
		Sender: producer.Stats{Acknowledged: 100, PendingRecords: 7, OldestPendingAge: 3 * time.Second}}
	require.NoError(t, c.replaceProgress(progressLine(status, 2*time.Second), true))
	for range 2 {
		_, err := c.Write([]byte("log\n"))
		require.NoError(t, err)
	}
	assert.Equal(t, "orders running: 100 acknowledged (50/s), 7 pending, the oldest for 3s"+eraseLine+"log\nlog\n", screen.String())
}
